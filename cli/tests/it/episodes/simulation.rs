//! The rules of checkpoints and resets, which hold on every backend.

mod power;

use std::fs;

use serde_json::{Value, json};

use super::{fail_at, kill_at, points_of};
use crate::user::{PAIR, User};

fn applied() -> User {
    let user = User::simulating();
    user.write("s.yaml", PAIR);
    user.ok("apply s.yaml");
    user
}

fn host(user: &User) -> Value {
    serde_json::from_slice(&fs::read(user.state().join("simulation/pair.json")).unwrap()).unwrap()
}

fn edit(user: &User, change: impl FnOnce(&mut Value)) {
    let mut host = host(user);
    change(&mut host["machines"]["web"]);
    user.write("state/simulation/pair.json", host.to_string());
}

/// A change that no check sees.
fn set_boots(user: &User, boots: u64) {
    edit(user, |web| web["boots"] = boots.into());
}

fn boots(user: &User) -> u64 {
    host(user)["machines"]["web"]["boots"].as_u64().unwrap()
}

fn deface(user: &User) {
    edit(user, |web| web["files"] = json!({}));
}

fn saved(user: &User) -> usize {
    host(user)["checkpoints"].as_object().map_or(0, serde_json::Map::len)
}

#[test]
fn a_reset_goes_to_the_named_checkpoint_or_the_default_one_and_rebuilds_only_if_asked() {
    let user = applied();
    set_boots(&user, 7);
    user.ok("checkpoint pair seven").prints("is saved as the checkpoint `seven`");
    deface(&user);
    user.run("reset pair").exits(1).tells("name one of seven").tells("hint: pass `--rebuild`");
    assert_eq!(boots(&user), 7);
    user.ok("reset pair --rebuild").prints("is rebuilt from its plan");
    assert_eq!(boots(&user), 1);

    set_boots(&user, 3);
    user.ok("checkpoint pair");
    for (words, name, expected) in [("reset pair seven", "seven", 7), ("reset pair", "default", 3)]
    {
        deface(&user);
        let reset = user.ok(&format!("{words} --json")).json();
        assert_eq!((&reset["checkpoint"], &reset["ok"]), (&json!(name), &json!(true)));
        assert_eq!(boots(&user), expected);
    }
    user.ok("operations pair").prints("reset to `seven`").prints("checkpoint `default`");
    user.run("reset pair eight")
        .exits(1)
        .tells("no checkpoint `eight`; the range has default, seven");
    user.run("reset pair ../x").exits(2).tells("a checkpoint's name");
    user.run("reset nowhere").exits(1).tells("no range `nowhere`");

    user.ok("checkpoint pair");
    assert_eq!(saved(&user), 2);
    user.ok("checkpoint pair seven --delete");
    user.run("checkpoint pair seven --delete").exits(1).tells("no checkpoint `seven`");
    assert_eq!(saved(&user), 1);
    user.ok("destroy pair --yes");
    user.ok("apply s.yaml");
    assert_eq!((user.ok("checkpoint pair --list --json").json(), saved(&user)), (json!([]), 0));
}

#[test]
fn a_checkpoint_from_before_a_change_of_plan_is_refused_with_the_reason() {
    let user = applied();
    user.ok("checkpoint pair");
    user.ok("apply s.yaml");
    user.ok("replace pair web --yes");
    user.ok("reset pair").prints("the checkpoint `default`");

    user.write("s.yaml", PAIR.replace("text: first", "text: second"));
    user.run("apply s.yaml").exits(1).tells("outdate the checkpoint default");
    user.ok("reset pair");
    user.ok("apply s.yaml --yes");
    let before = host(&user);
    user.run("reset pair").exits(1).tells("change of plan").tells("changed provision.content.page");
    user.ok("checkpoint pair --list").prints("outdated");
    assert_eq!((host(&user), saved(&user)), (before, 0));
    user.ok("checkpoint pair");
    user.ok("reset pair");
}

#[test]
fn neither_drift_nor_a_checkpoint_that_has_gone_bad_is_admitted() {
    let user = applied();
    user.ok("checkpoint pair");
    deface(&user);
    user.run("checkpoint pair").exits(1).tells("has drifted").tells("/srv/www/index.html");

    let mut host = host(&user);
    let checkpoint = host["checkpoints"].as_object_mut().unwrap().values_mut().next().unwrap();
    checkpoint["machines"]["web"]["users"] = json!({});
    user.write("state/simulation/pair.json", host.to_string());
    user.run("reset pair").exits(1).tells("account alice");
    assert_ne!(user.ok("status pair --json").json()["state"], "verified");
}

#[test]
fn a_checkpoint_that_fails_or_is_killed_anywhere_leaves_the_old_one_or_the_new() {
    let user = applied();
    user.ok("checkpoint pair");
    let points = points_of(&user, "checkpoint pair");
    let mut current = 1;
    for (number, killed) in (1..=points.len()).flat_map(|it| [(it, false), (it, true)]) {
        let taken = || user.ok("checkpoint pair --list --json").json()[0]["id"].clone();
        let (before, new) = (taken(), current + 1);
        set_boots(&user, new);
        if killed {
            kill_at(&user, "checkpoint pair", &number.to_string());
        } else {
            fail_at(&user, "checkpoint pair", &number.to_string());
        }
        current = if taken() == before { current } else { new };
        deface(&user);
        user.ok("reset pair");
        assert_eq!((boots(&user), saved(&user)), (current, 1), "at {}", points[number - 1]);
    }
    assert!((2..2 * points.len() as u64).contains(&current), "some are committed and some are not");
}

#[test]
fn a_reset_that_fails_or_is_killed_anywhere_can_be_run_again() {
    let user = applied();
    set_boots(&user, 7);
    user.ok("checkpoint pair seven");
    for (words, expected) in [("reset pair seven", 7), ("reset pair --rebuild", 1)] {
        let points = points_of(&user, words);
        assert!(points.iter().any(|point| point == "during write the simulated host"));
        for (number, killed) in (1..=points.len()).flat_map(|it| [(it, false), (it, true)]) {
            set_boots(&user, 99);
            if killed {
                kill_at(&user, words, &number.to_string());
            } else {
                fail_at(&user, words, &number.to_string());
            }
            user.ok(words);
            assert_eq!((boots(&user), saved(&user)), (expected, 1), "at {}", points[number - 1]);
        }
    }
}
