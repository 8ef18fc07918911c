//! The steps in a range's life, whatever its driver.

mod access;
mod apply;
mod backend;
pub(crate) mod call;
mod checkpoints;
mod converge;
mod forks;
mod found;
mod imaging;
mod leftovers;
mod network;
mod observe;
mod power;
pub(crate) mod preflight;
mod probes;
mod restore;
mod saved;
mod settle;
mod wipe;
mod workloads;
