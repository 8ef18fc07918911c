//! The arguments of the commands that build, enter and remove ranges.

use std::num::NonZero;
use std::path::PathBuf;

use clap::Args;
use plumbline_contracts::{InstanceName, RangeName};
use plumbline_runtime::Variables;
use plumbline_service::request;

#[derive(Debug, Args)]
pub(crate) struct Source {
    /// A Compose file or a Dockerfile, their folder, or a scenario; plan and apply also take a plan as JSON
    /// [default: the current folder]
    pub(crate) file: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Debug, Default, PartialEq, Args)]
pub(crate) struct Reading {
    /// A Compose file; each one overrides those before it
    #[arg(id = "files", long = "file", short = 'f', value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// Take the `x-plumbline` block from this file
    #[arg(long = "with", value_name = "FILE")]
    pub(crate) block: Option<PathBuf>,
    /// Set one of the scenario's or the Compose file's variables
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
    pub(crate) variables: Vec<(String, String)>,
    /// Take the Compose file's variables from this file [default: the .env beside it]
    #[arg(long = "env-file", value_name = "FILE")]
    pub(crate) env_files: Vec<PathBuf>,
    /// Include the Compose services that have this profile
    #[arg(long = "profile", value_name = "NAME")]
    pub(crate) profiles: Vec<String>,
}

impl Reading {
    pub(crate) fn variables(&self) -> Variables {
        self.variables.iter().cloned().collect()
    }
}

#[derive(Debug, Args)]
pub(crate) struct Change {
    #[command(flatten)]
    pub(crate) source: Source,
    /// Give each variable that no --var names its default, and not the value of the last apply
    #[arg(long)]
    pub(crate) reset_vars: bool,
    /// The range [default: the name of the scenario or the Compose project]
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

impl Change {
    /// One with no option set.
    pub(crate) fn of(source: Source) -> Self {
        Self {
            source,
            reset_vars: false,
            range: None,
            bind: false,
            rebind: false,
            no_repair: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Args)]
pub(crate) struct Detail {
    /// Show every check, and not only those that differ
    #[arg(long)]
    pub(crate) all: bool,
}

#[derive(Debug, Args)]
pub(crate) struct RangeOrMachine {
    /// The range
    pub(crate) range: RangeName,
    /// Only this machine
    pub(crate) instance: Option<InstanceName>,
}

#[derive(Debug, Args)]
pub(crate) struct Machine {
    /// The range
    pub(crate) range: RangeName,
    /// The machine
    pub(crate) instance: InstanceName,
}

impl Machine {
    pub(crate) fn through(self, Through { lease }: Through) -> request::Machine {
        request::Machine { range: self.range, instance: self.instance, lease }
    }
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
    /// Who runs it, by name or number [default: a container image's USER, or else root]
    #[arg(long, short, value_name = "USER[:GROUP]")]
    pub(crate) user: Option<String>,
    /// Give it a terminal
    #[arg(long, short)]
    pub(crate) tty: bool,
    /// Give it no input, and leave this command's own unread
    #[arg(long, short = 'n')]
    pub(crate) no_stdin: bool,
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

#[derive(Debug, Args)]
pub(crate) struct Prune {
    /// Do not ask first
    #[arg(long, short)]
    pub(crate) yes: bool,
    /// Only list
    #[arg(long, conflicts_with = "yes")]
    pub(crate) dry_run: bool,
    /// Remove this range too, although machines of it are running
    #[arg(long = "range", short, value_name = "RANGE")]
    pub(crate) ranges: Vec<RangeName>,
    /// Remove this retained volume too
    #[arg(long = "volume", value_name = "RANGE:VOLUME")]
    pub(crate) named: Vec<String>,
    /// Remove every retained volume too
    #[arg(long)]
    pub(crate) all_volumes: bool,
}

pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
