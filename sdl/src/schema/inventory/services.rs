//! What an inventory says of a node from outside: its network, listeners, applications and sockets.

use super::{FILLED, PORT, SENSITIVITY, words};
use crate::schema::Shape::{Flag, Integer, List, Text};
use crate::schema::{
    Absent, Choice, Key, Record, Shape, constant, empty, field, forms, nullable, required, text,
};

const STATUS: Shape = Integer(100, 599);
const OPTIONS: Shape = Shape::Map(Key::Any, &Text);

pub(super) const NETWORK: Record = Record::of(
    "`network`",
    &[
        text("hostname"),
        text("domainname"),
        empty("endpoints", List(&Shape::Record(&ENDPOINT))),
        empty("published_ports", List(&Shape::Record(&PUBLISHED_PORT))),
        text("description"),
    ],
);

const ENDPOINT: Record = Record::of(
    "an endpoint",
    &[
        required("network", FILLED),
        text("ip_address"),
        nullable("ip_prefix_length", Integer(0, 128)),
        text("gateway"),
        text("mac_address"),
        words("aliases"),
        words("dns_names"),
        nullable("backend", Shape::Record(&ENDPOINT_BACKEND)),
        text("description"),
    ],
);

const DRIVER: Choice =
    Choice::of(&["other", "bridge", "overlay", "host", "ipvlan", "macvlan", "none", "unknown"]);

const ENDPOINT_BACKEND: Record = Record::of(
    "an endpoint's `backend`",
    &[
        constant("driver", &DRIVER),
        text("ipam_driver"),
        empty("driver_options", OPTIONS),
        empty("ipam_options", OPTIONS),
        text("description"),
    ],
);

const PUBLISHED_PORT: Record = Record::of(
    "a published port",
    &[
        required("container_port", PORT),
        field("protocol", FILLED, Absent::Text("tcp")),
        text("host_ip"),
        nullable("host_port", PORT),
        text("description"),
    ],
);

const PORT_REFERENCE: Record =
    Record::of("a reference to a published port", PUBLISHED_PORT.fields.split_at(4).0);

const FAMILY: Choice = Choice::of(&["unspecified", "ipv4", "ipv6", "unix", "other", "unknown"]);
const SCOPE: Choice = Choice::of(&[
    "unknown",
    "wildcard",
    "loopback_only",
    "network_facing",
    "node_local",
    "local_socket",
    "other",
]);
const OBSERVER: Choice = Choice::of(&[
    "unknown",
    "osquery",
    "ss",
    "netstat",
    "lsof",
    "nmap",
    "docker_inspect",
    "kubernetes",
    "systemd",
    "operator",
    "scanner",
    "other",
]);

pub(super) const LISTENER: Record = Record::of(
    "a listener",
    &[
        required("service_listener_id", FILLED),
        text("service"),
        text("address"),
        nullable("port", PORT),
        constant("protocol", &Choice::of(&["tcp", "udp", "sctp", "unix", "other", "unknown"])),
        constant("address_family", &FAMILY),
        constant("scope", &SCOPE),
        text("bind_interface"),
        text("socket_path"),
        text("process_ref"),
        text("process_name"),
        empty("published_port_refs", List(&Shape::Record(&PORT_REFERENCE))),
        nullable("readiness", Shape::Record(&READINESS)),
        constant("provenance", &OBSERVER),
        words("evidence_refs"),
        text("description"),
    ],
);

const READINESS: Record = Record::of(
    "`readiness`",
    &[text("probe"), text("criteria"), words("evidence_refs"), text("description")],
);

pub(super) const APPLICATION: Record = Record::of(
    "an application",
    &[
        required("application_id", FILLED),
        text("service"),
        constant("protocol", &Choice::of(&["http", "https", "ws", "wss", "other", "unknown"])),
        text("name"),
        text("base_path"),
        text("framework"),
        text("description"),
        empty("routes", List(&Shape::Record(&ROUTE))),
    ],
);

const METHOD: Choice =
    Choice::of(&["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"]);
/// A method of an extension to HTTP is kept as it is written.
const ANY_METHOD: Shape = Shape::Either(|node| match node.text().and_then(|it| METHOD.term(it)) {
    Some(_) => Shape::Choice(&METHOD),
    None => FILLED,
});

const ROUTE: Record = Record::of(
    "a route",
    &[
        required("route_id", FILLED),
        required("path", Shape::Form(&forms::URL_PATH)),
        empty("methods", Shape::OneOrMore(&ANY_METHOD)),
        text("name"),
        text("description"),
        nullable("auth_required", Flag),
        text("auth_scheme"),
        nullable("session_required", Flag),
        empty("parameters", List(&Shape::Record(&PARAMETER))),
        empty("responses", List(&Shape::Record(&RESPONSE))),
        words("templates"),
        words("static_assets"),
        empty("redirects", List(&Shape::Record(&REDIRECT))),
        empty("disclosures", List(&Shape::Record(&DISCLOSURE))),
        empty("exposed_fields", List(&Shape::Record(&EXPOSED_FIELD))),
        nullable("upstream_target", Shape::Record(&UPSTREAM)),
    ],
);

const LOCATION: Choice = Choice::of(&[
    "other",
    "path",
    "query",
    "header",
    "cookie",
    "form",
    "json_body",
    "uploaded_file",
    "unknown",
]);

const PARAMETER: Record = Record::of(
    "a parameter",
    &[
        required("name", FILLED),
        constant("location", &LOCATION),
        nullable("required", Flag),
        text("data_type"),
        text("description"),
    ],
);

const RESPONSE: Record = Record::of(
    "a response",
    &[required("status_code", STATUS), text("content_type"), text("description")],
);

const REDIRECT: Record = Record::of(
    "a redirect",
    &[
        required("target", FILLED),
        nullable("status_code", Integer(300, 399)),
        text("condition"),
        text("description"),
    ],
);

const DISCLOSURE: Record = Record::of(
    "a disclosure",
    &[
        text("trigger"),
        nullable("status_code", STATUS),
        text("disclosure"),
        constant("sensitivity", &SENSITIVITY),
        text("description"),
    ],
);

const EXPOSED_FIELD: Record = Record::of(
    "an exposed field",
    &[
        required("name", FILLED),
        constant("sensitivity", &SENSITIVITY),
        text("value"),
        text("description"),
    ],
);

const UPSTREAM: Record = Record::of(
    "`upstream_target`",
    &[
        text("target_node_ref"),
        text("target_service"),
        constant("scheme", &Choice::of(&["http", "https"])),
        nullable("tls_terminated_here", Flag),
    ],
);

pub(super) const CONTROL_INTERFACE: Record = Record::of(
    "a control interface",
    &[
        required("control_interface_id", FILLED),
        required("path", FILLED),
        constant("kind", &Choice::of(&["unix_socket", "named_pipe", "file", "other", "unknown"])),
        text("protocol"),
        text("bind_source"),
        constant("bind_source_sensitivity", &SENSITIVITY),
        constant("access", &Choice::of(&["unknown", "read_only", "read_write", "other"])),
        text("description"),
    ],
);
