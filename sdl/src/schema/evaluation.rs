//! The grammar of `conditions`, `propositions`, `assertions`, `objectives` and `evidence_requirements`.

use super::Shape::{Integer, List, Ref, Set, Text, Unread};
use super::placements::{SOURCE, VALUE_SOURCE};
use super::{
    Choice, Field, Literal, Record, Shape, Target, bare, constant, empty, forms, nullable, omitted,
    required, says, section, text,
};
use crate::limits;
use crate::tree::Value;

pub(super) const POSITIVE: Shape = Integer(1, limits::COUNT);
pub(super) const ENVIRONMENT: Field = empty("environment", List(&Shape::Form(&forms::ASSIGNMENT)));
pub(super) const ANYTHING: Shape = Ref(Target::Anything);
pub(super) const ASSERTIONS: Shape = List(&bare(section::ASSERTIONS));
const FILLED: Shape = Shape::Form(&forms::FILLED);

pub(crate) const CONDITION: Record = Record::of(
    "a condition",
    &[
        text("name"),
        empty("proposition", bare(section::PROPOSITIONS)),
        nullable("command", FILLED),
        nullable("interval", POSITIVE),
        nullable("timeout", POSITIVE),
        nullable("retries", Integer(0, limits::COUNT)),
        nullable("start_period", Integer(0, limits::COUNT)),
        nullable("source", Shape::Record(&SOURCE)),
        text("description"),
        ENVIRONMENT,
    ],
);

pub(crate) const PROPOSITION: Record = Record::of(
    "a proposition",
    &[
        required("description", FILLED),
        required("subjects", Set(&ANYTHING)),
        required("basis", Shape::Choice(&Choice::exact(&["observed_state", "declared_state"]))),
        required("predicate", PREDICATE),
        constant("quantifier", &Choice::exact(&["all", "any", "at_least"])),
        nullable("threshold", POSITIVE),
        empty("evidence_requirements", Set(&bare(section::EVIDENCE))),
    ],
);

const PREDICATE: Shape = Shape::Either(|node| {
    let kinds =
        [("presence", &PRESENCE), ("boolean", &BOOLEAN), ("string", &STRING), ("number", &NUMBER)];
    let known = kinds.into_iter().find(|(kind, _)| says(node, "kind", kind));
    Shape::Record(known.map_or(&UNKNOWN_PREDICATE, |(_, record)| record))
});

const KIND: Field =
    required("kind", Shape::Choice(&Choice::exact(&["presence", "boolean", "string", "number"])));
const PROPERTY: Field = required("property", Shape::Form(&forms::PROPERTY));
const MEANING: Field = required("semantic_ref", Shape::Form(&forms::SEMANTIC_REFERENCE));

/// Its `kind` is refused, and nothing can be said of the rest.
const UNKNOWN_PREDICATE: Record =
    Record { others: Some(Unread), ..Record::of("a predicate", &[KIND]) };

const PRESENCE: Record = Record::of(
    "a `presence` predicate",
    &[KIND, PROPERTY, MEANING, constant("operator", &Choice::exact(&["exists"]))],
);

const BOOLEAN: Record = Record::of(
    "a `boolean` predicate",
    &[
        KIND,
        PROPERTY,
        MEANING,
        constant("operator", &Choice::exact(&["equals", "not_equals"])),
        required("expected", Shape::Literal(Literal::Flag)),
    ],
);

const TEXTS: Shape =
    Shape::Either(|node| if matches!(node.value, Value::List(_)) { Set(&Text) } else { Text });

const STRING: Record = Record::of(
    "a `string` predicate",
    &[
        KIND,
        PROPERTY,
        MEANING,
        constant("operator", &Choice::exact(&["equals", "not_equals", "in", "not_in"])),
        nullable("expected", TEXTS),
        omitted("expected_from", Shape::Record(&VALUE_SOURCE)),
    ],
);

const COMPARISON: Choice = Choice::exact(&[
    "equals",
    "not_equals",
    "less_than",
    "less_than_or_equal",
    "greater_than",
    "greater_than_or_equal",
]);

const NUMBER: Record = Record::of(
    "a `number` predicate",
    &[
        KIND,
        PROPERTY,
        MEANING,
        constant("operator", &COMPARISON),
        required("expected", Shape::Literal(Literal::Number)),
        required("unit", Shape::Form(&forms::PROPERTY)),
        required("unit_semantic_ref", Shape::Form(&forms::SEMANTIC_REFERENCE)),
    ],
);

