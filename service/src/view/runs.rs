//! A run of a range's exercise.

use plumbline_contracts::Digest;
use plumbline_exercise::{RunResult, RunSummary};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The run that asking for one has led to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunStart {
    /// Where it came from.
    pub how: How,
    /// The run in short.
    #[serde(flatten)]
    pub summary: RunSummary,
}

/// Where a run came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "RunOrigin")]
pub enum How {
    /// It is new.
    Started,
    /// It had been interrupted, and goes on now.
    Resumed,
    /// It was running already.
    Joined,
}

/// A run, as its log shows it now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunView {
    /// What it has come to. Its timeline starts at the moment that was asked for.
    #[serde(flatten)]
    pub result: RunResult,
    /// The moment to ask for next.
    pub next: usize,
    /// Whether it goes on, or its results are being committed.
    pub live: bool,
    /// The digest of its log so far.
    pub log: Digest,
    /// Why it could not go on, or its results could not be committed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}
