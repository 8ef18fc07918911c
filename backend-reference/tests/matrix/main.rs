//! The falsification matrix: every lie that admission must refuse, told on apply, update, destroy, fork and run.
//!
//! What can be submitted is refused twice: in process, and through the server.
//! `cargo xtask evidence` replays it and publishes each cell.

#![allow(clippy::unwrap_used)]

mod authorizations;
mod cells;
mod control;
mod domains;
mod envelopes;
mod forks;
mod http;
mod lab;
mod liar;
mod observations;
mod plans;
mod results;
mod runs;
mod secrets;
