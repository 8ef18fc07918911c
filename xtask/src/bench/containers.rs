//! Ten containers, beside bare podman.

use std::fs;
use std::num::NonZero;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::context::Bench;
use super::measure::{medians, timed};
use super::target::{Bound, Target};
use crate::repo;
use crate::setup::{self, Need};
use crate::shell::{Run, command, find_program, is_root};

const CONTAINERS: usize = 10;

/// Prints the nanoseconds that the `podman run -d` take, with the image imported and podman warm. It is
/// the first process of namespaces of its own, so all that it starts ends with it.
const BARE: &str = r#"
count=$1 parallel=$2 network=$3 group=$4
for folder in /run /var/lib /dev/shm; do mount -t tmpfs none $folder; done
export CONTAINERS_CONF=$PWD/containers.conf CONTAINERS_STORAGE_CONF=$PWD/storage.conf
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

const SETTINGS: &str = r#"[containers]
default_ulimits = []
[network]
network_config_dir = "/run/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"#;

pub(super) fn measure(bench: &Bench<'_>) -> Result<Target> {
    setup::ensure(&[Need::Containers])?;
    ensure!(is_root(), "containers need root; run this part with sudo");
    let parallel = 2 * std::thread::available_parallelism().map_or(1, NonZero::get);
    let folder = bench.folder.join("containers");
    prepare(&folder)?;
    let mut rounds = Vec::new();
    for round in 0..=bench.rounds {
        eprintln!("Containers, round {round} of {}", bench.rounds);
        rounds.push([
            applied(bench, &folder, parallel)?,
            bare(&folder, parallel, "bridge")?,
            bare(&folder, parallel, "none")?,
        ]);
    }
    // The first round imports the images.
    let [ours, bridged, unplugged] = medians(&rounds[1..]);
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
    let root = serde_json::Value::from(folder.join("storage").to_string_lossy());
    let storage =
        format!("[storage]\ndriver = \"overlay\"\ngraphroot = {root}\nrunroot = \"/run/podman\"\n");
    repo::write(&folder.join("ten.sdl.yaml"), &scenario)?;
    repo::write(&folder.join("containers.conf"), SETTINGS)?;
    repo::write(&folder.join("storage.conf"), &storage)?;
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
    let group = format!("plumbline-bench-{}", std::process::id());
    let mut shell = command("unshare --mount --net --ipc --pid --fork --kill-child --mount-proc");
    shell.args(["sh", "-ec", BARE, "bare"]);
    shell.args([&CONTAINERS.to_string(), &parallel.to_string(), network, &group]);
    let printed = shell.current_dir(folder).read();
    let root = Path::new("/sys/fs/cgroup");
    for hierarchy in fs::read_dir(root)?.flatten().map(|entry| entry.path()).chain([root.into()]) {
        remove_group(&hierarchy.join(&group))?;
    }
    Ok(printed?.trim().parse::<f64>()? / 1e9)
}

fn remove_group(group: &Path) -> Result<()> {
    if group.is_dir() {
        fs::read_dir(group)?.flatten().try_for_each(|below| remove_group(&below.path()))?;
        fs::remove_dir(group).with_context(|| format!("cannot remove {}", group.display()))?;
    }
    Ok(())
}
