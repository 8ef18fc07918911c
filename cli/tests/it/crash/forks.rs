//! Fails and kills the process at every fault point of a fork.

use std::collections::BTreeSet;

use serde_json::Value;

use super::site::{APPLY_OLD, BEFORE_COMMIT, Site, says, scenario};

const FORK: &str = "fork lab twin";

/// A parent with a secret, a source file and a retained volume.
fn parent() -> Site {
    let site = Site::simulated();
    let mut scenario = scenario("old");
    scenario["persistent_volumes"]["data"]["lifecycle"] = "retain".into();
    site.write("old", &scenario);
    site.ok(APPLY_OLD);
    site
}

/// How the fork stands, if it is listed.
fn standing(site: &Site) -> Option<Value> {
    let mut listed = site.json("list");
    listed.as_array_mut().unwrap().get_mut(1).map(|twin| twin["state"].take())
}

fn has_checkpoints(site: &Site) -> bool {
    site.host().unwrap().get("checkpoints").is_some()
}

#[test]
fn a_failure_or_a_kill_at_any_point_leaves_a_whole_fork_or_none() {
    let start = parent();
    let whole = start.twin();
    let points = whole.ok(FORK).points;
    let mut seen = BTreeSet::new();
    for (point, killed) in (1..=points.len()).flat_map(|it| [(it, false), (it, true)]) {
        // That is the same as a kill after the point before it.
        if killed && points[point - 1].starts_with("before") {
            continue;
        }
        println!("killed: {killed}, at point {point}, {}", points[point - 1]);
        let site = start.twin();
        let mut status = None;
        if killed {
            site.kill(FORK, &point.to_string());
        } else {
            status = site.start(FORK, &format!("fail:{point}")).wait().status;
        }
        let standing = standing(&site);
        if standing.as_ref().is_some_and(|it| it == "verified") {
            site.ok("reset twin");
            site.ok("prune --yes");
        } else {
            assert_ne!(status, Some(0));
            if standing.is_some() {
                let pruned = site.twin();
                pruned.ok("prune --yes");
                assert_eq!(pruned.holdings(), start.holdings());
            }
            site.ok(FORK);
        }
        assert_eq!(site.holdings(), whole.holdings());
        assert!(!has_checkpoints(&site));
        seen.insert(standing.unwrap_or_default().to_string());
    }
    assert_eq!(Vec::from_iter(seen), ["\"interrupted\"", "\"verified\"", "null"]);
}

#[test]
fn one_fork_that_fails_leaves_the_others_and_whatever_touches_an_unfinished_one_removes_it() {
    let site = parent();
    site.ok("checkpoint lab");
    let before = site.holdings();
    for line in ["verify twin", "destroy twin --yes", "fork twin other"] {
        site.kill("fork lab twin --checkpoint default", BEFORE_COMMIT);
        says(&site.run(line).err, "the unfinished fork `twin` is removed");
        assert_eq!(site.holdings(), before);
    }

    let line = "fork lab a b c --checkpoint default --json";
    let ended = site.start(line, &format!("fail:{BEFORE_COMMIT}")).wait();
    let forked: Value = serde_json::from_str(&ended.out).unwrap();
    let failed = forked["failed"][0]["range"].as_str().unwrap();
    says(&ended.err, &format!("the fork `{failed}` failed: injected fault"));
    assert_eq!((ended.status, forked["forks"].as_array().unwrap().len()), (Some(1), 2));
    assert_eq!(site.json("list").as_array().unwrap().len(), 3);
}
