//! Keeps accepted state and the operation journal in SQLite.
