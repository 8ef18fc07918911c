//! Who gets into a machine through a server, and for how long.

mod hostile;
mod private;
mod seats;

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::process::Stdio;

use super::{Served, eventually};
use crate::user::{Ran, User, set_mode};

const FLAG: &str = "\
name: flag
nodes:
  pc: {type: compute, resources: {ram: 64 MiB, cpu: 1}}
generated_artifacts:
  flag:
    generator: random_value
    lifecycle: reuse_valid
    regeneration_scope: once
    provenance: the flag
    random_value: {alphabet: hex_lower, length: 32}
    outputs: [{name: value, path: flag.txt, sensitivity: secret}]
content:
  prize: {type: file, target: pc, path: /flag, sensitive: true, text_from: {generated_artifact: flag, output: value}}
  key: {type: file, target: pc, path: /key, source: key}
";

fn user_with(scenario: &str) -> User {
    let user = User::on_containers();
    user.write("s.yaml", scenario);
    user.write("sources/key", "private");
    set_mode(&user.path("sources/key"), 0o600);
    user
}

fn leased(ran: Ran) -> (String, String) {
    let line = ran.exits(0).stdout;
    let (range, lease) = line.trim().split_once(' ').unwrap();
    (range.to_owned(), lease.to_owned())
}

/// Opens a shell, lets `revoke` take its right away, and returns what it said as it ended.
fn shell_ends(served: &Served<'_>, token: &str, machine: &str, revoke: impl FnOnce()) -> String {
    let (out, mut shell) =
        (served.user.path("shell.out"), served.command(&format!("exec {machine} -- sh")));
    let file = File::create(&out).unwrap();
    shell
        .env("PLUMBLINE_TOKEN", token)
        .stdin(Stdio::piped())
        .stdout(file.try_clone().unwrap())
        .stderr(file);
    let mut shell = shell.spawn().unwrap();
    shell.stdin.as_mut().unwrap().write_all(b"echo open\n").unwrap();
    eventually("the shell answers", || fs::read_to_string(&out).unwrap().contains("open"));
    revoke();
    eventually("the shell ends", || shell.try_wait().unwrap().is_some());
    assert_eq!(shell.wait().unwrap().code(), Some(1));
    fs::read_to_string(out).unwrap()
}

#[test]
fn a_lessee_uses_its_own_lease_while_that_and_its_token_last_and_does_nothing_else() {
    let user = user_with(FLAG);
    let served = Served::start(&user);
    let [first, second] = ["first", "second"]
        .map(|name| user.ok(&format!("token create {name} --role lessee")).stdout);
    let run = |token: &str, words: &str| {
        Ran::from(served.command(words).env("PLUMBLINE_TOKEN", token).output().unwrap())
    };
    served.ok("pool create flag s.yaml");
    let (range, lease) = leased(run(&first, "pool lease flag"));
    let machine = format!("{range} pc --lease {lease}");
    run(&first, &format!("exec {machine} -- stat -c %a /key")).exits(0).prints("600");
    run(&first, &format!("pool renew flag {lease} --seconds 9000")).exits(0);
    for words in [
        "pool destroy flag --force --yes",
        "pool create flag s.yaml --size 2",
        "pool status flag",
        "list",
        "apply s.yaml",
    ] {
        run(&first, words).exits(1).tells("forbids");
    }
    for words in [
        format!("exec {machine} -- true"),
        format!("pool return flag {lease}"),
        format!("pool renew flag {lease}"),
    ] {
        run(&second, &words).exits(1).tells("no such lease");
    }

    // Not even an operator, or root on the host.
    let by_name = [
        format!("exec {range} pc -- true"),
        format!("cp {range}:pc:/flag ."),
        format!("logs {range} pc"),
        format!("reset {range}"),
        format!("restart {range} pc"),
        format!("destroy {range} --yes"),
    ];
    for words in by_name {
        served.run(&words).exits(1).tells("is leased");
        user.run(&words).exits(1).tells("is leased");
    }
    user.run(&format!("forward {range} pc 80")).exits(1).tells("is leased");

    let said = shell_ends(&served, &first, &machine, || drop(user.ok("token revoke first")));
    assert!(said.contains("the token was revoked"), "{said}");
    served.ok(&format!("pool return flag {lease}"));
    let (range, lease) = leased(run(&second, "pool lease flag"));
    let shorten = || drop(run(&second, &format!("pool renew flag {lease} --seconds 1")).exits(0));
    shell_ends(&served, &second, &format!("{range} pc --lease {lease}"), shorten);
}

#[test]
fn a_value_for_one_run_is_new_for_each_lease() {
    for (scope, values) in [("once", 1), ("per_run", 3)] {
        let user = user_with(&FLAG.replace("scope: once", &format!("scope: {scope}")));
        user.ok("pool create flag s.yaml");
        let flag = |_| {
            let (range, lease) = leased(user.run("pool lease flag"));
            let flag = user.ok(&format!("exec {range} pc --lease {lease} -- cat /flag")).stdout;
            user.ok(&format!("pool return flag {lease}"));
            flag
        };
        assert_eq!(
            (0..3).map(flag).collect::<std::collections::BTreeSet<_>>().len(),
            values,
            "{scope}"
        );
    }
}

#[test]
fn a_copy_is_not_bounded_by_the_limit_on_bodies_and_input_can_be_left_unread() {
    let user = user_with(FLAG);
    let served = Served::with(&user, "--max-body-mib 1", &[]);
    served.ok("apply s.yaml");
    let bytes: Vec<u8> = (0..=u8::MAX).cycle().take(5 << 20).collect();
    user.write("folder/big", &bytes);
    File::create(user.path("folder/holes")).unwrap().set_len(1 << 40).unwrap();
    served.ok("cp folder flag:pc:/srv");
    served.ok("exec flag pc -- mkfifo /srv/folder/pipe");
    served.ok("cp flag:pc:/srv/folder back").tells("back/pipe");
    assert!(fs::read(user.path("back/big")).unwrap() == bytes);
    assert_eq!(fs::metadata(user.path("back/holes")).unwrap().len(), 1 << 40);
    served.run("cp folder/big flag:pc:/missing/big").exits(1).tells("/missing");
    served.ok(&format!("exec flag pc -- mkdir -p /srv/folder/{}", "d/".repeat(300)));
    served.run("cp flag:pc:/srv/folder deep").exits(1).tells("more than 256 deep");
    assert!(!user.path("deep").exists());

    let mut input = File::open(user.path("folder/big")).unwrap();
    let mut counting = served.command("exec flag pc --no-stdin -- wc -c");
    let counted = Ran::from(counting.stdin(input.try_clone().unwrap()).output().unwrap());
    assert_eq!((counted.stdout.trim(), input.stream_position().unwrap()), ("0", 0));
}
