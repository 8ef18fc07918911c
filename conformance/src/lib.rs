//! The suite that every backend must pass. It drives one through the real runtime, store and admission,
//! and knows no backend by name.
//!
//! [`run`] takes a range of at most two small nodes through each [`Case`].

mod cases;
mod forks;
mod lab;
mod outcome;
mod scenario;
mod skips;

use std::path::Path;
use std::sync::Arc;

use plumbline_runtime::Backend;

use self::lab::Lab;
pub use self::outcome::{Case, Failure, Outcome};

/// Runs every case that `backend` can be tested for, and says which it skipped. It needs a Tokio runtime.
///
/// The suite's own store is made in `folder`, which should be new. Its ranges are named `conformance` and
/// `conformance-fork`, and are destroyed at the end, after a failure too.
pub async fn run(backend: Arc<dyn Backend>, folder: &Path) -> Result<Outcome, Failure> {
    let lab =
        Lab::open(backend, folder).await.map_err(|reason| reason.into_failure(Case::Apply))?;
    let mut failure = match cases::all(&lab).await {
        Ok(outcome) => return Ok(outcome),
        Err(failure) => failure,
    };
    for lab in [lab.of_the_fork(), lab] {
        if let Err(cause) = lab.destroy_if_there().await {
            failure.reason += &format!("; its range could not be destroyed either: {}", cause.text);
        }
    }
    Err(failure)
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
