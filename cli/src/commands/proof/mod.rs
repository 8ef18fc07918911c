//! Seeing a range, handing over its proof, and getting started.

mod attest;
mod output;
mod peer;
mod show;
mod start;
mod traffic;

use std::path::PathBuf;

use clap::Subcommand;
use plumbline_contracts::RangeName;

use self::output::Out;
use crate::failure::Result;
use crate::settings::Settings;

#[derive(Debug, Subcommand)]
pub(crate) enum Proof {
    /// Draw a scenario, or observe a range and draw it with its verdicts
    Graph(show::Graph),
    /// Observe a range, and write its report as one HTML page
    Report {
        /// The range
        range: RangeName,
        #[command(flatten)]
        out: Out,
    },
    /// Observe a range and sign its verdicts, or check such an attestation
    Attest(attest::Attest),
    /// Write the frames that enter a switch as a pcap
    Capture(traffic::Capture),
    /// Give a loopback port that leads to a TCP port of a machine
    Forward(traffic::Forward),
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
}

pub(super) async fn run(settings: &Settings, command: Proof) -> Result<u8> {
    match command {
        Proof::Graph(options) => show::graph(settings, options).await,
        Proof::Report { range, out } => show::report(settings, &range, &out).await,
        Proof::Attest(options) => attest::run(settings, options).await,
        Proof::Capture(options) => traffic::capture(settings, options).await,
        Proof::Forward(options) => traffic::forward(settings, options).await,
        Proof::Init { name } => start::init(settings, &name),
        Proof::Completions { shell } => start::completions(shell),
        Proof::ManPages { folder } => start::man_pages(&folder),
    }
}
