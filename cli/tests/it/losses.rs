//! What an apply asks about, and what a repeated command keeps. `containers::edits` has the edits in guests.

mod hooks;

use serde_json::{Value, json};

use crate::user::{PAIR, User};

pub(crate) const SEATS: &str = "\
name: class
variables:
  seats: {type: integer, default: 2}
  password: {type: string, required: true}
  day: {type: string, default: Monday}
nodes:
  pc: {type: compute, resources: {ram: 64 MiB, cpu: 1}}
infrastructure:
  pc: {count: \"${seats}\"}
content:
  sheet: {type: file, target: pc, path: /home/student/sheet, text: \"${day}\"}
  rules: {type: file, target: pc, path: /etc/rules, text: none}
accounts:
  student:
    username: student
    node: pc
    home: /home/student
    credential_bindings:
      - {credential_id: login, purpose: primary_authentication, auth_method: password,
         material: {classification: secret_fixture, value: \"${password}\"}}
";

/// It is run on the host and through a server.
pub(crate) fn asks_and_remembers(user: &User, run: impl Fn(&str) -> crate::user::Ran) {
    let ok = |words: &str| run(words).exits(0);
    let changed = |words: &str| ok(&format!("{words} --json")).json()["changed_addresses"].clone();
    user.write("s.yaml", SEATS);
    ok("apply s.yaml --var password=only-for-monday --var day=Friday");
    assert_eq!(changed("apply s.yaml"), json!([]));
    ok("plan s.yaml --var seats=3").tells("keeping what was given before for day, password");
    ok("apply s.yaml --var seats=3");
    assert_eq!(changed("apply s.yaml"), json!([]));
    for file in crate::user::files_below(&user.state()) {
        let bytes = std::fs::read(&file).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("only-for-monday"), "{file:?}");
    }
    run("plan s.yaml --reset-vars").exits(2).tells("password");
    ok("plan s.yaml --reset-vars --var password=only-for-monday").prints(r#""Friday" -> "Monday""#);

    ok("checkpoint class evening");
    let before = ok("operations class").stdout;
    ok("plan s.yaml --var day=Sunday").prints("Needs consent: outdate the checkpoint evening");
    run("apply s.yaml --var day=Sunday").exits(1).tells("outdate the checkpoint evening");
    user.write("other/s.yaml", SEATS);
    run("apply other/s.yaml").exits(1).tells("take over a range that was built from");
    run("reset class").exits(1).tells("name one of evening");
    assert_eq!(ok("operations class").stdout, before);
    ok("reset class evening");
    ok("reset class --rebuild").prints("is rebuilt");
    ok("apply ./other/../s.yaml");
    ok("apply other/s.yaml --yes");
    run("apply s.yaml").exits(1).tells("other/s.yaml");

    ok("pool create warm s.yaml --size 2 --var password=only-for-monday");
    ok("pool create warm s.yaml").prints("keeps 2 ranges");
}

#[test]
fn an_apply_asks_before_each_kind_of_loss_and_keeps_what_it_was_told() {
    let user = User::simulating();
    asks_and_remembers(&user, |words| user.run(words));
}

#[test]
fn a_range_and_a_pool_remember_their_folder_of_secrets() {
    let user = User::simulating();
    let fixture = "classification: secret_fixture, value: correct-horse";
    user.write(
        "s.yaml",
        PAIR.replace(fixture, "classification: operator_secret, reference_id: alice"),
    );
    user.write("private/alice", "correct-horse");
    user.ok("apply s.yaml --secrets private");
    assert_eq!(user.ok("apply s.yaml --json").json()["changed_addresses"], json!([]));
    user.ok("pool create warm s.yaml --secrets private");
    user.ok("pool create warm s.yaml --size 2").prints("keeps 2 ranges");
}

#[test]
fn an_image_that_is_replaced_keeps_the_firmware_and_the_disk_that_it_was_given() {
    let user = User::simulating();
    let add = |mark: u8, flags: &str| {
        let mut disk = vec![0; 1 << 20];
        (disk[0], disk[450], disk[510], disk[511], disk[4096]) = (0xeb, 0x83, 0x55, 0xaa, mark);
        user.write("disk.raw", disk);
        let image = user.ok(&format!("image add base disk.raw --json {flags}")).json();
        (image["firmware"].clone(), image["disk_bytes"].clone())
    };
    assert_eq!(add(1, ""), (json!("bios"), json!(1 << 20)));
    let told = add(2, "--replace --firmware uefi --disk-gib 3");
    assert_eq!(add(3, "--replace"), told);
}

#[test]
fn a_range_is_not_verified_after_an_operation_that_failed_or_drift_that_was_seen() {
    let user = User::simulating();
    let state = || -> Value { user.ok("list --json").json()[0]["state"].clone() };
    let fail = |words: &str| {
        let mut command = user.command(words);
        command.env("PLUMBLINE_FAULT", "fail:before commit the range's new state");
        assert_eq!(command.output().unwrap().status.code(), Some(1), "{words}");
    };
    user.write("s.yaml", PAIR);
    fail("apply s.yaml --keep-failed");
    user.run("verify pair").exits(1).prints("an apply that succeeded");
    user.ok("apply s.yaml");
    for words in [
        "restart pair web",
        "replace pair db --yes",
        "apply s.yaml",
        "checkpoint pair",
        "reset pair",
    ] {
        fail(words);
        assert_eq!(state(), "suspect", "{words}");
        user.run("report pair").prints("did not succeed");
        user.ok("apply s.yaml");
        assert_eq!(state(), "verified");
    }
    crate::server::switch_off(&user, "pair");
    user.ok("plan s.yaml");
    assert_eq!(state(), "drifted");
    user.ok("apply s.yaml");
    user.ok("operations pair --limit 1").prints("repair succeeded");
}
