//! Containers that are stopped overnight.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::containers::archives::{self, ALL_PROGRAMS};
use crate::containers::{Lab, eventually, supervisor, traces};

/// Each service notes its start and its end on the volume. `app` fails if a user has broken it.
const SHOP: &str = r#"
name: shop
services:
  db:
    image: app
    command: ["trap 'echo db down >> /log/all; exit' TERM; echo db up >> /log/all; touch /dev/shm/up; sleep 9999 & wait"]
    healthcheck: {test: [CMD, test, -e, /dev/shm/up], interval: 200ms, retries: 600}
    volumes: ["log:/log"]
  app:
    image: app
    command: ["test ! -e /broken || exit 1; trap 'echo app down >> /log/all; exit' TERM; echo app up >> /log/all; sleep 9999 & wait"]
    depends_on: {db: {condition: service_healthy}}
    volumes: ["log:/log"]
    ports: [80]
volumes: {log: {}}
"#;

#[test]
fn a_stopped_range_holds_no_process_and_starts_in_order_with_its_files() {
    let lab = Lab::new();
    archives::add_changed(
        &lab,
        "app",
        ALL_PROGRAMS,
        json!({"Entrypoint": ["sh", "-c"], "Env": ["PATH=/bin"]}),
    );
    lab.write("compose.yaml", SHOP);
    let ports = lab.ok("apply --json").json()["ports"].clone();
    lab.sh("shop db", "echo mine > /work");
    lab.ok("stop shop").prints("`shop` is stopped");
    let state = lab.state().display().to_string();
    let mut left = traces(&lab.state());
    left.retain(|trace| !trace.starts_with(&state));
    assert_eq!(left, Vec::<String>::new());
    lab.run("exec shop db -- true").exits(1).tells("hint: run `plumbline start shop`");

    // The end of the last range that runs must not take the stopped one's containers with it.
    lab.write("other.yaml", "name: other\nnodes: {pc: {type: compute}}");
    lab.ok("apply other.yaml");
    lab.ok("destroy other --yes");
    lab.ok("prune --yes");
    lab.ok("verify shop");
    let started = lab.ok("start shop --json").json();
    assert_eq!(started["ok"], true);
    assert_eq!(started["ports"], ports);
    let log = "db up\napp up\napp down\ndb down\ndb up\napp up";
    assert_eq!(lab.sh("shop db", "cat /work /log/all"), format!("mine\n{log}"));

    lab.sh("shop app", "touch /broken");
    lab.ok("stop shop app").prints("Stopped: app");
    lab.ok("verify shop --all").prints("app is stopped");
    lab.ok("start shop app").tells("app is up, but").prints("has drifted");
    lab.sh("shop app", "rm /broken");

    kill(Pid::from_raw(supervisor(&lab)), Signal::SIGKILL).unwrap();
    eventually("the machines are off", || lab.run("exec shop db -- true").status == Some(1));
    lab.ok("start shop").prints("is as planned");
    assert_eq!(lab.sh("shop db", "cat /work"), "mine");
    lab.ok("stop shop");
    lab.ok("destroy shop --yes");
    lab.ok("prune --yes --all-volumes");
    lab.assert_clean();
}
