//! Forks of real guests, and resets of one guest.

use std::collections::BTreeSet;
use std::time::SystemTime;

use super::traces;
use crate::episodes::{eventually, kill_at};
use crate::user::{User, files_below};

/// The client may call the server, across a gateway, and nothing may call the client.
const SITE: &str = "\
name: site
nodes:
  dmz: {type: switch}
  office: {type: switch}
  web: {type: compute, resources: {ram: 128 MiB, cpu: 1}, services: [{name: http, port: 80}]}
  client: {type: compute, resources: {ram: 128 MiB, cpu: 1}}
infrastructure:
  dmz:
    properties: {cidr: 10.0.1.0/24, gateway: 10.0.1.1, internal: true}
    acls: [{name: open, direction: in, from_net: office, protocol: tcp, ports: [9, 80], action: allow}]
  office: {properties: {cidr: 10.0.2.0/24, gateway: 10.0.2.1, internal: true}}
  web: {links: [dmz]}
  client: {links: [office], acls: [{name: closed, direction: in, protocol: tcp, action: deny}]}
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

/// On the disk, in memory, on a volume and on a retained one.
const NOTES: &str = "/root/note /run/note /scratch/note /kept/note";

#[track_caller]
fn sh(user: &User, machine: &str, script: &str) -> String {
    user.shell(machine, script).exits(0).stdout.trim_end().to_owned()
}

fn write_notes(user: &User, range: &str, text: &str) {
    sh(user, &format!("{range} web"), &format!("echo {text} | tee {NOTES}"));
}

fn notes(user: &User, range: &str) -> String {
    let script = format!("sync; echo 3 >/proc/sys/vm/drop_caches; echo $(cat {NOTES})");
    sh(user, &format!("{range} web"), &script)
}

/// The server speaks first, so the network must know the connection.
#[track_caller]
fn assert_connected(user: &User, range: &str, heard: &str) {
    sh(user, &format!("{range} web"), &format!("echo {range} >/run/say"));
    eventually("the client hears its own server, and no other", || {
        sh(user, &format!("{range} client"), "echo $(cat /run/heard)") == heard
    });
}

#[test]
fn a_fork_goes_on_from_its_parents_moment_and_shares_nothing_with_it() {
    let user = User::on_libvirt();
    // The client comes later, so a new network would give the ports other numbers.
    let without_client = SITE.lines().filter(|line| !line.contains("client:"));
    user.write("s.yaml", without_client.collect::<Vec<_>>().join("\n"));
    user.ok("apply s.yaml");
    user.write("s.yaml", SITE);
    user.ok("apply s.yaml --yes");
    write_notes(&user, "site", "saved");
    let listen = "echo edited >/srv/www/index.html; mkfifo /run/say
        setsid nc -l -p 9 <>/run/say >/dev/null 2>&1 &
        until netstat -lt | grep :9; do sleep .1; done
        cd /kept; setsid sleep 9999 >/dev/null 2>&1 & echo $! >/run/busy";
    sh(&user, "site web", listen);
    let connect = "mkfifo /run/idle; setsid nc web 9 <>/run/idle >/run/heard 2>&1 &
        until netstat -tn | grep ESTABLISHED; do sleep .1; done";
    sh(&user, "site client", connect);

    user.run("fork site a").exits(1).tells("unmount the volume at /kept");
    sh(&user, "site web", "kill $(cat /run/busy); while fuser -m /kept; do sleep .1; done");
    sh(&user, "site client", "date -s 2001-01-01");
    let before = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    user.ok("fork site a b");
    let mut randoms = BTreeSet::new();
    for range in ["site", "a", "b"] {
        let script = "date +%s; head -c 16 /dev/urandom | md5sum; wget -qO- http://web/";
        let said = sh(&user, &format!("{range} client"), script);
        let said: Vec<_> = said.lines().collect();
        assert!(said[0].parse::<u64>().unwrap() >= before);
        assert!(randoms.insert(said[1].to_owned()));
        assert_eq!((said[2], &*notes(&user, range)), ("edited", "saved saved saved saved"));
        assert_connected(&user, range, range);
        write_notes(&user, range, range);
    }
    assert_eq!(notes(&user, "site"), "site site site site");
    user.run("verify a").exits(1).prints("web file /srv/www/index.html DIVERGED");

    user.ok("destroy site --yes");
    user.run("fork a site").exits(1).tells("has left the retained volume kept");
    user.ok("fork a c");
    user.ok("destroy a --yes");
    assert_eq!(notes(&user, "c"), "a a a a");
    assert_connected(&user, "c", "a c");

    sh(&user, "b client", "touch /run/stays");
    user.ok("reset b --instance web");
    assert_eq!(notes(&user, "b"), "saved saved saved b");
    sh(&user, "b client", "test -e /run/stays && wget -qO- http://web/");
    user.ok("reset b");
    assert_connected(&user, "b", "b");
    user.ok("destroy b --yes");

    user.shell("c client", "touch /root/mine; poweroff");
    eventually("it stops", || user.run("verify c").stdout.contains("stopped"));
    user.ok("checkpoint c off --as-is");
    for point in ["after copy a volume", "before wake a guest"] {
        kill_at(&user, "fork c d --checkpoint off", point);
    }
    user.ok("fork c d --checkpoint off");
    assert_eq!([notes(&user, "c"), notes(&user, "d")], ["a a a a"; 2]);
    user.run("exec d client -- true").exits(1).tells("client is not running");
    user.ok("restart d client");
    sh(&user, "d client", "test -e /root/mine");

    kill_at(&user, "fork c e", "after plug a domain in");
    for range in ["e", "d", "c"] {
        user.ok(&format!("destroy {range} --yes"));
    }
    assert_eq!(traces(&user), [""; 0]);
    let volumes = files_below(&user.state().join("libvirt/volumes"));
    let kept = volumes.iter().filter(|file| file.ends_with("volume.json"));
    let owners: BTreeSet<_> = kept.map(|file| file.iter().nth_back(2).unwrap()).collect();
    assert_eq!(Vec::from_iter(owners), ["a", "b", "c", "d", "site"]);
}
