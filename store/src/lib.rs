//! Keeps accepted state and the operation journal in SQLite or PostgreSQL. This crate never judges anything.
//!
//! Both databases run the same statements. PostgreSQL needs the feature `postgres`, and can be shared by many hosts.

mod connect;
mod error;
mod fence;
mod journal;
mod lock;
mod migrate;
mod pools;
#[cfg(feature = "postgres")]
mod postgres;
mod ranges;
mod reserve;
mod retention;
mod server;
mod sql;
mod sqlite;
mod store;

#[cfg(feature = "postgres")]
pub use postgres::{Host, HostReport, Moved, OrderRecord, Taken};
pub use store::SqlStore;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
