//! Checkpoints, resets and clones of real guests.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Stdio};
use std::time::SystemTime;

use super::{eventually, fail_at, kill_at, points_of};
use crate::guests::traces;
use crate::user::{User, files_below};

/// The client may call the server, and nothing may call the client.
const SITE: &str = "\
name: site
nodes:
  lan: {type: switch}
  web: {type: compute, resources: {ram: 128 MiB, cpu: 1}, services: [{name: http, port: 80}]}
  client: {type: compute, resources: {ram: 128 MiB, cpu: 1}}
infrastructure:
  lan: {properties: {cidr: 10.0.0.0/24, gateway: 10.0.0.1, internal: true}}
  web: {links: [lan]}
  client: {links: [lan], acls: [{name: closed, direction: in, protocol: tcp, action: deny}]}
content:
  page: {type: file, target: web, path: /srv/www/index.html, text: first}
persistent_volumes:
  scratch:
    lifecycle: ephemeral
    access_mode: read_write_once
    consumers: [{node: web, mount_destination: /scratch, access_mode: read_write}]
  kept:
    lifecycle: retain
    access_mode: read_write_once
    consumers: [{node: web, mount_destination: /kept, access_mode: read_write}]
";

const SOLO: &str = "\
name: solo
nodes:
  lan: {type: switch}
  web: {type: compute, resources: {ram: 128 MiB, cpu: 1}}
infrastructure:
  lan: {properties: {cidr: 10.0.0.0/24, gateway: 10.0.0.1, internal: true}}
  web: {links: [lan]}
";

const TWINS: &str = "\
name: twins
nodes:
  a: {type: switch}
  b: {type: switch}
  twin: {type: compute, resources: {ram: 128 MiB, cpu: 1}}
infrastructure:
  a: {properties: {cidr: 10.0.1.0/24, gateway: 10.0.1.1, internal: true}}
  b: {properties: {cidr: 10.0.2.0/24, gateway: 10.0.2.1, internal: true}}
  twin: {count: 2, links: [a, b]}
";

const RANDOM: &str = "head -c 16 /dev/urandom | md5sum";

fn applied(scenario: &str) -> User {
    let user = User::on_libvirt();
    user.write("s.yaml", scenario);
    user.ok("apply s.yaml");
    user
}

#[track_caller]
fn sh(user: &User, machine: &str, script: &str) -> String {
    user.shell(machine, script).exits(0).stdout.trim_end().to_owned()
}

