//! `attest`, and `attest --check` by somebody who has only the files.

use std::os::unix::fs::PermissionsExt;

use plumbline_contracts::Digest;

use super::{drift, read};
use crate::user::{PAIR, User};

/// A signer with the range `pair`, and a checker with its attestation and public key.
fn handed_over() -> (User, User) {
    let (signer, checker) = (User::simulating(), User::simulating());
    signer.write("pair.yaml", PAIR);
    signer.ok("apply pair.yaml");
    checker.write("proof.json", signer.ok("attest pair").tells("made the signing key").stdout);
    checker.write("key.pem", signer.ok("attest --public-key").stdout);
    (signer, checker)
}

const CHECK: &str = "attest --check proof.json --key key.pem --allow simulation";

#[test]
fn it_binds_every_verdict_to_digests_that_can_be_recomputed() {
    let (signer, checker) = handed_over();
    checker.ok(CHECK).prints("`pair` was as planned, in a simulation");
    let checked = checker.ok(&format!("{CHECK} --json"));
    assert!(!checked.stdout.contains("correct-horse") && !checker.state().exists());
    let statement = &checked.json()["statement"]["predicate"];
    let (digests, checks) = (&statement["digests"], statement["checks"].as_array().unwrap());
    assert_eq!(
        checks.len(),
        signer.ok("verify pair --json").json()["checks"].as_array().unwrap().len()
    );
    let snapshot = Digest::of_json(&signer.ok("snapshot pair").json()).unwrap();
    assert_eq!(digests["snapshot"], snapshot.as_str());
    assert_eq!(digests["envelope"], signer.ok("status pair --json").json()["envelope"]["digest"]);
    let journal = signer.ok("operations pair --json").json();
    assert_eq!(digests["plan"], journal[0]["status"]["context"]["request_commitment"]);

    // Neither a comment nor a secret is part of a scenario's digest.
    checker.write("same.yaml", format!("# a remark\n{}", PAIR.replace("correct-horse", "other")));
    checker.ok(&format!("{CHECK} --scenario same.yaml")).prints("It was built from same.yaml");
    checker.write("other.yaml", PAIR.replace("text: first", "text: second"));
    checker.run(&format!("{CHECK} --scenario other.yaml")).exits(1).tells("another scenario");
    let key = signer.state().join("attest.key").metadata().unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);
}

#[test]
fn an_altered_file_another_key_and_drift_each_fail_the_check() {
    let (signer, checker) = handed_over();
    let honest = read(&checker, "proof.json");
    checker.write("proof.json", honest.replacen("eyJ", "eyK", 1));
    checker.run(CHECK).exits(1).tells("was altered");
    checker.write("proof.json", honest.trim_end());
    checker.run(CHECK).exits(1).tells("reformatted");
    checker.write("proof.json", &honest);
    checker.ok("attest --public-key --out own.pem");
    checker.run("attest --check proof.json --key own.pem").exits(1).tells("not signed with");
    checker.run("attest --check proof.json --key state/attest.key").exits(2).tells("public key");
    checker.run("attest --check proof.json").exits(2).tells("--key");

    drift(&signer, "pair", "db");
    checker.write("proof.json", signer.run("attest pair").exits(1).stdout);
    checker.run(CHECK).exits(1).prints("`pair` had drifted");
}

const SOURCED: &str = "\
name: lab
nodes:
  pc: {type: compute}
content:
  task: {type: file, target: pc, path: /task, source: task}
  pin: {type: file, target: pc, path: /pin, source: pin, sensitive: true}
";

fn sourced(user: &User, folder: &str, task: &str, pin: &str) {
    user.write(&format!("{folder}/s.yaml"), SOURCED);
    user.write(&format!("{folder}/sources/task"), task);
    user.write(&format!("{folder}/sources/pin"), pin);
}

#[test]
fn a_check_compares_the_sources_and_no_digest_confirms_a_guess_at_a_secret_one() {
    let user = User::simulating();
    sourced(&user, "built", "easy", "4711");
    sourced(&user, "harder", "hard", "4711");
    sourced(&user, "guess", "easy", "0000");
    user.ok("apply built/s.yaml");
    user.ok("attest lab --out lab.json");
    user.ok("attest --public-key --out key.pem");
    let check = |folder: &str| {
        user.run(&format!(
            "attest --check lab.json --key key.pem --allow simulation --scenario {folder}/s.yaml"
        ))
    };
    check("harder").exits(1).tells("other files than those in the sources/");
    for folder in ["built", "guess"] {
        check(folder).exits(0).prints("nor the content of 1 secret source file");
    }

    // Whoever builds the right guess, here or elsewhere, learns nothing by any digest.
    let digests = |words: &str| {
        user.ok(&format!("apply {words}"));
        let range_and_state = words.split_once("--range ").unwrap().1;
        user.ok(&format!("report {range_and_state} --json")).json()["digests"].clone()
    };
    let signed = user.ok("report lab --json").json()["digests"].clone();
    for place in ["--range other", "--range lab --state elsewhere"] {
        let (right, wrong) = (
            digests(&format!("built/s.yaml {place}")),
            digests(&format!("guess/s.yaml --yes {place}")),
        );
        for name in ["scenario", "envelope", "inputs", "sources"] {
            assert_eq!(signed[name] == right[name], signed[name] == wrong[name], "{name}");
        }
    }
}

#[test]
fn a_check_fails_for_each_caveat_that_is_not_allowed_and_names_what_was_not_executed() {
    let user = User::simulating();
    user.write("s.yaml", format!("{PAIR}clocks: {{wall: {{description: The time of day.}}}}\n"));
    assert_eq!(
        user.ok("apply s.yaml --json").json()["not_executed"],
        serde_json::json!(["clocks"])
    );
    user.ok("restart pair web");
    for words in ["verify pair", "status pair", "list --json", "report pair", "report pair --json"]
    {
        user.ok(words).prints("clocks");
    }
    user.ok("attest --public-key --out key.pem");
    let fails_for = |range: &str, caveats: &[&str]| {
        user.ok(&format!("attest {range} --out a.json"));
        let check = |allowed: &[&str]| {
            let flags: String = allowed.iter().map(|it| format!(" --allow {it}")).collect();
            user.run(&format!("attest --check a.json --key key.pem{flags}"))
        };
        for left_out in caveats {
            let others: Vec<_> = caveats.iter().copied().filter(|it| it != left_out).collect();
            check(&others).exits(1).tells(&format!("--allow {left_out}"));
        }
        check(caveats).exits(0)
    };
    fails_for("pair", &["simulation", "unverified"]).prints("Not executed: clocks");
    user.write("s.yaml", PAIR);
    user.ok("apply s.yaml");
    fails_for("pair", &["simulation"]);
    user.ok("apply s.yaml --range described --describe-only account-placement");
    fails_for("described", &["simulation", "unverified"]);
    user.ok("pool create warm s.yaml");
    let leased = user.ok("pool lease warm").stdout;
    fails_for(leased.split(' ').next().unwrap(), &["simulation", "entered"]);
}
