//! Keeps accepted state and the operation journal in SQLite or PostgreSQL. This crate never judges anything.
//!
//! Both databases run the same statements. PostgreSQL needs the feature `postgres`, and can be shared by many hosts.

mod connect;
mod fence;
mod ledger;
mod lock;
mod migrate;
mod pools;
mod ranges;
mod reserve;
mod sql;
mod store;

pub use store::SqlStore;

/// A [`SqlStore`] that [`SqlStore::open`] made.
pub type SqliteStore = SqlStore;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
