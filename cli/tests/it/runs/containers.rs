//! Runs on containers: what probes and injects do, and what stops a run.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;
use plumbline_contracts::Digest;
use serde_json::{Value, json};

use super::{Drill, Running, named, recorded};
use crate::server::{Served, eventually, signal};
use crate::user::{PAIR, Ran, User};

fn log_of(user: &User, range: &str, number: u32) -> PathBuf {
    user.state().join(format!("inputs/.runs/{range}/{number}.jsonl"))
}

fn state(user: &User) -> Value {
    user.ok("runs drill --json").json()[0]["state"].clone()
}

fn of_every_kind(user: &User) -> Drill {
    let mut drill = Drill::new();
    let is = |text: &str| json!({"kind": "string", "expected": text});
    let presence = || json!({"kind": "presence"});
    drill.probe("who", "staff", json!({"command": "id -un"}), is("alice"));
    let from = json!({"generated_artifact": "flag", "output": "value"});
    let is_the_flag = json!({"kind": "string", "expected_from": from});
    drill.probe("flag", "admin", json!({"command": "cat /flag"}), is_the_flag);
    drill.check("leak", "cat /flag; cat /flag >&2");
    drill.check("flood", "yes | head -c 3000000");
    drill.check("daemon", "sleep 600 & true");
    let second = "rm /tmp/tried || { touch /tmp/tried; false; }";
    drill.probe("second", "admin", json!({"command": second, "retries": 2}), presence());
    user.write("sources/own/run", "stat -c %U . run\n");
    drill.probe("own", "staff", json!({"source": "own"}), is("alice\nalice"));
    let hostile = r"printf '=1+1\n\033[31m,x'";
    drill.probe("hostile", "admin", json!({"command": hostile}), is("harmless"));

    drill.check("missing", "/no/such/check");
    drill.probe("ghost", "ghost", json!({"command": "false"}), presence());
    drill.probe("slow", "admin", json!({"command": "sleep 600", "timeout": 1}), presence());
    drill.check("garbled", "if true; then echo");
    drill.check("two", "exit 2");
    for broken in ["missing", "ghost", "slow", "garbled", "two"] {
        drill.0["assertions"][broken]["polarity"] = "negative".into();
    }
    let lingers = "#!/bin/sh\necho \"$(id -un) $WORD\"\nsleep 777 &\n";
    drill.inject(user, "lingers", "staff", "run", lingers);
    drill.inject(user, "windows", "admin", "run", "#!/bin/sh\r\ntrue\r\n");
    drill.inject(user, "unowned", "ghost", "run", "#!/bin/sh\ntrue\n");
    drill.inject(user, "letter", "staff", "letter.txt", "dear all");
    drill
}

