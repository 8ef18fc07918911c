//! Admission alone, with no backend and no store: each rule at its edges, and properties over all of them.
//!
//! The falsification matrix in `backend-reference` tells whole lies through the runtime.

#![allow(clippy::unwrap_used)]

mod as_is;
mod authorization;
mod drift;
mod envelopes;
mod fixture;
mod inventories;
mod judge;
mod older_agents;
mod plans;
mod properties;
mod results;
mod witness;
