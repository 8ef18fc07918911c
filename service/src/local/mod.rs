//! The service in this process.

mod access;
mod controllers;
mod forks;
mod images;
mod leases;
mod machines;
mod operations;
mod participants;
mod planning;
mod pools;
mod reads;
mod recovery;
mod runs;
mod scheduler;
mod seats;
mod state;
mod submission;
mod turns;
mod upload;

pub use machines::{Connection, Program};
pub use state::Local;
