//! Services run what was placed: the default restart, `setup`, `reload`, `health` and `placed-once`.

use std::process::Stdio;

use serde_json::json;

use super::{Lab, archives, debian, eventually};
use crate::user::User;

const LAB: &str = include_str!("hooks.sdl.yaml");

#[test]
fn scripts_run_when_they_are_due_and_what_is_placed_once_stays_in_a_container() {
    let lab = Lab::new();
    follow_the_lab(&lab);
    lab.assert_clean();
}

#[test]
fn scripts_run_when_they_are_due_and_what_is_placed_once_stays_in_a_virtual_machine() {
    follow_the_lab(&User::on_libvirt());
}

fn follow_the_lab(user: &User) {
    let sh = |script: &str| user.shell("lab pc", script).exits(0).stdout;
    let log = || sh("cat /home/student/log");
    user.write("s.yaml", LAB);
    user.ok("apply s.yaml --all --boot-deadline-seconds 120")
        .prints("pc setup one unverified guest run on this disk")
        .prints("pc health command verified guest healthy");
    assert_eq!(log(), "one student Q1\ntwo\n");

    // Edits are no drift, and neither a new source nor a start undoes them or runs a step.
    sh("cd /home/student; printf ' work' >>sheet; rm spare");
    user.ok("verify lab");
    user.ok("apply s.yaml --var sheet=Q2 --var page=second --all")
        .tells("pc keeps its own /home/student/sheet: the source has changed")
        .tells("pc: ran the `reload` for /etc/app")
        .prints("file /home/student/sheet unverified guest placed from an earlier source");
    user.ok("checkpoint lab");
    user.ok("reset lab");
    user.ok("restart lab pc");
    let work = || sh("cd /home/student; cat sheet /root/loaded; ls");
    assert_eq!(work(), "Q1 worksecondlog\nsheet\n");
    assert_eq!(log(), "one student Q1\ntwo\n");

    // A reload that fails is run again on the former file.
    user.run("apply s.yaml --var page=bad --yes")
        .exits(1)
        .tells("the `reload` for /etc/app: it ended with status 1; its output ends:\n  | bad");
    assert_eq!(sh("cat /etc/app/page /root/loaded"), "secondsecond");

    // A changed step needs consent, and one that fails counts as not run.
    user.write("s.yaml", LAB.replace("echo two", "cat /root/flag; exit 3; echo two"));
    user.run("apply s.yaml").exits(1).tells("setup two on pc");
    let failed = user.run("apply s.yaml --yes").exits(1);
    failed.tells("the `setup` step `two`: it ended with status 3").tells("| [secret]");
    user.ok("verify lab");
    let changed = LAB.replace("echo two", "echo three");
    user.write("s.yaml", &changed);
    user.ok("apply s.yaml --yes");
    assert_eq!(log(), "one student Q1\ntwo\nthree\n");

    sh("rm /root/well");
    user.run("verify lab").exits(1).prints("health command DIVERGED").prints("No such file");
    sh("touch /root/well");

    // What leaves the scenario stays, and what is taken back is asked about.
    let lines = changed.lines().filter(|line| !line.contains("path: /home/student/sheet"));
    user.write("s.yaml", Vec::from_iter(lines).join("\n"));
    user.ok("apply s.yaml");
    assert_eq!(work(), "Q1 worksecondlog\nsheet\n");
    user.write("s.yaml", changed.replace("placed-once: [/home/student]", ""));
    user.run("apply s.yaml").exits(1).tells("any edit to file /home/student/spare on pc");
    user.ok("apply s.yaml --yes");
    assert_eq!(work(), "Q2secondlog\nsheet\nspare\n");
    user.ok("destroy lab --yes");
}

const SERVERS: &str = r#"
name: site
nodes:
  web: {type: compute, source: nginx, resources: {ram: 128 MiB, cpu: 1}, services: [{port: 80}]}
  db: {type: compute, source: postgres, resources: {ram: 256 MiB, cpu: 1}, services: [{port: 5432}]}
content:
  site: {type: file, target: web, path: /etc/nginx/sites-available/default, text: "server { listen 80; ANSWER; }"}
  motd: {type: file, target: db, path: /etc/motd, text: ANSWER}
  schema: {type: file, target: db, path: /opt/schema.sql, text: "create table t as select 'row';"}
x-plumbline:
  nodes:
    db:
      setup: [{name: schema, run: "psql -v ON_ERROR_STOP=1 -f /opt/schema.sql", user: postgres}]
      health: {run: "psql -c 'table t'", user: postgres}
