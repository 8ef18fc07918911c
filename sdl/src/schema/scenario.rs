//! The grammar of a file's top level, and of the sections that are about the file itself.

use plumbline_contracts::extension;

use super::Shape::{Flag, List, Map, Retired, Scalar, Set, Text, Unread};
use super::evaluation::{ASSERTION, CONDITION, EVIDENCE, OBJECTIVE, PROPOSITION};
use super::orchestration::{EVENT, INJECT, SCRIPT, STORY, WORKFLOW};
use super::participants::{AGENT, ENTITY};
use super::placements::{IDENTITY_DOMAIN, RELATIONSHIP};
use super::{
    ACCOUNT, ARTIFACT, Absent, CONTENT, Choice, EXTENSION, FEATURE, Field, INFRASTRUCTURE, Key,
    NODE, Record, Shape, VOLUME, empty, field, forms, has, nullable, omitted, required, says,
    section, text,
};

const NAME: Shape = Shape::Form(&forms::NAME);
const NAMED: Key = Key::Name(forms::LONGEST_NAME);
const LONGEST_NODE_NAME: usize = 35;

/// A section that nothing here executes. Its names are read, because other sections refer to them.
const fn names_only(name: &'static str) -> Field {
    empty(name, Map(NAMED, &Unread))
}

pub(crate) const SCENARIO: Record = Record::of(
    "a scenario",
    &[
        required("name", NAME),
        text("version"),
        text("description"),
        omitted("semantic_revision", Shape::Choice(&REVISION)),
        // Checked before the rest, against `VARIABLES`.
        empty("variables", Unread),
        nullable("module", Shape::Record(&MODULE)),
        empty("imports", List(&Shape::Record(&IMPORT))),
        nullable("realization", Shape::Record(&REALIZATION)),
        empty(section::NODES, Map(Key::Name(LONGEST_NODE_NAME), &Shape::Record(&NODE))),
        empty(section::INFRASTRUCTURE, Map(NAMED, &Shape::Record(&INFRASTRUCTURE))),
        empty(section::FEATURES, Map(NAMED, &Shape::Record(&FEATURE))),
        empty(section::CONTENT, Map(NAMED, &Shape::Record(&CONTENT))),
        empty(section::ACCOUNTS, Map(NAMED, &Shape::Record(&ACCOUNT))),
        empty(section::ARTIFACTS, Map(NAMED, &Shape::Record(&ARTIFACT))),
        empty(section::VOLUMES, Map(NAMED, &Shape::Record(&VOLUME))),
        empty(section::DOMAINS, Map(NAMED, &Shape::Record(&IDENTITY_DOMAIN))),
        empty(section::RELATIONSHIPS, Map(NAMED, &RELATIONSHIP)),
        omitted(extension::KEY, Shape::Record(&EXTENSION)),
        empty(section::CONDITIONS, Map(NAMED, &Shape::Record(&CONDITION))),
        empty(section::PROPOSITIONS, Map(NAMED, &Shape::Record(&PROPOSITION))),
        empty(section::ASSERTIONS, Map(NAMED, &Shape::Record(&ASSERTION))),
        empty(section::ENTITIES, Map(NAMED, &Shape::Record(&ENTITY))),
        empty(section::INJECTS, Map(NAMED, &Shape::Record(&INJECT))),
        empty(section::EVENTS, Map(NAMED, &Shape::Record(&EVENT))),
        empty(section::SCRIPTS, Map(NAMED, &Shape::Record(&SCRIPT))),
        empty(section::STORIES, Map(NAMED, &Shape::Record(&STORY))),
        names_only("identity_forests"),
        names_only("identity_facades"),
        names_only("deployment_tenants"),
        names_only("deployment_cells"),
        empty(section::AGENTS, Map(NAMED, &Shape::Record(&AGENT))),
        names_only(section::ACTIONS),
        names_only(section::BOUNDARIES),
        names_only("outcome_interpretation_rules"),
        names_only(section::BEHAVIORS),
        empty(section::EVIDENCE, Map(NAMED, &Shape::Record(&EVIDENCE))),
        names_only("time_domains"),
        names_only("clocks"),
        names_only("time_domain_mappings"),
        names_only("time_progression_policies"),
        names_only("temporal_constraints"),
        empty(section::OBJECTIVES, Map(NAMED, &Shape::Record(&OBJECTIVE))),
        empty(section::WORKFLOWS, Map(NAMED, &Shape::Record(&WORKFLOW))),
        empty("forwarding_agents", List(&Unread)),
        omitted("execution_policy", Unread),
        omitted("augmentation_scope", Unread),
        omitted("variation_points", Shape::Unsupported),
        omitted("vulnerabilities", Retired),
        omitted("metrics", Retired),
        omitted("evaluations", Retired),
        omitted("tlos", Retired),
        omitted("goals", Retired),
    ],
);

