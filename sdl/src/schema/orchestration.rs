//! The grammar of `injects`, `events`, `scripts`, `stories` and `workflows`.

use super::Shape::{Duration, List, Map, Set, Speed, Text};
use super::evaluation::{ASSERTIONS, ENVIRONMENT, POSITIVE};
use super::placements::SOURCE;
use super::{
    Absent, Choice, Key, Record, Shape, Target, bare, constant, empty, field, forms, nullable,
    required, section, text, texts,
};

pub(crate) const INJECT: Record = Record::of(
    "an inject",
    &[
        text("name"),
        nullable("source", Shape::Record(&SOURCE)),
        empty("from_entity", bare(section::ENTITIES)),
        empty("to_entities", List(&bare(section::ENTITIES))),
        text("description"),
        ENVIRONMENT,
    ],
);

pub(crate) const EVENT: Record = Record::of(
    "an event",
    &[
        text("name"),
        nullable("source", Shape::Record(&SOURCE)),
        empty("assertions", ASSERTIONS),
        empty("injects", List(&bare(section::INJECTS))),
        text("description"),
    ],
);

pub(crate) const SCRIPT: Record = Record::of(
    "a script",
    &[
        text("name"),
        required("start_time", Duration(0)),
        required("end_time", Duration(0)),
        required("speed", Speed(0.0)),
        required("events", Map(Key::Ref(Target::Bare(section::EVENTS)), &Duration(0))),
        text("description"),
    ],
);

pub(crate) const STORY: Record = Record::of(
    "a story",
    &[
        text("name"),
        field("speed", Speed(1.0), Absent::Integer(1)),
        required("scripts", List(&bare(section::SCRIPTS))),
        text("description"),
    ],
);

pub(crate) const WORKFLOW: Record = Record::of(
    "a workflow",
    &[
        text("description"),
        required("start", Text),
        nullable("timeout", Shape::Record(&TIMEOUT)),
        nullable("compensation", Shape::Record(&COMPENSATION)),
        required("steps", Map(Key::Name(forms::LONGEST_NAME), &Shape::Record(&STEP))),
    ],
);

const TIMEOUT: Record =
    Record::of("`timeout`", &[required("seconds", Duration(1))]).with_shorthand("seconds");

const COMPENSATION: Record = Record::of(
    "`compensation`",
    &[
        constant("mode", &Choice::exact(&["disabled", "automatic"])),
        empty("on", Set(&Shape::Choice(&Choice::exact(&["failed", "cancelled", "timed_out"])))),
        constant("failure_policy", &Choice::exact(&["fail_workflow", "record_and_continue"])),
        constant("order", &Choice::exact(&["reverse_completion"])),
    ],
);

const STEP_TYPE: Choice =
    Choice::kind(&["objective", "retry", "call", "parallel", "join", "decision", "switch", "end"]);

/// A payload has every field for every type, so it is for a rule to say which type takes which.
const STEP: Record = Record::of(
    "a step",
    &[
        required("type", Shape::Choice(&STEP_TYPE)),
        constant("execution_mode", &Choice::exact(&["scripted", "objective", "scaffolded"])),
        empty("objective", bare(section::OBJECTIVES)),
        text("next"),
        text("on_success"),
        text("on_failure"),
        text("on_exhausted"),
        nullable("when", Shape::Record(&WHEN)),
        text("then"),
        text("else"),
        empty("cases", List(&Shape::Record(&CASE))),
        text("default"),
        empty("branches", Set(&Text)),
        text("join"),
        empty("workflow", bare(section::WORKFLOWS)),
        empty("compensate_with", bare(section::WORKFLOWS)),
        nullable("max_attempts", POSITIVE),
        text("description"),
        empty("procedure_ref", bare(section::ACTIONS)),
        texts("scaffold_refs"),
        texts("allowed_action_families"),
        texts("tool_affordance_refs"),
        texts("capability_refs"),
        texts("fact_binding_refs"),
    ],
);

const CASE: Record = Record::of(
    "a case",
    &[required("when", Shape::Record(&WHEN)), required("next", Text), text("description")],
);

const WHEN: Record = Record::of(
    "`when`",
    &[
        empty("assertions", ASSERTIONS),
        empty("objectives", List(&bare(section::OBJECTIVES))),
        empty("steps", List(&Shape::Record(&STEP_STATE))),
    ],
);

const OUTCOME: Choice = Choice::exact(&["succeeded", "failed", "exhausted"]);

const STEP_STATE: Record = Record::of(
    "an item of `steps`",
    &[
        required("step", Text),
        required("outcomes", Set(&Shape::Choice(&OUTCOME))),
        nullable("min_attempts", POSITIVE),
    ],
);
