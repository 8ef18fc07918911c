//! Everything that a user can ask of plumbline, with who may ask it. This crate never names a backend, a
//! database or a flag, and speaks no HTTP.
//!
//! [`Service`] takes [`request`]s and answers with [`view`]s. [`Local`] does the work in this process, and
//! [`Verb`] says which callers of a server may ask for what.

mod backends;
mod error;
mod local;
pub mod request;
mod service;
mod verb;
pub mod view;

pub use backends::{Backends, ImageStore};
pub use error::{Error, ErrorKind, Problem, Result};
pub use local::{Connection, Local, Program};
pub use service::{
    Images, Leases, Machines, Operations, PlanHandle, Planned, Pools, Reads, Runs, Seats, Service,
};
pub use verb::{Rule, Scope, Verb};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
