//! Measures whole applies and the server on the in-process backend, side by side with RAES, and holds them to the targets.

mod containers;
mod episodes;
mod fleet;
pub(crate) mod measure;
mod planes;
mod pool;
mod scenario;
mod server;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use self::measure::{Cost, cost_of};
use crate::python;
use crate::repo::{self, Repo};
use crate::setup::{self, Need};
use crate::shell::Run;

/// The last release that has a backend.
const RAES: &str = "raes==7.0.0";
/// The most that RAES applies.
const SMALL: u32 = 47;
const LARGE: u32 = 1_000;
const HUGE: u32 = 10 * LARGE;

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

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// Whole applies from the command line
    Apply,
    /// Operations over HTTP
    Server,
    /// Ten containers, beside bare podman
    Containers,
    /// Boots and resets, beside bare QEMU and virsh
    Episodes,
    /// Leases, and commands through the server
    Pool,
    /// A thousand simulated ranges over twenty workers, in a debug build of its own
    Fleet,
}

/// RAES on the small scenario, then plumbline on the small, the large and the huge one.
type Round = [Cost; 4];

pub(crate) fn run(repo: &Repo, options: &Options) -> Result<()> {
    setup::ensure(&[Need::Build, Need::Python])?;
    let python = python::environment(repo, "bench", &[RAES])?;
    let binary = options.binary.clone().map_or_else(|| release_build(repo), Ok)?;
    // Not in /tmp, which may be memory: the store's writes are part of the cost.
    let folder = tempfile::tempdir_in(repo.scratch()?)?;
    let bench =
        Bench { python, drivers: repo.root.join("xtask/python"), binary, folder: folder.path() };
    let wanted = |part| options.only.is_none_or(|only| only == part);
    let mut all = Vec::new();
    if wanted(Part::Apply) {
        all.extend(applies(&bench, options)?);
    }
    if wanted(Part::Server) {
        all.extend(server::measure(&bench)?);
    }
    if wanted(Part::Containers) {
        all.extend(containers::measure(repo, &bench, options.rounds)?);
    }
    if wanted(Part::Episodes) {
        all.extend(episodes::measure(repo, &bench, options.rounds)?);
    }
    if wanted(Part::Pool) {
        all.extend(pool::measure(repo, &bench, options.rounds)?);
    }
    if wanted(Part::Fleet) {
        all.extend(fleet::measure(repo)?);
    }
    let missed = print_targets(&all);
    ensure!(missed == 0, "{missed} of the targets missed");
    Ok(())
}

fn applies(bench: &Bench<'_>, options: &Options) -> Result<[Target; 5]> {
    let mut rounds = Vec::new();
    for round in 0..=options.rounds {
        eprintln!(
            "Round {round} of {}{}",
            options.rounds,
            if round == 0 { ", not counted" } else { "" }
        );
        rounds.push([
            bench.raes(SMALL)?,
            bench.plumbline(SMALL)?,
            bench.plumbline(LARGE)?,
            bench.plumbline(HUGE)?,
        ]);
    }
    let typical = [0, 1, 2, 3]
        .map(|case| Cost::typical(&rounds[1..].iter().map(|it| it[case]).collect::<Vec<_>>()));
    print_costs(&typical);
    Ok(targets(&typical))
}

fn release_build(repo: &Repo) -> Result<PathBuf> {
    repo.cargo("build --locked --release --package plumbline").run()?;
    Ok(repo.target.join("release/plumbline"))
}

struct Bench<'a> {
    python: PathBuf,
    drivers: PathBuf,
    binary: PathBuf,
    folder: &'a Path,
}

