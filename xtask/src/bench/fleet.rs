//! How throughput grows with workers. It measures the fleet lane's own build, since no other has the feature.

use anyhow::{Context, Result};
use serde::Deserialize;

use super::target::{Bound, Target};
use crate::repo::{self, Repo};
use crate::setup::{self, Need};
use crate::shell::Run;

#[derive(Deserialize)]
struct Row {
    workers: u32,
    ranges: u32,
    per_second: f64,
}

pub(super) fn measure(repo: &Repo) -> Result<Target> {
    setup::ensure(&[Need::Checks, Need::Guests, Need::Fleet])?;
    crate::fleet::tests(repo, "fleet")?.args(["--run-ignored", "only", "fleet::bench::"]).run()?;
    let rows = repo::read(&repo.target.join("tmp/fleet-bench.json"))?;
    let rows: Vec<Row> = serde_json::from_str(&rows)?;
    println!("\n| Workers | Ranges | Ranges a second |\n|--:|--:|--:|");
    for Row { workers, ranges, per_second } in &rows {
        println!("| {workers} | {ranges} | {per_second:.2} |");
    }
    println!(
        "\nThis is mostly simulated waiting: a worker boots one range at a time, and a boot sleeps for 2 s."
    );
    let at = |workers| {
        let row = rows.iter().find(|row| row.workers == workers);
        row.map(|row| row.per_second).with_context(|| format!("no run had {workers} workers"))
    };
    let measure = "Throughput at 8 workers over that at one (mostly simulated waiting)";
    Ok(Target::new(measure, at(8)? / at(1)?, Bound::AtLeast(6.0)))
}
