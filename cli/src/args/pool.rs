//! The arguments of `plumbline pool`.

use clap::Subcommand;
use plumbline_contracts::{OperationId, RangeName};

use super::ranges::Source;

#[derive(Debug, Subcommand)]
pub(crate) enum PoolCommand {
    /// Make a pool, or change its size, and wait until its copies are built
    Create {
        /// The pool
        pool: RangeName,
        #[command(flatten)]
        source: Source,
        /// How many copies, leased ones too [default: as many as it has, or 1]
        #[arg(long, value_name = "N")]
        size: Option<u32>,
    },
    /// List the pools
    List,
    /// Show a pool's copies and their leases
    Status {
        /// The pool
        pool: RangeName,
    },
    /// Take a copy, and print its range and its lease
    Lease {
        /// The pool
        pool: RangeName,
        /// When the copy is taken back
        #[arg(long, default_value_t = 3600, value_name = "N")]
        seconds: u64,
        /// How long to wait for a copy to be ready
        #[arg(long, default_value_t = 600, value_name = "N")]
        wait_seconds: u64,
    },
    /// Have a lease end later, or sooner
    Renew {
        /// The pool
        pool: RangeName,
        /// The lease
        lease: OperationId,
        /// When the copy is taken back, from now
        #[arg(long, default_value_t = 3600, value_name = "N")]
        seconds: u64,
    },
    /// End a lease; its copy is reset for the next
    Return {
        /// The pool
        pool: RangeName,
        /// The lease
        lease: OperationId,
    },
    /// Remove a pool and its copies
    Destroy {
        /// The pool
        pool: RangeName,
        /// End the leases that still run, and take the pool from a run that uses it
        #[arg(long)]
        force: bool,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}
