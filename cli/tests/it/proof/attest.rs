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

const CHECK: &str = "attest --check proof.json --key key.pem";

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
