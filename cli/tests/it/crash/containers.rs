//! Fails and kills the process at the OCI driver's fault points, in an apply, an update and a destroy.
//!
//! Each kind of effect is tried once, just after it is made. With `PLUMBLINE_SWEEP=all`, every point is.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::site::{AFTER_COMMIT, APPLY_NEW, APPLY_OLD, DESTROY, Site, says};
use crate::containers::traces;

/// The effects that tell most about each command. The sweep fails if one is no longer among its points.
const OF_AN_APPLY: [&str; 8] = [
    "start podman",
    "build the network",
    "load an image",
    "make a disk",
    "create a container",
    "start a container",
    "plug a container in",
    "place files and accounts",
];
const OF_AN_UPDATE: [&str; 7] = [
    "mark a node",
    "stop a container",
    "create a container",
    "start a container",
    "plug a container in",
    "commit the range's new state",
    "remove a container",
];
const OF_A_DESTROY: [&str; 5] = [
    "stop a container",
    "remove the network",
    "commit the range's new state",
    "remove a container",
    "stop podman",
];

/// From one edition to the next, the node's RAM changes, so that its files move to a new container.
fn scenario(ram: &str) -> Value {
    let consumer =
        json!({"node": "web", "mount_destination": "/data", "access_mode": "read_write"});
    json!({
        "name": "lab",
        "nodes": {
            "lan": {"type": "switch"},
            "web": {"type": "compute", "resources": {"ram": ram, "cpu": 1}, "services": [{"port": 80}]},
        },
        "infrastructure": {
            "lan": {"properties": {"cidr": "10.1.0.0/24", "gateway": "10.1.0.1"}},
            "web": {"links": ["lan"]},
        },
        "content": {"flag": {"type": "file", "target": "web", "path": "/flag", "text": "a flag"}},
        "persistent_volumes": {
            "data": {"lifecycle": "ephemeral", "access_mode": "read_write_once", "consumers": [consumer]},
        },
    })
}

struct Containers(Site);

impl Containers {
    fn new() -> Self {
        let site = Site::empty(vec![("PLUMBLINE_BACKEND", "oci".to_owned())]);
        site.write("old", &scenario("64 MiB"));
        site.write("new", &scenario("96 MiB"));
        Self(site)
    }

    /// Has `line` fail, or be killed, at `point`. Returns whether it had committed by then.
    fn cut_short(&self, line: &str, point: &str, kill: bool) -> bool {
        println!("`{line}` {} at {point}", if kill { "is killed" } else { "fails" });
        let reached = if kill {
            let process = self.0.hold(line, point);
            let reached = process.points();
            process.kill();
            reached
        } else {
            let ended = self.0.start(line, &format!("fail:{point}")).wait();
            says(&ended.err, "injected fault");
            ended.points
        };
        reached.iter().any(|it| it == AFTER_COMMIT)
    }

    #[track_caller]
    fn assert_destroys(&self) {
        if self.0.accepted().live {
            self.0.ok(DESTROY);
        }
        assert_eq!(traces(&self.0.state), Vec::<String>::new());
    }

    #[track_caller]
    fn assert_has_its_notes(&self) {
        self.0.ok("exec lab web -- cat /root/note /data/note");
    }
}

impl Drop for Containers {
    fn drop(&mut self) {
        self.0.run(DESTROY);
        self.0.run("prune --yes");
    }
}

/// Each point, and whether the process is killed there.
fn cases(reached: &[String], effects: &[&str]) -> Vec<(String, bool)> {
    let mut points: Vec<_> = effects.iter().map(|effect| format!("after {effect}")).collect();
    assert!(points.iter().all(|point| reached.contains(point)), "{reached:#?}");
    if std::env::var("PLUMBLINE_SWEEP").is_ok_and(|it| it == "all") {
        let mut seen = BTreeSet::new();
        let own = reached.iter().filter(|it| !it.contains("migrate the store"));
        points = own.filter(|it| seen.insert(*it)).cloned().collect();
    }
    points.into_iter().flat_map(|point| [(point.clone(), false), (point, true)]).collect()
}

#[test]
fn an_apply_that_is_cut_short_leaves_nothing_once_destroyed() {
    let site = Containers::new();
    let reached = site.0.ok(APPLY_OLD).points;
    site.assert_destroys();
    for (point, kill) in cases(&reached, &OF_AN_APPLY) {
        if point.contains("load an image") {
            let _ = std::fs::remove_dir_all(site.0.state.join("oci/storage"));
        }
        let committed = site.cut_short(APPLY_OLD, &point, kill);
        assert_eq!(site.0.accepted().stored.snapshot.entries.is_empty(), !committed);
        if kill && point.contains("container") {
            site.0.ok(APPLY_OLD);
        }
        site.assert_destroys();
    }
}

#[test]
fn an_update_that_is_cut_short_loses_no_file() {
    let site = Containers::new();
    site.0.ok(APPLY_OLD);
    site.0.ok("exec lab web -- touch /root/note /data/note");
    let reached = site.0.ok(APPLY_NEW).points;
    let mut lines = [APPLY_OLD, APPLY_NEW];
    for (point, kill) in cases(&reached, &OF_AN_UPDATE) {
        let before = site.0.accepted().stored;
        let committed = site.cut_short(lines[0], &point, kill);
        assert_eq!(site.0.accepted().stored != before, committed);
        if kill || committed {
            site.0.ok(lines[0]);
            lines.reverse();
        } else {
            site.0.ok("verify lab");
        }
        site.assert_has_its_notes();
    }
    site.assert_destroys();
}

#[test]
fn a_destroy_that_is_cut_short_is_undone_or_can_be_finished() {
    let site = Containers::new();
    site.0.ok(APPLY_OLD);
    let reached = site.0.ok(DESTROY).points;
    for (point, kill) in cases(&reached, &OF_A_DESTROY) {
        if !site.0.accepted().live {
            site.0.ok(APPLY_OLD);
            site.0.ok("exec lab web -- touch /root/note /data/note");
        }
        if site.cut_short(DESTROY, &point, kill) || kill {
            site.assert_destroys();
        } else {
            site.0.ok("verify lab");
            site.assert_has_its_notes();
        }
    }
    site.assert_destroys();
}
