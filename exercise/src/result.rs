//! What a run has come to, for people and their programs. Texts from guests are in it as they came.

use jiff::Timestamp;
use plumbline_contracts::{Digest, InstanceName, RangeName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::log::{Outcome, WorkflowStatus};
use crate::{Millis, Reason, TruthValue};

/// A run, whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunResult {
    /// The run in short.
    #[serde(flatten)]
    pub summary: RunSummary,
    /// Whether it has a script or a workflow. With neither, it ends once each condition has been read.
    pub timed: bool,
    /// Its objectives.
    pub objectives: Vec<ObjectiveResult>,
    /// Each assertion, as it was last evaluated.
    pub assertions: Vec<AssertionResult>,
    /// Each condition, as it was last read.
    pub conditions: Vec<ConditionResult>,
    /// The injects that have been due.
    pub injects: Vec<InjectResult>,
    /// Each workflow, as it was last walked.
    pub workflows: Vec<WorkflowResult>,
    /// What happened, in order. A reading is here only if it differs from the one before.
    pub timeline: Vec<Moment>,
    /// How many such readings did not fit in the timeline. The log has them.
    pub omitted_readings: u64,
}

/// A run in short.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunSummary {
    /// Which of its range's runs it is, from 1.
    pub number: u32,
    /// Its range.
    pub range: RangeName,
    /// Where it stands.
    pub state: RunState,
    /// Why, if it did not complete.
    pub reason: Option<String>,
    /// Whether it completed, and every objective passed.
    pub ok: bool,
    /// How many objectives have passed.
    pub passed: usize,
    /// How many there are.
    pub total: usize,
    /// When it began.
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    /// When it last did something.
    #[schemars(with = "String")]
    pub updated_at: Timestamp,
    /// Who started it.
    pub started_by: String,
    /// How many times faster than written its scripts run.
    pub speed: f64,
    /// The range's revision at the start.
    pub revision: u64,
    /// The digest of all that the range was planned to be.
    pub plan: Digest,
    /// Whether the range had drifted from that at the start.
    pub drifted: bool,
    /// Whether a user has had access to the machines, so that readings could be faked.
    pub entered: bool,
}

/// Where a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum RunState {
    /// Its log has no end yet.
    Running,
    /// Its log has no end, and its process is gone. It can be resumed.
    Interrupted,
    /// It ran to its end.
    Completed,
    /// An agent's starting assertion was not true.
    #[strum(to_string = "not started")]
    NotStarted,
    /// Somebody stopped it.
    Cancelled,
    /// Its range was reset, changed or destroyed.
    Superseded,
    /// It could not go on.
    Failed,
}

/// Where an objective stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum Standing {
    /// It has yet to be judged.
    Open,
    /// An objective that it depends on has not passed.
    Blocked,
    /// Readings show that it was achieved.
    Passed,
    /// Readings show that it was not.
    Missed,
    /// It could not be judged.
    Undecided,
}

/// An objective's verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ObjectiveResult {
    /// Its name.
    pub name: String,
    /// What the scenario says of it.
    pub description: String,
    /// Its entity.
    pub owner: Option<String>,
    /// Its agent.
    pub agent: Option<String>,
    /// Where it stands.
    pub standing: Standing,
    /// Why, unless it has passed.
    pub detail: String,
    /// When it was last judged.
    pub judged_at: Option<Millis>,
    /// The lines of the log that the verdict rests on.
    pub evidence: Vec<u64>,
}

/// An assertion's truth.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AssertionResult {
    /// Its name.
    pub name: String,
    /// `precondition`, `invariant` or `postcondition`.
    pub role: String,
    /// Whether it holds.
    pub truth: TruthValue,
    /// Why that is unknown.
    pub reason: Option<Reason>,
    /// The lines of the log that show it.
    pub evidence: Vec<u64>,
}

/// A condition's last reading.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ConditionResult {
    /// Its node's name and its own.
    pub name: String,
    /// Its value if that is true or false, and true for any other value. With none, it gave no value.
    pub passed: Option<bool>,
    /// The value, or why there is none.
    pub detail: String,
    /// How often it was read.
    pub readings: u64,
}

/// One inject on one machine, or one that is only a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InjectResult {
    /// Its name.
    pub name: String,
    /// The event that fired it.
    pub event: String,
    /// Its machine, unless it is a message.
    pub instance: Option<InstanceName>,
    /// The entities that it is for.
    pub to: Vec<String>,
    /// When it began.
    pub at: Millis,
    /// What became of it.
    pub state: InjectState,
    /// The exit status of its `run`.
    pub status: Option<u8>,
    /// Its output, its message, or why it failed.
    pub detail: String,
}

/// What became of an inject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum InjectState {
    /// It is a message, and nothing ran.
    Announced,
    /// It has not ended.
    Running,
    /// It was copied, and its `run` exited 0 if it has one.
    Applied,
    /// It could not be copied, or its `run` did not exit 0.
    Failed,
    /// The run was cut short first, so nobody knows. It is not started again.
    Unknown,
}

/// A workflow's last walk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WorkflowResult {
    /// Its name.
    pub name: String,
    /// Where it stands.
    pub status: WorkflowStatus,
    /// Where its compensation stands.
    pub compensation: CompensationStatus,
    /// Its steps that have outcomes.
    pub steps: Vec<StepResult>,
}

/// Where the undoing of a workflow's steps stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CompensationStatus {
    /// Nothing is to be undone.
    NotRequired,
    /// It has yet to end.
    Running,
    /// All is undone.
    Succeeded,
    /// A step could not be undone.
    Failed,
}

/// One step of a walk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StepResult {
    /// Its name.
    pub name: String,
    /// How often it was begun.
    pub attempts: u32,
    /// How it ended, if it has.
    pub outcome: Option<Outcome>,
}

/// One line of a timeline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Moment {
    /// Milliseconds since the run began.
    pub at: Millis,
    /// The same by the calendar.
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// What it is about.
    pub kind: MomentKind,
    /// Which one.
    pub name: String,
    /// What happened, in a word or a few.
    pub what: String,
    /// More about that, such as the start of a program's output.
    pub detail: String,
    /// How to colour it.
    pub tone: Tone,
}

/// What a moment is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs, reason = "each is the scenario's word")]
pub enum MomentKind {
    Run,
    Reading,
    Event,
    Inject,
    Objective,
    Workflow,
}

/// How a moment went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum Tone {
    /// Neither well nor badly.
    Plain,
    /// It passed, or worked.
    Good,
    /// It did not.
    Bad,
    /// It could not be told.
    Unknown,
}
