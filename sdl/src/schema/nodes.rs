//! The grammar of `nodes`, `infrastructure` and `features`.

use super::Shape::{Flag, Integer, List, Ref, Set, Text};
use super::inventory::RUNTIME;
use super::placements::SOURCE;
use super::{
    Absent, Choice, Field, Key, Record, Shape, Spelling, Target, empty, field, forms, nullable,
    omitted, required, section, text, texts,
};
use crate::limits;
use crate::tree::Value;

const PORT: Shape = Integer(1, 65_535);
const POSITIVE: Shape = Integer(1, limits::INTEGER);
const CONNECTED: Target = Target::Bare(section::INFRASTRUCTURE);

pub(crate) const NODE: Record = Record::of(
    "a node",
    &[
        required("type", Shape::Choice(&NODE_TYPE)),
        text("description"),
        nullable("source", Shape::Record(&SOURCE)),
        nullable("resources", Shape::Record(&RESOURCES)),
        nullable("os", Shape::Choice(&OS_FAMILY)),
        nullable("os_distribution", Shape::Choice(&OS_DISTRIBUTION)),
        empty("os_version", Shape::Form(&forms::OS_VERSION)),
        nullable("architecture", Shape::Choice(&ARCHITECTURE)),
        empty("features", Shape::Bindings(section::FEATURES)),
        empty("conditions", Shape::Bindings("conditions")),
        empty("injects", Shape::Bindings("injects")),
        empty("roles", Shape::Map(Key::Name(forms::LONGEST_NAME), &Shape::Record(&ROLE))),
        empty("services", List(&Shape::Record(&SERVICE))),
        nullable("asset_value", Shape::Record(&ASSET_VALUE)),
        nullable("endpoint_persona", Shape::Choice(&PERSONA)),
        nullable("runtime", Shape::Record(&RUNTIME)),
        omitted("vulnerabilities", Shape::Retired),
    ],
);

/// `vm` is the older word for a compute node that must be a virtual machine.
const NODE_TYPE: Choice =
    Choice { aliases: &[("vm", "vm")], ..Choice::kind(&["compute", "switch"]) };

const OS_FAMILY: Choice = Choice::extensible(&["linux", "windows", "macos", "freebsd", "other"]);

const OS_DISTRIBUTION: Choice = Choice {
    spelling: Spelling::AnyCase,
    ..Choice::extensible(&[
        "ubuntu",
        "debian",
        "rocky-linux",
        "red-hat-enterprise-linux",
        "windows-server",
        "windows-client",
        "solaris",
    ])
};

pub(super) const ARCHITECTURE: Choice = Choice {
    aliases: &[("amd64", "x86_64"), ("x64", "x86_64"), ("arm64", "aarch64")],
    ..Choice::extensible(&["x86_64", "aarch64"])
};

const PERSONA: Choice = Choice::of(&[
    "workforce",
    "engineering",
    "privileged_admin",
    "participant",
    "service",
    "carrier",
]);

const RESOURCES: Record =
    Record::of("`resources`", &[required("ram", Shape::Ram), required("cpu", POSITIVE)]);

const ROLE: Record = Record::of(
    "a role",
    &[required("username", Text), empty("entities", List(&Ref(Target::Bare(section::ENTITIES))))],
)
.with_shorthand("username");

const SERVICE: Record = Record::of(
    "a service",
    &[
        required("port", PORT),
        field("protocol", Text, Absent::Text("tcp")),
        empty("name", Shape::Form(&forms::NAME)),
        text("description"),
    ],
);

const fn level(name: &'static str) -> Field {
    const LEVEL: Choice = Choice::of(&["none", "low", "medium", "high", "critical"]);
    field(name, Shape::Choice(&LEVEL), Absent::Text("medium"))
}

const ASSET_VALUE: Record = Record::of(
    "`asset_value`",
    &[level("confidentiality"), level("integrity"), level("availability")],
);

pub(crate) const INFRASTRUCTURE: Record = Record::of(
    "an infrastructure entry",
    &[
        field("count", POSITIVE, Absent::Integer(1)),
        empty("links", Set(&Ref(CONNECTED))),
        empty("dependencies", Set(&Ref(CONNECTED))),
        nullable("properties", PROPERTIES),
        empty("acls", List(&Shape::Record(&RULE))),
        text("description"),
    ],
)
.with_shorthand("count");

/// A switch has a subnet; anything that links to one has a list of addresses.
const PROPERTIES: Shape = Shape::Either(|node| match node.value {
    Value::List(_) => ADDRESSES,
    _ => Shape::Record(&SUBNET),
});

const ADDRESSES: Shape = List(&Shape::Map(Key::Ref(CONNECTED), &Shape::Form(&forms::ADDRESS)));

const SUBNET: Record = Record::of(
    "a switch's `properties`",
    &[
        required("cidr", Shape::Form(&forms::CIDR)),
        required("gateway", Shape::Form(&forms::ADDRESS)),
        field("internal", Flag, Absent::False),
    ],
);

const RULE: Record = Record::of(
    "a rule",
    &[
        empty("name", Shape::Form(&forms::NAME)),
        text("direction"),
        empty("from_net", Ref(CONNECTED)),
        empty("to_net", Ref(CONNECTED)),
        field("protocol", Text, Absent::Text("any")),
        empty("ports", List(&PORT)),
        field("action", Shape::Choice(&Choice::of(&["allow", "deny"])), Absent::Text("allow")),
        text("description"),
    ],
);

pub(crate) const FEATURE: Record = Record::of(
    "a feature",
    &[
        required("type", Shape::Choice(&Choice::kind(&["service", "configuration", "artifact"]))),
        text("name"),
        nullable("source", Shape::Record(&SOURCE)),
        empty("dependencies", List(&Ref(Target::Bare(section::FEATURES)))),
        text("destination"),
        text("description"),
        texts("environment"),
        omitted("vulnerabilities", Shape::Retired),
    ],
);
