//! The store, on real files.
#![allow(clippy::unwrap_used)]

mod opening;
mod ranges;
