//! An apply puts the exercise into the range. Nothing is run here, so the simulation serves.

use std::fs;
use std::path::Path;

use plumbline_contracts::Digest;
use serde_json::{Value, json};

use crate::server::Served;
use crate::user::{Ran, User, files_below};

const DRILL: &str = include_str!("../../../examples/drill/drill.sdl.yaml");
const INJECT: &str = "sources/plant-shell/run";
const AGENT: &str = "
accounts:
  analyst:
    username: ana
    node: web
    credential_bindings:
      - credential_id: login
        purpose: primary_authentication
        auth_method: password
        material: {classification: secret_fixture, value: correct-horse}
agents:
  ana:
    affiliations: [defenders]
    starting_accounts: [analyst]
    allowed_subnets: [lan]
    initial_knowledge: {hosts: [web]}
";

fn author() -> User {
    let user = User::simulating();
    user.write("drill.yaml", DRILL);
    user.write(INJECT, "first");
    user
}

fn without_the_exercise() -> String {
    let (machines, _) = DRILL.split_once("\nentities:").unwrap();
    let is_kept = |line: &&str| !line.contains("conditions:") && !line.contains("injects:");
    machines.lines().filter(is_kept).collect::<Vec<_>>().join("\n")
}

/// How many evaluation and orchestration entries the range has.
fn entries(user: &User, range: &str) -> usize {
    let snapshot = user.ok(&format!("snapshot {range}")).json();
    let all = snapshot["entries"].as_object().unwrap().values();
    all.filter(|entry| entry["domain"] != "provisioning").count()
}

fn keeps(user: &User, range: &str, content: &str) -> bool {
    let blob = Path::new(range).join("blobs").join(Digest::of(content).hex());
    files_below(&user.state()).iter().any(|file| file.ends_with(&blob))
}

fn an_exercise_follows_its_scenario(user: &User, run: impl Fn(&str) -> Ran) {
    let ok = |words: &str| run(words).exits(0);
    fs::remove_dir_all(user.path("sources")).unwrap();
    let line = DRILL.lines().position(|line| line.ends_with("source: plant-shell")).unwrap() + 1;
    run("apply drill.yaml").exits(1).tells(&format!("drill.yaml:{line}:"));
    assert_eq!(ok("list --json").json(), json!([]));

    user.write(INJECT, "first");
    ok("plan drill.yaml").prints("Exercise, to create: 3 objectives, 3 conditions, 2 events");
    let planned = ["evaluation", "orchestration"].map(|domain| {
        let plan = ok(&format!("plan drill.yaml --json --domain {domain}")).json();
        assert!(plan["startup_order"][0].as_str().unwrap().starts_with(domain));
        plan["operations"].as_array().unwrap().len()
    });
    // One commit holds all three plans, so no kill can leave a part of the exercise.
    assert_eq!(ok("apply drill.yaml --json").json()["revision"], 1);
    assert_eq!(entries(user, "drill"), planned.iter().sum::<usize>());
    assert!(keeps(user, "drill", "first"));
    let again = ok("apply drill.yaml --json").tells("Exercise: unchanged").json();
    assert_eq!((&again["revision"], &again["changed_addresses"]), (&json!(2), &json!([])));

    ok("checkpoint drill");
    user.write(INJECT, "second");
    user.write("drill.yaml", DRILL.replace("Keep the site up.", "Keep calm."));
    ok("plan drill.yaml").prints("Exercise, to update: inject plant-shell\n");
    let changed = ok("apply drill.yaml --json").json()["changed_addresses"].to_string();
    assert!(changed.contains("inject.plant-shell") && !changed.contains("provision."), "{changed}");
    assert_eq!(ok("reset drill --json").json()["checkpoint"], "default");
    ok("fork drill twin");
    ok("reset twin --rebuild");
    for range in ["drill", "twin"] {
        assert_eq!(entries(user, range), planned.iter().sum::<usize>());
        assert!(keeps(user, range, "second") && !keeps(user, range, "first"));
        ok(&format!("briefing {range} defenders")).prints("Keep calm.");
    }
    ok("destroy twin --yes");
    assert!(!keeps(user, "twin", "second"));

    user.write("drill.yaml", without_the_exercise());
    ok("apply drill.yaml --yes").tells("Exercise, to delete: 3 objectives");
    assert_eq!(entries(user, "drill"), 0);
    assert!(!keeps(user, "drill", "second"));
    run("briefing drill").exits(1).tells("no team or agent");
}

#[test]
fn an_exercise_follows_its_scenario_on_the_host() {
    let user = author();
    an_exercise_follows_its_scenario(&user, |words| user.run(words));
}

#[test]
fn an_exercise_follows_its_scenario_through_a_server() {
    let user = author();
    let server = Served::with(&user, "", &[]);
    an_exercise_follows_its_scenario(&user, |words| server.run(words));
}

#[test]
fn each_copy_of_a_pool_has_the_exercise_that_the_pool_was_made_with() {
    let user = author();
    user.ok("pool create warm drill.yaml");
    user.write(INJECT, "second");
    user.run("pool create warm drill.yaml").exits(1);
    let leased = user.ok("pool lease warm").stdout;
    let copy = leased.split(' ').next().unwrap();
    assert!(entries(&user, copy) > 0 && keeps(&user, copy, "first"));
    user.ok(&format!("briefing {copy} defenders")).prints("Keep the site up.");
}

/// All three plans in one file, as RAES's planner prints them.
fn export(user: &User) -> Value {
    let mut all = json!({"scenario_name": "drill"});
    for domain in ["provisioning", "evaluation", "orchestration"] {
        all[domain] = user.ok(&format!("plan drill.yaml --json --domain {domain}")).json();
        user.write(&format!("{domain}.json"), all[domain].to_string());
    }
    user.write("all.json", all.to_string());
    all
}

