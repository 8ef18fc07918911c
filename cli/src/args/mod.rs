//! The command line. Scripts depend on these names, so they are only ever added to.

mod backend;
mod image;

use std::num::NonZero;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Args, Parser, Subcommand};
use plumbline_contracts::{Contract, InstanceName, RangeName};
use tracing_subscriber::filter::LevelFilter;

pub(crate) use self::backend::BackendFlags;
pub(crate) use self::image::{ImageCommand, ImageFlags};
use crate::commands::episodes::Episodes;
use crate::commands::fleet::Fleet;
use crate::commands::pool::Pools;
use crate::commands::proof::Proof;
use crate::commands::serve::Serve;
use crate::commands::token::TokenCommand;

/// Builds a cyber range from a RAES scenario, and proves that what runs is what was planned.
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

#[derive(Debug, Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// Where ranges are kept [default: /var/lib/plumbline for root, else ~/.local/state/plumbline]
    #[arg(long, global = true, env = "PLUMBLINE_STATE", value_name = "DIR")]
    pub(crate) state: Option<PathBuf>,
    /// Keep the records in this PostgreSQL database, and not in the state folder
    #[arg(long, global = true, env = "PLUMBLINE_DATABASE", value_name = "URL")]
    #[arg(hide_env_values = true)]
    pub(crate) database: Option<String>,
    /// Work on this server's ranges, with the token in PLUMBLINE_TOKEN; an empty URL means this host
    #[arg(long, global = true, env = "PLUMBLINE_SERVER", value_name = "URL")]
    pub(crate) server: Option<String>,
    /// Trust the certificate authorities in this PEM file for the server, and not the system's
    #[arg(long, global = true, env = "PLUMBLINE_SERVER_CA", value_name = "FILE")]
    pub(crate) server_ca: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true, env = "PLUMBLINE_JSON", value_parser = BoolishValueParser::new())]
    pub(crate) json: bool,
    /// A folder with one file for each operator secret, named by its `reference_id`
    #[arg(long, global = true, env = "PLUMBLINE_SECRETS", value_name = "DIR")]
    pub(crate) secrets: Option<PathBuf>,
    /// The settings file [default: plumbline.toml, if there is one here]
    #[arg(long, global = true, env = "PLUMBLINE_CONFIG", value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Log to stderr: error, warn, info, debug or trace [default: warn for a server, or else none]
    #[arg(long, global = true, env = "PLUMBLINE_LOG", value_name = "LEVEL")]
    pub(crate) log: Option<LevelFilter>,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Check a scenario, and show every error with its line and a hint
    Validate(Source),
    /// Show what apply would do
    Plan {
        #[command(flatten)]
        change: Change,
        /// With --json, leave the secrets in, so that the plan can be applied
        #[arg(long)]
        reveal: bool,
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
        range: RangeName,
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
    Prune(crate::commands::Prune),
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
    #[command(flatten)]
    Episodes(Episodes),
    #[command(flatten)]
    Pools(Pools),
    #[command(flatten)]
    Proof(Proof),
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
    #[command(flatten)]
    Fleet(Fleet),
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
    },
    /// Print the server's API as OpenAPI 3.1
    Openapi,
}

#[derive(Debug, Args)]
pub(crate) struct Source {
    /// A scenario; plan and apply also take a plan as JSON
    pub(crate) file: PathBuf,
    /// Set one of the scenario's variables
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
    pub(crate) variables: Vec<(String, String)>,
}

#[derive(Debug, Args)]
pub(crate) struct Change {
    #[command(flatten)]
    pub(crate) source: Source,
    /// Give each variable that no --var names its default, and not the value of the last apply
    #[arg(long)]
    pub(crate) reset_vars: bool,
    /// The range [default: the scenario's name]
    #[arg(long, short)]
    pub(crate) range: Option<RangeName>,
    /// Bind a plan that was made elsewhere to this backend's envelope
    #[arg(long)]
    pub(crate) bind: bool,
    /// Verify the range under this backend's envelope, although it was built under another
    #[arg(long)]
    pub(crate) rebind: bool,
    /// Leave drift in the machines alone, and only report it
    #[arg(long)]
    pub(crate) no_repair: bool,
}

impl Command {
    pub(crate) fn is_server(&self) -> bool {
        matches!(self, Self::Serve(_) | Self::Fleet(crate::commands::fleet::Fleet::Worker(_)))
    }
}

#[derive(Clone, Copy, Debug, Default, Args)]
pub(crate) struct Detail {
    /// Show every check, and not only those that differ
    #[arg(long)]
    pub(crate) all: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Machine {
    /// The range
    pub(crate) range: RangeName,
    /// The machine
    pub(crate) instance: InstanceName,
}

#[derive(Debug, Args)]
pub(crate) struct Through {
    /// The lease on this range, if it is a pool's copy that is leased
    #[arg(long)]
    pub(crate) lease: Option<plumbline_contracts::OperationId>,
}

#[derive(Debug, Args)]
pub(crate) struct Exec {
    #[command(flatten)]
    pub(crate) machine: Machine,
    #[command(flatten)]
    pub(crate) through: Through,
    /// Who runs it [default: a container image's USER, or else root]
    #[arg(long, short)]
    pub(crate) user: Option<String>,
    /// Where it runs [default: with no --user, a container image's WORKDIR; or else the user's home]
    #[arg(long, value_name = "DIR")]
    pub(crate) cwd: Option<String>,
    /// Add to its environment
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = pair)]
    pub(crate) env: Vec<(String, String)>,
    /// End it after this long, with status 124
    #[arg(long, value_name = "SECONDS")]
    pub(crate) timeout: Option<NonZero<u64>>,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub(crate) command: Vec<String>,
}

pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
