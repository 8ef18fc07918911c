//! Containers fork their files, and one of them can be reset.

use serde_json::json;

use super::archives::{self, ALL_PROGRAMS};
use super::checkpoints::{FILES, started};
use super::{Lab, eventually};
use crate::episodes::kill_at;

const SHOP: &str = "\
name: shop
services:
  db:
    image: app
    command: ['exec httpd -f -p 5432 -h /data']
    healthcheck: {test: 'netstat -ltn | grep -q 5432 && test ! -e /broken', interval: 1s, retries: 2}
    volumes: ['data:/data', 'shared:/shared', './conf:/conf']
    ports: ['5432:5432']
  migrate:
    image: app
    command: ['echo ran >>/shared/runs']
    volumes: ['shared:/shared']
    depends_on: {db: {condition: service_healthy}}
  side:
    image: app
    command: ['exec sleep 9999']
    network_mode: service:db
    depends_on: {migrate: {condition: service_completed_successfully}}
  pc: {image: app, command: ['exec sleep 9999'], depends_on: {db: {condition: service_healthy}}}
volumes: {data: {}, shared: {}}
";

fn write(lab: &Lab, range: &str, text: &str) {
    let script = format!(
        "for f in {FILES} /kept/work; do echo {text} >$f; busybox chown 1500:7 $f; busybox chmod 4750 $f; done"
    );
    lab.sh(&format!("{range} web --user root"), &script);
}

#[track_caller]
fn assert_holds(lab: &Lab, range: &str, text: &str, retained: &str) {
    let script = format!("cat {FILES} /kept/work; busybox stat -c '%u:%g %a' {FILES} /kept/work");
    let wanted = format!("{text}\n{text}\n{text}\n{retained}\n{}", "1500:7 4750\n".repeat(4));
    assert_eq!(lab.sh(&format!("{range} web --user root"), &script), wanted.trim());
}

#[test]
fn a_fork_has_its_own_copy_of_every_file_and_outlives_its_parent() {
    forks_its_files(&started(""));
}

#[test]
fn so_it_does_where_the_engine_holds_the_files() {
    forks_its_files(&started("--disk-limit-mib 0"));
}

fn forks_its_files(lab: &Lab) {
    write(lab, "lab", "saved");
    lab.sh("lab web --user root", "echo edited >/etc/greeting");
    let since = lab.started("lab web");
    lab.ok("fork lab a").tells("their processes start anew");
    assert_eq!(lab.started("lab web"), since);
    assert_eq!(lab.sh("a pc", "wget -qO- http://web:8080/"), "edited");
    let ids = |range| lab.sh(&format!("{range} pc"), "cat /proc/self/uid_map");
    assert_ne!(ids("lab"), ids("a"));
    assert_holds(lab, "a", "saved", "saved");
    write(lab, "a", "forked");
    assert_holds(lab, "lab", "saved", "saved");

    lab.ok("destroy lab --yes");
    archives::oci(lab, "other.tar", "other");
    lab.ok("image add app other.tar --replace");
    lab.ok("reset a");
    assert_holds(lab, "a", "saved", "forked");
    for point in ["after pause a container", "after create a container"] {
        kill_at(lab, "fork a b --checkpoint default", point);
    }
    lab.ok("destroy b --yes");
    assert_holds(lab, "a", "saved", "forked");
    assert!(!lab.state().join("oci/volumes/b").exists());
    lab.ok("destroy a --yes");
    lab.ok("prune --yes --all-volumes");
    lab.assert_clean();
}

#[test]
fn services_fork_and_reset_as_they_were_saved_whether_well_broken_or_off() {
    let lab = Lab::new();
    let settings = json!({"Entrypoint": ["sh", "-c"], "Env": ["PATH=/bin"]});
    archives::add_changed(&lab, "app", ALL_PROGRAMS, settings);
    lab.write("compose.yaml", SHOP);
    lab.write("conf/note", "planned");
    lab.ok("apply");
    let write = |text: &str| {
        lab.sh("a db", &format!("echo {text} | tee /note /data/note /shared/note /conf/note"));
    };
    let notes = |range: &str| {
        let script = "echo $(cat /note /data/note /shared/note /conf/note /shared/runs)";
        lab.sh(&format!("{range} db"), script)
    };
    lab.ok("fork shop a");
    lab.ok("destroy shop --yes");
    write("saved");
    lab.ok("checkpoint a");

    write("later");
    lab.sh("a side", "touch /mine");
    let since = lab.started("a pc");
    lab.ok("reset a --instance db").tells("the volume at /shared is not reset");
    assert_eq!(notes("a"), "saved saved later saved ran");
    assert_eq!(lab.sh("a side", "test -e /mine && wget -qO- http://localhost:5432/note"), "saved");
    assert_eq!(lab.started("a pc"), since);

    lab.sh("a db", "touch /broken");
    lab.shell("a side", "kill -USR2 1");
    eventually("one is unhealthy and one is off", || {
        let report = lab.run("verify a").stdout;
        report.contains("unhealthy") && report.contains("stopped")
    });
    lab.ok("fork a b");
    assert_eq!(notes("b"), "saved saved later saved ran");
    assert_eq!(lab.sh("b pc", "wget -qO- http://db:5432/note"), "saved");
    lab.run("exec b side -- true").exits(1).tells("side is not running");
    lab.ok("restart b side");
    lab.sh("b side", "test -e /mine");
    for range in ["a", "b"] {
        lab.ok(&format!("destroy {range} --yes"));
    }
    lab.assert_clean();
}
