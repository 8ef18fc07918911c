//! A run's log: a [`Header`], and then one [`Record`] a line, as JSON.
//!
//! Logs are stored, so a new field needs a default.

use jiff::Timestamp;
use plumbline_contracts::{Address, Digest, InstanceName, RangeName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Definition, Millis};

/// The most bytes of a probe's or an inject's output that a record keeps.
pub const MOST_OUTPUT: usize = 4096;

/// The first line. With it, a log can be judged after its range has changed or gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// Which of its range's runs this is, from 1.
    pub number: u32,
    /// The range.
    pub range: RangeName,
    /// The range's revision at the start.
    pub revision: u64,
    /// The range's [`plan_digest`](crate::plan_digest).
    pub plan: Digest,
    /// The backend that reaches the guests.
    pub backend: String,
    /// When it began.
    pub started_at: Timestamp,
    /// Who started it.
    pub started_by: String,
    /// How many times faster than written its scripts run.
    pub speed: f64,
    /// Whether the range had drifted from its plan at the start.
    pub drifted: bool,
    /// Whether a user had had access to the machines by then.
    pub entered: bool,
    /// What is run.
    pub definition: Definition,
}

/// Something that happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// When. No record is earlier than the one before it.
    pub at: Millis,
    /// What.
    #[serde(flatten)]
    pub event: Event,
}

/// What a record says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// A probe has ended.
    Reading(Reading),
    /// Every probe has been read once, and the scripts begin.
    ClockStarted,
    /// An event of a script was due, and its guards were true.
    Fired(Cue),
    /// Its script ended first.
    Lapsed(Cue),
    /// An inject is about to run. This must be on the disk before it does.
    InjectStarted(Delivery),
    /// That has ended.
    InjectEnded {
        /// Which.
        delivery: Delivery,
        /// How.
        effect: Effect,
    },
    /// An inject that has no source or no node is due. It is a message, and nothing runs.
    Announced {
        /// What fired it.
        cue: Cue,
        /// The inject.
        inject: Address,
    },
    /// An objective is judged now.
    Judged {
        /// The objective.
        objective: Address,
        /// Readings that began before this are too old for it.
        asked: Millis,
    },
    /// A workflow begins a walk. Walks are numbered from 0, in the order of these records.
    WorkflowStarted {
        /// The workflow.
        workflow: Address,
        /// What it runs for.
        cause: Cause,
    },
    /// A walk has moved on.
    Workflow {
        /// Its number.
        walk: usize,
        /// How.
        moved: Move,
    },
    /// Every script and workflow has ended, and what has not passed is judged a last time.
    Finishing,
    /// Somebody has asked for the run to stop. Only compensations still start.
    Cancelling,
    /// The run goes on after its process died. Its clock stood still meanwhile.
    Resumed {
        /// When.
        time: Timestamp,
    },
    /// The last record.
    Ended {
        /// Why.
        ending: Ending,
        /// Whether a user has had access to the machines, so that readings could be faked.
        entered: bool,
    },
}

/// One reading of a condition, with all its tries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    /// The condition's binding.
    pub condition: Address,
    /// When it should have begun.
    pub due: Millis,
    /// When it did.
    pub started: Millis,
    /// What its last try gave.
    pub answer: Answer,
}

/// What a probe gave.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// It ran.
    Exited(Exit),
    /// It exited 0, and its output is a secret or is to be compared with one. The host compared it.
    Withheld {
        /// Whether the proposition's predicate holds of that output. With none, the output could not be used.
        holds: Option<bool>,
    },
    /// It could not be run, for this reason.
    Failed(String),
}

/// How a program ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// Its exit status: 124 if its time ran out, or 128 plus a signal.
    pub status: u8,
    /// The start of its standard output.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// Whether there was more than [`MOST_OUTPUT`] of that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// The start of its standard error.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub errors: String,
}

/// An event in one script.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cue {
    /// The script.
    pub script: Address,
    /// The event.
    pub event: Address,
}

/// One inject on one machine, for one cue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Delivery {
    /// What fired it.
    pub cue: Cue,
    /// The inject.
    pub inject: Address,
    /// The machine.
    pub instance: InstanceName,
}

/// What became of a delivery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Its `run` ran.
    Exited(Exit),
    /// It has no `run`, and was copied to this folder.
    Copied(String),
    /// It could not be copied or started, for this reason.
    Failed(String),
}

/// Why a workflow is walked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Nothing calls it, so it starts with the clock.
    Clock,
    /// A step calls it.
    Call {
        /// The caller's walk.
        walk: usize,
        /// The step.
        step: String,
    },
    /// It compensates for a step.
    Compensation {
        /// The walk that ended badly.
        walk: usize,
        /// The step.
        step: String,
    },
}

/// One move of a walk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Move {
    /// This step begins an attempt.
    Started(String),
    /// This retry's attempt has failed, and it pauses before the next.
    Paused(String),
    /// This step has its outcome.
    Completed(String, Outcome),
    /// This decision or switch takes that step.
    Chose(String, String),
    /// The walk is over.
    Ended(WorkflowStatus),
}

/// How a step ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schemars(rename = "StepOutcome")]
pub enum Outcome {
    /// It did what it set out to.
    Succeeded,
    /// It did not.
    Failed,
    /// It is a retry, and no attempt passed.
    Exhausted,
}

/// Where a workflow stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum WorkflowStatus {
    /// It has not started.
    Pending,
    /// It is being walked.
    Running,
    /// It reached an `end`.
    Succeeded,
    /// A step failed, and nothing handled that.
    Failed,
    /// The run was stopped.
    Cancelled,
    /// Its time ran out.
    #[strum(to_string = "timed out")]
    TimedOut,
}

/// Why a run ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// Every script and workflow has ended, and every objective has been judged.
    Completed,
    /// An agent's starting assertion was not true.
    NotStarted,
    /// Somebody stopped it.
    Cancelled,
    /// Its range was reset, changed or destroyed, as this says.
    Superseded(String),
    /// It cannot go on, for this reason.
    Failed(String),
}
