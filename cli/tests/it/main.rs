//! The `plumbline` binary, run as a user runs it.

#![allow(clippy::unwrap_used)]

mod changes;
mod crash;
mod guests;
mod images;
mod plans;
mod settings;
mod sources;
mod user;
mod validate;
