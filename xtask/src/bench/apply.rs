//! Whole applies on the simulation, beside RAES.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::context::{Bench, RAES};
use super::measure::{Cost, cost_of};
use super::scenario;
use super::target::{Bound, Target};
use crate::repo;
use crate::shell::Run;

/// The most that RAES applies.
const SMALL: u32 = 47;
const LARGE: u32 = 1_000;
const HUGE: u32 = 10 * LARGE;

/// RAES on the small scenario, then plumbline on the small, the large and the huge one.
type Round = [Cost; 4];

pub(super) fn measure(bench: &Bench<'_>) -> Result<[Target; 5]> {
    let mut rounds = Vec::new();
    for round in 0..=bench.rounds {
        let note = if round == 0 { ", not counted" } else { "" };
        eprintln!("Round {round} of {}{note}", bench.rounds);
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

impl Bench<'_> {
    fn scenario(&self, nodes: u32) -> Result<PathBuf> {
        let file = self.folder.join(format!("{}.sdl.yaml", scenario::name(nodes)));
        repo::write(&file, &scenario::text(nodes))?;
        Ok(file)
    }

    fn raes(&self, nodes: u32) -> Result<Cost> {
        let expected = scenario::resources(nodes).to_string();
        let driver = self.repo.root.join("xtask/python/raes_apply.py");
        cost_of(Command::new(&self.python).arg(driver).arg(self.scenario(nodes)?).arg(expected))
    }

    fn plumbline(&self, nodes: u32) -> Result<Cost> {
        #[derive(Deserialize)]
        struct Snapshot {
            entries: BTreeMap<String, IgnoredAny>,
        }
        let scratch = tempfile::tempdir_in(self.folder)?;
        let state = scratch.path().join("state");
        let mut apply = self.command(&state, "--backend in-process apply");
        let cost = cost_of(apply.arg(self.scenario(nodes)?).arg("--yes"))?;

        let printed = self.command(&state, "snapshot").arg(scenario::name(nodes)).read()?;
        let snapshot: Snapshot = serde_json::from_str(&printed)?;
        let stored = snapshot.entries.len();
        let expected = scenario::resources(nodes);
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

fn targets([raes, small, large, huge]: &Round) -> [Target; 5] {
    let faster = format!("Times faster than RAES at {SMALL} nodes");
    let growth = format!("Time at {HUGE} over time at {LARGE} nodes");
    [
        Target::new(format!("{faster}, CPU"), raes.cpu / small.cpu, Bound::AtLeast(100.0)),
        Target::new(format!("{faster}, wall"), raes.wall / small.wall, Bound::AtLeast(100.0)),
        Target::new(format!("Peak MiB at {HUGE} nodes"), huge.mib, Bound::AtMost(512.0)),
        Target::new(format!("{growth}, CPU"), huge.cpu / large.cpu, Bound::AtMost(12.0)),
        Target::new(format!("{growth}, wall"), huge.wall / large.wall, Bound::AtMost(12.0)),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cost(cpu: f64, wall: f64, mib: f64) -> Cost {
        Cost { cpu, wall, mib }
    }

    #[test]
    fn meets_each_target_at_its_bound_and_misses_it_beyond() {
        let raes = cost(50.0, 100.0, 900.0);
        let large = cost(1.0, 2.0, 50.0);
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
