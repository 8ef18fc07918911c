//! A hundred ranges and a real guest, while replicas and workers are killed, paused and cut off.

use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::signal::Signal;
use serde_json::json;

use super::cluster::{Cluster, SIMULATING, eventually};
use crate::user::{Ran, files_below};

const WORKERS: [&str; 3] = ["a", "b", "c"];
const RANGES: usize = 100;
const CLIENTS: usize = 8;

const GUEST: &str =
    "name: guest\nnodes:\n  web: {type: compute, resources: {ram: 128 MiB, cpu: 1}}\n";

fn start_worker(fleet: &Cluster, name: &str) {
    fleet.worker(name, &format!("{SIMULATING} --memory-mib 65536 --simulated-boot-ms 300"));
}

/// Has clients run `words` for each range, again through the other replica until it works, while `faults` runs.
///
/// `faults` is given a function that waits until that many ranges are done.
fn for_each_range(fleet: &Cluster, words: &str, faults: impl FnOnce(&dyn Fn(usize))) {
    let (next, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let client = || {
        while let number @ ..RANGES = next.fetch_add(1, Ordering::SeqCst) {
            let mut replicas = ["one", "two"].into_iter().cycle().skip(number);
            eventually(&format!("{words} r{number}"), || {
                let ran = fleet.through(replicas.next().unwrap(), &format!("{words} r{number}"));
                eprint!("{}", if ran.status == Some(0) { "" } else { &ran.stderr });
                ran.status == Some(0)
            });
            done.fetch_add(1, Ordering::SeqCst);
        }
    };
    std::thread::scope(|scope| {
        (0..CLIENTS).for_each(|_| drop(scope.spawn(client)));
        faults(&|count| eventually("the clients go on", || done.load(Ordering::SeqCst) >= count));
    });
}

fn havoc(fleet: &Cluster, until: &dyn Fn(usize)) {
    until(10);
    fleet.replica("one");
    until(20);
    start_worker(fleet, "c");
    until(35);
    fleet.signal("a", Signal::SIGSTOP);
    fleet.signal("two", Signal::SIGSTOP);
    fleet.connect("b", false);
    fleet.until_reachable("a", false);
    fleet.until_reachable("b", false);
    fleet.signal("a", Signal::SIGCONT);
    fleet.signal("two", Signal::SIGCONT);
    fleet.connect("b", true);
    until(70);
    fleet.connect("one", false);
    start_worker(fleet, "a");
    fleet.connect("one", true);
    fleet.replica("two");
}

#[test]
fn each_range_exists_exactly_once_and_then_nothing_is_left() {
    let fleet = Cluster::start();
    // The host with most room has no image, so only the range that needs none goes there.
    fleet.worker("c", "--backend libvirt --memory-mib 99999");
    start_worker(&fleet, "a");
    start_worker(&fleet, "b");
    fleet.user.write("guest.sdl.yaml", GUEST);
    fleet
        .user
        .write("image.sdl.yaml", GUEST.replace("compute,", "compute, os: linux, source: debian,"));
    fleet.through("two", "apply image.sdl.yaml --range image").exits(0);
    assert_eq!(fleet.holders(&WORKERS, "image").len(), 1);
    fleet.through("one", "apply guest.sdl.yaml").exits(0).tells("web");
    assert_eq!(fleet.host("c")["ranges"], json!(["guest"]));
    fleet.user.write("note", "kept through it all");
    fleet.through("two", "cp note guest:web:/note").exits(0);

    start_worker(&fleet, "c");
    for_each_range(&fleet, "apply pair.sdl.yaml --yes --range", |until| havoc(&fleet, until));
    WORKERS.into_iter().for_each(|name| fleet.until_reachable(name, true));
    eventually("every order ends", || {
        fleet.database.sql("SELECT count(*) FROM orders WHERE ended IS NULL") == "0"
    });
    let placed = WORKERS.map(|name| fleet.host(name)["ranges"].as_array().unwrap().clone());
    assert!(placed.iter().all(|ranges| ranges.len() > 10), "{placed:?}");
    for range in (0..RANGES).map(|number| format!("r{number}")) {
        let recorded = WORKERS.iter().zip(&placed).filter(|(_, all)| all.contains(&json!(range)));
        let recorded: Vec<_> = recorded.map(|(name, _)| *name).collect();
        assert_eq!((recorded.len(), fleet.holders(&WORKERS, &range)), (1, recorded), "{range}");
    }
    let listed = fleet.through("one", "list --json").exits(0).json();
    let verified = listed.as_array().unwrap().iter().filter(|range| range["state"] == "verified");
    assert_eq!(verified.count(), RANGES + 2, "{listed:#}");

    let mut exec = fleet.client("one", "exec guest web -- cat /note -");
    let input = std::fs::File::open(fleet.user.path("guest.sdl.yaml")).unwrap();
    let ran = Ran::from(exec.stdin(input).output().unwrap()).exits(0);
    assert_eq!(ran.stdout, format!("kept through it all{GUEST}"));
    for words in
        ["cp guest:web:/note back", "verify guest", "destroy guest --yes", "destroy image --yes"]
    {
        fleet.through("two", words).exits(0);
    }

    for_each_range(&fleet, "destroy --yes", |until| {
        until(30);
        start_worker(&fleet, "b");
        fleet.replica("one");
    });
    eventually("no range is left", || fleet.through("two", "list --json").json() == json!([]));
    for name in WORKERS {
        assert_eq!(fleet.host(name)["used_mib"], 0);
        let folders = ["simulation", "inputs", "libvirt/ranges"].iter();
        let mut left: Vec<_> =
            folders.flat_map(|it| files_below(&fleet.user.path(name).join(it))).collect();
        left.retain(|file| !file.ends_with(".authorization.key"));
        assert!(left.is_empty(), "{left:?}");
        Ran::from(fleet.on(name, "prune").output().unwrap()).exits(0).tells("nothing is left over");
    }
}
