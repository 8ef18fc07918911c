//! Spreads ranges over many hosts. PostgreSQL holds the state, and Temporal carries the work.
//! This crate is never needed on one host, and is empty without its feature `temporal`.
//!
//! A `Replica` keeps nothing: it places ranges, accepts operations, and passes other calls on to a
//! range's host. Each host runs a `Worker`, which gives both to the same server that one machine runs.
#![cfg(feature = "temporal")]

// The SDK's macros name `::futures`, and use only what this has.
extern crate futures_util as futures;

mod error;
mod key;
mod messages;
mod replica;
mod temporal;
mod worker;

pub use error::Error;
pub use key::Key;
pub use replica::Replica;
pub use temporal::Temporal;
pub use worker::{Worker, WorkerHost};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
