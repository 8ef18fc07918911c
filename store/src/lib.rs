//! Keeps accepted state and the operation journal in SQLite. This crate never judges anything.

mod connect;
mod ledger;
mod lock;
mod migrate;
mod reserve;
mod sqlite;

pub use sqlite::SqliteStore;
