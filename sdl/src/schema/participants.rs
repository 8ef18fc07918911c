//! The grammar of `entities` and `agents`.

use super::Shape::{List, Map, Ref, Retired, Set, Text, Unread};
use super::evaluation::{ANYTHING, ASSERTIONS};
use super::{
    Choice, Field, Key, Record, Shape, Target, bare, empty, forms, nullable, omitted, required,
    section, text, texts,
};
use crate::tree::Node;

const NAMED: Key = Key::Name(forms::LONGEST_NAME);
const ROLE: Field =
    nullable("role", Shape::Choice(&Choice::of(&["white", "green", "red", "blue"])));
const SUBNETS: Shape = List(&bare(section::INFRASTRUCTURE));
const ACCOUNTS: Shape = List(&bare(section::ACCOUNTS));

pub(super) const ENTITY: Record = Record::of(
    "an entity",
    &[
        text("name"),
        text("description"),
        ROLE,
        text("mission"),
        empty("facts", Map(Key::Any, &Text)),
        empty("events", List(&bare(section::EVENTS))),
        empty(section::ENTITIES, Map(NAMED, &Shape::Either(member))),
        omitted("vulnerabilities", Retired),
        omitted("categories", Retired),
    ],
);

/// A constant cannot name itself.
fn member(_: &Node) -> Shape {
    Shape::Record(&ENTITY)
}

pub(super) const AGENT: Record = Record::of(
    "an agent",
    &[
        empty("affiliations", Set(&bare(section::ENTITIES))),
        ROLE,
        text("description"),
        empty("actions", List(&Ref(Target::IfAny(section::ACTIONS)))),
        empty("starting_accounts", ACCOUNTS),
        nullable("initial_knowledge", Shape::Record(&KNOWLEDGE)),
        empty("allowed_subnets", SUBNETS),
        empty("starting_assertions", ASSERTIONS),
        empty("authority_anchors", List(&ANYTHING)),
        empty("operating_scope", List(&ANYTHING)),
        empty("observation_boundaries", List(&bare(section::BOUNDARIES))),
        empty("interactive_access", Map(NAMED, &Shape::Record(&ACCESS))),
    ],
);

const KNOWLEDGE: Record = Record::of(
    "`initial_knowledge`",
    &[
        empty("hosts", List(&bare(section::NODES))),
        empty("subnets", SUBNETS),
        texts("services"),
        empty("accounts", ACCOUNTS),
    ],
);

/// A mapping selects a profile, which is somebody else's to define.
const CHANNEL: Shape = Shape::Either(|node| {
    const PORTABLE: Choice = Choice::of(&["ssh", "rdp"]);
    if node.entries().is_empty() { Shape::Choice(&PORTABLE) } else { Unread }
});

const ACCESS: Record = Record::of(
    "an item of `interactive_access`",
    &[
        required("target_ref", Ref(Target::Qualified(section::NODES))),
        required("channel", CHANNEL),
        nullable("account_ref", Ref(Target::Qualified(section::ACCOUNTS))),
    ],
);
