//! `worker`, `hosts`, `move-store`, and `serve` as a replica. Every build knows them; one with `fleet` runs them.

#[cfg(feature = "fleet")]
mod hosts;
#[cfg(feature = "fleet")]
mod serve;

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Args, Subcommand};

#[cfg(feature = "fleet")]
pub(super) use self::serve::replica;
use super::serve::Serve;
use crate::failure::Result;
use crate::settings::Settings;

#[derive(Debug, Subcommand)]
pub(crate) enum Fleet {
    /// Run this host's part of a fleet's ranges
    Worker(Box<Worker>),
    /// List and drain a fleet's hosts, and give up the ranges of one that is gone
    #[command(subcommand)]
    Hosts(Hosts),
    /// Move this host's SQLite store into the PostgreSQL that --database names
    MoveStore,
}

/// What makes `serve` a replica.
#[derive(Debug, Args)]
pub(crate) struct Link {
    /// Be part of the fleet whose Temporal is at this address
    #[arg(long, env = "PLUMBLINE_TEMPORAL", value_name = "HOST:PORT", requires = "fleet_key")]
    pub(super) temporal: Option<String>,
    /// The file of random bytes that the fleet's replicas and workers share
    #[arg(long, env = "PLUMBLINE_FLEET_KEY", value_name = "FILE", requires = "temporal")]
    fleet_key: Option<PathBuf>,
    /// As a replica, trust the certificate authorities in this PEM file for workers
    #[arg(long, env = "PLUMBLINE_WORKER_CA", value_name = "FILE", requires = "temporal")]
    worker_ca: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct Worker {
    /// What to call this host [default: its host name]
    #[arg(long, env = "PLUMBLINE_NAME")]
    name: Option<String>,
    /// Where replicas reach this worker [default: the address that it listens on]
    #[arg(long, env = "PLUMBLINE_ADVERTISE", value_name = "URL")]
    advertise: Option<String>,
    /// How much RAM the host's ranges may take in all [default: four fifths of the host's]
    #[arg(long, value_name = "N")]
    memory_mib: Option<u64>,
    /// How many operations run at once; the rest wait
    #[arg(long, value_name = "N", default_value = "16")]
    max_operations: NonZero<usize>,
    /// How long after its last report the host counts as unreachable
    #[arg(long, value_name = "N", default_value = "15")]
    silence_seconds: NonZero<u32>,
    /// With the in-process backend, how long an apply that makes a machine takes
    #[arg(long, value_name = "N")]
    simulated_boot_ms: Option<u32>,
    #[command(flatten)]
    serve: Serve,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Hosts {
    /// Show each host, with its room and its ranges
    List,
    /// Place no new range on a host; those that it has stay
    Drain {
        /// The host
        host: String,
        /// Place ranges on it again
        #[arg(long)]
        undo: bool,
    },
    /// Give up every range of an unreachable host, so that each can be applied elsewhere
    Abandon {
        /// The host
        host: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[cfg(feature = "fleet")]
pub(super) async fn run(settings: &Settings, command: Fleet) -> Result<u8> {
    match command {
        Fleet::Worker(options) => serve::worker(settings, *options).await,
        Fleet::Hosts(command) => hosts::run(settings, command).await,
        Fleet::MoveStore => hosts::move_store(settings).await,
    }
}

#[cfg(feature = "fleet")]
fn database(settings: &Settings) -> Result<&str> {
    let missing = || crate::failure::Failure::usage("this needs PostgreSQL; pass `--database URL`");
    settings.database.as_deref().ok_or_else(missing)
}

#[cfg(not(feature = "fleet"))]
pub(super) async fn run(_: &Settings, _: Fleet) -> Result<u8> {
    Err(crate::app::no_fleet())
}

#[cfg(not(feature = "fleet"))]
pub(super) async fn replica(_: &Settings, _: Serve) -> Result<u8> {
    Err(crate::app::no_fleet())
}
