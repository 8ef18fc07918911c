//! The `plumbline` binary, run as a user runs it.

#![allow(clippy::unwrap_used)]

mod careless;
mod changes;
mod class;
mod compose;
mod consent;
mod containers;
mod crash;
mod episodes;
mod exercises;
#[cfg(feature = "fleet")]
mod fleet;
mod guests;
mod images;
mod losses;
mod plans;
mod proof;
#[cfg(feature = "fleet")]
mod released;
mod runs;
mod server;
mod settings;
mod sources;
mod tty;
mod user;
mod validate;
mod wiring;
