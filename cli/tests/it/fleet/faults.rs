//! One fault at a time, each at a known moment.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::cluster::{Cluster, SIMULATING, eventually};

const BEFORE_COMMIT: &str = "before commit the range's new state";
const AFTER_COMMIT: &str = "after commit the range's new state";
const APPLY: &str = "apply pair.sdl.yaml --yes";

/// The states in the journal of `pair`, the newest first.
fn states(fleet: &Cluster) -> Vec<Value> {
    let journal = fleet.through("two", "operations pair --json").exits(0).json();
    journal.as_array().unwrap().iter().map(|entry| entry["status"]["state"].clone()).collect()
}

/// Has a replica accept a restart of `pair`, and returns the request for its status.
fn restart_later(fleet: &Cluster, replica: &str) -> String {
    let request = "POST /ranges/pair/instances/web/restart";
    let (status, receipt) = fleet.http(replica, request, "Prefer: respond-async\r\n");
    assert_eq!(status, 202, "{receipt}");
    format!("GET /ranges/pair/operations/{}", receipt["operation_id"].as_str().unwrap())
}

#[test]
fn what_was_accepted_outlives_its_replica_and_temporal_s_data() {
    let mut fleet = Cluster::start();
    fleet.worker("a", SIMULATING);
    fleet.through("one", APPLY).exits(0);
    let state = |fleet: &Cluster, request: &str| fleet.http("two", request, "").1["state"].clone();

    drop(fleet.take("a"));
    let (kept, withdrawn) = (restart_later(&fleet, "one"), restart_later(&fleet, "one"));
    drop(fleet.take("one"));
    assert_eq!(state(&fleet, &kept), "accepted");
    assert_eq!(
        fleet.http("two", &format!("{}/cancel", withdrawn.replace("GET", "POST")), "").0,
        202
    );
    fleet.worker("a", SIMULATING);
    eventually("the restart runs", || state(&fleet, &kept) == "succeeded");
    assert_eq!(state(&fleet, &withdrawn), "cancelled");

    drop(fleet.take("a"));
    let kept = restart_later(&fleet, "two");
    fleet.kill_temporal();
    fleet.through("two", "restart pair web").exits(1).tells("cannot be sent to its host");
    fleet.start_temporal();
    fleet.worker("a", SIMULATING);
    eventually("the restart runs", || state(&fleet, &kept) == "succeeded");
    assert_eq!(states(&fleet), ["succeeded"; 3]);
}

#[test]
fn a_killed_worker_s_operation_is_settled_by_observation_and_never_run_again() {
    let fleet = Cluster::start();
    let interrupt = |words, point| {
        fleet.faulty_worker("a", SIMULATING, Some(point));
        let client = fleet.begin("one", words);
        eventually("the worker reaches the point", || fleet.held("a").exists());
        fleet.worker("a", SIMULATING);
        client.wait()
    };
    assert_eq!(interrupt(APPLY, AFTER_COMMIT), Some(0), "{}", fleet.log("client"));
    assert_eq!(states(&fleet), ["succeeded"]);

    fleet.user.write("pair.sdl.yaml", crate::user::PAIR.replace("first", "second"));
    assert_eq!(interrupt(APPLY, BEFORE_COMMIT), Some(1));
    assert!(fleet.log("client").contains("is indeterminate, and the range has drifted"));
    assert_eq!(states(&fleet), ["indeterminate", "succeeded"]);
    fleet.through("two", "list").exits(0).prints("drifted");
    fleet.through("two", APPLY).exits(0);

    assert_eq!(interrupt("destroy pair --yes", AFTER_COMMIT), Some(0), "{}", fleet.log("client"));
    assert_eq!(fleet.through("two", "list --json").exits(0).stdout.trim(), "[]");
    assert!(fleet.holders(&["a"], "pair").is_empty());
}

#[test]
fn a_paused_worker_that_wakes_cannot_commit_what_was_superseded() {
    let fleet = Cluster::start();
    fleet.worker("a", SIMULATING);
    fleet.through("one", APPLY).exits(0);
    fleet.faulty_worker("a", &format!("{SIMULATING} --max-operations 1"), Some(BEFORE_COMMIT));
    fleet.worker("b", SIMULATING);
    let client = fleet.begin("one", "replace pair web --yes");
    eventually("the worker is about to commit", || fleet.held("a").exists());
    let waiting = restart_later(&fleet, "two");
    fleet.admin("hosts abandon a --yes").exits(1).tells("is reachable");

    fleet.signal("a", Signal::SIGSTOP);
    fleet.until_reachable("a", false);
    fleet.through("two", "list").exits(0).prints("unreachable");
    for words in ["verify pair", APPLY] {
        fleet.through("two", words).exits(1).tells("the host `a` is unreachable");
    }
    assert_eq!(fleet.holders(&["a", "b"], "pair"), ["a"]);

    fleet.admin("hosts abandon a --yes").exits(0).prints("Gave up 1 range");
    assert_eq!(client.wait(), Some(1));
    assert!(fleet.log("client").contains("was given up"), "{}", fleet.log("client"));
    fleet.through("two", APPLY).exits(0);
    let accepted = || {
        ["status", "snapshot"].map(|it| fleet.through("one", &format!("{it} pair --json")).json())
    };
    let before = accepted();

    fs::remove_file(fleet.held("a")).unwrap();
    fleet.signal("a", Signal::SIGCONT);
    eventually("the stale copy goes", || fleet.holders(&["a", "b"], "pair") == ["b"]);
    eventually("every workflow ends", || {
        let running = fleet.ask_temporal("workflow list --output json").exits(0).stdout;
        !running.contains("STATUS_RUNNING")
    });
    assert_eq!(accepted(), before);
    assert_eq!(states(&fleet), ["succeeded", "indeterminate", "succeeded"]);
    assert_eq!(fleet.http("one", &waiting, "").1["state"], "cancelled");
    fleet.through("one", "verify pair").exits(0);
}
