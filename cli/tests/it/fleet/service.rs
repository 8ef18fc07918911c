//! A fleet in good health.

use std::io::{Read, Write};
use std::net::TcpStream;

use nix::sys::signal::Signal;
use serde_json::json;

use super::cluster::{Cluster, SIMULATING, eventually};
use crate::user::PAIR;

const WORKERS: [&str; 2] = ["a", "b"];

/// Each worker has room for two copies of [`PAIR`].
fn small_fleet() -> Cluster {
    let fleet = Cluster::start();
    fleet.through("one", "apply pair.sdl.yaml").exits(1).tells("no host is reachable");
    WORKERS
        .into_iter()
        .for_each(|name| fleet.steady_worker(name, &format!("{SIMULATING} --memory-mib 600")));
    fleet
}

#[test]
fn ranges_go_where_there_is_room_and_no_secret_leaves_their_hosts() {
    let fleet = small_fleet();
    let apply =
        |range: &str| fleet.through("one", &format!("apply pair.sdl.yaml --yes --range {range}"));
    fleet.through("two", "plan pair.sdl.yaml").exits(0);
    assert_eq!([&fleet.host("a")["used_mib"], &fleet.host("b")["used_mib"]], [0, 0]);
    fleet.admin("hosts drain a").exits(0);
    fleet.admin("hosts drain nobody").exits(1).tells("there is no host");
    apply("r1").exits(0);
    apply("r2").exits(0);
    apply("r3").exits(1).tells("no room for `r3`, which needs 256 MiB");
    fleet
        .admin("hosts list")
        .exits(0)
        .prints("a draining 0 0 of 600")
        .prints("b ready 2 512 of 600");
    fleet.admin("hosts drain a --undo").exits(0);
    apply("r3").exits(0);
    assert_eq!(["r1", "r2", "r3"].map(|it| fleet.holders(&WORKERS, it)), [["b"], ["b"], ["a"]]);

    // A range grows only on its own host.
    fleet.user.write("pair.sdl.yaml", PAIR.replace("128 MiB", "256 MiB"));
    apply("r1").exits(1).tells("no room for `r1`, which needs 512 MiB");
    apply("r3").exits(0);
    for words in
        ["verify r1", "checkpoint r1", "reset r1", "restart r1 web", "snapshot r1", "audit"]
    {
        fleet.through("two", words).exits(0);
    }
    fleet.through("two", "restart r1 nothing").exits(1).tells("nothing");
    fleet.through("two", "list").exits(0).prints("r3 in-process (a simulation) verified");

    // So do its forks.
    fleet.through("two", "fork r1 f1").exits(1).tells("no room for these forks");
    fleet.through("one", "destroy r2 --yes").exits(0);
    fleet.through("two", "fork r1 r3").exits(1).tells("`r3` is on the host `a`");
    fleet.through("two", "fork r1 f1").exits(0);
    assert_eq!(fleet.holders(&WORKERS, "f1"), ["b"]);
    fleet.through("one", "reset f1 --instance web").exits(0);

    // A key that is sent again, to another replica, does not run its operation again.
    let restart = |replica, machine: &str| {
        let request = format!("POST /ranges/f1/instances/{machine}/restart");
        fleet.http(replica, &request, "Idempotency-Key: once\r\n")
    };
    let (first, second) = (restart("one", "web"), restart("two", "web"));
    assert_eq!((first.0, &first), (200, &second));
    assert_eq!(restart("two", "db").0, 409);
    assert_eq!(fleet.through("one", "status f1 --json").exits(0).json()["revision"], 3);

    let workflows = fleet.ask_temporal("workflow list --output json").exits(0).json();
    let show = |workflow: &serde_json::Value| {
        let id = workflow["execution"]["workflowId"].as_str().unwrap();
        let plain = format!("workflow show --detailed --workflow-id {id}");
        fleet.ask_temporal(&plain).exits(0).stdout
    };
    let histories: String = workflows.as_array().unwrap().iter().map(show).collect();
    assert!(histories.contains("range: r3"), "{histories}");
    let dump = fleet.database.dump();
    let hex = |text: &str| text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    for secret in ["correct-horse", &fleet.token] {
        assert!(
            !histories.contains(secret) && !dump.contains(secret) && !dump.contains(&hex(secret))
        );
    }

    fleet.signal("a", Signal::SIGTERM);
    assert_eq!(fleet.take("a").wait(), Some(0));
    assert_eq!(fleet.host("a")["reachable"], false);
}

#[test]
fn a_pool_spreads_over_the_hosts() {
    let fleet = small_fleet();
    fleet.through("one", "pool create class pair.sdl.yaml --size 5").exits(1).tells("no room");
    fleet.through("one", "pool create class pair.sdl.yaml --size 4").exits(0);
    assert_eq!(WORKERS.map(|name| fleet.host(name)["used_mib"].clone()), [512, 512]);
    let leases = ["one", "two", "one", "two"]
        .map(|replica| fleet.through(replica, "pool lease class --json").exits(0).json());
    let mut holders =
        leases.each_ref().map(|it| fleet.holders(&WORKERS, it["range"].as_str().unwrap()));
    holders.sort();
    assert_eq!(holders, [["a"], ["a"], ["b"], ["b"]]);
    fleet.through("one", "pool lease class --wait-seconds 0").exits(1);
    fleet.through("one", "pool destroy class --yes").exits(1).tells("has a lease");

    let lease = leases[3]["lease"].as_str().unwrap();
    assert_eq!(fleet.http("one", &format!("GET /pools/class/leases/{lease}/status"), "").0, 200);
    fleet.through("one", &format!("pool return class {lease}")).exits(0);
    assert_eq!(
        fleet.through("two", "pool lease class --json").exits(0).json()["range"],
        leases[3]["range"]
    );
    fleet.through("two", "pool destroy class --yes --force").exits(0);
    eventually("nothing is left", || fleet.through("one", "list --json").json() == json!([]));
}

