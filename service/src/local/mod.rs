//! The service in this process.

mod access;
mod forks;
mod images;
mod leases;
mod machines;
mod operations;
mod planning;
mod pools;
mod reads;
mod recovery;
mod runs;
mod scheduler;
mod state;
mod submission;
mod upload;

pub use machines::Connection;
pub use state::Local;
