//! Tests of what xtask publishes, and of the program itself.

#![allow(clippy::unwrap_used)]

mod fixtures;
mod measure;
mod setup;
