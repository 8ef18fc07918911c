//! The example, from its first apply to its end.

use std::fs;
use std::process::Stdio;

use super::{Lab, eventually, supervisor, traces};
use crate::user::{PAIR, Ran, files_below};

const FETCH: &str = "wget -qO- http://web/";

#[test]
fn the_example_is_built_verified_repaired_reset_and_removed() {
    let lab = Lab::new();
    lab.write("lab.yaml", include_str!("../../../../examples/lab.sdl.yaml"));
    lab.ok("apply lab.yaml --all")
        .prints("web RAM verified host 128 MiB")
        .prints("web RAM inside verified guest 128 MiB")
        .prints("web address on dmz verified guest 10.10.1.10/24")
        .prints("web account webmaster verified guest")
        .prints("verified guest denied");
    let found = traces(&lab.state()).join("\n");
    for trace in ["conmon", "plumbline-agent", "/sys/fs/cgroup", "overlay-containers"] {
        assert!(found.contains(trace), "the search for traces misses {trace}:\n{found}");
    }
    assert!(lab.sh("lab client-2", FETCH).contains("Hello from the lab"));
    is_confined(&lab);
    passes_on_files_and_statuses(&lab);
    repairs_drift(&lab);

    lab.sh("lab web", "touch /root/mine");
    let sockets = files_below(&lab.state().join("oci/ranges")).into_iter();
    sockets.filter(|it| it.ends_with("agent.sock")).for_each(|it| fs::remove_file(it).unwrap());
    let waiting =
        lab.command("exec lab web -- touch /root/mine").stderr(Stdio::piped()).spawn().unwrap();
    // It tries again every few milliseconds, and only a wait wakes it so often.
    eventually("a command waits for the agent", || wakes(waiting.id()) > 100);
    lab.ok("reset lab").tells("rebuilt");
    Ran::from(waiting.wait_with_output().unwrap()).exits(1);
    // It may have been turned away only because it looked while there was no container.
    let files = files_below(&lab.state().join("oci/ranges"));
    assert!(files.iter().any(|it| it.parent().unwrap().ends_with("episodes")));
    assert_eq!(lab.ok("status lab --json").json()["entered"], false);
    lab.sh("lab web", "test ! -e /root/mine");
    assert!(lab.sh("lab client-1", FETCH).contains("Hello from the lab"));

    lab.ok("destroy lab --yes");
    lab.assert_clean();
}

fn wakes(pid: u32) -> u32 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

fn is_confined(lab: &Lab) {
    let links = fs::read_to_string(format!("/proc/{}/net/dev", supervisor(lab))).unwrap();
    let routes = fs::read_to_string(format!("/proc/{}/net/route", supervisor(lab))).unwrap();
    assert!(!links.contains("eth") && routes.lines().count() <= 1, "{links}{routes}");

    assert_eq!(lab.sh("lab web", "grep CapEff /proc/self/status"), "CapEff:\t00000000a00435fb");
    lab.shell("lab web", "mount -t tmpfs none /mnt").exits(1);
    lab.shell("lab web", "touch /.plumbline/bin/other").exits(1).tells("Read-only");
    let limit = "cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max 2>/dev/null; true";
    assert_eq!(lab.sh("lab web", limit), "1024");
    lab.shell("lab client-1", "dd if=/dev/zero of=/dev/null bs=200M count=1").exits(137);
}

fn passes_on_files_and_statuses(lab: &Lab) {
    lab.run("exec lab web --user webmaster -- id -un").exits(0).prints("webmaster");
    lab.shell("lab web", "exit 7").exits(7);
    lab.write("sent.txt", "there and back");
    lab.ok("cp sent.txt lab:web:/tmp/sent.txt");
    lab.ok("cp lab:web:/tmp/sent.txt back.txt");
    assert_eq!(fs::read_to_string(lab.path("back.txt")).unwrap(), "there and back");
    lab.sh("lab web", "echo for the log >/proc/1/fd/1");
    eventually("the line is in the log", || lab.ok("logs lab web").stdout.contains("for the log"));
}

