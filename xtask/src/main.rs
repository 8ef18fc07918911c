//! Set-up, checks, schemas, evidence, policy and benchmarks: `cargo xtask --help`.
//!
//! It never links libvirt, because it is what installs libvirt.

mod agent;
mod bench;
mod demo;
mod dist;
mod evidence;
mod flake;
mod fleet;
mod host;
mod javascript;
mod policy;
mod proof;
mod python;
mod release;
mod repo;
mod schemas;
mod setup;
mod shell;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::repo::Repo;
use crate::setup::table::PREREQUISITES;

/// The project's own tasks. Each installs what it needs and the machine lacks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build a small range with real guests, fetch a page inside it, verify it and destroy it
    Demo,
    /// Run every check
    Verify(verify::Options),
    /// Check the repository's rules: the ladder, files, licences, dependencies and the flake
    Policy,
    /// Regenerate schemas/ from the code
    Schemas,
    /// Replay the falsification matrix and republish evidence/
    Evidence,
    /// Give guest/agent.lock the versions that Cargo.lock has
    PinAgent,
    /// Measure speed and memory against RAES, and fail if a target is missed
    Bench(bench::Options),
    /// Build the Debian package
    Dist(dist::Options),
    /// Install the prerequisites of every task, and do nothing else
    Setup,
    /// Run one command and print what it cost
    #[command(hide = true)]
    Measure {
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Demo => demo::run(&Repo::this()?),
        Task::Verify(options) => verify::run(&Repo::this()?, &options),
        Task::Policy => policy::check(&Repo::this()?),
        Task::Schemas => schemas::publish(&Repo::this()?),
        Task::Evidence => evidence::publish(&Repo::this()?),
        Task::PinAgent => agent::pin(&Repo::this()?),
        Task::Bench(options) => bench::run(&Repo::this()?, &options),
        Task::Dist(options) => dist::run(&Repo::this()?, &options),
        Task::Setup => setup::ensure(&PREREQUISITES.iter().map(|it| it.need).collect::<Vec<_>>()),
        Task::Measure { command } => bench::measure::report(&command),
    }
}