#[test]
fn a_plan_for_containers_goes_to_the_host_that_has_or_has_saved_their_image() {
    let fleet = Cluster::start();
    let archive = crate::containers::archives::rootfs(&fleet.user, "app.tar");
    let mut add = fleet.on("small", "--backend oci image add app");
    crate::user::Ran::from(add.arg(archive).output().unwrap()).exits(0);
    fleet.steady_worker("large", "--backend oci --memory-mib 4000");
    fleet.steady_worker("small", "--backend oci --memory-mib 1000");
    fleet.user.write("app.yaml", "name: app\nnodes:\n  web: {type: compute, source: app}\n");
    fleet.through("one", "plan app.yaml").exits(0).prints("1 to create");

    fleet.through("one", "apply app.yaml").exits(0);
    fleet.through("two", "exec app web -- busybox touch /prepared").exits(0);
    fleet.through("two", "image save app web gold").exits(0);
    fleet.through("two", "destroy app --yes").exits(0);
    fleet.user.write("app.yaml", "name: copy\nnodes:\n  web: {type: compute, source: gold}\n");
    eventually("its host reports the image", || {
        fleet.through("one", "plan app.yaml").status == Some(0)
    });
    fleet.through("one", "apply app.yaml").exits(0);
    fleet.through("two", "exec copy web -- busybox ls /prepared").exits(0);
    fleet.through("two", "destroy copy --yes").exits(0);
}

#[test]
fn an_exercise_runs_on_its_ranges_host_and_any_replica_shows_it() {
    let fleet = Cluster::start();
    fleet.steady_worker("a", "--backend oci --memory-mib 1000");
    let drill = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/drill/drill.sdl.yaml");
    fleet.through("one", &format!("apply {drill}")).exits(0);
    fleet.through("two", "run drill --speed 15").exits(1).prints("1 of 3 objectives passed");
    fleet.through("one", "runs drill last --csv").exits(0).prints("plant-shell,applied on web");
    let snapshot = fleet.through("one", "snapshot drill").exits(0).json();
    let results = &snapshot["evaluation_results"];
    assert_eq!(results["evaluation.objective.keep-site-up"]["passed"], true, "{snapshot}");

    fleet.through("one", "run drill --detach").exits(0);
    fleet.through("two", "reset drill").exits(0);
    assert_eq!(fleet.through("one", "runs drill --json").json()[0]["state"], "superseded");
    fleet.through("two", "destroy drill --yes").exits(0);
}

#[test]
fn a_class_spreads_over_the_hosts_and_its_terminals_pass_any_replica() {
    let fleet = Cluster::start();
    WORKERS
        .into_iter()
        .for_each(|name| fleet.steady_worker(name, "--backend oci --memory-mib 300"));
    let create = "class create net pair.sdl.yaml --roster roster.csv --instance web";
    fleet.user.write("roster.csv", "name\nAda\nAlan\nGrace\n");
    fleet.through("one", create).exits(1).tells("room for 2 ranges");
    fleet.user.write("roster.csv", "name\nAda\nAlan\n");
    let links = fleet.through("one", create).exits(0).stdout;
    assert_eq!(WORKERS.map(|name| fleet.host(name)["used_mib"].clone()), [256, 256]);
    let token = links.rsplit_once('#').unwrap().1.trim();
    crate::tty::is_a_whole_terminal(
        fleet.client("two", "shell net-02 web").env("PLUMBLINE_TOKEN", token),
    );

    fleet.through("one", "exec net-01 web -- touch /work").exits(0);
    fleet.through("one", "class stop net").exits(0);
    fleet.through("two", "class list").exits(0).prints("net net-01 stopped Ada");
    fleet.through("two", "verify --every-range").exits(0);
    fleet.through("two", "class start net").exits(0);
    fleet.through("one", "class collect net web:/work handed-in --seat ada").exits(0);

    let mut socket = TcpStream::connect(&fleet.url("two")["http://".len()..]).unwrap();
    let handshake = format!(
        "GET /ranges/net-02/instances/web/terminal?rows=24&columns=80 HTTP/1.1\r\nHost: fleet\r\n\
         Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
         Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
         Sec-WebSocket-Protocol: plumbline.terminal, bearer.{token}\r\n\r\n"
    );
    socket.write_all(handshake.as_bytes()).unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 101");
    // A binary message, with a mask that changes nothing.
    socket.write_all(b"\x82\x87\0\0\0\0exit 7\r").unwrap();
    let mut heard = Vec::new();
    socket.read_to_end(&mut heard).unwrap();
    assert!(String::from_utf8_lossy(&heard).contains(r#"{"exit":7}"#), "{heard:?}");
    fleet.through("two", "class destroy net --yes").exits(0);
}
