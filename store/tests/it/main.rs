//! The store, on real files.
#![allow(clippy::unwrap_used)]

#[cfg(feature = "postgres")]
mod fleet;
mod opening;
mod ranges;
