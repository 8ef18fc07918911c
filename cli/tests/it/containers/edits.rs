//! What participants have done in a range stays, unless somebody agrees to lose it.

use std::fs;

use super::{Lab, archives};
use crate::losses::SEATS;

const PLAIN_SWITCH: &str = "\
name: l2
nodes:
  wire: {type: switch}
  lan: {type: switch}
  ws: {type: compute, resources: {ram: 64 MiB, cpu: 1}, services: [{name: http, port: 80}]}
  other: {type: compute, resources: {ram: 64 MiB, cpu: 1}}
infrastructure:
  wire: {}
  lan: {properties: {cidr: 10.0.1.0/24, gateway: 10.0.1.1, internal: true}}
  ws: {links: [wire, lan]}
  other: {links: [wire, lan]}
content:
  sheet: {type: file, target: ws, path: /root/sheet, text: Q1}
";

pub(super) fn stop(lab: &Lab, machine: &str) {
    lab.shell(machine, "kill -USR2 1; sleep 60");
    let (range, instance) = machine.split_once(' ').unwrap();
    super::eventually("it stops", || {
        let report = lab.run(&format!("verify {range}")).stdout;
        report.lines().any(|line| line.starts_with(instance) && line.contains("stopped"))
    });
}

#[test]
fn an_apply_asks_before_it_overwrites_or_deletes_an_edit() {
    let lab = Lab::new();
    lab.write("s.yaml", SEATS);
    lab.ok("apply s.yaml --var password=first");
    let sheet = || lab.sh("class pc-1", "cat /home/student/sheet");
    let refused = |flags: &str, what: &str| {
        drop(lab.run(&format!("apply s.yaml {flags}")).exits(1).tells(what))
    };
    let edit = "overwrite or delete the edits to file /home/student/sheet on pc-1";

    lab.sh("class pc-1", "printf ' work' >>/home/student/sheet");
    lab.ok("plan s.yaml").prints(edit);
    refused("--var seats=3", edit);
    lab.run("exec class pc-3 -- true").exits(1);
    lab.ok("apply s.yaml --var seats=3 --no-repair");
    refused("--var day=Friday --no-repair", edit);
    let lines = SEATS.lines().filter(|line| !line.contains("sheet:"));
    lab.write("s.yaml", lines.collect::<Vec<_>>().join("\n"));
    refused("--no-repair", edit);
    assert_eq!(sheet(), "Monday work");

    lab.sh(
        "class pc-2",
        "echo mine >/home/student/notes; sed -i 's,^student:[^:]*,student:*,' /etc/shadow",
    );
    let notes =
        "content:\n  notes: {type: file, target: pc, path: /home/student/notes, text: ours}";
    lab.write("s.yaml", SEATS.replace("content:", notes));
    refused("--no-repair", "file /home/student/notes on pc-2");
    lab.write("s.yaml", SEATS);
    refused("", "account student on pc-2");
    lab.ok("apply s.yaml --yes");
    assert_eq!(sheet(), "Monday");
}

#[test]
fn starting_a_machine_places_nothing_anew_and_changes_no_other() {
    let lab = Lab::new();
    lab.write("s.yaml", PLAIN_SWITCH);
    lab.ok("apply s.yaml");
    let own = "ip addr add 10.1.0.2/24 dev eth0; ip route add 10.9.0.0/24 via 10.0.1.9; echo '# mine' >>/etc/resolv.conf";
    lab.sh("l2 ws", own);
    let settings = || lab.sh("l2 ws", "ip -4 -o addr; ip route; cat /etc/resolv.conf");
    let before = settings();
    for words in
        ["restart l2 other", "replace l2 other --yes", "apply s.yaml --no-repair", "apply s.yaml"]
    {
        lab.ok(words);
        assert_eq!(settings(), before, "{words}");
    }
    // A repair of its addresses takes only what a verification faults.
    lab.sh("l2 ws", "ip addr add 10.0.1.77/24 dev eth1");
    lab.run("apply s.yaml").exits(1).tells("address on lan on ws");
    lab.ok("apply s.yaml --yes");
    assert!(before.starts_with(&lab.sh("l2 ws", "ip -4 -o addr; ip route")));

    lab.sh("l2 ws", "printf ' answer' >>/root/sheet; echo '# mine' >>/etc/resolv.conf");
    let files = || lab.sh("l2 ws", "cat /root/sheet; tail -n 1 /etc/resolv.conf");
    stop(&lab, "l2 other");
    stop(&lab, "l2 ws");
    lab.ok("restart l2 ws");
    assert_eq!(files(), "Q1 answer# mine");
    lab.run("exec l2 other -- true").exits(1);

    stop(&lab, "l2 ws");
    lab.write("s.yaml", PLAIN_SWITCH.replace("Q1", "Q2"));
    lab.run("apply s.yaml").exits(1).tells("unseen, any edit to file /root/sheet on ws");
    lab.write("s.yaml", PLAIN_SWITCH);
    lab.run("apply s.yaml").exits(1).prints("file /root/sheet DIVERGED");
    assert_eq!(files(), "Q1 answer# mine");
    lab.ok("exec l2 other -- true");
}

