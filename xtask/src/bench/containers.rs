//! Ten containers, beside bare podman.

use std::ffi::OsStr;
use std::fs;
use std::num::NonZero;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::context::Bench;
use super::measure::timed;
use super::podman;
use super::target::{Bound, Target};
use crate::repo;
use crate::setup::{self, Need};
use crate::shell::{Run, find_program, is_root};

const CONTAINERS: usize = 10;

/// Prints the nanoseconds that the `podman run -d` take, with the image imported and podman warm.
const BARE: &str = r#"
group=$1 count=$2 parallel=$3 network=$4
podman image exists bare || tar -C root -c . | podman import --quiet - bare >/dev/null
run="podman run -d --pull=never --network=$network --cgroup-parent=/$group --stop-timeout=0"
$run bare /bin/busybox true >/dev/null
podman rm --all --force >/dev/null
started=$(date +%s%N)
seq "$count" | xargs -P "$parallel" -I N $run --name cN bare /bin/busybox sleep 600 >/dev/null
ended=$(date +%s%N)
test "$(podman ps --quiet | wc -l)" = "$count"
podman rm --all --force >/dev/null
echo $((ended - started))
"#;

pub(super) fn measure(bench: &Bench<'_>) -> Result<Target> {
    setup::ensure(&[Need::Containers])?;
    ensure!(is_root(), "containers need root; run this part with sudo");
    let parallel = 2 * std::thread::available_parallelism().map_or(1, NonZero::get);
    let folder = bench.folder.join("containers");
    prepare(&folder)?;
    let [ours, bridged, unplugged] = bench.repeat("Containers", || {
        Ok([
            applied(bench, &folder, parallel)?,
            bare(&folder, parallel, "bridge")?,
            bare(&folder, parallel, "none")?,
        ])
    })?;
    println!("\n| {CONTAINERS} containers, {parallel} at once | Wall s |\n|---|--:|");
    println!("| `plumbline apply`, with podman's start and the verification | {ours:.2} |");
    println!("| `podman run -d` | {bridged:.2} |");
    println!("| `podman run -d --network none` | {unplugged:.2} |");
    let measure = format!("Time for {CONTAINERS} containers over bare `podman run -d`");
    Ok(Target::new(measure, ours / bridged, Bound::AtMost(1.0)))
}

fn prepare(folder: &Path) -> Result<()> {
    let scenario = format!(
        "name: ten\n\
         nodes:\n  lan: {{type: switch}}\n  box: {{type: compute, resources: {{ram: 64 MiB, cpu: 1}}}}\n\
         infrastructure:\n  lan: {{properties: {{cidr: 10.0.0.0/24, gateway: 10.0.0.1}}}}\n  \
         box: {{count: {CONTAINERS}, links: [lan]}}\n"
    );
    podman::prepare(folder)?;
    repo::write(&folder.join("ten.sdl.yaml"), &scenario)?;
    fs::create_dir_all(folder.join("root/bin"))?;
    let busybox = find_program("busybox").context("busybox is not installed")?;
    fs::copy(busybox, folder.join("root/bin/busybox"))?;
    Ok(())
}

/// An apply succeeds only once every container is verified.
fn applied(bench: &Bench<'_>, folder: &Path, parallel: usize) -> Result<f64> {
    let state = folder.join("state");
    let words = format!("--backend oci --parallel-boots {parallel} --json apply --yes");
    let seconds = timed(|| bench.command(&state, &words).arg(folder.join("ten.sdl.yaml")).read())?;
    bench.command(&state, "--json destroy ten --yes").read().map(|_| seconds)
}

fn bare(folder: &Path, parallel: usize, network: &str) -> Result<f64> {
    let arguments = [&CONTAINERS.to_string(), &parallel.to_string(), network];
    podman::time(folder, BARE, &arguments.map(OsStr::new)).map(|[seconds]| seconds)
}
