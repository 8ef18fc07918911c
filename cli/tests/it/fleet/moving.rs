//! `move-store`, from SQLite into PostgreSQL.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::postgres::Postgres;
use crate::user::{PAIR, Ran, User};

/// A host with a range that has a secret and a checkpoint, a pool and a token, each named after `name`.
fn host(name: &str) -> User {
    let user = User::simulating();
    user.write("pair.sdl.yaml", PAIR);
    user.ok(&format!("apply pair.sdl.yaml --range {name}"));
    user.ok(&format!("checkpoint {name}"));
    user.ok(&format!("pool create {name}-pool pair.sdl.yaml"));
    user.ok(&format!("token create {name} --role operator"));
    user
}

fn records(user: &User, flags: &str) -> [serde_json::Value; 6] {
    ["list", "snapshot lab", "operations lab", "token list", "audit", "pool list"]
        .map(|words| user.ok(&format!("{words} --json {flags}")).json())
}

#[test]
fn a_store_moves_whole_or_not_at_all() {
    let (database, user) = (Postgres::start(None).database(), host("lab"));
    let (flags, before) = (format!("--database {}", database.url()), records(&user, ""));
    let (moving, list) = (format!("move-store {flags}"), format!("list {flags}"));
    user.run(&list).exits(1).tells("plumbline move-store");

    let mut server = user.command("serve --listen 127.0.0.1:0");
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
    let up = std::process::Command::new("ip").args(["link", "set", "lo", "up"]).status();
    assert!(up.unwrap().success());
    let mut server = server.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(server.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let refused = user.run(&moving);
    server.kill().and_then(|()| server.wait()).unwrap();
    refused.exits(1).tells("stop every command");

    let failing = |point: &str| {
        let mut command = user.command(&moving);
        let ran =
            Ran::from(command.env("PLUMBLINE_FAULT", format!("fail:{point}")).output().unwrap());
        ran.exits(1).tells("injected fault");
    };
    failing("before move the store");
    assert_eq!(records(&user, "")[1..5], before[1..5]);
    let before = records(&user, "");
    failing("after move the store");
    user.run("list").exits(1).tells("--database");
    user.ok(&moving).prints("with 2 ranges");
    assert_eq!(records(&user, &flags), before);
    user.run("prune --yes").exits(1).tells("--database");
    user.ok(&format!("prune --yes {flags}")).tells("nothing is left over");
    for words in ["verify lab", "reset lab", "apply pair.sdl.yaml --range lab"] {
        assert!(!user.ok(&format!("{words} {flags}")).stderr.contains("is lost"));
    }

    let rival = host("lab");
    rival.run(&moving).exits(1).tells("is taken in PostgreSQL, so nothing was moved");
    rival.ok("verify lab");
    let second = host("annex");
    second.ok(&moving);
    second.run(&format!("destroy lab --yes {flags}")).exits(1).tells("is on the host");
    user.ok(&format!("destroy lab --yes {flags}"));
    assert_eq!(database.sql("SELECT count(*) FROM ranges WHERE live = 1"), "3");
}
