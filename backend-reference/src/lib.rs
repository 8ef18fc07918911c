//! The reference backend: a simulated host that needs no privilege. It never gives a verdict.

mod in_process;

pub use in_process::InProcess;
