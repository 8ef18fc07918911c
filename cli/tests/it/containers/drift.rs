//! An apply repairs every drift that `verify` reports, or the report says what does.

use super::{Lab, archives};

/// `app` answers `ops` by its second NIC, and reaches `far` only by that one.
const RANGE: &str = "\
name: d
nodes:
  front: {type: switch}
  back: {type: switch}
  admin: {type: switch}
  deep: {type: switch}
  app: {type: compute, services: [{name: http, port: 80}]}
  pc: {type: compute}
  ops: {type: compute}
  far: {type: compute}
infrastructure:
  front: {links: [admin], properties: {cidr: 10.0.1.0/24, gateway: 10.0.1.1, internal: true}}
  back: {links: [admin, deep], properties: {cidr: 10.0.2.0/24, gateway: 10.0.2.1, internal: true}}
  admin: {properties: {cidr: 10.0.3.0/24, gateway: 10.0.3.1, internal: true}}
  deep: {properties: {cidr: 10.0.4.0/24, gateway: 10.0.4.1, internal: true}}
  app: {links: [front, back]}
  pc: {links: [front]}
  ops: {links: [admin]}
  far: {links: [deep]}
content:
  note: {type: file, target: pc, path: /srv/note, text: hello}
accounts:
  al: {username: al, node: pc, groups: [staff]}
";

/// Two neighbours, and nothing that a probe could wait for in vain but each other.
const PAIR: &str = "\
name: d
nodes:
  lan: {type: switch}
  pc: {type: compute}
infrastructure:
  lan: {properties: {cidr: 10.0.1.0/24, gateway: 10.0.1.1, internal: true}}
  pc: {count: 2, links: [lan]}
";

fn applied(scenario: &str) -> Lab {
    let lab = Lab::new();
    lab.write("s.yaml", scenario);
    lab.ok("apply s.yaml").prints(" 0 unverified");
    lab
}

/// Each row is a machine, what is done in it, and the check that must then fail. The rows of a round are
/// independent, and share one apply.
const ROUNDS: &[&[(&str, &str, &str)]] = &[
    &[
        ("pc", "echo defaced >/srv/note", "pc file /srv/note"),
        ("pc", "sed -i 's/^al:x:[0-9]*/al:x:0/' /etc/passwd", "user id 0, not 1000"),
        ("pc", "echo 1.2.3.4 app >>/etc/hosts", "pc name app"),
        ("ops", "echo 1.2.3.4 localhost >/etc/hosts", "ops name localhost"),
        ("ops", "ip link set lo down", "ops loopback"),
        ("far", "sed -i /app/d /etc/hosts", "far name app"),
        ("app", "kill $(ps | awk '/[s]tand-in/ {print $1}')", "app listener 80/tcp"),
        ("app", "ip addr add 10.0.1.99/24 dev eth0", "app address on front"),
        ("app", "ip link set eth1 mtu 9000", "app MTU on back"),
    ],
    &[
        ("pc", "rm /srv/note; mkdir /srv/note", "pc file /srv/note"),
        ("pc", "rm -r /home/al", "its home is gone"),
        ("pc", "rm /etc/resolv.conf", "pc name app"),
        ("ops", "sed -i '1i 1.2.3.4 ops' /etc/hosts", "ops name ops"),
        ("far", "ip addr flush dev lo", "far loopback"),
        ("far", "ip route add default via 10.0.4.9 metric 5", "far default route"),
        ("app", "ip route add 10.0.4.0/24 via 10.0.1.1 metric 5", "app route to 10.0.4.0/24"),
        ("app", "ip link set eth0 mtu 600", "app MTU on front"),
    ],
    &[
        ("pc", "chown 0 /home/al", "its home belongs to user id 0"),
        ("pc", "sed -i 's/^staff:x:[0-9]*/staff:x:0/' /etc/group", "group staff has id 0"),
        ("pc", "echo eve:x:1000:1000::/:/bin/sh >>/etc/passwd", "the same user id as eve"),
        ("ops", "ip route flush dev eth0", "ops default route"),
        ("far", "ip link set eth0 address 02:00:00:00:00:01", "far NICs"),
        ("app", "ip link set eth1 down", "app route to 10.0.3.0/24 from 10.0.2.2"),
    ],
];

