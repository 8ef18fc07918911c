//! The suite that every backend must pass. It drives one through the real runtime, store and admission,
//! and knows no backend by name.
//!
//! [`run`] takes a range of at most two small nodes through each [`Case`] in turn.

mod cases;
mod lab;
mod scenario;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use plumbline_runtime::Backend;

use self::lab::Lab;

/// One thing that a backend must do, in the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Case {
    /// A scenario is built, and verifies.
    Apply,
    /// Applying it again changes nothing and starts nothing.
    NoOp,
    /// A node comes and goes, and a file changes, while the first node keeps running.
    Update,
    /// What the envelope rules out is refused, and neither the host nor the store changes.
    Refusal,
    /// Nothing of the range is left.
    Destroy,
    /// A plan that has travelled as JSON builds what the scenario built.
    RelayParity,
    /// What changes behind the runtime's back is reported, and the next apply repairs it.
    Drift,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Apply => "apply",
            Self::NoOp => "no-op",
            Self::Update => "update",
            Self::Refusal => "refusal with no effect",
            Self::Destroy => "destroy",
            Self::RelayParity => "relay parity",
            Self::Drift => "drift",
        })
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

/// Runs every case on `backend`, and returns them. It needs a Tokio runtime.
///
/// The suite's own store is made in `folder`, which should be new. Its range is named `conformance`,
/// and is destroyed at the end, after a failure too.
pub async fn run(backend: Arc<dyn Backend>, folder: &Path) -> Result<Vec<Case>, Failure> {
    let opened = Lab::open(backend, folder).await;
    let lab = opened.map_err(|reason| Failure { case: Case::Apply, reason: reason.0 })?;
    let mut tried = Vec::new();
    let outcome = cases::all(&lab, &mut tried).await;
    let Err(mut reason) = outcome else { return Ok(tried) };
    if let Err(cause) = lab.destroy_if_there().await {
        reason.0 += &format!("; its range could not be destroyed either: {}", cause.0);
    }
    Err(Failure { case: tried.pop().unwrap_or(Case::Apply), reason: reason.0 })
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
