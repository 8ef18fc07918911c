//! The `plumbline` binary, run as a user runs it.

#![allow(clippy::unwrap_used)]

mod crash;
