//! The arguments of `plumbline pool`.

use clap::{Args, Subcommand};
use plumbline_contracts::{OperationId, RangeName};
use plumbline_runtime::CheckpointName;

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
        /// Build one copy, and fork the others from it; all then have the same keys and generated values
        #[arg(long)]
        fork: bool,
        /// Destroy the pool once no lease runs, but no sooner than a minute after it is built
        #[arg(long)]
        temporary: bool,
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
    /// Save a leased copy as it is now; the checkpoint goes when the lease ends
    Checkpoint {
        /// The pool
        pool: RangeName,
        /// The lease
        lease: OperationId,
        /// The checkpoint; one of the lease's that has this name is replaced
        #[arg(default_value_t)]
        name: CheckpointName,
    },
    /// Bring a leased copy back to one of its lease's checkpoints
    Reset {
        /// The pool
        pool: RangeName,
        /// The lease
        lease: OperationId,
        /// The checkpoint; unless you have taken it, `default` is where the lease began
        #[arg(default_value_t)]
        name: CheckpointName,
    },
    /// Fork a leased copy, and print the range and the lease of each fork
    Fork {
        /// The pool
        pool: RangeName,
        /// The lease
        lease: OperationId,
        /// How many forks
        #[arg(long, default_value_t = 1, value_name = "N")]
        count: u32,
        /// Start from this checkpoint of the lease's [default: the copy as it is now]
        #[arg(long, value_name = "NAME")]
        checkpoint: Option<CheckpointName>,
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
    /// Get a Compose project's images, and print as JSON what `PUT /pools/POOL` takes, secrets included
    Resolve(Resolve),
}

#[derive(Debug, Args)]
pub(crate) struct Resolve {
    /// The pool, which names the project
    pub(crate) pool: RangeName,
    #[command(flatten)]
    pub(crate) source: Source,
    /// Take the `image` of a service that has a `build` too, and build nothing
    #[arg(long)]
    pub(crate) no_build: bool,
    /// Only check the project, and print its services and warnings
    #[arg(long)]
    pub(crate) dry_run: bool,
}
