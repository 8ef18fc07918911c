//! The server as a process: its tokens, its certificate, and its ends.

use std::fs;
use std::process::{Child, Stdio};

use nix::sys::signal::Signal;

use super::{Served, eventually, signal};
use crate::user::{PAIR, Ran, User, files_below};

#[test]
fn a_caller_is_told_what_is_wrong_with_its_token_or_its_flags() {
    let user = User::simulating();
    user.write("pair.yaml", PAIR);
    let mut server = Served::with(&user, "--max-body-mib 1", &[]);
    server.run("list --backend in-process").exits(2).tells("the server would ignore `--backend`");
    server.run("prune").exits(2).tells("`prune` does not work through a server");
    server.run("list --server ftp://127.0.0.1").exits(2).tells("https://HOST:PORT");
    user.write("large.yaml", PAIR.replace("text: first", "source: large"));
    user.write("sources/large", vec![0; 1 << 20]);
    server.run("apply large.yaml").exits(1).tells("--max-body-mib");

    server.token = user.ok("token create bob --role operator --range other").stdout;
    user.ok("token list").prints("bob operator other");
    server.run("apply pair.yaml").exits(1).tells("ask for one with that role and range");
    server.ok("apply pair.yaml --range other");
    user.ok("audit").prints("bob plan pair DENIED");
    user.ok("token revoke bob");
    server.run("list").exits(1).tells("does not take the token");
    server.token.clear();
    server.run("list").exits(1).tells("set PLUMBLINE_TOKEN");
}

#[test]
fn speaks_tls_to_a_client_that_trusts_its_certificate() {
    let user = User::simulating();
    for name in ["own", "other"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        user.write(&format!("{name}.pem"), made.cert.pem());
        user.write(&format!("{name}.key"), made.signing_key.serialize_pem());
    }
    user.run("serve --listen 127.0.0.1:0 --tls-cert own.pem --tls-key other.key")
        .exits(2)
        .tells("cannot be used");
    let mut server = Served::with(&user, "--tls-cert own.pem --tls-key own.key", &[]);
    user.write("pair.yaml", PAIR);
    server.ok("apply pair.yaml --server-ca own.pem");
    server.run("list --server-ca other.pem").exits(1).tells("certificate");
    server.run("list").exits(1).tells("--server-ca");
    server.url = server.url.replace("https://", "http://");
    server.run("list").exits(1).tells("cannot talk to the server");
}

/// A server that is held in the middle of an apply, and the command that waits for it.
fn held(user: &User) -> (Served<'_>, Child) {
    user.write("pair.yaml", PAIR);
    let fault = [
        ("PLUMBLINE_FAULT", "hold:after journal the operation"),
        ("PLUMBLINE_FAULT_LOG", "points"),
    ];
    let server = Served::with(user, "--log info", &fault);
    let mut apply = server.command("apply pair.yaml");
    let apply = apply.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the server is held", || user.path("points.held").exists());
    (server, apply)
}

fn last_operation(user: &User) -> serde_json::Value {
    user.ok("operations pair --json").json()[0]["status"].take()
}

#[test]
fn sigterm_lets_the_work_in_hand_end() {
    let user = User::simulating();
    let (mut server, apply) = held(&user);
    signal(&server.process, Signal::SIGTERM);
    eventually("the server drains", || server.told().contains("draining"));
    fs::remove_file(user.path("points.held")).unwrap();
    Ran::from(apply.wait_with_output().unwrap()).exits(0);
    assert_eq!(server.process.wait().unwrap().code(), Some(0));
    let id = last_operation(&user)["operation_id"].take();
    let traced = |line: &str| line.contains("committed") && line.contains(id.as_str().unwrap());
    assert!(server.told().lines().any(traced), "{}", server.told());
}

#[test]
fn ctrl_c_cancels_the_work_on_the_server() {
    let user = User::simulating();
    let (server, apply) = held(&user);
    signal(&apply, Signal::SIGINT);
    eventually("the server is asked", || server.told().contains("asked to stop"));
    fs::remove_file(user.path("points.held")).unwrap();
    Ran::from(apply.wait_with_output().unwrap()).exits(1).tells("cancelled");
    assert_eq!(last_operation(&user)["state"], "cancelled");
}

#[test]
fn the_next_server_reports_what_a_killed_one_was_doing_and_blocks_nothing() {
    let user = User::simulating();
    let (server, apply) = held(&user);
    drop(server);
    Ran::from(apply.wait_with_output().unwrap()).exits(1).tells("lost the server");
    let server = Served::start(&user);
    assert_eq!(server.ok("operations pair --json").json()[0]["status"]["state"], "indeterminate");
    assert!(!user.state().join("simulation/pair.json").exists(), "recovery applied something");
    server.ok("apply pair.yaml");
}

#[test]
fn what_a_killed_server_had_received_is_removed_by_a_prune_or_by_the_next() {
    for by_prune in [true, false] {
        let user = User::simulating();
        user.write("pair.yaml", PAIR);
        let fault = [
            ("PLUMBLINE_FAULT", "hold:before authorize the plan"),
            ("PLUMBLINE_FAULT_LOG", "points"),
        ];
        let server = Served::with(&user, "", &fault);
        let mut apply = server.command("apply pair.yaml").stderr(Stdio::null()).spawn().unwrap();
        eventually("the server is held", || user.path("points.held").exists());
        let has_upload = || files_below(&user.state()).iter().any(|it| it.ends_with("pair.yaml"));
        user.ok("prune --yes").tells("nothing is left over");
        drop(server);
        assert!(!apply.wait().unwrap().success() && has_upload());
        if by_prune {
            user.ok("prune --yes").prints("files of a request");
        } else {
            Served::start(&user).ok("list");
        }
        assert!(!has_upload());
    }
}

#[test]
fn the_audit_log_is_trimmed_only_when_an_admin_agrees() {
    let user = User::simulating();
    user.ok("token create ann --role operator");
    user.run("audit --trim-before 9999-01-01").exits(1).tells("--yes");
    user.ok("audit --trim-before 2000-01-01 --yes").prints("entries deleted: 0");
    user.ok("audit").prints("create_token");
    user.ok("audit --trim-before 9999-01-01 --yes").prints("entries deleted: 1");
    assert!(!user.ok("audit").prints("trim_audit").stdout.contains("create_token"));
}
