//! The server on loopback, with a real store and the simulation behind it.

#![allow(clippy::unwrap_used)]

mod authorization;
mod gate;
mod guard;
mod idempotency;
mod limits;
mod plane;
mod pools;
mod work;
