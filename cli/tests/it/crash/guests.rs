//! Faults of each kind with one real guest.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::mount::{MntFlags, umount2};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::site::{
    AFTER_COMMIT, APPLY_NEW, APPLY_OLD, BEFORE_COMMIT, DESTROY, Site, eventually, put, says,
};

const REPLACE: &str = "replace lab web --yes";
/// The guest runs from here on, so a test that only needs its processes need not wait for its boot.
const RUNNING: &str = "after resume a domain";

fn scenario(edition: &str) -> Value {
    json!({
        "name": "lab",
        "nodes": {
            "lan": {"type": "switch"},
            "web": {"type": "compute", "os": "linux", "resources": {"ram": "128 MiB", "cpu": 1}},
        },
        "infrastructure": {
            "lan": {"properties": {"cidr": "10.1.0.0/24", "gateway": "10.1.0.1", "internal": true}},
            "web": {"links": ["lan"]},
        },
        "content": {
            "flag": {"type": "file", "target": "web", "path": "/flag", "sensitive": true, "text": edition},
        },
    })
}

/// A site on the embedded libvirt. Whatever a failed test leaves there is removed.
struct Host {
    site: Site,
    /// The users that its ranges' processes have run as.
    users: Mutex<BTreeSet<u32>>,
}

impl std::ops::Deref for Host {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Host {
    fn new() -> Self {
        let shared = || format!("{}/cache", env!("CARGO_TARGET_TMPDIR"));
        let cache = std::env::var("PLUMBLINE_CACHE").unwrap_or_else(|_| shared());
        let site = Site::empty(vec![("PLUMBLINE_CACHE", cache)]);
        ["old", "new"].into_iter().for_each(|edition| site.write(edition, &scenario(edition)));
        Self { site, users: Mutex::default() }
    }

    fn ranges(&self) -> Vec<PathBuf> {
        let folders = fs::read_dir(self.state.join("libvirt/ranges")).into_iter().flatten();
        folders.map(|entry| entry.unwrap().path()).collect()
    }