fn start(user: &User, machine: &str, script: &str) -> Child {
    let mut command = user.command(&format!("exec {machine} -- sh -c"));
    command.arg(script).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// Its clock is set from the host's during `work`, however busy the host is.
#[track_caller]
fn assert_sets_the_clock(user: &User, machine: &str, work: impl FnOnce()) {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let before = now();
    work();
    let told: u64 = sh(user, machine, "date +%s").parse().unwrap();
    assert!((before..=now() + 1).contains(&told), "{told} is not after {before}");
}

#[test]
fn nothing_that_a_participant_did_outlives_a_reset_but_on_a_retained_volume() {
    let user = applied(SITE);
    let (web, client) = ("site web", "site client");
    sh(
        &user,
        web,
        "echo saved | tee /root/note /run/note /scratch/note /kept/note; mkfifo /run/say",
    );
    sh(
        &user,
        web,
        "setsid nc -l -p 9 <>/run/say >/dev/null 2>&1 & until netstat -lt | grep :9; do sleep .1; done",
    );
    sh(&user, client, "mkfifo /run/idle; setsid nc web 9 <>/run/idle >/run/heard 2>&1 &");
    sh(
        &user,
        client,
        "until netstat -tn | grep ESTABLISHED; do sleep .1; done; date -s 2001-01-01",
    );

    sh(&user, web, "cd /kept; setsid sleep 9999 >/dev/null 2>&1 & echo $! >/run/busy");
    user.run("checkpoint site open").exits(1).tells("unmount the volume at /kept");
    sh(&user, web, "kill $(cat /run/busy); while fuser -m /kept; do sleep .1; done");
    user.ok("checkpoint site open");
    let boot = user.boot_id(web);

    // Closing the connection makes the network forget it.
    sh(&user, client, "killall nc");
    sh(
        &user,
        web,
        "echo later | tee /root/note /run/note /scratch/note /kept/note /srv/www/index.html",
    );
    sh(&user, web, "adduser -D intruder; setsid sleep 7777 >/dev/null 2>&1 &");
    let lingering = start(&user, web, "touch /run/lingers; sleep 7777");
    sh(&user, web, "until test -e /run/lingers; do sleep .1; done");
    // Without /proc, process 1 cannot start the agent again.
    let wreck = "date -s 2002-02-02; dd if=/dev/zero of=/dev/vda bs=1M count=8 conv=fsync; \
                 agents=$(pidof plumbline-agent); umount -l /proc; kill -9 $agents; echo secret >/dev/ttyS0";
    let wrecking = start(&user, client, wreck);
    eventually("the agent is stopped", || user.ok("logs site client").stdout.contains("secret"));
    let waiting = start(&user, client, "touch /run/late");
    eventually("a command waits for it", || {
        let open = fs::read_dir(format!("/proc/{}/fd", waiting.id())).unwrap().flatten();
        let mut open = open.filter_map(|entry| fs::read_link(entry.path()).ok());
        open.any(|file| file.to_string_lossy().contains("/agent-"))
    });

    assert_sets_the_clock(&user, client, || drop(user.ok("reset site open")));
    for mut command in [lingering, wrecking, waiting] {
        assert!(!command.wait().unwrap().success());
    }
    assert!(!user.ok("logs site client").stdout.contains("secret"));
    let notes = "sync; echo 3 >/proc/sys/vm/drop_caches; echo $(cat /root/note /run/note /scratch/note /kept/note)";
    assert_eq!(sh(&user, web, notes), "saved saved saved later");
    sh(&user, web, "! id intruder && ! ps | grep 'slee[p] 7777'");
    sh(&user, client, "echo 3 >/proc/sys/vm/drop_caches; test -s /etc/passwd -a ! -e /run/late");
    assert_eq!(user.boot_id(web), boot);
    sh(&user, web, "echo still open >/run/say");
    eventually("the server speaks first", || sh(&user, client, "cat /run/heard") == "still open");

    // A rebuild gives every machine a new disk, and the checkpoint holds on to the old ones.
    user.ok("reset site --rebuild").prints("rebuilt");
    assert_eq!(sh(&user, web, &format!("{notes} 2>&-")), "later");
    sh(&user, web, "echo last >/kept/note");
    user.ok("reset site open");
    assert_eq!(
        (sh(&user, web, notes), user.boot_id(web)),
        ("saved saved saved last".to_owned(), boot)
    );
    user.ok("destroy site --yes");
    assert_eq!(traces(&user), [""; 0]);
}

fn disk_use(user: &User) -> u64 {
    let files = files_below(&user.state().join("libvirt")).into_iter();
    let found = files.filter_map(|file| file.metadata().ok()).map(|it| (it.ino(), it.blocks()));
    found.collect::<BTreeSet<_>>().iter().map(|(_, blocks)| blocks * 512).sum()
}

#[test]
fn a_checkpoint_outlasts_kills_and_broken_machines_and_takes_no_more_room() {
    let (user, web) = (applied(SOLO), "solo web");
    let entered = || user.ok("status solo --json").json()["entered"] == true;
    user.ok("checkpoint solo");
    let (room, mut randoms) = (disk_use(&user), BTreeSet::new());
    for round in 0..8 {
        randoms.insert(sh(&user, web, &format!("{RANDOM}; test ! -e /junk")));
        sh(&user, web, "dd if=/dev/zero of=/junk bs=1M count=8 conv=fsync");
        assert!(entered());
        user.ok("reset solo");
        assert!(!entered());
        if round % 4 == 0 {
            user.ok("checkpoint solo");
        }
    }
    assert_eq!(randoms.len(), 8);
    assert!(disk_use(&user) < room + (6 << 20), "{} after {room}", disk_use(&user));

    let boot = user.boot_id(web);
    user.ok("checkpoint solo");
    let assert_resets = || {
        user.ok("reset solo");
        assert_eq!(user.boot_id(web), boot);
        sh(&user, web, "test ! -e /junk && touch /junk");
    };
    assert_resets();
    for point in ["after pause a domain", "after save a domain"] {
        kill_at(&user, "checkpoint solo", point);
        user.run("verify solo").exits(1).tells("interrupted").prints("paused");
        assert_sets_the_clock(&user, web, || drop(user.ok("apply s.yaml")));
        sh(&user, web, "test -e /junk");
    }
    fail_at(&user, "checkpoint solo", "after save a domain").exits(1);
    user.ok("verify solo");
    for point in ["after load a domain", "before wake a guest"] {
        kill_at(&user, "reset solo", point);
        assert_resets();
    }
    assert!(disk_use(&user) < room + (6 << 20), "{} after {room}", disk_use(&user));

    sh(&user, web, "echo 1 >/sys/class/net/eth0/device/../remove; test ! -e /sys/class/net/eth0");
    assert_resets();
    user.shell(web, "reboot");
    eventually("it reboots", || {
        let answer = user.shell(web, "test -e /junk && cat /proc/sys/kernel/random/boot_id");
        answer.status == Some(0) && answer.stdout.trim() != boot.trim()
    });
    user.shell(web, "poweroff");
    eventually("it stops", || user.run("verify solo").stdout.contains("stopped"));
    assert_resets();
}

#[test]
fn clones_share_no_identity_and_only_those_of_one_operation_share_a_kernel_layout() {
    let user = User::on_libvirt();
    user.write("s.yaml", TWINS);
    let count = |points: &[String], name: &str| points.iter().filter(|it| *it == name).count();
    let cold = points_of(&user, "apply s.yaml");
    assert_eq!(
        [count(&cold, "after save a template"), count(&cold, "after load a domain")],
        [1, 1]
    );

    let identity = |name| {
        let script = format!(
            "cat /etc/machine-id /proc/sys/kernel/random/boot_id /sys/class/net/eth[01]/address; {RANDOM}"
        );
        sh(&user, &format!("twins {name}"), &script).lines().map(str::to_owned).collect::<Vec<_>>()
    };
    let mut seen = [identity("twin-1"), identity("twin-2")].concat();
    let first = layout(&user, "twins twin-1");
    assert_eq!(layout(&user, "twins twin-2"), first);
    let alone = points_of(&user, "replace twins twin-1 --yes");
    assert_eq!(count(&alone, "after load a domain"), 0);
    assert_ne!(layout(&user, "twins twin-1"), first);
    let replaced = identity("twin-1");
    assert_eq!(replaced[2..4], seen[2..4]);
    seen.extend([0, 1, 4].map(|line| replaced[line].clone()));
    assert_eq!(seen.iter().collect::<BTreeSet<_>>().len(), 13, "{seen:?}");

    // A clone's own boot finds the same machine.
    let cloned = identity("twin-2");
    user.shell("twins twin-2", "reboot");
    eventually("it reboots", || {
        let answer = user.shell("twins twin-2", "cat /proc/sys/kernel/random/boot_id");
        answer.status == Some(0) && answer.stdout.trim() != cloned[1]
    });
    let rebooted = identity("twin-2");
    assert_eq!((&rebooted[0], &rebooted[2..4]), (&cloned[0], &cloned[2..4]));

    user.ok("apply s.yaml --range other");
    user.ok("apply s.yaml --range plain --plain-boots");
    let others = ["other twin-1", "plain twin-1", "plain twin-2"].map(|it| layout(&user, it));
    assert_eq!(others.iter().chain([&first]).collect::<BTreeSet<_>>().len(), 4, "{others:?}");
}

/// Where the kernel's code and its map of memory begin. The first alone has so few places that two boots may share one.
fn layout(user: &User, machine: &str) -> String {
    let places = "grep -m1 ' _text$' /proc/kallsyms; grep -m1 'Kernel code' /proc/iomem; head -1 /proc/vmallocinfo | cut -c1-18";
    sh(user, machine, &format!("echo 1 >/proc/sys/kernel/kptr_restrict; {places}"))
}
