//! The arguments of `serve`, `token` and the fleet's commands. Every build knows them all.

use std::num::NonZero;
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Subcommand};
use plumbline_contracts::RangeName;
use plumbline_control_plane::Limits;
use plumbline_runtime::Role;

/// More than any request reaches, in MiB, requests or seconds.
const NO_LIMIT: &str = "1000000";

#[derive(Debug, Args)]
pub(crate) struct Serve {
    /// Serve one program, such as an evaluation, until stdin closes; then remove its temporary pools
    ///
    /// It takes a free port on the loopback, and prints its address and its only token as one line of JSON.
    /// Requests have no limit unless one is given.
    #[arg(long, conflicts_with = "temporal")]
    pub(crate) private: bool,
    /// The address and port; port 0 takes a free one
    #[arg(long, env = "PLUMBLINE_LISTEN", value_name = "ADDR", default_value = Serve::LISTEN)]
    pub(crate) listen: String,
    /// Speak TLS with this certificate chain, in PEM form
    #[arg(long, env = "PLUMBLINE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM form
    #[arg(long, env = "PLUMBLINE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub(crate) tls_key: Option<PathBuf>,
    /// The folder with xterm.js, for the pages' terminals [default: the package's, or set-up's]
    #[arg(long, env = "PLUMBLINE_XTERM", value_name = "DIR")]
    pub(crate) xterm: Option<PathBuf>,
    /// The largest request, other than a copy into a machine
    #[arg(long, value_name = "N", value_parser = count())]
    #[arg(default_value_t = Limits::default().body_bytes >> 20)]
    #[arg(default_value_if("private", "true", NO_LIMIT))]
    pub(crate) max_body_mib: usize,
    /// How many requests may run or wait
    #[arg(long, value_name = "N", value_parser = count())]
    #[arg(default_value_t = Limits::default().pending)]
    #[arg(default_value_if("private", "true", NO_LIMIT))]
    pub(crate) max_pending: usize,
    /// How many of them may be one token's
    #[arg(long, value_name = "N", value_parser = count())]
    #[arg(default_value_t = Limits::default().pending_per_token)]
    #[arg(default_value_if("private", "true", NO_LIMIT))]
    pub(crate) max_pending_per_token: usize,
    /// How long a request's body may take to arrive
    #[arg(long, value_name = "N", value_parser = seconds())]
    #[arg(default_value_t = Limits::default().body_time.as_secs())]
    #[arg(default_value_if("private", "true", NO_LIMIT))]
    pub(crate) body_seconds: u64,
    /// How long an operation may wait and run before it is cancelled
    #[arg(long, value_name = "N", value_parser = seconds())]
    #[arg(default_value_t = Limits::default().operation_time.as_secs())]
    #[arg(default_value_if("private", "true", NO_LIMIT))]
    pub(crate) operation_seconds: u64,
    /// How long work may go on after SIGTERM before it is cancelled
    #[arg(long, value_name = "N", value_parser = seconds())]
    #[arg(default_value_t = Limits::default().shutdown_time.as_secs())]
    pub(crate) shutdown_seconds: u64,
    #[command(flatten)]
    pub(crate) link: FleetAccess,
}

impl Serve {
    pub(crate) const LISTEN: &str = "127.0.0.1:7586";
}

fn count() -> RangedU64ValueParser<usize> {
    (1..=1 << 20).into()
}

fn seconds() -> RangedU64ValueParser<u64> {
    (1..=u64::from(u32::MAX)).into()
}

/// What makes `serve` a replica.
#[derive(Debug, Args)]
pub(crate) struct FleetAccess {
    /// Be part of the fleet whose Temporal is at this address
    #[arg(long, env = "PLUMBLINE_TEMPORAL", value_name = "HOST:PORT", requires = "fleet_key")]
    pub(crate) temporal: Option<String>,
    /// The file of random bytes that the fleet's replicas and workers share
    #[arg(long, env = "PLUMBLINE_FLEET_KEY", value_name = "FILE", requires = "temporal")]
    pub(crate) fleet_key: Option<PathBuf>,
    /// As a replica, trust the certificate authorities in this PEM file for workers
    #[arg(long, env = "PLUMBLINE_WORKER_CA", value_name = "FILE", requires = "temporal")]
    pub(crate) worker_ca: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct Worker {
    /// What to call this host [default: its host name]
    #[arg(long, env = "PLUMBLINE_NAME")]
    pub(crate) name: Option<String>,
    /// Where replicas reach this worker [default: the address that it listens on]
    #[arg(long, env = "PLUMBLINE_ADVERTISE", value_name = "URL")]
    pub(crate) advertise: Option<String>,
    /// How much RAM the host's ranges may take in all [default: four fifths of the host's]
    #[arg(long, value_name = "N")]
    pub(crate) memory_mib: Option<u64>,
    /// How many operations run at once; the rest wait
    #[arg(long, value_name = "N", default_value = "16")]
    pub(crate) max_operations: NonZero<usize>,
    /// How long after its last report the host counts as unreachable
    #[arg(long, value_name = "N", default_value = "15")]
    pub(crate) silence_seconds: NonZero<u32>,
    /// With the in-process backend, how long an apply that makes a machine takes
    #[arg(long, value_name = "N")]
    pub(crate) simulated_boot_ms: Option<u32>,
    #[command(flatten)]
    pub(crate) serve: Serve,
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

#[derive(Debug, Subcommand)]
pub(crate) enum TokenCommand {
    /// Make a token and print it; it cannot be shown again
    Create {
        /// Who it is, in the journal and the audit log
        name: String,
        /// What it may do: auditor, backend, lessee, operator, participant or planner; may be repeated
        #[arg(long = "role", value_name = "ROLE", required = true, value_delimiter = ',')]
        roles: Vec<Role>,
        /// A range that it may reach; may be repeated [default: all]
        #[arg(long = "range", short, value_name = "RANGE", value_delimiter = ',')]
        ranges: Option<Vec<RangeName>>,
        /// How long it works, such as 2h or 90d [default: until it is revoked]
        #[arg(long, value_name = "TIME", value_parser = super::class::from_now)]
        expires: Option<jiff::Timestamp>,
        #[command(flatten)]
        allowed: super::class::Allowed,
    },
    /// List the tokens, without their text
    List,
    /// Refuse a token from now on, and end its open commands and streams
    Revoke {
        /// The token's name
        name: String,
    },
}