#[test]
fn plans_made_elsewhere_are_checked_together_and_a_range_that_lacks_one_says_so() {
    let user = author();
    let mut broken = export(&user);
    broken["orchestration"]["operations"].as_array_mut().unwrap().pop();
    broken["orchestration"]["startup_order"].as_array_mut().unwrap().pop();
    user.write("broken.json", broken.to_string());
    user.run("plan broken.json --bind --backend oci").exits(2).tells("script.incident");

    let mut cut_short = user.command("apply all.json");
    cut_short.env("PLUMBLINE_FAULT", "fail:before record the clean-up");
    Ran::from(cut_short.output().unwrap()).exits(1);
    user.run("briefing drill").exits(1).tells("evaluation plan was never applied");
    user.ok("apply evaluation.json --range drill").tells("cannot be run yet");
    user.run("briefing drill").exits(1).tells("orchestration plan was never applied");
    user.ok("apply orchestration.json --range drill");
    user.ok("briefing drill defenders").prints("remove-shell: The web shell is off the site");
    user.write("plain.yaml", without_the_exercise());
    user.ok("apply plain.yaml --yes");
    assert!(entries(&user, "drill") > 0 && keeps(&user, "drill", "first"));

    let server = Served::with(&user, "", &[]);
    let token = user.ok("token create both --role operator --role planner").stdout;
    let mut apply = server.command("apply all.json --range remote");
    Ran::from(apply.env("PLUMBLINE_TOKEN", token.trim()).output().unwrap()).exits(0);
    server.ok("briefing remote defenders");
    assert!(keeps(&user, "remote", "first"));
}

#[test]
fn a_briefing_tells_what_its_reader_is_given_and_not_how_it_is_scored() {
    let user = author();
    user.write("drill.yaml", format!("{DRILL}{AGENT}"));
    user.ok("apply drill.yaml");
    user.ok("briefing drill ana")
        .prints("ana (blue agent)")
        .prints("Mission\n Keep the site up.")
        .prints("keep-evidence: The web shell is kept in /cases.")
        .prints("Accounts\n ana on web")
        .prints("Known hosts\n web")
        .prints("Allowed subnets (not enforced)\n lan");
    let control = user.ok("briefing drill control --json").json();
    assert_eq!((&control[0]["role"], &control[0]["objectives"]), (&json!("white"), &json!([])));
    for words in ["briefing drill", "briefing drill --json", "report drill"] {
        let shown = user.ok(words).prints("Keep the site up.").stdout;
        for hidden in ["correct-horse", "shell.cgi", "grep"] {
            assert!(!shown.contains(hidden), "{hidden} is in {words}");
        }
    }
    user.run("briefing drill bob").exits(1).tells("the range has control, defenders, ana");
}

#[test]
fn an_attestation_binds_the_exercise_and_one_that_was_never_run_does_not_pass() {
    let user = author();
    user.ok("apply drill.yaml");
    user.ok("attest --public-key --out key.pem");
    user.ok("attest drill --out a.json");
    let check = |more: &str| {
        user.run(&format!("attest --check a.json --key key.pem --allow simulation {more}"))
    };
    check("").exits(1).prints("has not been run").tells("--allow unverified");
    check("--allow unverified --run-log drill.yaml").exits(1).tells("is of no run");
    let compare = || check("--allow unverified --scenario drill.yaml");
    compare().exits(0);
    user.write(INJECT, "second");
    compare().exits(1).tells("from other files");
    user.write(INJECT, "first");
    user.write("drill.yaml", DRILL.replace("expected: 0", "expected: 1"));
    compare().exits(1).tells("with another exercise");
}

#[test]
fn what_no_plan_carries_of_an_agent_is_still_shown_and_signed() {
    let user = author();
    let ready = "assertions:\n  ready: {proposition: site-is-up, role: precondition}\n";
    let drill = DRILL.replace("\nassertions:\n", &format!("\n{ready}")) + AGENT;
    user.write("drill.yaml", &drill);
    user.ok("apply drill.yaml");
    user.ok("attest --public-key --out key.pem");
    user.ok("attest drill --out a.json");
    let more = "    starting_assertions: [ready]\n    interactive_access: {in: {target_ref: web, channel: ssh}}";
    user.write("drill.yaml", drill + more);
    user.ok("plan drill.yaml").prints("teams or agents change").prints("agents.interactive_access");
    user.run("attest --check a.json --key key.pem --scenario drill.yaml")
        .exits(1)
        .tells("with another exercise");
}

#[test]
fn a_pinned_inject_must_be_that_file() {
    let user = author();
    let digest = Digest::of("right");
    let pinned = |name: &str| {
        let source = json!({"name": name, "artifact_requirement": {
            "requirement_id": "r", "explicitness": "exact",
            "exact_artifact": {"artifact_id": name, "version": "1", "digest": digest, "media_type": "text/plain"},
            "permitted_routes": [{"acquisition": "copy", "timing": "realization", "mechanism": {
                "mechanism": "exact-artifact", "profile": "copy", "version": "1", "digest": digest,
            }}],
        }});
        user.write(
            "drill.yaml",
            DRILL.replace("source: plant-shell", &format!("source: {source}")),
        );
        user.run("apply drill.yaml")
    };
    pinned("plant-shell").exits(2).tells("cannot be checked");
    user.write("sources/run", "wrong");
    pinned("run").exits(2).tells(&format!("{digest} is required"));
    user.write("sources/run", "right");
    pinned("run").exits(0);
}
