//! Ten containers, beside bare podman.

use std::fs;
use std::num::NonZero;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::context::Bench;
use super::target::{Bound, Target};
use crate::repo::{self, Repo};
use crate::setup::{self, Need};
use crate::shell::{Run, find_program, is_root};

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

pub(super) fn measure(_repo: &Repo, bench: &Bench<'_>, rounds: u16) -> Result<Vec<Target>> {
    setup::ensure(&[Need::Containers])?;
    ensure!(is_root(), "containers need root; run this part with sudo");
    let parallel = 2 * std::thread::available_parallelism().map_or(1, NonZero::get);
    let folder = bench.folder.join("containers");
    prepare(&folder)?;
    let mut times = [const { Vec::new() }; 3];
    for round in 0..=rounds {
        eprintln!("Containers, round {round} of {rounds}");
        let round_times = [
            applied(&bench.binary, &folder, parallel)?,
            bare(&folder, parallel, "bridge")?,
            bare(&folder, parallel, "none")?,
        ];
        // The first round imports the images.
        if round > 0 {
            times.iter_mut().zip(round_times).for_each(|(all, time)| all.push(time));
        }
    }
    let [ours, bridged, unplugged] = times.map(median);
    println!("\n| {CONTAINERS} containers, {parallel} at once | Wall s |\n|---|--:|");
    println!("| `plumbline apply`, with podman's start and the verification | {ours:.2} |");
    println!(
        "| `podman run -d` | {bridged:.2} |\n| `podman run -d --network none` | {unplugged:.2} |"
    );
    Ok(vec![Target {
        measure: format!("Time for {CONTAINERS} containers over bare `podman run -d`"),
        value: ours / bridged,
        bound: Bound::AtMost(1.25),
    }])
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    f64::midpoint(times[(times.len() - 1) / 2], times[times.len() / 2])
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
    fs::copy(
        find_program("busybox").context("busybox is not installed")?,
        folder.join("root/bin/busybox"),
    )?;
    Ok(())
}

/// An apply succeeds only once every container is verified.
fn applied(binary: &Path, folder: &Path, parallel: usize) -> Result<f64> {
    let plumbline = |words: &str| {
        let mut command = Command::new(binary);
        command.arg("--state").arg(folder.join("state")).args(words.split(' '));
        command
    };
    let mut apply =
        plumbline(&format!("--backend oci --parallel-boots {parallel} --json apply --yes"));
    let started = Instant::now();
    apply.arg(folder.join("ten.sdl.yaml")).read()?;
    let seconds = started.elapsed().as_secs_f64();
    plumbline("--json destroy ten --yes").read().map(|_| seconds)
}

fn bare(folder: &Path, parallel: usize, network: &str) -> Result<f64> {
    let group = format!("plumbline-bench-{}", std::process::id());
    let mut shell = Command::new("unshare");
    shell.args(["--mount", "--net", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    shell.args([
        "sh",
        "-ec",
        BARE,
        "bare",
        &CONTAINERS.to_string(),
        &parallel.to_string(),
        network,
        &group,
    ]);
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
