//! A large file into a container and out again, through a server.

use std::fs::File;
use std::io::{self, Read};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::context::Bench;
use super::measure::cost_of;
use super::planes::Plane;
use super::target::{Bound, Target};
use crate::repo;
use crate::setup::{self, Need};
use crate::shell::{Run, command, is_root};

const BYTES: u64 = 2_000_000_000;
const MOST_MIB: f64 = 64.0;
const SCENARIO: &str =
    "name: one\nnodes:\n  box: {type: compute, resources: {ram: 128 MiB, cpu: 1}}\n";

pub(super) fn measure(bench: &Bench<'_>) -> Result<[Target; 2]> {
    setup::ensure(&[Need::Containers])?;
    ensure!(is_root(), "containers need root; run this part with sudo");
    let scenario = bench.folder.join("copy.sdl.yaml");
    repo::write(&scenario, SCENARIO)?;
    let plane = Plane::plumbline(bench, "copy", "oci")?;
    client(bench, &plane, "apply --yes").arg(scenario).read()?;
    let targets = there_and_back(bench, &plane);
    client(bench, &plane, "destroy one --yes").read().and(targets)
}

fn client(bench: &Bench<'_>, plane: &Plane, words: &str) -> Command {
    let mut client = Command::new(&bench.binary);
    client.envs(plane.variables()).args(words.split(' '));
    client
}

fn there_and_back(bench: &Bench<'_>, plane: &Plane) -> Result<[Target; 2]> {
    let sent = bench.folder.join("sent");
    let back = bench.folder.join("back");
    io::copy(&mut File::open("/dev/urandom")?.take(BYTES), &mut File::create(&sent)?)?;
    let there = cost_of(client(bench, plane, "cp").arg(&sent).arg("one:box:/big"))?;
    let home = cost_of(client(bench, plane, "cp one:box:/big").arg(&back))?;
    let server = peak_mib(plane.pid())?;
    command("cmp").arg(sent).arg(back).run().context("the file came back changed")?;
    println!("\n| 2 GB through a server | Wall s | Client's peak MiB |\n|---|--:|--:|");
    println!("| Into a container | {:.1} | {:.1} |", there.wall, there.mib);
    println!("| Out of it | {:.1} | {:.1} |", home.wall, home.mib);
    let target = |side, mib| {
        Target::new(format!("MiB that the {side} takes to copy 2 GB"), mib, Bound::AtMost(MOST_MIB))
    };
    Ok([target("client", there.mib.max(home.mib)), target("server", server)])
}

/// The most resident memory that a process has had since it started.
fn peak_mib(pid: u32) -> Result<f64> {
    let status = repo::read(format!("/proc/{pid}/status").as_ref())?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = line.and_then(|line| line.split_whitespace().next()).context("no peak is stated")?;
    Ok(kib.parse::<f64>()? / 1024.0)
}
