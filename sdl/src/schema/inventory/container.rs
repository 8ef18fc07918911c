//! What an inventory says of how a node is started: environment, mounts, limits and a container's options.

use super::system::PROCESS;
use super::{FILLED, NATURAL, PATH, POSITIVE, SENSITIVITY, STABILITY, flag, words};
use crate::schema::Shape::{Flag, List, Ram, Ref, Text};
use crate::schema::placements::VALUE_SOURCE;
use crate::schema::{
    Choice, Key, Record, Shape, Target, constant, empty, nullable, omitted, required, section,
    text, texts,
};

const ORIGIN: Choice =
    Choice::of(&["unknown", "compose", "image", "operator", "container", "runtime", "other"]);

pub(super) const VARIABLE: Record = Record::of(
    "an environment variable",
    &[
        required("name", FILLED),
        text("value"),
        omitted("value_from", Shape::Record(&VALUE_SOURCE)),
        constant("value_classification", &SENSITIVITY),
        constant("provenance", &ORIGIN),
        text("source"),
        text("description"),
    ],
);

pub(super) const ENVIRONMENT_FILE: Record = Record::of(
    "an environment file",
    &[
        required("name", FILLED),
        required("value_from", Shape::Record(&VALUE_SOURCE)),
        text("description"),
    ],
);

const MOUNT_KIND: Choice = Choice::of(&["other", "volume", "bind", "tmpfs", "image", "unknown"]);
const PROPAGATION: Choice = Choice::of(&[
    "unknown", "private", "rprivate", "shared", "rshared", "slave", "rslave", "other",
]);

pub(super) const MOUNT: Record = Record::of(
    "a mount",
    &[
        required("target", PATH),
        text("source"),
        constant("source_sensitivity", &SENSITIVITY),
        constant("source_kind", &MOUNT_KIND),
        text("filesystem_type"),
        flag("read_only"),
        texts("options"),
        constant("options_sensitivity", &SENSITIVITY),
        constant("propagation", &PROPAGATION),
        constant("stability", &STABILITY),
        nullable("backend_generated", Flag),
        text("description"),
    ],
);

pub(super) const CONTAINER: Record = Record::of(
    "`container`",
    &[
        words("entrypoint"),
        words("command"),
        text("log_driver"),
        empty("log_options", Shape::Map(Key::Any, &Text)),
        nullable("namespaces", Shape::Record(&NAMESPACES)),
        nullable("privileged", Flag),
        nullable("read_only_rootfs", Flag),
        nullable("publish_all_ports", Flag),
        nullable("autoremove", Flag),
        nullable("shm_size", Ram),
        empty("masked_paths", Shape::OneOrMore(&PATH)),
        empty("read_only_paths", Shape::OneOrMore(&PATH)),
        text("cgroup_parent"),
        text("runtime_name"),
        nullable("init_process", Shape::Record(&INIT)),
        empty("devices", List(&Shape::Record(&DEVICE))),
        words("device_cgroup_rules"),
        text("seccomp_profile"),
        words("security_opt"),
        empty("extra_hosts", List(&Shape::Record(&EXTRA_HOST))),
        words("dns"),
        words("dns_options"),
        words("dns_search"),
        words("group_add"),
        text("description"),
    ],
);

const NAMESPACES: Record = Record::of(
    "`namespaces`",
    &[
        text("cgroup"),
        text("ipc"),
        nullable("network", Shape::Record(&SHARED_NETWORK)),
        text("pid"),
        text("userns"),
        text("uts"),
    ],
);

const SHARED_NETWORK: Record = Record::of(
    "a network namespace",
    &[required("target_node_ref", Ref(Target::Qualified(section::NODES)))],
);

const INIT: Record = Record::of(
    "`init_process`",
    &[
        nullable("enabled", Flag),
        text("implementation"),
        text("executable_path"),
        nullable("reaps_children", Flag),
        words("argv"),
        flag("argv_redacted"),
        text("description"),
    ],
);

const DEVICE: Record = Record::of(
    "a device",
    &[
        required("host_path", PATH),
        required("container_path", PATH),
        text("permissions"),
        text("description"),
    ],
);

const EXTRA_HOST: Record = Record::of(
    "an extra host",
    &[required("hostname", FILLED), required("address", FILLED), text("description")],
);

pub(super) const CAPABILITIES: Record = Record::of(
    "`linux_capabilities`",
    &[
        words("required"),
        words("effective"),
        words("add"),
        words("drop"),
        empty("process_overrides", List(&Shape::Record(&OVERRIDE))),
        text("description"),
    ],
);

const SCOPE: Choice = Choice::of(&["process", "subtree"]);

const OVERRIDE: Record = Record::of(
    "a process's capabilities",
    &[
        required("subject", Shape::Record(&PROCESS)),
        constant("scope", &SCOPE),
        words("effective"),
        words("add"),
        words("drop"),
        text("description"),
    ],
);

const RESTART: Choice =
    Choice::of(&["unknown", "no", "always", "on_failure", "unless_stopped", "other"]);

pub(super) const POLICY: Record = Record::of(
    "`operational_policy`",
    &[
        constant("restart", &RESTART),
        nullable("resource_limits", Shape::Record(&LIMITS)),
        text("description"),
    ],
);

const LIMITS: Record = Record::of(
    "`resource_limits`",
    &[
        nullable("memory", Ram),
        nullable("memory_swap", Ram),
        nullable("cpu", Shape::Scalar),
        nullable("pids", POSITIVE),
        empty("process_limits", List(&Shape::Record(&PROCESS_LIMIT))),
        text("description"),
    ],
);

const RESOURCE: Choice = Choice::of(&["open_file_descriptors", "locked_memory_bytes"]);
const LIMIT: Shape = Shape::Either(|node| match node.text() {
    Some("unlimited") => Text,
    _ => NATURAL,
});

const PROCESS_LIMIT: Record = Record::of(
    "a process's limit",
    &[
        required("resource", Shape::Choice(&RESOURCE)),
        required("soft", LIMIT),
        required("hard", LIMIT),
        required("subject", Shape::Record(&PROCESS)),
        constant("scope", &SCOPE),
        text("description"),
    ],
);
