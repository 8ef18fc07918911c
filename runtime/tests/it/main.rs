//! The runtime, on the real store and the simulated host.
#![allow(clippy::unwrap_used)]

mod lab;
mod pools;
mod recovery;
mod sources;
mod vault;
