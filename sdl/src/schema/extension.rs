//! The grammar of `x-plumbline`, in scenarios and in Compose files.

use super::Shape::{Duration, Flag, Form, List, Map, OneOrMore, Set};
use super::{Key, Record, Shape, Target, bare, forms, omitted, required, section};

const NAMED: Key = Key::Ref(Target::Bare(section::NODES));

pub(crate) const EXTENSION: Record = Record::of(
    "`x-plumbline`",
    &[
        omitted("egress", Shape::Record(&EGRESS)),
        omitted("switches", Map(NAMED, &Shape::Record(&SWITCH))),
        omitted("nodes", Map(NAMED, &Shape::Record(&NODE))),
    ],
);

const EGRESS: Record = Record::of("`egress`", &[required("domains", List(&Form(&forms::DOMAIN)))]);

const SWITCH: Record =
    Record::of("a switch in `x-plumbline`", &[omitted("gateway", bare(section::NODES))]);

const NODE: Record = Record::of(
    "a node in `x-plumbline`",
    &[
        omitted("forwarding", Flag),
        omitted("routes", List(&Shape::Record(&ROUTE))),
        omitted("names", Set(&Form(&forms::DNS_NAME))),
        omitted("setup", List(&Shape::Record(&SETUP))),
        omitted("reload", List(&Shape::Record(&RELOAD))),
        omitted("health", Shape::Record(&HEALTH)),
        omitted("placed-once", Set(&PATH)),
    ],
);

const ROUTE: Record = Record::of(
    "a route",
    &[required("to", Form(&forms::DESTINATION)), required("via", Form(&forms::ADDRESS))],
);

const PATH: Shape = Form(&forms::GUEST_PATH);
const SCRIPT: Shape = Form(&forms::SCRIPT);
const USER: Shape = Form(&forms::USER);

const SETUP: Record = Record::of(
    "a `setup` step",
    &[required("name", Form(&forms::NAME)), required("run", SCRIPT), omitted("user", USER)],
);

const RELOAD: Record = Record::of(
    "a `reload`",
    &[required("when", OneOrMore(&PATH)), required("run", SCRIPT), omitted("user", USER)],
);

const HEALTH: Record = Record::of(
    "`health`",
    &[
        required("run", SCRIPT),
        omitted("user", USER),
        omitted("interval", Duration(1)),
        omitted("timeout", Duration(1)),
    ],
)
.with_shorthand("run");