"#;

#[test]
fn an_entry_point_runs_its_changed_file_or_else_the_former_one() {
    let lab = Lab::new();
    let path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/usr/lib/postgresql/15/bin";
    for (name, user, command) in [
        ("nginx", "www-data", vec!["nginx", "-g", "daemon off;"]),
        ("postgres", "postgres", vec!["start-postgres"]),
    ] {
        let variables = [path, "PGDATA=/var/lib/postgresql/data"];
        archives::add(
            &lab,
            name,
            &debian(),
            json!({"User": user, "Cmd": command, "Env": variables}),
        );
    }
    let page = || lab.sh("site web", "curl -fs localhost");
    let database_start = || lab.sh("site db", "psql -Atc 'select pg_postmaster_start_time()'");
    let write = |answer| lab.write("s.yaml", SERVERS.replace("ANSWER", answer));
    write("return 200 first");
    let first = lab.ok("apply s.yaml").tells("db: ran the `setup` step `schema`");
    assert!(!first.stderr.contains("restarted"), "{}", first.stderr);
    let started = database_start();

    write("return 200 second");
    lab.ok("apply s.yaml").tells("web: restarted the entry point");
    assert_eq!(page(), "second");
    assert_eq!(database_start(), started);

    write("bogus on");
    lab.run("apply s.yaml").exits(1).tells("unknown directive \"bogus\"");
    assert_eq!(page(), "second");

    // A kill loses neither the restart nor the file that the service runs.
    write("bogus on");
    kill_before_the_restart(&lab);
    lab.run("apply s.yaml --yes").exits(1).tells("unknown directive");
    assert_eq!(page(), "second");
    write("return 200 third");
    kill_before_the_restart(&lab);
    assert_eq!(page(), "second");
    lab.ok("apply s.yaml --yes");
    assert_eq!(page(), "third");
    lab.ok("destroy site --yes");
    lab.assert_clean();
}

fn kill_before_the_restart(lab: &Lab) {
    let held = lab.path("faults.held");
    let mut apply = lab.command("apply s.yaml --yes");
    apply.env("PLUMBLINE_FAULT", "hold:before restart services");
    apply.env("PLUMBLINE_FAULT_LOG", lab.path("faults")).stderr(Stdio::null());
    let mut apply = apply.spawn().unwrap();
    eventually("it is held", || held.exists());
    apply.kill().unwrap();
    apply.wait().unwrap();
    std::fs::remove_file(held).unwrap();
}

const STACK: &str = r#"
name: stack
services:
  app:
    image: app
    command: [sh, /app/start]
    volumes: ["./app:/app:ro", "./work:/work:ro"]
    environment: {TOKEN: a-long-secret-word}
x-plumbline:
  nodes:
    app:
      setup: [{name: note, run: "until test -s /tmp/ran; do sleep 1; done; cp /tmp/ran /tmp/first"}]
      reload: [{when: [/app/page], run: "grep -v bad /app/page >/tmp/page || { echo $$TOKEN; false; }"}]
      placed-once: [/work]
"#;

#[test]
fn a_compose_service_is_restarted_or_reloaded_for_its_bound_files() {
    let lab = Lab::new();
    archives::add_changed(&lab, "app", archives::ALL_PROGRAMS, json!({"Env": ["PATH=/bin"]}));
    let start = |word| format!("echo {word} >>/tmp/ran; trap exit TERM; sleep 999 & wait");
    lab.write("compose.yaml", STACK);
    lab.write("app/start", start("one"));
    lab.write("app/page", "first");
    lab.write("work/sheet", "Q1");
    lab.ok("apply");
    lab.sh("stack app", "echo ' work' >>/work/sheet");
    let seen = || lab.sh("stack app", "cat /tmp/first /tmp/ran /tmp/page /work/sheet");

    lab.write("app/page", "second");
    lab.write("work/sheet", "Q2");
    lab.ok("apply").tells("app keeps its own /work");
    assert_eq!(seen(), "one\none\nsecond\nQ1 work");
    lab.write("app/start", start("two"));
    lab.ok("apply").tells("app: restarted the entry point");
    lab.write("app/page", "bad");
    lab.run("apply").exits(1).tells("| [secret]");
    lab.ok("verify stack");
    assert_eq!(seen(), "one\none\ntwo\nsecond\nQ1 work");
}
