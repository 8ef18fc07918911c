//! The arguments of the commands that show a range or its traffic.

use std::num::NonZero;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, ValueEnum};
use plumbline_contracts::RangeName;
use plumbline_report::attest::Caveat;

use super::ranges::{Machine, Reading, Through, pair};

#[derive(Debug, Args)]
pub(crate) struct Out {
    /// Write to this file, and not to stdout
    #[arg(long, short, value_name = "FILE")]
    pub(crate) out: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct Graph {
    /// A file as for apply, or else a range's name [default: the current folder]
    #[arg(value_name = "FILE|RANGE")]
    pub(crate) subject: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) reading: Reading,
    /// [default: by the extension of --out, or else svg]
    #[arg(long, value_enum)]
    pub(crate) format: Option<Format>,
    #[command(flatten)]
    pub(crate) out: Out,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Format {
    Svg,
    Dot,
    Mermaid,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("job").required(true).args(["range", "check", "public_key"])))]
pub(crate) struct Attest {
    /// The range
    pub(crate) range: Option<RangeName>,
    /// Check this attestation, with no range, state folder or network
    #[arg(long, value_name = "FILE", requires = "key", conflicts_with = "out")]
    pub(crate) check: Option<PathBuf>,
    /// Print the public half of the signing key
    #[arg(long)]
    pub(crate) public_key: bool,
    /// An Ed25519 key in PEM form: the public one with --check, and else the private one
    /// [default: attest.key in the state folder, made on first use]
    #[arg(long, value_name = "FILE")]
    pub(crate) key: Option<PathBuf>,
    /// With --check, require that the range was built from this scenario
    #[arg(long, value_name = "FILE", conflicts_with_all = ["range", "public_key"])]
    pub(crate) scenario: Option<PathBuf>,
    /// With --check, require that this is the log of the run that was signed, and judge it again
    #[arg(long, value_name = "FILE", conflicts_with_all = ["range", "public_key"])]
    pub(crate) run_log: Option<PathBuf>,
    /// With --check, pass although the range was a simulation, had been entered, or had something that was only
    /// described, not executed or not run; may be repeated
    #[arg(long, value_name = "WHAT", value_delimiter = ',', conflicts_with_all = ["range", "public_key"])]
    #[arg(value_parser = PossibleValuesParser::new(["simulation", "entered", "unverified"]).try_map(|it| it.parse::<Caveat>()))]
    pub(crate) allow: Vec<Caveat>,
    /// Take that scenario's `x-plumbline` block from this file
    #[arg(long = "with", value_name = "FILE", requires = "scenario")]
    #[arg(conflicts_with_all = ["range", "public_key"])]
    pub(crate) block: Option<PathBuf>,
    /// Set one of that scenario's variables
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair, requires = "scenario")]
    #[arg(conflicts_with_all = ["range", "public_key"])]
    pub(crate) variables: Vec<(String, String)>,
    #[command(flatten)]
    pub(crate) out: Out,
}

#[derive(Debug, Args)]
pub(crate) struct Capture {
    /// The range
    pub(crate) range: RangeName,
    /// The switch
    pub(crate) switch: String,
    /// Stop after this many frames
    #[arg(long, value_name = "N")]
    pub(crate) count: Option<NonZero<usize>>,
    /// Stop after this long
    #[arg(long, value_name = "N")]
    pub(crate) seconds: Option<NonZero<u64>>,
    #[command(flatten)]
    pub(crate) through: Through,
    #[command(flatten)]
    pub(crate) out: Out,
}

#[derive(Debug, Args)]
pub(crate) struct Forward {
    #[command(flatten)]
    pub(crate) machine: Machine,
    /// The machine's TCP port
    pub(crate) port: NonZero<u16>,
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "PORT")]
    pub(crate) local_port: Option<u16>,
    /// Let every user of this host connect, and not only you and root
    #[arg(long)]
    pub(crate) all_users: bool,
    #[command(flatten)]
    pub(crate) through: Through,
}
