//! The cases, and what became of them.

use std::fmt;

/// One thing that a backend must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Case {
    /// A scenario is built, and verifies.
    Apply,
    /// Applying it again changes nothing, and reports no boot.
    #[strum(to_string = "no-op")]
    NoOp,
    /// A node is added and removed, and no boot of the first node is reported.
    Update,
    /// What the envelope rules out is refused, and neither the host nor the store changes.
    #[strum(to_string = "refusal with no effect")]
    Refusal,
    /// Nothing of the range is left.
    Destroy,
    /// A plan that has travelled as JSON builds what the scenario built.
    #[strum(to_string = "relay parity")]
    RelayParity,
    /// A machine that has vanished is reported, and the next apply repairs it.
    Drift,
    /// A command in the node reads the planned text from its file, after each apply.
    #[strum(to_string = "file content")]
    FileContent,
    /// A process in the node survives the applies that do not change the node.
    #[strum(to_string = "keeps running")]
    KeepsRunning,
    /// A file that was edited in the node is reported, and the next apply repairs it.
    #[strum(to_string = "file drift")]
    FileDrift,
    /// A fork has what was done in its parent, keeps its own changes to itself, and outlives its parent.
    Fork,
    /// A reset of one machine takes that one back, and no other.
    #[strum(to_string = "instance reset")]
    InstanceReset,
}

/// The outcome of a run in which no case failed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// The cases whose every check was made, and held.
    pub passed: Vec<Case>,
    /// The cases that this backend cannot be tested for, each with the reason.
    pub skipped: Vec<(Case, &'static str)>,
}

impl Outcome {
    /// Whether `case` is among those that passed.
    pub fn contains(&self, case: &Case) -> bool {
        self.passed.contains(case)
    }
}

/// One line for each case.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for case in &self.passed {
            writeln!(f, "passed: {case}")?;
        }
        for (case, reason) in &self.skipped {
            writeln!(f, "skipped: {case} ({reason})")?;
        }
        Ok(())
    }
}

/// The first case that a backend failed. Each builds on the one before, so the rest were not tried.
#[derive(Debug, thiserror::Error)]
#[error("the backend fails `{case}`: {reason}")]
#[non_exhaustive]
pub struct Failure {
    /// The case.
    pub case: Case,
    /// What went wrong, with its causes.
    pub reason: String,
}
