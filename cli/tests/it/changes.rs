//! A range's life in the simulation: what a change costs, drift, repair, and the end.

use serde_json::{Value, json};

use crate::user::{PAIR, User, files_below};

fn applied() -> User {
    let user = User::simulating();
    user.write("s.yaml", PAIR);
    user.ok("apply s.yaml").tells("this is a simulation").prints("in a simulation");
    user
}

fn host(user: &User) -> Value {
    serde_json::from_slice(&std::fs::read(user.state().join("simulation/pair.json")).unwrap())
        .unwrap()
}

fn drift(user: &User) {
    let mut host = host(user);
    host["machines"]["web"]["files"]["/srv/www/index.html"]["mode"] = json!(0o666);
    host["machines"]["db"]["running"] = json!(false);
    user.write("state/simulation/pair.json", host.to_string());
}

#[test]
fn only_what_differs_is_printed_before_the_one_line_unless_all_is_asked_for() {
    let user = applied();
    let checks = user.ok("verify pair --json").json()["checks"].as_array().unwrap().len();
    for command in ["apply s.yaml", "verify pair", "reset pair"] {
        assert_eq!(user.ok(command).stdout.lines().count(), 1, "{command}");
        let all = user.ok(&format!("{command} --all")).stdout;
        let column = all.find("VERDICT").unwrap();
        let rows = all.lines().filter(|row| row.find("verified") == Some(column));
        assert_eq!(rows.count(), checks, "{all}");
    }
    drift(&user);
    let drifted = user.run("verify pair").exits(1).prints("DIVERGED").stdout;
    let (rows, last) = drifted.trim_end().rsplit_once('\n').unwrap();
    assert!(!rows.contains(" verified ") && last.starts_with("`pair` has drifted"), "{drifted}");
}

#[test]
fn a_second_apply_changes_nothing() {
    let user = applied();
    assert_eq!(
        user.ok("apply s.yaml --json").tells("5 unchanged").json()["changed_addresses"],
        json!([])
    );
    assert_eq!(host(&user)["machines"]["web"]["boots"], 1);
    user.ok("list").prints("pair in-process (a simulation) verified");
    user.ok("status pair").prints("web appliance 128 MiB 1 10.0.0.3");
    assert_eq!(user.ok("operations pair --json").json().as_array().unwrap().len(), 2);
}

#[test]
fn a_plan_shows_each_changed_field_and_its_cost() {
    let user = applied();
    let edited =
        PAIR.replace("text: first", "text: second").replace("correct-horse", "battery-staple");
    user.write(
        "s.yaml",
        edited.replace(
            "db: {type: compute, resources: {ram: 128 MiB",
            "db: {type: compute, resources: {ram: 256 MiB",
        ),
    );
    let plan = user
        .ok("plan s.yaml")
        .prints("resources.ram: 128 MiB -> 256 MiB")
        .prints(r#"text: "first" -> "second""#);
    let plan = plan
        .prints("a secret has changed")
        .prints("In place: web")
        .prints("Restart, keeping the disk: db");
    assert!(!plan.stdout.contains("battery"));
    user.ok("apply s.yaml");
    let machines = &host(&user)["machines"];
    assert_eq!((&machines["web"]["boots"], &machines["db"]["boots"]), (&json!(1), &json!(2)));
}

#[test]
fn losing_a_machine_needs_consent() {
    let user = applied();
    user.write(
        "s.yaml",
        PAIR.replace("db:", "cache:")
            .replace("web: {type: compute,", "web: {type: compute, source: base,"),
    );
    user.run("apply s.yaml").exits(1).tells("delete db and replace web").tells("--yes");
    user.run("replace pair web").exits(1).tells("--yes");
    user.run("destroy pair").exits(1).tells("--yes");
    user.ok("verify pair");
    user.ok("apply s.yaml --yes");
    user.ok("status pair").prints("10.0.0.3").prints("cache appliance 128 MiB 1 10.0.0.4");
}

#[test]
fn drift_is_named_left_alone_on_request_and_then_repaired() {
    let user = applied();
    drift(&user);
    user.run("verify pair")
        .exits(1)
        .prints("web file /srv/www/index.html DIVERGED")
        .prints("db machine DIVERGED running stopped");
    user.ok("list").prints("drifted");
    user.ok("plan s.yaml").prints("To repair, 2 checks");
    user.ok("apply s.yaml --no-repair").tells("left alone");
    user.run("verify pair").exits(1);
    user.ok("apply s.yaml");
    user.ok("verify pair").prints("is as planned");
    assert_eq!(host(&user)["machines"]["web"]["boots"], 1);
}

#[test]
fn a_restart_keeps_edits_and_a_replacement_does_not() {
    let user = applied();
    drift(&user);
    user.ok("restart pair db");
    user.ok("restart pair web");
    let ran = user.run("verify pair").exits(1).prints("1 diverged");
    ran.prints("web file");
    user.ok("replace pair web --yes");
    user.ok("verify pair");
    user.run("restart pair ghost").exits(1).tells("no instance `ghost`");
}

#[test]
fn destroy_needs_no_flags_leaves_nothing_and_can_be_repeated() {
    let user = applied();
    assert!(user.state().join("inputs/pair/vault.key").exists());
    assert!(
        user.command("destroy pair --yes")
            .env_remove("PLUMBLINE_BACKEND")
            .status()
            .unwrap()
            .success()
    );
    let left = files_below(&user.state());
    assert!(
        !left.iter().any(|path| path
            .strip_prefix(user.state())
            .unwrap()
            .to_string_lossy()
            .contains("pair")),
        "{left:?}"
    );
    user.ok("destroy pair --yes").prints("already gone");
    assert_eq!(user.ok("list --json").json(), json!([]));
}

#[test]
fn a_simulation_has_no_way_in() {
    let user = applied();
    user.run("exec pair web -- true").exits(1).tells("simulation");
    assert_eq!(user.ok("status pair --json").json()["entered"], false);
}
