//! The command line. Scripts depend on these names, so they are only ever added to.

mod backend;
mod class;
mod global;
mod image;
mod pool;
mod proof;
mod ranges;
mod runs;
mod server;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use plumbline_contracts::{Contract, InstanceName, RangeName};
use plumbline_runtime::CheckpointName;

pub(crate) use self::backend::BackendFlags;
pub(crate) use self::class::{ClassCommand, Links, NewClass, WhichSeats};
pub(crate) use self::global::Global;
pub(crate) use self::image::{ImageCommand, ImageFlags, StoreCommand};
pub(crate) use self::pool::{PoolCommand, Resolve};
pub(crate) use self::proof::{Attest, Capture, Format, Forward, Graph, Out};
pub(crate) use self::ranges::{
    Change, Detail, Exec, Machine, Prune, RangeOrMachine, Reading, Source, Through,
};
pub(crate) use self::runs::{Run, Runs, Which};
#[cfg(feature = "fleet")]
pub(crate) use self::server::FleetAccess;
pub(crate) use self::server::{Hosts, Serve, TokenCommand, Worker};

/// Builds a cyber range from a Compose file or a RAES scenario, and proves that what runs is what was planned.
#[derive(Debug, Parser)]
#[command(version, max_term_width = 110)]
#[command(
    after_help = "Exit status: 0 done; 1 refused, failed or diverged; 2 bad usage or an invalid scenario."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) global: Global,
    #[command(flatten)]
    pub(crate) backend: BackendFlags,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Check a Compose file or a scenario, and show every error with its line and a hint
    Validate(Source),
    /// Show what apply would do
    Plan {
        #[command(flatten)]
        change: Change,
        /// With --json, leave the secrets in, so that the plan can be applied
        #[arg(long)]
        reveal: bool,
        /// With --json, print one of the exercise's plans: evaluation or orchestration
        #[arg(long)]
        domain: Option<plumbline_contracts::RuntimeDomain>,
    },
    /// Build or change a range, and verify it
    Apply {
        #[command(flatten)]
        change: Change,
        /// Agree to all that the plan lists as lost
        #[arg(long, short)]
        yes: bool,
        /// After a failure, leave what was made, to be looked at
        #[arg(long)]
        keep_failed: bool,
        #[command(flatten)]
        detail: Detail,
    },
    /// Observe a range again, and report what has drifted
    Verify {
        /// The range
        #[arg(required_unless_present = "every_range")]
        range: Option<RangeName>,
        /// Verify each range, and print a line for each
        #[arg(long, conflicts_with_all = ["range", "all"])]
        every_range: bool,
        #[command(flatten)]
        detail: Detail,
    },
    /// Remove a range and all that it holds
    Destroy {
        /// The range
        range: RangeName,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// List what is left of ranges that no longer exist, and remove it
    Prune(Prune),
    /// List the ranges
    List,
    /// Show what is accepted of a range, without observing it
    Status {
        /// The range
        range: RangeName,
    },
    /// Print a range's accepted state as runtime-snapshot-v1
    Snapshot {
        /// The range
        range: RangeName,
    },
    /// Show a range's operations, the newest first
    Operations {
        /// The range
        range: RangeName,
        /// How many
        #[arg(long, default_value_t = 50)]
        limit: u32,
    },
    /// Run a program in a machine, passing on its streams and its exit status
    Exec(Exec),
    /// Open a shell on a terminal in a machine; Enter, `~` and `.` hangs up
    Shell {
        #[command(flatten)]
        machine: Machine,
        #[command(flatten)]
        through: Through,
        /// Whose shell it is [default: a container image's USER, or else root]
        #[arg(long, short, value_name = "USER[:GROUP]")]
        user: Option<String>,
    },
    /// Copy a file or a folder into or out of a machine
    Cp {
        /// A path here, or RANGE:INSTANCE:/path
        from: String,
        /// A path here, or RANGE:INSTANCE:/path
        to: String,
        #[command(flatten)]
        through: Through,
    },
    /// Join a machine's serial console; Ctrl-] leaves
    Console {
        #[command(flatten)]
        machine: Machine,
        #[command(flatten)]
        through: Through,
    },
    /// Print what a machine has written to its console
    Logs {
        #[command(flatten)]
        machine: Machine,
        #[command(flatten)]
        through: Through,
    },
    /// Shut down a range or one machine, freeing its RAM and keeping every disk
    Stop(RangeOrMachine),
    /// Start a range or one machine from its disks, also after a restart of the host
    Start(RangeOrMachine),
    /// Stop and start a machine, keeping its disk
    Restart(Machine),
    /// Make a machine anew, with a fresh disk
    Replace {
        #[command(flatten)]
        machine: Machine,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Save a whole range as it is now, to be reset to later
    Checkpoint {
        /// The range
        range: RangeName,
        /// The checkpoint; one that has this name is replaced [default: default]
        name: Option<CheckpointName>,
        /// List the range's checkpoints, and take none
        #[arg(long, conflicts_with_all = ["name", "delete"])]
        list: bool,
        /// Delete the checkpoint
        #[arg(long)]
        delete: bool,
        /// Save a range that has drifted too; a reset is then verified against what was saved
        #[arg(long, conflicts_with_all = ["list", "delete"])]
        as_is: bool,
    },
    /// Bring a range back to a checkpoint, and verify it
    Reset {
        /// The range
        range: RangeName,
        /// The checkpoint [default: default, or if the range has no checkpoint at all, a rebuild]
        name: Option<CheckpointName>,
        /// Build the range again from its plan, on new disks
        #[arg(long, conflicts_with = "name")]
        rebuild: bool,
        /// Reset only this machine
        #[arg(long)]
        instance: Option<InstanceName>,
        #[command(flatten)]
        detail: Detail,
    },
    /// Make new ranges that go on from where a range is, with its addresses, keys and flags
    Fork {
        /// The range
        range: RangeName,
        /// A name for each fork; at most 64
        #[arg(required = true, value_name = "NEW")]
        names: Vec<RangeName>,
        /// Start from this checkpoint [default: the range as it is now, with any drift]
        #[arg(long, value_name = "NAME")]
        checkpoint: Option<CheckpointName>,
    },
    /// Run a range's exercise, or resume or follow its run; exits 0 only if every objective passed
    Run(Run),
    /// Print what the teams and agents of a range's exercise are told
    Briefing {
        /// The range
        range: RangeName,
        /// A team or an agent [default: all]
        name: Option<String>,
    },
    /// List a range's runs, or print one
    Runs(Runs),
    /// Give each student or team of a roster a range and a link
    #[command(subcommand)]
    Class(ClassCommand),
    /// Keep verified copies of a scenario warm, and lease them
    #[command(subcommand)]
    Pool(PoolCommand),
    /// Draw a scenario, or observe a range and draw it with its verdicts
    Graph(Graph),
    /// Observe a range, and write its report as one HTML page
    Report {
        /// The range
        range: RangeName,
        #[command(flatten)]
        out: Out,
    },
    /// Observe a range and sign its verdicts, or check such an attestation
    Attest(Attest),
    /// Write the frames that enter a switch as a pcap
    Capture(Capture),
    /// Give a loopback port that leads to a TCP port of a machine
    Forward(Forward),
    /// Write a first scenario, as NAME.sdl.yaml
    Init {
        /// The scenario's name
        #[arg(default_value = "lab")]
        name: RangeName,
    },
    /// Print the completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write a manual page for each command
    #[command(hide = true)]
    ManPages {
        /// The folder
        folder: PathBuf,
    },
    /// Add, build, list and remove the images that nodes boot
    #[command(subcommand)]
    Image(ImageCommand),
    /// Print a plan's runtime digest
    Digest {
        /// The plan, as JSON
        plan: PathBuf,
    },
    /// Print the backend's manifest as backend-manifest-v2
    Manifest {
        /// In the form that `raes processor plan --manifest` takes
        #[arg(long)]
        for_raes_cli: bool,
    },
    /// Print what the backend can realize, as realization-envelope-v1
    Envelope,
    /// Check JSON documents against a contract
    CheckContract {
        /// Such as provisioning-plan-v1
        contract: Contract,
        /// The documents
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Say what this host has and lacks, and try a small range on it
    Doctor,
    /// Serve this host's ranges over HTTP
    Serve(Serve),
    /// Run this host's part of a fleet's ranges
    Worker(Box<Worker>),
    /// List and drain a fleet's hosts, and give up the ranges of one that is gone
    #[command(subcommand)]
    Hosts(Hosts),
    /// Move this host's SQLite store into the PostgreSQL that --database names
    MoveStore,
    /// Create, list and revoke the tokens that a server takes
    #[command(subcommand)]
    Token(TokenCommand),
    /// Show who asked a server for what, the newest first
    Audit {
        /// Only for this range
        #[arg(long, short)]
        range: Option<RangeName>,
        /// How many entries
        #[arg(long, default_value_t = 50)]
        limit: u32,
        /// Delete every entry from before this day in UTC, such as 2026-01-31
        #[arg(long, value_name = "DATE", conflicts_with_all = ["range", "limit"])]
        trim_before: Option<jiff::civil::Date>,
        /// Do not ask first
        #[arg(long, short, requires = "trim_before")]
        yes: bool,
    },
    /// Print the server's API as OpenAPI 3.1
    Openapi,
}

impl Command {
    pub(crate) fn is_server(&self) -> bool {
        matches!(self, Self::Serve(_) | Self::Worker(_))
    }
}