    /// Its living processes, found without the product's records: by their user, or by where they log.
    fn processes(&self) -> BTreeSet<i32> {
        let mut users = self.users.lock().unwrap();
        let groups =
            self.ranges().into_iter().filter_map(|folder| Some(folder.metadata().ok()?.gid()));
        users.extend(groups.filter(|group| *group != 0));
        let ours = |process: &Path| {
            let status = fs::read_to_string(process.join("status")).unwrap_or_default();
            let log = fs::read_link(process.join("fd/2")).unwrap_or_default();
            let runs_as = |user| status.contains(&format!("Uid:\t{user}\t"));
            !status.contains("State:\tZ")
                && (users.iter().any(runs_as) || log.starts_with(&self.state))
        };
        let all = fs::read_dir("/proc").unwrap().map(Result::unwrap).filter(|it| ours(&it.path()));
        all.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    #[track_caller]
    fn assert_holds_only(&self, files: &[&str]) {
        eventually("its processes end", || self.processes().is_empty());
        assert_eq!(self.holdings(), files.iter().map(PathBuf::from).collect());
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
        assert!(!mounts.contains(self.state.to_str().unwrap()));
    }

    /// Kills the first process of the embedded libvirt, which takes its guests with it.
    fn kill_the_daemon(&self) {
        let record = fs::read(self.state.join("libvirt/daemon.json")).unwrap();
        let pid = serde_json::from_slice::<Value>(&record).unwrap()["record"]["pid"].as_i64();
        let pid = pid.unwrap().try_into().unwrap();
        assert!(self.processes().contains(&pid));
        kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
        eventually("the daemon ends", || !self.processes().contains(&pid));
    }

    /// Leaves what a restart of the host does: files, and no process or mount.
    fn restart(&self) {
        self.kill_the_daemon();
        for range in self.ranges() {
            let records = fs::read_dir(range.join("fabric")).unwrap().map(|it| it.unwrap().path());
            for record in records.filter(|it| it.extension().is_some_and(|it| it == "process")) {
                let record = fs::read_to_string(record).unwrap();
                let pid =
                    record.lines().nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
                assert!(self.processes().contains(&pid));
                kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
            }
            umount2(&range.join("fabric/netns"), MntFlags::MNT_DETACH).unwrap();
        }
        eventually("every process ends", || self.processes().is_empty());
    }

    fn has(&self, path: &str) -> bool {
        self.ok("exec lab web -- ls /").out.lines().any(|name| name == path)
    }

    fn mark_its_disk(&self) {
        self.ok("exec lab web -- touch /mark");
        self.ok("exec lab web -- sync");
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.run(DESTROY);
        self.run("prune --yes --all-volumes");
    }
}

#[test]
fn a_first_apply_that_fails_or_dies_leaves_nothing_after_destroy() {
    let host = Host::new();
    put(&host.state.join("libvirt/notes"), "somebody else's");
    for point in ["after build the network", "after start libvirt", "after create a domain"] {
        println!("at {point}");
        host.kill(APPLY_OLD, point);
        assert!(!host.processes().is_empty());
        host.ok(DESTROY);
        host.assert_holds_only(&["libvirt/notes"]);
    }
    for point in ["after write a record", "after make a disk", "before plug a domain in"] {
        println!("at {point}");
        host.fail(APPLY_OLD, point);
        host.assert_holds_only(&["libvirt/notes"]);
    }

    let mut interrupted = host.hold(APPLY_OLD, RUNNING);
    interrupted.signal(Signal::SIGINT);
    interrupted.until_it_says("stopping and cleaning up");
    says(&interrupted.resume().err, "cancelled");
    host.assert_holds_only(&["libvirt/notes"]);

    let bereaved = host.hold(APPLY_OLD, "after create a domain");
    host.kill_the_daemon();
    assert_eq!(bereaved.resume().status, Some(1));
    host.assert_holds_only(&["libvirt/notes"]);
}

#[test]
fn an_update_that_fails_or_dies_keeps_the_accepted_disk() {
    let host = Host::new();
    host.kill(APPLY_OLD, "after create a domain");
    host.ok(APPLY_OLD);
    let old = host.accepted().stored;
    host.mark_its_disk();

    host.fail(APPLY_NEW, "after place files and accounts");
    host.kill(APPLY_NEW, BEFORE_COMMIT);
    assert_eq!(host.accepted().stored, old);
    host.kill(REPLACE, RUNNING);
    host.ok(APPLY_NEW);
    assert_eq!(host.ok("exec lab web -- cat /flag").out, "new");
    assert!(host.has("mark"), "a replacement that was never committed took the disk");

    host.kill(REPLACE, AFTER_COMMIT);
    host.fail(APPLY_NEW, "before build the network");
    host.ok(APPLY_NEW);
    assert!(!host.has("mark"), "a replaced disk came back");
    host.processes();
    host.ok(DESTROY);
    host.assert_holds_only(&[]);
}

#[test]
fn a_range_outlives_a_restart_of_the_host_and_a_destroy_can_always_be_run_again() {
    let host = Host::new();
    host.ok(APPLY_OLD);
    let old = host.accepted().stored;
    host.mark_its_disk();
    host.restart();
    host.ok("status lab");
    assert_eq!(host.run("verify lab").status, Some(1));
    assert_eq!(host.processes(), [].into(), "looking started something");
    host.ok(APPLY_OLD);
    assert!(host.has("mark"));

    // Only a clean stop writes this out.
    host.ok("exec lab web -- touch /unwritten");
    host.ok("stop lab");
    host.ok("verify lab");
    assert_eq!(host.processes(), [].into(), "a stopped range holds a process");
    host.fail("start lab", "after plug a domain in");
    assert_eq!(host.processes(), [].into(), "a start that failed left a process");
    host.ok("start lab");
    assert!(host.has("unwritten"));
    says(&host.run("image save lab web gold").err, "its disk has no kernel");

    host.fail(DESTROY, "before stop a domain");
    host.kill(DESTROY, "after stop a domain");
    assert_eq!(host.accepted().stored, old);
    host.restart();
    host.kill(DESTROY, "after remove the network");
    host.kill(DESTROY, AFTER_COMMIT);
    host.fail(DESTROY, "before remove files");
    assert!(host.accepted().live);
    host.ok(DESTROY);
    host.assert_holds_only(&[]);
}

#[test]
fn prune_ends_what_a_lost_database_left_running_and_spares_every_other_range() {
    let (host, neighbour) = (Host::new(), Host::new());
    let mut retaining = scenario("old");
    for (name, lifecycle) in [("kept", "retain"), ("scratch", "ephemeral")] {
        let consumer = json!({"node": "web", "mount_destination": format!("/{name}"), "access_mode": "read_write"});
        retaining["persistent_volumes"][name] = json!({"lifecycle": lifecycle, "access_mode": "read_write_once", "consumers": [consumer]});
    }
    host.write("retaining", &retaining);
    host.ok("apply retaining.sdl.yaml");
    neighbour.kill(APPLY_OLD, "after plug a domain in");
    let (theirs, lost) = (neighbour.processes(), host.processes());
    says(&host.ok("prune --yes").err, "nothing is left over");

    let copy = Site::empty(Vec::new());
    for file in neighbour
        .holdings()
        .iter()
        .filter(|it| it.extension().is_some_and(|it| it == "json" || it == "process"))
    {
        put(&copy.state.join(file), fs::read(neighbour.state.join(file)).unwrap());
    }
    says(&copy.run("prune --yes").err, "is a copy of a folder whose ranges still run");

    host.lose_the_database();
    let listed = host.ok("prune").out;
    ["running machine web", "disk of web", "network", "retained volume lab:kept"]
        .iter()
        .for_each(|it| says(&listed, it));
    assert!(host.processes().is_superset(&lost));

    // A new range of the same name has nothing to do with the lost one.
    host.kill(APPLY_OLD, "after plug a domain in");
    let (both, folders) = (host.processes().len(), host.ranges().len());
    host.ok("prune --yes");
    assert_eq!(host.processes().len(), both, "what runs is spared unless it is named");
    host.ok("prune --yes --range lab");
    assert_eq!((folders, host.ranges().len()), (2, 1));
    assert_eq!(host.processes().len(), both - 2, "its QEMU and its dnsmasq");

    host.lose_the_database();
    host.ok("prune --yes --range lab");
    assert_eq!(host.holdings().len(), 2, "the retained volume and its record");
    host.ok("prune --yes --volume lab:kept");
    host.assert_holds_only(&[]);
    assert_eq!(neighbour.processes(), theirs);
}
