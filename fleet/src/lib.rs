//! Spreads ranges over many hosts. PostgreSQL holds the state, and Temporal carries the work.
//! This crate is never needed on one machine, and is empty without its feature `temporal`.
//!
//! A `Replica` keeps nothing: it places ranges, accepts operations, and passes other calls on to a
//! range's host. Each host runs a `Worker`, which gives both to the same server that one machine runs.
#![cfg(feature = "temporal")]

// The SDK's macros name `::futures`, and use only what this has.
extern crate futures_util as futures;

mod key;
mod letter;
mod replica;
mod temporal;
mod worker;

pub use key::Key;
pub use replica::Replica;
pub use temporal::Temporal;
pub use worker::{Machine, Worker};

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a replica or a worker cannot start or go on.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    #[source]
    cause: Cause,
}

impl Error {
    fn new(message: impl Into<String>, cause: impl Into<Cause>) -> Self {
        Self { message: message.into(), cause: cause.into() }
    }
}

/// The time in RFC 3339 form, as the journal has it.
pub fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
