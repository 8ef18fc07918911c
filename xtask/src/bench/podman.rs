//! Bare podman, for plumbline to be compared with.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::repo;
use crate::shell::{Run, command};

const PRELUDE: &str = "
for folder in /run /var/lib /dev/shm; do mount -t tmpfs none $folder; done
export CONTAINERS_CONF=$PWD/containers.conf CONTAINERS_STORAGE_CONF=$PWD/storage.conf
";

const SETTINGS: &str = r#"[containers]
default_ulimits = []
[network]
network_config_dir = "/run/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"#;

/// Gives podman settings and a storage in `folder`.
pub(super) fn prepare(folder: &Path) -> Result<()> {
    let root = serde_json::Value::from(folder.join("storage").to_string_lossy());
    let storage =
        format!("[storage]\ndriver = \"overlay\"\ngraphroot = {root}\nrunroot = \"/run/podman\"\n");
    repo::write(&folder.join("containers.conf"), SETTINGS)?;
    repo::write(&folder.join("storage.conf"), &storage)
}

/// Runs a `script` that prints `N` times in nanoseconds, and returns them as seconds. Its first argument is a control group to use.
///
/// It is the first process of namespaces of its own, so all that it starts ends with it.
pub(super) fn time<const N: usize>(
    folder: &Path,
    script: &str,
    arguments: &[&OsStr],
) -> Result<[f64; N]> {
    let group = format!("plumbline-bench-{}", std::process::id());
    let mut shell = command("unshare --mount --net --ipc --pid --fork --kill-child --mount-proc");
    shell.args(["sh", "-ec", &format!("{PRELUDE}{script}"), "podman", &group]).args(arguments);
    let printed = shell.current_dir(folder).read();
    let root = Path::new("/sys/fs/cgroup");
    for hierarchy in fs::read_dir(root)?.flatten().map(|entry| entry.path()).chain([root.into()]) {
        remove_group(&hierarchy.join(&group))?;
    }
    let times = printed?.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let times: [f64; N] = times.try_into().ok().context("the script did not print its times")?;
    Ok(times.map(|nanoseconds| nanoseconds / 1e9))
}

fn remove_group(group: &Path) -> Result<()> {
    if group.is_dir() {
        fs::read_dir(group)?.flatten().try_for_each(|below| remove_group(&below.path()))?;
        fs::remove_dir(group).with_context(|| format!("cannot remove {}", group.display()))?;
    }
    Ok(())
}
