//! The main job, with real containers.

pub(crate) mod archives;
mod builds;
mod changes;
mod checkpoints;
mod docker;
mod domains;
mod drift;
mod edits;
mod engines;
mod failures;
mod forks;
mod lab;
mod names;
mod privacy;
mod privileges;
mod services;
mod sources;
mod volumes;
mod workloads;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::user::{User, files_below};

/// A user whose backend is `oci`.
struct Lab(User);

impl std::ops::Deref for Lab {
    type Target = User;

    fn deref(&self) -> &User {
        &self.0
    }
}

impl Lab {
    fn new() -> Self {
        Self(User::on_containers())
    }

    /// What a script prints in a machine, which is named as `RANGE INSTANCE`.
    #[track_caller]
    fn sh(&self, machine: &str, script: &str) -> String {
        self.shell(machine, script).exits(0).stdout.trim().to_owned()
    }

    /// When the machine's first process started, which only a restart changes.
    #[track_caller]
    fn started(&self, machine: &str) -> String {
        self.sh(machine, "cut -d' ' -f22 /proc/1/stat")
    }

    #[track_caller]
    fn assert_clean(&self) {
        assert_eq!(traces(&self.state()), Vec::<String>::new());
    }
}

/// A failed test leaves no container running, even one that the store has forgotten.
impl Drop for Lab {
    fn drop(&mut self) {
        let listed = serde_json::from_str(&self.run("prune --json").stdout).unwrap_or(Value::Null);
        let leftovers = listed["leftovers"].as_array().into_iter().flatten();
        let named: String = leftovers
            .filter_map(|it| Some(format!(" --range {}", it["range"].as_str()?)))
            .collect();
        self.run(&format!("prune --yes{named}"));
    }
}

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// The processes that name a state folder in their arguments or their mounts, its control groups, the files
/// of its ranges, and the containers in its podman's storage.
pub(crate) fn traces(state: &Path) -> Vec<String> {
    let name = state.to_string_lossy();
    let read =
        |path: PathBuf| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let entries =
        |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    let processes = entries(Path::new("/proc")).filter(|process| {
        ["cmdline", "mountinfo"].iter().any(|file| read(process.join(file)).contains(&*name))
    });
    let group =
        state.join("oci").metadata().map(|it| format!("plumbline-{:x}-{:x}", it.dev(), it.ino()));
    let root = Path::new("/sys/fs/cgroup");
    let hierarchies = entries(root).chain([root.to_owned()]);
    let groups =
        hierarchies.filter_map(|it| Some(it.join(group.as_ref().ok()?))).filter(|it| it.exists());
    let files = ["oci/ranges", "oci/volumes", "inputs"]
        .into_iter()
        .flat_map(|it| files_below(&state.join(it)));
    let containers =
        entries(&state.join("oci/storage/podman/overlay-containers")).filter(|it| it.is_dir());
    let record = Some(state.join("oci/daemon.json")).filter(|it| it.exists());
    let paths =
        groups.chain(files).chain(containers).chain(record).map(|it| it.display().to_string());
    processes.map(|process| read(process.join("cmdline"))).chain(paths).collect()
}

/// The first process of the embedded podman.
fn supervisor(lab: &Lab) -> i32 {
    let record: Value =
        serde_json::from_slice(&fs::read(lab.state().join("oci/daemon.json")).unwrap()).unwrap();
    record["record"]["pid"].as_i64().unwrap().try_into().unwrap()
}
