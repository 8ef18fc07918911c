//! Checks a plan before a backend gets it, and checks what the backend built before it is recorded.
//! It never does I/O and never reads a clock.
//!
//! ```text
//! Request ─admit→ AdmittedPlan ─review(Proposal)→ Candidate ─admit(Observations)→ AdmittedSnapshot
//!          E, P                 R                             O
//! Baseline ─admit_run(Judge, Results)→ AdmittedSnapshot
//!           V
//! ```
//!
//! [`Rule`] lists what is checked at each step. A backend takes only an [`AdmittedPlan`], a store commits
//! only an [`AdmittedSnapshot`], and neither can be made, changed or decoded outside this crate.

mod authorization;
mod baseline;
mod blueprint;
mod borne_out;
mod check;
mod drift;
mod judge;
mod leaks;
mod plan;
mod result;
mod rule;
mod run;
mod stopped;
mod subject;
mod target;

pub use authorization::Terms;
pub use baseline::{Baseline, Stored};
pub use check::{Check, CheckResults, Verdict};
pub use drift::{Difference, Drift};
pub use leaks::{scrub, scrub_variables};
pub use plan::{AdmittedPlan, Edit, Request, read_plan};
pub use result::{AdmittedSnapshot, Candidate, Proposal};
pub use rule::{Refusal, Rule, Violation};
pub use stopped::Stopped;
pub use subject::Subject;
pub use target::{Target, read_envelope, unknown_setting};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