#[test]
fn a_broken_probe_is_never_false_and_no_secret_or_escape_gets_out() {
    let user = User::on_containers();
    user.write("pair.sdl.yaml", PAIR);
    user.ok("apply pair.sdl.yaml -r drill");
    user.run("run drill").exits(1).tells("has no exercise");
    of_every_kind(&user).write(&user);
    user.ok("apply drill.sdl.yaml --yes");

    let ran = user.run("run drill --speed 10").exits(1).prints("8 of 13 objectives passed");
    assert!(!(ran.stdout.clone() + &ran.stderr).contains('\x1b'));
    assert!(ran.stdout.find("undecided") < ran.stdout.find(" passed"), "{}", ran.stdout);
    let run = user.ok("runs drill last --json").json();
    let standing = |name| named(&run, "objectives", name)["standing"].clone();
    for name in ["who", "flag", "leak", "flood", "daemon", "second", "own", "two"] {
        assert_eq!(standing(name), "passed", "{name}: {run:#}");
    }
    assert_eq!(standing("hostile"), "missed");
    assert_eq!(["missing", "ghost", "slow", "garbled"].map(standing), ["undecided"; 4]);
    assert_eq!(run["entered"], false);
    assert_eq!(user.ok("list --json").json()[0]["entered"], false);
    assert_eq!(recorded(&user.ok("snapshot drill"), "ghost")["status"], "failed");
    user.ok("operations drill").prints("record run 1");

    let inject = |name| named(&run, "injects", name);
    let detail = |name| inject(name)["detail"].as_str().unwrap();
    assert_eq!(detail("lingers").trim(), "alice two words");
    assert!(detail("windows").contains("CRLF"), "{run:#}");
    assert!(detail("unowned").contains("nobody-here"), "{run:#}");
    let states = ["lingers", "letter", "windows", "unowned"].map(|it| inject(it)["state"].clone());
    assert_eq!(states, ["applied", "applied", "failed", "failed"]);
    user.shell("drill pc", "ps | grep -q '[s]leep 777'").exits(0);
    // The probe's folders are gone, and so is that of the inject which could not be placed.
    let placed =
        user.shell("drill pc", "stat -c '%U %a' /*/plumbline-*/files /*/*/plumbline-*/files");
    assert_eq!(placed.stdout, "alice 700\nalice 700\n");

    let flag = user.shell("drill pc", "cat /flag").exits(0).stdout;
    let log = user.ok("runs drill 1 --raw").stdout;
    assert!(!log.contains(flag.trim()) && log.contains("[secret]"));
    assert!(log.lines().skip(1).all(|line| line.len() < 10_000));
    assert_eq!(run["log"], Digest::of(&log).as_str());
    let path = log_of(&user, "drill", 1);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let csv = user.ok("runs drill 1 --csv").stdout;
    assert!(
        csv.contains(",\"'=1+1") && csv.lines().skip(1).all(|it| it.starts_with("1,")),
        "{csv}"
    );

    user.shell("drill pc", "echo edited > /note").exits(0);
    user.run("run drill").exits(1).tells("has drifted").tells("--as-is");
    let drifted = user.run("run drill --as-is --speed 10 --json").exits(1).json();
    assert_eq!([&drifted["drifted"], &drifted["entered"]], [true, true]);

    // A log that no longer bears its verdicts out is no pass, and hides no other run.
    let kept =
        log.lines().filter(|line| !line.contains(r#""condition":"evaluation.condition.pc.who""#));
    fs::write(&path, kept.flat_map(|line| [line, "\n"]).collect::<String>()).unwrap();
    let listed = user.ok("runs drill --json").json();
    assert_eq!([&listed[0]["state"], &listed[1]["state"]], ["completed", "failed"]);

    let long_ago = SystemTime::now() - Duration::from_secs(91 * 86_400);
    File::open(&path).unwrap().set_modified(long_ago).unwrap();
    user.ok("destroy drill --yes");
    let listed = user.ok("runs drill --json").json();
    assert_eq!(Vec::from_iter(listed.as_array().unwrap().iter().map(|it| &it["number"])), [2]);
}

#[test]
fn a_run_outlives_a_kill_and_ends_when_it_is_cancelled_or_its_range_changes() {
    let user = User::on_containers();
    let mut drill = Drill::patient(&user);
    drill.write(&user);
    user.ok("apply drill.sdl.yaml");
    let start = || Running::start(&user, user.command("run drill"));
    let sh = |script: &str| user.shell("drill pc", script);

    sh("touch /tmp/hold").exits(0);
    let killed = start();
    eventually("the inject starts", || sh("test -s /tmp/starts").status == Some(0));
    assert_eq!(state(&user), "running");
    drop(killed);
    assert_eq!(state(&user), "interrupted");
    let mut log = File::options().append(true).open(log_of(&user, "drill", 1)).unwrap();
    log.write_all(br#"{"at":99,"type":"rea"#).unwrap();
    assert!(user.ok("runs drill 1 --raw").stdout.ends_with("}\n"));
    user.run("run drill --speed 2").exits(1).tells("its speed is 1");
    let resumed = start().until_it_tells("was interrupted").until_it_waits();
    let follower = start().until_it_tells("under way already");
    user.ok("verify drill");
    user.ok("fork drill twin");
    assert_eq!(user.ok("runs twin --json").json(), json!([]));
    sh("rm /tmp/hold; touch /tmp/done").exits(0);
    resumed.ends().exits(0).prints("The inject count on pc was cut short");
    follower.ends().exits(0).prints("2 of 2 objectives passed");
    assert_eq!(sh("cat /tmp/starts; rm /tmp/done").stdout, "alice\n");
    assert_eq!(recorded(&user.ok("snapshot drill"), "done")["passed"], true);

    let interrupted = start().until_it_waits();
    assert_eq!(recorded(&user.ok("snapshot drill"), "done")["passed"], Value::Null);
    signal(&interrupted.process, Signal::SIGINT);
    interrupted.ends().exits(1).prints("Run 2 of `drill` was cancelled");
    drop(start().until_it_waits());
    let cancelled = user.ok("run drill --cancel --json").json();
    for run in [user.ok("runs drill 2 --json").json(), cancelled] {
        assert_eq!(run["state"], "cancelled");
        assert_eq!(named(&run, "workflows", "main")["compensation"], "succeeded");
    }
    user.run("run drill --cancel").exits(1).tells("run 3 has ended already");

    let live = start().until_it_waits();
    user.ok("apply drill.sdl.yaml");
    drill.0["conditions"]["up"]["command"] = "test -d /".into();
    drill.write(&user);
    user.run("apply drill.sdl.yaml").exits(1).tells("end run 4");
    assert_eq!(state(&user), "running");
    user.ok("apply drill.sdl.yaml --yes");
    live.ends().exits(1).prints("was superseded (its range was changed)");

    let live = start().until_it_waits();
    user.ok("reset drill --instance pc");
    live.ends().exits(1).prints("was superseded (its range was reset)");

    drop(start().until_it_waits());
    user.ok("destroy drill --yes");
    user.ok("runs drill last").prints("Run 6 of `drill` was superseded (its range was destroyed)");
}

#[test]
fn a_kill_before_the_commit_is_mended_and_a_reset_voids_what_was_not_committed() {
    let user = User::on_containers();
    Drill::patient(&user).write(&user);
    user.ok("apply drill.sdl.yaml");
    let end_and_kill = || {
        let run = Running::start(&user, user.command("run drill")).until_it_waits();
        // While this is held, the run can end and cannot commit.
        let lock = File::create(user.state().join("locks/drill")).unwrap();
        lock.lock().unwrap();
        user.shell("drill pc", "touch /tmp/done").exits(0);
        drop(run.until_it_tells("run: completed"));
        assert_eq!(recorded(&user.ok("snapshot drill"), "done")["passed"], Value::Null);
    };
    end_and_kill();
    user.ok("run drill").tells("run 1 of `drill` had ended");
    assert_eq!(recorded(&user.ok("snapshot drill"), "done")["passed"], true);

    user.shell("drill pc", "rm /tmp/done").exits(0);
    end_and_kill();
    user.ok("reset drill");
    let _next = Running::start(&user, user.command("run drill")).until_it_tells("run 3");
    assert_eq!(recorded(&user.ok("snapshot drill"), "done")["passed"], Value::Null);
}

#[test]
fn an_attestation_takes_only_the_log_that_the_results_were_recorded_from() {
    let user = User::on_containers();
    let mut drill = Drill::new();
    let is_sunny = json!({"kind": "string", "expected": "sunny"});
    drill.probe("sky", "admin", json!({"command": "echo rainy"}), is_sunny);
    drill.write(&user);
    user.ok("apply drill.sdl.yaml");
    user.run("run drill --speed 10").exits(1);
    user.ok("attest --public-key --out key.pem");
    let path = log_of(&user, "drill", 1);
    let log = fs::read_to_string(&path).unwrap();
    let check = |log: String, flags: &str| {
        fs::write(&path, &log).unwrap();
        user.write("saved.log", log);
        user.ok("attest drill --out a.json");
        user.run(&format!("attest --check a.json --key key.pem {flags}"))
    };
    check(log.clone(), "--run-log saved.log").exits(0).prints("Run 1 completed: 0 of 1");
    // Each edit leaves a log that is sound in itself.
    let other_readings = log.replace(r#""output":"rainy"#, r#""output":"sunny"#);
    check(other_readings, "").exits(1).prints("Run 1 failed");
    let other_predicate = log.replace("sunny", "rainy");
    check(other_predicate, "--run-log saved.log").exits(1).tells("another exercise");
}

#[test]
fn through_a_server_a_run_outlives_its_client_and_a_lease_takes_its_runs_along() {
    let user = User::on_containers();
    Drill::patient(&user).write(&user);
    let served = Served::with(&user, "--max-pending 1", &[]);
    served.ok("apply drill.sdl.yaml");
    drop(Running::start(&user, served.command("run drill")).until_it_waits());
    // The server's only job slot is free.
    served.ok("verify drill");
    assert_eq!(state(&user), "running");
    signal(&served.process, Signal::SIGTERM);
    eventually("the server leaves the run", || state(&user) == "interrupted");
    drop(served);

    let served = Served::with(&user, "", &[]);
    let token = |role: &str| user.ok(&format!("token create {role} --role {role}")).stdout;
    let [auditor, lessee] = ["auditor", "lessee"].map(token);
    let as_one = |token: &str, words: &str| {
        Ran::from(served.command(words).env("PLUMBLINE_TOKEN", token).output().unwrap())
    };
    as_one(&auditor, "run drill").exits(1).tells("forbids");
    assert_eq!(served.ok("run drill --detach --json").json()["how"], "resumed");
    served.ok("exec drill pc -- touch /tmp/done");
    eventually("the run ends", || served.ok("runs drill 1 --json").json()["live"] == false);
    as_one(&auditor, "runs drill").exits(0).prints("1 completed 2 of 2");
    assert_eq!(served.ok("runs drill 1 --raw").stdout, user.ok("runs drill 1 --raw").stdout);

    served.ok("pool create drills drill.sdl.yaml");
    let lease = || as_one(&lessee, "pool lease drills --wait-seconds 300").exits(0).stdout;
    let first = lease();
    let (copy, id) = first.trim().split_once(' ').unwrap();
    served.run(&format!("run {copy}")).exits(1).tells("--lease");
    as_one(&lessee, &format!("runs {copy}")).exits(1).tells("forbids");
    as_one(&lessee, &format!("run {copy} --lease {id} --detach")).exits(0);
    as_one(&lessee, &format!("run {copy} --lease {id} --cancel")).exits(0).prints("was cancelled");
    as_one(&lessee, &format!("run {copy} --lease {id} --detach")).exits(0).prints("run 2");
    as_one(&lessee, &format!("runs {copy} 1 --lease {id} --raw")).exits(1).tells("forbids");
    served.ok(&format!("runs {copy} 1 --raw")).prints("test -e /tmp/done");
    as_one(&lessee, &format!("pool return drills {id}")).exits(0);
    let second = lease();
    let (same, id) = second.trim().split_once(' ').unwrap();
    assert_eq!(same, copy);
    assert_eq!(as_one(&lessee, &format!("runs {copy} --lease {id} --json")).json(), json!([]));
    assert_eq!(recorded(&served.ok(&format!("snapshot {copy}")), "up")["run_id"], "none");
}

#[test]
fn a_class_is_scored_on_each_seats_work_and_an_old_score_never_passes_for_a_failed_run() {
    let user = User::on_containers();
    let mut drill = Drill::new();
    drill.check("edited", "grep -q mine /note");
    drill.check("up", "true");
    drill.inject(&user, "letter", "staff", "letter.txt", "dear all");
    drill.write(&user);
    user.write("roster.csv", "name\nAda\n=Alan\n");
    user.ok("class create net drill.sdl.yaml --roster roster.csv");
    user.shell("net-01 pc", "echo mine > /note").exits(0);
    let rows = |ran: Ran| {
        let without_the_time = |row: &str| {
            let cells: Vec<_> = row.split(',').collect();
            [&cells[..4], &cells[5..]].concat().join(",")
        };
        ran.stdout.lines().map(without_the_time).collect::<Vec<_>>()
    };
    assert_eq!(
        rows(user.ok("class scores net --run")),
        [
            "name,id,range,run,state,passed,total,edited,up",
            "Ada,,net-01,1,completed,2,2,passed,passed",
            "'=Alan,,net-02,1,completed,1,2,missed,passed",
        ]
    );

    user.ok("class stop net --seat ada");
    let served = Served::with(&user, "", &[]);
    let again = rows(served.run("class scores net --run").exits(1).tells("net-01 has no score"));
    assert_eq!(
        again[1..],
        ["Ada,,net-01,,unknown,,,,", "'=Alan,,net-02,2,completed,1,2,missed,passed"]
    );
    served.ok("class destroy net --yes");
}
