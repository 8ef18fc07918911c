//! Keeps accepted state and the operation journal in SQLite. This crate never judges anything.

mod lock;
mod migrate;
mod sqlite;

pub use sqlite::SqliteStore;
