//! The server on loopback, with a real store and the simulation behind it.

#![allow(clippy::unwrap_used)]

mod authorization;
mod connections;
mod copies;
mod gate;
mod guard;
mod idempotency;
mod limits;
mod observing;
mod plane;
mod pools;
mod same;
mod work;
