//! The rules of stopping and starting, which hold on every backend.

use serde_json::json;

use super::{applied, boots, deface, edit, host};
use crate::episodes::{fail_at, kill_at, points_of};
use crate::user::{PAIR, User};

/// Whether `db` and `web` run.
fn running(user: &User) -> [bool; 2] {
    ["db", "web"].map(|name| host(user)["machines"][name]["running"] == true)
}

#[test]
fn what_is_stopped_is_no_drift_and_nothing_in_it_is_verified() {
    let user = applied();
    user.ok("stop pair web").prints("Stopped: web");
    assert_eq!(running(&user), [true, false]);
    user.ok("list").prints("verified, 1 stopped");
    let verified = user.ok("verify pair --json").json();
    assert_eq!(verified["stopped"], json!(["web"]));
    let checks = verified["checks"].as_array().unwrap().iter();
    let of_web = checks.filter(|it| it["instance"] == "web" && it["verdict"] == "verified");
    assert_eq!(Vec::from_iter(of_web.map(|it| &it["observed"])), ["stopped"]);

    user.ok("stop pair db").prints("`pair` is stopped");
    assert_eq!(host(&user)["switches"], json!({}));
    assert_eq!(user.ok("status pair --json").json()["state"], "stopped");
    user.ok("attest pair --out proof");
    user.write("key", user.ok("attest --public-key").stdout);
    user.run("attest --check proof --key key --allow simulation").exits(1);
    user.ok("attest --check proof --key key --allow simulation --allow unverified");
    for words in ["verify pair", "stop pair", "apply s.yaml"] {
        user.ok(words).prints("`pair` is stopped");
    }

    edit(&user, |web| web["running"] = true.into());
    user.run("verify pair").exits(1).prints("web machine DIVERGED stopped running");
    user.ok("apply s.yaml");
    assert_eq!(running(&user), [false, false]);
    user.run("stop pair nobody").exits(1).tells("no instance `nobody`");
    user.ok("destroy pair --yes");
    user.ok("apply s.yaml").prints("is as planned");
}

#[test]
fn a_start_keeps_a_users_work_and_starts_only_what_is_named() {
    let user = applied();
    deface(&user);
    user.ok("stop pair");
    user.ok("start pair web").prints("has drifted").prints("Stopped: db");
    assert_eq!(running(&user), [false, true]);
    user.ok("start pair");
    assert_eq!(running(&user), [true, true]);
    assert_eq!(boots(&user), 2);
    assert_eq!(host(&user)["machines"]["web"]["files"], json!({}));
    user.ok("operations pair").prints("start web succeeded").prints("stop succeeded");

    edit(&user, |web| web["running"] = false.into());
    user.ok("start pair");
    assert_eq!(running(&user), [true, true]);
}

#[test]
fn an_apply_changes_only_what_runs() {
    let user = applied();
    user.write("edited.yaml", PAIR.replace("text: first", "text: second"));
    user.ok("stop pair web");
    user.run("apply edited.yaml --yes").exits(1).tells("hint: run `plumbline start pair web`");
    user.ok("restart pair web");
    user.ok("stop pair");
    user.run("apply edited.yaml --yes").exits(1).tells("hint: run `plumbline start pair`");
    user.ok("replace pair web --yes").prints("Stopped: db");
    user.ok("apply edited.yaml --yes").prints("Stopped: db");
    assert_eq!(running(&user), [false, true]);
}

#[test]
fn a_checkpoint_holds_which_machines_are_stopped() {
    let user = applied();
    user.ok("checkpoint pair on");
    user.ok("stop pair db");
    user.ok("checkpoint pair half");
    user.ok("stop pair");
    for words in ["checkpoint pair", "checkpoint pair --as-is", "fork pair copy"] {
        user.run(words).exits(1).tells("`pair` is stopped");
    }
    user.ok("fork pair copy --checkpoint half");
    assert_eq!(user.ok("verify copy --json").json()["stopped"], json!(["db"]));
    for (words, expected) in [
        ("reset pair on --instance db", [true, false]),
        ("reset pair half", [false, true]),
        ("reset pair on", [true, true]),
        ("reset pair half --instance db", [false, true]),
        ("reset pair --rebuild", [true, true]),
    ] {
        user.ok(words);
        assert_eq!(running(&user), expected, "{words}");
        user.ok("verify pair");
    }
}

#[test]
fn a_pools_copy_is_not_stopped() {
    let user = User::simulating();
    user.write("s.yaml", PAIR);
    user.ok("pool create warm s.yaml --size 1");
    let ranges = user.ok("list --json").json();
    let copy = ranges[0]["range"].as_str().unwrap();
    user.run(&format!("stop {copy}")).exits(1).tells("a pool's copy");
}

#[test]
fn a_stop_or_a_start_that_is_cut_short_can_be_run_again() {
    let user = applied();
    let stop = points_of(&user, "stop pair");
    let start = points_of(&user, "start pair");
    let is_an_effect = |point: &&String| point.contains("simulated") || point.contains("commit");
    for (words, points, undo, expected) in
        [("stop pair", stop, "start pair", false), ("start pair", start, "stop pair", true)]
    {
        for point in points.iter().filter(is_an_effect) {
            user.ok(undo);
            fail_at(&user, words, point);
            user.ok("verify pair");
            user.ok(undo);
            kill_at(&user, words, point);
            user.ok(words);
            assert_eq!(running(&user), [expected; 2], "{point}");
        }
    }
}