#[test]
fn a_restart_that_fails_leaves_the_range_suspect() {
    let lab = Lab::new();
    archives::oci(&lab, "app.tar", "plain");
    lab.ok("image add app app.tar");
    lab.write(
        "s.yaml",
        "name: dead\nnodes:\n  web: {type: compute, source: app, services: [{port: 8080}]}\n",
    );
    lab.ok("apply s.yaml --boot-deadline-seconds 10");
    lab.ok("exec dead web --user root -- busybox rm /bin/httpd /bin/sh");
    lab.run("restart dead web").exits(1).tells("its entry point cannot be started: sh");
    lab.ok("list").prints("suspect");
}

const KEPT: &str = "\
name: kept
nodes:
  pc: {type: compute, resources: {ram: 64 MiB, cpu: 1}}
persistent_volumes:
  data:
    lifecycle: retain
    access_mode: read_write_once
    consumers: [{node: pc, mount_destination: /data, access_mode: read_write}]
";

#[test]
fn a_retained_volume_carries_the_mark_of_a_participant_for_as_long_as_it_exists() {
    let lab = Lab::new();
    let entered =
        |words: &str| lab.ok(&format!("{words} --json")).json()["entered"].as_bool().unwrap();
    lab.write("s.yaml", KEPT);
    lab.ok("apply s.yaml");
    lab.ok("destroy kept --yes");
    assert!(!entered("apply s.yaml"));
    lab.sh("kept pc", "echo hint >/data/hint");
    lab.write("s.yaml", KEPT.replace("read_write}", "read_only}"));
    assert!(entered("apply s.yaml") && entered("reset kept"));
    lab.ok("destroy kept --yes");
    assert!(entered("apply s.yaml"));

    lab.write("s.yaml", KEPT.split("persistent").next().unwrap());
    assert!(entered("apply s.yaml") && !entered("reset kept"));
    lab.write("s.yaml", KEPT);
    assert!(entered("apply s.yaml"));
    lab.ok("destroy kept --yes");
    lab.ok("prune --yes --all-volumes");
    assert!(!entered("apply s.yaml"));
}

#[test]
fn prune_spares_what_is_running_unless_it_is_named() {
    let lab = Lab::new();
    lab.write("s.yaml", KEPT.replace("retain", "ephemeral"));
    lab.ok("apply s.yaml");
    lab.sh("kept pc", "echo work >/data/in-use");
    for file in ["plumbline.db", "plumbline.db-wal", "plumbline.db-shm"] {
        let _ = fs::remove_file(lab.state().join(file));
    }
    lab.ok("prune --yes").tells("`kept` is running, and is spared");
    let volumes = crate::user::files_below(&lab.state().join("oci/volumes"));
    assert!(volumes.iter().any(|file| file.ends_with("files/in-use")));
    lab.run("prune --yes --range other").exits(1);
    lab.ok("prune --yes --range kept");
    lab.assert_clean();
}

#[test]
fn a_new_disk_overwrites_no_edit_on_a_volume_that_outlives_the_old_one() {
    let lab = Lab::new();
    let sheet = "content:\n  sheet: {type: file, target: pc, path: /data/sheet, text: Q1}\n";
    lab.write("s.yaml", format!("{KEPT}{sheet}"));
    lab.ok("apply s.yaml");
    lab.ok("destroy kept --yes");
    lab.write("s.yaml", format!("{KEPT}{}", sheet.replace("Q1", "Q2")));
    lab.ok("apply s.yaml");
    lab.ok("checkpoint kept clean");
    lab.sh("kept pc", "printf ' answer' >>/data/sheet");
    for words in ["replace kept pc --yes", "reset kept clean", "reset kept --rebuild"] {
        lab.run(words).prints("file /data/sheet DIVERGED");
        assert_eq!(lab.sh("kept pc", "cat /data/sheet"), "Q2 answer", "{words}");
    }
    lab.ok("destroy kept --yes");
    lab.run("apply s.yaml").exits(1).prints("file /data/sheet DIVERGED");
    lab.run("apply s.yaml").exits(1).tells("/data/sheet on pc").tells("--yes");
    assert_eq!(lab.sh("kept pc", "cat /data/sheet"), "Q2 answer");
    lab.ok("apply s.yaml --yes");
    assert_eq!(lab.sh("kept pc", "cat /data/sheet"), "Q2");
}

#[test]
fn an_apply_asks_about_work_that_it_cannot_see_and_keeps_lines_added_to_the_resolver() {
    let lab = Lab::new();
    let with = |content: &str| {
        lab.write("s.yaml", format!("{PLAIN_SWITCH}  w: {{target: ws, {content}}}\n"))
    };
    with("type: directory, destination: /srv/w");
    lab.ok("apply s.yaml");
    lab.sh("l2 ws", "touch /srv/w/mine /root/b; echo 'options mine' >>/etc/resolv.conf");
    with("type: file, path: /srv/w");
    lab.run("apply s.yaml").exits(1).tells("unseen, any edit to file /srv/w on ws");
    stop(&lab, "l2 ws");
    with("type: file, path: /root/b");
    lab.run("apply s.yaml").exits(1).tells("any edit to file /root/b on ws");

    lab.ok("restart l2 ws");
    lab.write("s.yaml", PLAIN_SWITCH.replace("10.0.1.", "10.0.2."));
    lab.ok("apply s.yaml");
    let resolver = lab.sh("l2 ws", "ls /srv/w/mine >&2 && cat /etc/resolv.conf");
    assert_eq!(resolver, "nameserver 10.0.2.1\nsearch range.internal\noptions mine");
}