const ROLE: Choice = Choice::exact(&["precondition", "invariant", "postcondition"]);

pub(crate) const ASSERTION: Record = Record::of(
    "an assertion",
    &[
        text("description"),
        required("proposition", bare(section::PROPOSITIONS)),
        required("role", Shape::Choice(&ROLE)),
        constant("polarity", &Choice::exact(&["positive", "negative"])),
    ],
);

pub(crate) const OBJECTIVE: Record = Record::of(
    "an objective",
    &[
        text("name"),
        text("description"),
        nullable("owner", bare(section::ENTITIES)),
        nullable("assigned_participant", bare(section::AGENTS)),
        empty("actions", List(&bare(section::ACTIONS))),
        empty("targets", List(&ANYTHING)),
        required("success", Shape::Record(&SUCCESS)),
        nullable("window", Shape::Record(&WINDOW)),
        empty("depends_on", List(&bare(section::OBJECTIVES))),
    ],
);

const SUCCESS: Record = Record::of(
    "`success`",
    &[
        constant("mode", &Choice::of(&["all_of", "any_of", "at_least"])),
        required("assertions", ASSERTIONS),
        nullable("threshold", POSITIVE),
    ],
);

const WINDOW: Record = Record::of(
    "a window",
    &[
        empty("stories", List(&bare(section::STORIES))),
        empty("scripts", List(&bare(section::SCRIPTS))),
        empty("events", List(&bare(section::EVENTS))),
        empty("workflows", List(&bare(section::WORKFLOWS))),
        empty("steps", List(&Ref(Target::Step))),
    ],
);

/// A set that may be written as its only item.
macro_rules! one_or_more {
    ($item:expr) => {
        Shape::Either(|node| {
            const ITEM: Shape = $item;
            if node.typed().is_some() { ITEM } else { Set(&ITEM) }
        })
    };
}

const REFERENCES: Shape = one_or_more!(ANYTHING);
const MEDIA_TYPE: Choice = Choice::exact(&["application/json", "application/jsonl"]);

const SOURCE_CLASS: Choice = Choice::of(&[
    "scenario_native_observability",
    "participant_action",
    "participant_observation",
    "scenario_state",
    "processor_backend",
    "apparatus",
    "external",
    "other",
]);

const CHANNEL: Choice = Choice::of(&[
    "packet_capture",
    "log",
    "trace",
    "metric",
    "file_artifact",
    "screen_capture",
    "api_response",
    "database_record",
    "participant_output",
    "other",
]);

const SENSITIVITY: Choice = Choice::extensible(&[
    "plain",
    "redacted",
    "secret_fixture",
    "operator_secret",
    "unknown",
    "other",
]);

const REDACTION: Choice = Choice::of(&[
    "none",
    "redact_sensitive",
    "redact_secrets",
    "aggregate_only",
    "derived_only",
    "other",
]);

const INTEGRITY: Choice =
    Choice::of(&["none", "checksum", "signature", "chain_of_custody", "timestamped", "other"]);

const RETENTION: Choice = Choice::of(&[
    "not_retained",
    "run_lifetime",
    "study_lifetime",
    "archival",
    "policy_defined",
    "other",
]);

const LOSS: Choice = Choice::of(&["not_expected", "best_effort", "required", "other"]);

pub(super) const EVIDENCE: Record = Record::of(
    "an evidence requirement",
    &[
        text("description"),
        omitted("source_refs", REFERENCES),
        omitted("source_class", Shape::Choice(&SOURCE_CLASS)),
        omitted("scope_refs", REFERENCES),
        text("scope"),
        text("window"),
        empty("trigger_ref", ANYTHING),
        empty("boundary_ref", ANYTHING),
        text("boundary_kind"),
        omitted("channel", Shape::Choice(&CHANNEL)),
        omitted("channel_refs", REFERENCES),
        text("artifact_role"),
        omitted("media_types", one_or_more!(Shape::Choice(&MEDIA_TYPE))),
        required("sensitivity", Shape::Choice(&SENSITIVITY)),
        required("redaction", Shape::Choice(&REDACTION)),
        required("integrity", Shape::Choice(&INTEGRITY)),
        required("retention", Shape::Choice(&RETENTION)),
        required("loss_disclosure", Shape::Choice(&LOSS)),
        text("capture_spec_ref"),
        text("capture_requirement_ref"),
        text("output_contract"),
        omitted("field_selectors", one_or_more!(Shape::Form(&forms::SELECTOR))),
        omitted("notes", one_or_more!(FILLED)),
        omitted("observation_demand", Unread),
    ],
);
