//! A bad scenario gets its line and column, exit status 2, and no effect.

use crate::user::{PAIR, User};

#[test]
fn the_examples_are_valid() {
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let scenarios: Vec<_> =
        examples.filter(|path| path.to_string_lossy().ends_with(".sdl.yaml")).collect();
    assert!(!scenarios.is_empty());
    for scenario in scenarios {
        let ran = crate::user::Ran::from(
            User::simulating().command("validate").arg(scenario).output().unwrap(),
        );
        assert_eq!(ran.exits(0).prints("is valid").stderr, "");
    }
}

#[test]
fn a_misspelt_field_is_shown_with_its_line_and_a_hint_by_every_command() {
    let user = User::on_libvirt();
    user.write("s.yaml", PAIR.replace("web: {links:", "web: {link:"));
    for command in ["validate", "plan", "apply"] {
        user.run(&format!("{command} s.yaml"))
            .exits(2)
            .tells("s.yaml:8:9")
            .tells("did you mean `links`?");
    }
    assert!(!user.state().exists());
    assert_eq!(user.run("validate s.yaml --json").exits(2).json()["problems"][0]["line"], 8);
}

#[test]
fn what_no_host_can_build_is_shown_at_its_line_on_any_backend() {
    let faulty = PAIR
        .replace("web: {links: [lan]}", "web: {links: [lan], properties: [{lan: 10.0.0.1}]}")
        .replace(
            "db: {type: compute, resources: {ram: 128 MiB",
            "db: {type: compute, resources: {ram: 128",
        );
    for user in [User::on_libvirt(), User::simulating()] {
        user.write("s.yaml", &faulty);
        for command in ["validate", "plan", "apply"] {
            user.run(&format!("{command} s.yaml"))
                .exits(2)
                .tells("s.yaml:8:")
                .tells("is the gateway of")
                .tells("s.yaml:5:")
                .tells("`128 MiB`");
        }
        assert_eq!(user.ok("list --json").json(), serde_json::json!([]));
    }
}

#[test]
fn text_from_a_scenario_cannot_steer_the_terminal() {
    let user = User::simulating();
    user.write(
        "s.yaml",
        PAIR.replace(
            "db: {links: [lan]}",
            r#"db: {links: [lan], acls: [{protocol: "\e[2J\u202e"}]}"#,
        ),
    );
    let ran = user.run("apply s.yaml").exits(2).tells("unknown protocol");
    assert!(!ran.stderr.contains(['\x1b', '\u{202e}']), "{ran:?}");
}

#[test]
fn a_missing_file_and_an_unknown_range_are_named() {
    let user = User::simulating();
    user.run("apply nowhere.yaml").exits(2).tells("nowhere.yaml");
    for command in
        ["verify lab", "status lab", "snapshot lab", "destroy lab --yes", "exec lab web -- true"]
    {
        user.run(command).exits(1).tells("there is no range `lab`");
    }
    assert!(!user.state().exists());
}

#[test]
fn sections_that_nothing_executes_are_listed() {
    let user = User::simulating();
    user.write("s.yaml", format!("{PAIR}clocks:\n  wall: {{}}\n"));
    user.ok("validate s.yaml").prints("Not executed: clocks");
    user.ok("apply s.yaml").tells("Not executed: clocks");
}

#[test]
fn what_is_too_large_or_would_fail_in_a_guest_is_refused_as_a_scenario_and_as_a_plan() {
    let user = User::simulating();
    let file = |i| format!("  f{i}: {{type: file, target: a, path: /f{i}, text: x}}\n");
    let files: String = (0..11).map(file).collect();
    let large = format!(
        "name: x\nnodes: {{a: {{type: compute}}}}\ninfrastructure: {{a: 20000}}\ncontent:\n{files}"
    );
    for (scenario, words) in [
        (large.as_str(), "200,000 files"),
        ("name: x\nnodes: {'101': {type: compute}}", "read it as an IP address"),
    ] {
        user.write("s.yaml", scenario);
        user.run("validate s.yaml").exits(2).tells(words).tells("s.yaml:");
        user.write("p.json", user.run("plan s.yaml --json").stdout);
        for file in ["s.yaml", "p.json"] {
            let ran = user.run(&format!("apply {file} --range x")).tells(words);
            assert_ne!(ran.status, Some(0));
        }
    }
}

#[test]
fn a_pool_is_limited_by_its_copies_times_their_machines() {
    let user = User::simulating();
    user.write("s.yaml", "name: x\nnodes: {a: {type: compute}}\ninfrastructure: {a: 100}");
    user.run("pool create p s.yaml --size 201").tells("it can have 200 of these");
}
