//! The small types that every rung trusts. The documents are tested against their fixtures, in xtask.

#![allow(clippy::unwrap_used)]

mod canonical;
mod names;
mod secrets;
mod weights;
