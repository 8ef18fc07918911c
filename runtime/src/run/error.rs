//! Why a run cannot be started, read or stopped.

use plumbline_contracts::{Fix, RangeName};
use plumbline_exercise::Invalid;

/// Why a run cannot be started, read or stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The range has no such run, or none at all.
    #[error("`{range}` has no run{}", number.map(|it| format!(" {it}")).unwrap_or_default())]
    NoSuchRun {
        /// The range.
        range: RangeName,
        /// The run that was asked for, unless that was the last.
        number: Option<u32>,
    },
    /// There is nothing to run.
    #[error("`{0}` has no exercise; apply a scenario that has conditions, scripts or objectives")]
    NoExercise(RangeName),
    /// The range's backend has no way into its machines.
    #[error("`{0}` is a simulation, so it has no machines to run an exercise on")]
    NoMachines(RangeName),
    /// The exercise cannot be run as it was asked for.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The range is not as planned. There was no effect.
    #[error("the range has drifted ({0}); apply or reset it before running its exercise")]
    Drifted(String),
    /// Its guests may print secrets that could no longer be told from other text.
    #[error("the key of the range's vault is lost; apply its scenario again")]
    SecretsLost,
    /// A run keeps the speed that it began with.
    #[error("run {number} has not ended, and its speed is {speed}; cancel it, or name no speed")]
    OtherSpeed {
        /// The run.
        number: u32,
        /// Its speed.
        speed: f64,
    },
    /// The range was to be stopped under a run. There was no effect.
    #[error("run {0} is under way, and needs the machines; wait for its end, or cancel it")]
    UnderWay(u32),
    /// There is nothing left to cancel.
    #[error("run {0} has ended already")]
    Ended(u32),
    /// Its process lives, and does nothing. There was no effect.
    #[error("run {0} does not stop; its process may be suspended, so continue or end that first")]
    Unresponsive(u32),
}

impl RunError {
    pub(crate) fn fix(&self) -> Option<Fix> {
        match self {
            Self::Drifted(_) => Some(Fix::RunAsIs),
            Self::UnderWay(_) => Some(Fix::CancelRun),
            Self::NoMachines(_) => Some(Fix::UseContainers),
            _ => None,
        }
    }
}
