//! The judge. A backend's result is a proposal, and only this crate makes it state.
//! It never does I/O and never reads a clock.
//!
//! ```text
//! Request ─admit→ AdmittedPlan ─review(Proposal)→ Candidate ─admit(Observations)→ AdmittedSnapshot
//!          E, P                 R                             O
//! ```
//!
//! [`Rule`] lists what is checked at each step. A backend takes only an [`AdmittedPlan`], a store commits
//! only an [`AdmittedSnapshot`], and neither can be made, changed or decoded outside this crate.

mod authorization;
mod baseline;
mod judge;
mod leaks;
mod plan;
mod report;
mod result;
mod rule;
mod target;

pub use authorization::Terms;
pub use baseline::{Baseline, Stored};
pub use leaks::scrub;
pub use plan::{AdmittedPlan, Edit, Request, read_plan};
pub use report::{Check, Report, Verdict};
pub use result::{AdmittedSnapshot, Candidate, Proposal};
pub use rule::{Refusal, Rule, Violation};
pub use target::{Target, read_envelope, unknown_setting};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