impl Bench<'_> {
    fn scenario(&self, nodes: u32) -> Result<PathBuf> {
        let file = self.folder.join(format!("{}.sdl.yaml", scenario::name(nodes)));
        repo::write(&file, &scenario::text(nodes))?;
        Ok(file)
    }

    fn raes(&self, nodes: u32) -> Result<Cost> {
        let expected = scenario::resources(nodes).to_string();
        cost_of(
            Command::new(&self.python)
                .arg(self.drivers.join("raes_apply.py"))
                .arg(self.scenario(nodes)?)
                .arg(expected),
        )
    }

    fn plumbline(&self, nodes: u32) -> Result<Cost> {
        #[derive(Deserialize)]
        struct Snapshot {
            entries: BTreeMap<String, IgnoredAny>,
        }
        let scratch = tempfile::tempdir_in(self.folder)?;
        let plumbline = || {
            let mut command = Command::new(&self.binary);
            command.arg("--state").arg(scratch.path().join("state"));
            command
        };
        let cost = cost_of(
            plumbline()
                .args(["--backend", "in-process", "apply"])
                .arg(self.scenario(nodes)?)
                .arg("--yes"),
        )?;

        let snapshot: Snapshot =
            serde_json::from_str(&plumbline().args(["snapshot", &scenario::name(nodes)]).read()?)?;
        let (stored, expected) = (snapshot.entries.len(), scenario::resources(nodes));
        ensure!(
            stored == expected as usize,
            "the apply of {nodes} nodes stored {stored} resources, not {expected}"
        );
        Ok(cost)
    }
}

fn print_costs(costs: &Round) {
    println!("\n| Program | Nodes | CPU s | Wall s | Peak MiB |\n|---|--:|--:|--:|--:|");
    let cases = [(RAES, SMALL), ("plumbline", SMALL), ("plumbline", LARGE), ("plumbline", HUGE)];
    for ((program, nodes), Cost { cpu, wall, mib }) in cases.iter().zip(costs) {
        println!("| {program} | {nodes} | {cpu:.3} | {wall:.3} | {mib:.0} |");
    }
}

/// Returns how many are missed.
fn print_targets(targets: &[Target]) -> usize {
    println!("\n| Measure | Target | Measured | |\n|---|--:|--:|---|");
    for target in targets {
        let bound = match target.bound {
            Bound::AtLeast(least) => format!("at least {least}"),
            Bound::AtMost(most) => format!("at most {most}"),
        };
        let verdict = if target.is_met() { "met" } else { "MISSED" };
        println!("| {} | {bound} | {:.2} | {verdict} |", target.measure, target.value);
    }
    targets.iter().filter(|target| !target.is_met()).count()
}

struct Target {
    measure: String,
    value: f64,
    bound: Bound,
}

enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    fn is_met(&self) -> bool {
        match self.bound {
            Bound::AtLeast(least) => self.value >= least,
            Bound::AtMost(most) => self.value <= most,
        }
    }
}

fn targets([raes, small, large, huge]: &Round) -> [Target; 5] {
    [
        (
            format!("Times faster than RAES at {SMALL} nodes, CPU"),
            raes.cpu / small.cpu,
            Bound::AtLeast(100.0),
        ),
        (
            format!("Times faster than RAES at {SMALL} nodes, wall"),
            raes.wall / small.wall,
            Bound::AtLeast(100.0),
        ),
        (format!("Peak MiB at {HUGE} nodes"), huge.mib, Bound::AtMost(512.0)),
        (
            format!("Time at {HUGE} over time at {LARGE} nodes, CPU"),
            huge.cpu / large.cpu,
            Bound::AtMost(12.0),
        ),
        (
            format!("Time at {HUGE} over time at {LARGE} nodes, wall"),
            huge.wall / large.wall,
            Bound::AtMost(12.0),
        ),
    ]
    .map(|(measure, value, bound)| Target { measure, value, bound })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cost(cpu: f64, wall: f64, mib: f64) -> Cost {
        Cost { cpu, wall, mib }
    }

    #[test]
    fn meets_each_target_at_its_bound_and_misses_it_beyond() {
        let (raes, large) = (cost(50.0, 100.0, 900.0), cost(1.0, 2.0, 50.0));
        let at_bounds = [raes, cost(0.5, 1.0, 9.0), large, cost(12.0, 24.0, 512.0)];
        let beyond = [raes, cost(0.51, 1.01, 9.0), large, cost(12.1, 24.1, 513.0)];
        assert_eq!(targets(&at_bounds).map(|it| it.is_met()), [true; 5]);
        assert_eq!(targets(&beyond).map(|it| it.is_met()), [false; 5]);
    }

    #[test]
    fn takes_median_times_and_the_highest_peak() {
        let runs = [cost(9.0, 1.0, 10.0), cost(1.0, 7.0, 30.0), cost(2.0, 3.0, 20.0)];
        assert_eq!(Cost::typical(&runs), cost(2.0, 3.0, 30.0));
        assert_eq!(Cost::typical(&runs[..2]), cost(5.0, 4.0, 30.0));
    }
}
