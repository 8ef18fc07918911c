//! Runs the benchmarks, and holds their figures to the targets.

mod apply;
mod class;
mod compose;
mod containers;
mod context;
mod copy;
mod episodes;
mod exercise;
mod fleet;
mod fork;
pub(crate) mod measure;
mod planes;
mod podman;
mod pool;
mod sample;
mod scenario;
mod server;
mod shop;
mod site;
mod target;
mod virsh;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::context::{Bench, RAES};
use self::target::print_targets;
use crate::python;
use crate::repo::Repo;
use crate::setup::{self, Need};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How often to measure each case, after one round that warms the caches
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Measure this binary in place of a new release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Measure only this part
    #[arg(long, value_name = "PART")]
    only: Option<Part>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Whole applies from the command line
    Apply,
    /// Operations over HTTP
    Server,
    /// Ten containers, beside bare podman
    Containers,
    /// Building a class, and typing with many terminals open
    Class,
    /// Compose files and container images, beside Docker Compose and a cloud image
    Compose,
    /// 2 GB into a container and out again, through a server
    Copy,
    /// Boots beside bare QEMU, and what resets cost over time
    Episodes,
    /// Resets beside virsh, and forks
    Fork,
    /// A run's punctuality on twenty containers, and judging a long log
    Exercise,
    /// An Inspect sample's set-up and tear-down, beside Docker Compose
    Inspect,
    /// Leases, and commands through the server
    Pool,
    /// A thousand simulated ranges over twenty workers, in a debug build of its own
    Fleet,
}

pub(crate) fn run(repo: &Repo, options: &Options) -> Result<()> {
    setup::ensure(&[Need::Build, Need::Python])?;
    let python = python::environment(repo, "bench", &[RAES])?;
    let binary = repo.release_binary(options.binary.as_deref())?;
    // Not in /tmp, which may be memory: the store's writes are part of the cost.
    let folder = tempfile::tempdir_in(repo.scratch()?)?;
    let bench = Bench { repo, rounds: options.rounds, python, binary, folder: folder.path() };
    let mut all = Vec::new();
    for part in options.only.as_ref().map_or(Part::value_variants(), std::slice::from_ref) {
        match part {
            Part::Apply => all.extend(apply::measure(&bench)?),
            Part::Server => all.extend(server::measure(&bench)?),
            Part::Containers => all.push(containers::measure(&bench)?),
            Part::Class => all.extend(class::measure(&bench)?),
            Part::Compose => all.extend(compose::measure(&bench)?),
            Part::Copy => all.extend(copy::measure(&bench)?),
            Part::Episodes => all.extend(episodes::measure(&bench)?),
            Part::Fork => all.extend(fork::measure(&bench)?),
            Part::Exercise => all.extend(exercise::measure(&bench)?),
            Part::Inspect => all.push(sample::measure(&bench)?),
            Part::Pool => all.extend(pool::measure(&bench)?),
            Part::Fleet => all.push(fleet::measure(repo)?),
        }
    }
    let missed = print_targets(&all);
    ensure!(missed == 0, "{missed} of the targets missed");
    Ok(())
}