fn repairs_drift(lab: &Lab) {
    let started = lab.started("lab web");
    lab.sh("lab web", "echo defaced >/srv/www/index.html; ip address flush dev eth0");
    lab.sh("lab client-1", "touch /root/mine; ip link delete eth0");
    lab.shell("lab client-2", "poweroff");
    eventually("it is reported as stopped", || {
        lab.run("verify lab").exits(1).stdout.contains("stopped")
    });
    lab.run("exec lab client-2 -- true").exits(1).tells("client-2 is not running");
    lab.run("verify lab")
        .prints("web file /srv/www/index.html DIVERGED")
        .prints("client-1 NICs DIVERGED");
    lab.ok("apply lab.yaml --yes").tells("To repair");
    assert!(lab.sh("lab client-1", &format!("test -e /root/mine && {FETCH}")).contains("Hello"));
    assert_eq!(lab.started("lab web"), started);
}

#[test]
fn two_copies_share_their_addresses_and_nothing_else() {
    let lab = Lab::new();
    lab.write("a.yaml", PAIR);
    lab.write("b.yaml", PAIR.replace("text: first", "text: second"));
    std::thread::scope(|scope| {
        scope.spawn(|| lab.ok("apply a.yaml --range a"));
        scope.spawn(|| lab.ok("apply b.yaml --range b"));
    });
    assert_eq!([lab.sh("a db", FETCH), lab.sh("b db", FETCH)], ["first", "second"]);
    lab.ok("destroy a --yes");
    lab.ok("verify b");

    fs::remove_file(lab.state().join(plumbline_store::SqlStore::FILE)).unwrap();
    lab.ok("prune --dry-run").prints("container web");
    lab.ok("prune --yes --range b");
    lab.assert_clean();
}

#[test]
fn what_a_container_cannot_be_is_refused_before_any_effect() {
    let lab = Lab::new();
    let refusals = [
        (PAIR.replace("db: {type: compute", "db: {type: vm"), "unsupported-substrate"),
        (PAIR.replace("/srv/www/index.html", "/.plumbline/run/x"), "choose another path"),
        (PAIR.replace("db: {type: compute", "db: {source: nginx, type: compute"), "image add"),
    ];
    for (scenario, words) in refusals {
        lab.write("s.yaml", scenario);
        lab.run("apply s.yaml").exits(1).tells(words);
    }
    lab.write("s.yaml", PAIR);
    lab.run("apply s.yaml --socket missing.sock").exits(1).tells("no container engine answers");
    lab.run("apply s.yaml --mode generic").exits(2).tells("no other mode");
    assert!(!lab.state().join("oci").exists());
    lab.ok("doctor")
        .prints("podman ok")
        .prints("control groups ok")
        .prints("trial range ok")
        .prints("neighbour table")
        .prints("gc_thresh3");
    lab.run("doctor --socket missing.sock").exits(1).prints("container engine MISSING");
}

#[test]
fn a_pool_of_containers_gives_each_holder_a_clean_copy() {
    let lab = Lab::new();
    lab.write("s.yaml", PAIR);
    lab.ok("pool create warm s.yaml");
    for _ in 0..2 {
        let leased = lab.ok("pool lease warm").stdout;
        let (range, lease) = leased.trim().split_once(' ').unwrap();
        lab.ok(&format!("exec {range} web --lease {lease} -- mkdir /root/mine"));
        lab.ok(&format!("pool return warm {lease}"));
    }
    assert_eq!(lab.ok("pool status warm --json").json()["replaced"], serde_json::Value::Null);
    lab.ok("pool destroy warm --yes");
    assert!(traces(&lab.state()).iter().all(|it| it.ends_with(".authorization.key")));
}
