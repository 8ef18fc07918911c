//! A command says the same through a server as on its own host.

use std::cell::RefCell;

use super::{Served, switch_off};
use crate::user::{PAIR, Ran, User};

/// What must differ between two stores, or cannot be had through a server.
fn comparable(
    Ran { status, stdout, stderr }: Ran,
    user: &User,
    place: &str,
) -> (Option<i32>, String, String) {
    let blank = |text: String| {
        let is_unique = |word: &str| {
            let is_time = word.starts_with("20") && word.ends_with('Z');
            let is_id =
                word.len() >= 17 && word.chars().all(|c| c.is_ascii_hexdigit() || ":-".contains(c));
            is_time || is_id || word.starts_with("uid:") || word == "ann"
        };
        let word = |part: &str| {
            let word = part.trim_end_matches([' ', '\n', '"', ',', '.']);
            if is_unique(word) { part.replace(word, "_") } else { part.to_owned() }
        };
        let text = text.replace(place, "there").replace(user.path("").to_str().unwrap(), "");
        text.split_inclusive([' ', '\n', '"']).filter(|it| *it != " ").map(word).collect::<String>()
    };
    (status, blank(stdout), blank(stderr))
}

#[test]
fn each_command_has_the_same_output_and_status() {
    let (here, there) = (User::simulating(), User::simulating());
    let source = "content:\n  logo: {type: file, target: db, path: /logo, source: logo}\n";
    let first = PAIR.replace("content:\n", source);
    for user in [&here, &there] {
        user.write("first.yaml", &first);
        user.write(
            "second.yaml",
            first.replace("text: first", "text: second").replace("  db: {links: [lan]}\n", ""),
        );
        user.write("invalid.yaml", first.replace("target: web", "target: nobody"));
        user.write(
            "unbuildable.yaml",
            first.replace(
                "web: {links: [lan]}",
                "web: {links: [lan], properties: [{lan: 10.0.0.1}]}",
            ),
        );
        user.write("unsourced.yaml", first.replace("source: logo", "source: missing"));
        user.write("sources/logo", [0, 159, 146, 150]);
    }
    here.ok("token create ann --role operator");
    let server = Served::start(&there);
    let places = (format!("in {}", here.state().display()), format!("at {}", server.url));
    let differences = RefCell::new(Vec::new());
    let same = |words: &str, status| {
        let local = comparable(here.run(words).exits(status), &here, &places.0);
        let remote = comparable(server.run(words), &there, &places.1);
        if local != remote {
            let (local, remote) = (format!("{local:?}"), format!("{remote:?}"));
            let shared = local.chars().zip(remote.chars()).take_while(|(a, b)| a == b).count();
            let near =
                |text: &str| text.chars().skip(shared.saturating_sub(80)).take(400).collect();
            differences.borrow_mut().push([words.to_owned(), near(&local), near(&remote)]);
        }
    };
    let in_both_forms = |words: &str, status| {
        same(words, status);
        same(&format!("{words} --json"), status);
    };

    in_both_forms("list", 0);
    for words in
        ["status pair", "verify pair", "destroy pair --yes", "operations pair", "reset pair"]
    {
        in_both_forms(words, 1);
    }
    for file in ["invalid", "unbuildable", "unsourced"] {
        let status = here.run(&format!("plan {file}.yaml")).status.filter(|it| *it != 0).unwrap();
        in_both_forms(&format!("plan {file}.yaml"), status);
        same(&format!("apply {file}.yaml"), status);
    }
    for words in [
        "manifest",
        "envelope",
        "plan first.yaml",
        "apply first.yaml",
        "plan second.yaml",
        "list",
        "status pair",
        "snapshot pair",
        "verify pair --all",
        "stop pair db",
        "stop pair",
        "list",
        "start pair db",
        "start pair",
        "restart pair web",
        "replace pair db --yes",
        "checkpoint pair clean",
        "reset pair clean",
        "reset pair --rebuild",
        "operations pair",
    ] {
        in_both_forms(words, 0);
    }
    same("checkpoint pair --list", 0);
    for words in [
        "snapshot nothing",
        "restart nothing web",
        "replace nothing web",
        "checkpoint nothing",
        "checkpoint nothing --list",
        "checkpoint pair missing --delete",
        "report nothing",
        "graph nothing",
        "attest nothing",
        "exec nothing web -- true",
        "cp first.yaml nothing:web:/",
        "cp pair:web:/logo .",
        "pool status nothing",
        "pool lease nothing",
        "pool renew nothing 1",
        "pool return nothing 1",
        "pool destroy nothing --yes",
    ] {
        in_both_forms(words, 1);
    }
    in_both_forms("logs pair web --lease 1", 2);
    in_both_forms("pool create warm first.yaml --size 0", 2);
    same("graph pair --format dot", 0);
    same("pool list", 0);
    for words in [
        "restart pair nobody",
        "replace pair db",
        "destroy pair",
        "reset pair missing",
        "reset pair",
        "logs pair web",
    ] {
        let status = here.run(words).status.filter(|it| *it != 0).unwrap();
        in_both_forms(words, status);
    }
    same("exec pair web -- true", 1);
    [&here, &there].into_iter().for_each(|user| switch_off(user, "pair"));
    in_both_forms("verify pair", 1);
    same("checkpoint pair", 1);
    in_both_forms("checkpoint pair off --as-is", 0);
    in_both_forms("reset pair off --instance web", 0);
    same("fork pair a b", 0);
    same("fork pair c --checkpoint off --json", 0);
    in_both_forms("fork pair a", 1);
    in_both_forms("apply second.yaml --yes", 0);
    same("reset pair clean", 1);
    same("checkpoint pair clean --delete", 0);
    in_both_forms("destroy pair --yes", 0);
    assert!(differences.borrow().is_empty(), "here, and there: {differences:#?}");
    assert!(!there.path("no-state").exists());
}

#[test]
fn a_plan_that_the_server_made_can_be_applied_later_unless_it_was_edited() {
    let user = User::simulating();
    user.write("pair.yaml", PAIR);
    let server = Served::start(&user);
    let plan = server.ok("plan pair.yaml --json --reveal").stdout;
    user.write("pair.json", &plan);
    user.write("edited.json", plan.replace("correct-horse", "battery-staple"));
    server.run("apply edited.json --range pair").exits(1).tells("no planner has authorized");
    server.ok("apply pair.json");
    user.ok("verify pair");
}

#[test]
fn an_apply_asks_and_remembers_through_a_server_too_but_keeps_no_value_for_a_planner() {
    let user = User::simulating();
    let served = Served::start(&user);
    crate::losses::asks_and_remembers(&user, |words| served.run(words));

    let planner = user.ok("token create paul --role planner").stdout;
    user.write(
        "thief.yaml",
        crate::losses::SEATS
            .replace("required: true", "default: x")
            .replace("${day}", "${password}"),
    );
    let mut plan = served.command("plan thief.yaml");
    let ran = crate::user::Ran::from(plan.env("PLUMBLINE_TOKEN", planner).output().unwrap());
    assert!(!ran.exits(1).tells("only an operator").stdout.contains("only-for-monday"));
}

#[test]
fn a_pool_keeps_its_own_settings_when_a_server_with_others_resizes_it() {
    let user = User::simulating();
    user.write("pair.yaml", PAIR);
    user.ok("pool create warm pair.yaml --describe-only account-placement");
    Served::start(&user).ok("pool create warm pair.yaml --size 2").prints("keeps 2 ranges");
}