const REVISION: Choice = Choice::exact(&["raes-progressive-semantics/v1"]);

pub(crate) const VARIABLES: Shape = Map(NAMED, &Shape::Record(&VARIABLE));

const VARIABLE: Record = Record::of(
    "a variable",
    &[
        required("type", Shape::Choice(&Choice::kind(&["string", "integer", "boolean", "number"]))),
        nullable("default", Scalar),
        empty("allowed_values", Set(&Scalar)),
        field("required", Flag, Absent::False),
        text("description"),
    ],
);

const MODULE: Record = Record::of(
    "`module`",
    &[
        required("id", Shape::Form(&forms::MODULE_ID)),
        required("version", Text),
        empty("parameters", Set(&NAME)),
        empty("exports", Map(Key::Any, &Set(&Text))),
        text("description"),
    ],
);

const IMPORT: Record = Record::of(
    "an import",
    &[
        text("source"),
        text("path"),
        required("namespace", NAME),
        field("version", Text, Absent::Text("*")),
        empty("parameters", Map(NAMED, &Scalar)),
        text("digest"),
    ],
);

const CLOSURE: Shape = Shape::Choice(&Choice::exact(&["closed", "open", "unspecified"]));
const NAMESPACE: Field = empty("namespace", List(&NAME));
const POINTER: Field = required("field_pointer", Shape::Form(&forms::POINTER));

const REALIZATION: Record = Record::of(
    "`realization`",
    &[
        field("default", CLOSURE, Absent::Text("unspecified")),
        empty("scopes", List(&Shape::Record(&SCOPE))),
        empty("constraints", List(&Shape::Record(&CONSTRAINT))),
    ],
);

const SCOPE: Record = Record::of("a scope", &[NAMESPACE, POINTER, required("posture", CLOSURE)]);

const CONSTRAINT: Record = Record::of(
    "a constraint",
    &[
        NAMESPACE,
        POINTER,
        required("concern", Shape::Choice(&Choice::exact(&["compute-substrate"]))),
        required("posture", Shape::Choice(&Choice::exact(&["open", "constrained", "exact"]))),
        nullable("domain", DOMAIN),
    ],
);

const DOMAIN: Shape = Shape::Either(|node| {
    Shape::Record(if says(node, "kind", "governed-reference") {
        &GOVERNED_DOMAIN
    } else if says(node, "kind", "enum") || has(node, "values") && !says(node, "kind", "exact") {
        &ENUM_DOMAIN
    } else {
        &EXACT_DOMAIN
    })
});

const KIND: Field =
    required("kind", Shape::Choice(&Choice::exact(&["exact", "enum", "governed-reference"])));

const SUBSTRATE: Shape = Shape::Choice(&Choice {
    extensible: true,
    ..Choice::exact(&["virtual-machine", "operating-system-container", "physical-device"])
});

const EXACT_DOMAIN: Record = Record::of("an `exact` domain", &[KIND, required("value", SUBSTRATE)]);
const ENUM_DOMAIN: Record =
    Record::of("an `enum` domain", &[KIND, required("values", Set(&SUBSTRATE))]);
const GOVERNED_DOMAIN: Record = Record::of(
    "a `governed-reference` domain",
    &[
        KIND,
        required("authority", Shape::Form(&forms::FILLED)),
        required("allowed_refs", Set(&SUBSTRATE)),
    ],
);
