//! What happens in a run of an exercise, and what its log proves. This crate never does I/O or reads a clock.
//!
//! ```text
//! Definition ─→ Exercise ─→ Walker ─Work→ whoever reaches the guests
//!                             ↓ Record          ↓ Event
//!                            log ─→ Judge ─→ RunResult, and Results in RAES's shapes
//! ```
//!
//! The [`Walker`] decides what is done next. The [`Judge`] sees only the log, which holds no verdict: it works
//! each one out from the readings, and refuses a record that they do not bear out.

mod briefing;
mod judge;
pub mod log;
pub mod model;
mod raes;
mod result;
mod truth;
mod walker;

pub use briefing::{Briefed, Briefing, Goal, Team, briefings};
pub use judge::{Flaw, Judge, Unsound};
pub use model::{Definition, Exercise, Invalid, name_of, plan_digest};
pub use raes::Results;
pub use result::{
    AssertionResult, CompensationStatus, ConditionResult, InjectResult, InjectState, Moment,
    MomentKind, ObjectiveResult, RunResult, RunState, RunSummary, Standing, StepResult, Tone,
    WorkflowResult,
};
pub use truth::{Reason, TruthValue};
pub use walker::{Turn, Walker, Work};

/// Milliseconds since a run began. The time for which it was interrupted is not counted.
pub type Millis = u64;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
