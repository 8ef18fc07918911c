//! `worker`, `hosts`, `move-store`, and `serve` as a replica.

pub(super) mod hosts;
pub(super) mod serve;
