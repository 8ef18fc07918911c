//! What every step of a convergence shares.

use crate::state::State;

/// One pass over the guest: its state, and what has been changed so far, in plain words.
pub(crate) struct Pass {
    pub(crate) state: State,
    pub(crate) changes: Vec<String>,
}
