//! The steps in a range's life, whatever its driver.

pub(crate) mod access;
pub(crate) mod apply;
pub(crate) mod call;
pub(crate) mod checkpoints;
mod converge;
mod found;
pub(crate) mod leftovers;
mod network;
pub(crate) mod observe;
pub(crate) mod preflight;
mod probes;
pub(crate) mod settle;
pub(crate) mod wipe;