#[test]
fn an_apply_repairs_what_verify_reports() {
    let lab = applied(RANGE);
    for round in ROUNDS {
        for (machine, script, _) in *round {
            lab.sh(&format!("d {machine}"), script);
        }
        let report = lab.run("verify d").exits(1).tells("Apply its scenario again");
        round.iter().fold(report, |report, (.., check)| report.prints(check));
        lab.ok("apply s.yaml --yes").prints("is as planned");
    }
    lab.sh("d ops", "ping -c1 -W60 -s 4000 10.0.2.2");
    assert_eq!(
        lab.sh("d far", "nc -z app 80; grep app /etc/hosts"),
        "10.0.2.2\tapp.range.internal app"
    );
}

#[test]
fn drift_that_is_left_alone_fails_no_apply_and_what_none_repairs_names_the_command_that_does() {
    let lab = applied(PAIR);
    lab.sh("d pc-1", "echo 1.2.3.4 pc-2 >>/etc/hosts; ip route add blackhole 10.0.1.4");
    lab.write("s.yaml", PAIR.replace("count: 2", "count: 3"));
    lab.ok("apply s.yaml --no-repair").prints("pc-1 name pc-2");
    lab.sh("d pc-1", "grep 1.2.3.4 /etc/hosts; ip route add unreachable 10.0.1.3");
    let hint = "plumbline restart RANGE INSTANCE";
    lab.run("verify d").exits(1).prints("connection pc-1 to pc-2").tells(hint);
    lab.run("apply s.yaml --yes").exits(1).tells(hint);
    lab.run("restart d pc-1");
    lab.ok("apply s.yaml --yes");
}

#[test]
fn jumbo_frames_pass_and_verify_once_all_neighbours_have_set_them() {
    let lab = applied(PAIR);
    assert_eq!(lab.sh("d pc-1", "cat /sys/class/net/eth0/mtu; ip link set eth0 mtu 9000"), "1500");
    lab.run("verify d").exits(1).prints("pc-1 MTU on lan DIVERGED 1500 9000");
    lab.sh("d pc-2", "ip link set eth0 mtu 9000; ping -c1 -W60 -s 8900 pc-1");
    lab.ok("apply s.yaml");
    assert_eq!(lab.sh("d pc-1", "cat /sys/class/net/eth0/mtu"), "9000");
}

#[test]
fn a_lost_volume_is_made_anew_and_another_system_takes_a_replacement() {
    let lab = Lab::new();
    archives::rootfs(&lab, "base.tar");
    lab.ok("image add base base.tar");
    lab.write(
        "s.yaml",
        "name: d
nodes:
  pc: {type: compute, source: base, os: linux, os_distribution: debian, os_version: '12'}
persistent_volumes:
  data:
    lifecycle: ephemeral
    access_mode: read_write_once
    consumers: [{node: pc, mount_destination: /tmp, access_mode: read_write}]",
    );
    lab.ok("apply s.yaml");
    // All goes but the folder on which its files are mounted.
    let mut remove = std::process::Command::new("rm");
    remove.arg("-rf").arg(lab.state().join("oci/volumes/d")).output().unwrap();
    lab.run("verify d").exits(1).prints("volume data volume DIVERGED");
    lab.ok("apply s.yaml --yes");
    assert_eq!(lab.sh("d pc", "busybox stat -c %a /tmp; echo ID=other >/etc/os-release"), "1777");
    let report = lab.run("verify d").exits(1).prints("pc OS").tells("plumbline replace");
    assert!(!report.stderr.contains("Apply its scenario"), "{}", report.stderr);
    lab.ok("replace d pc --yes");
}
