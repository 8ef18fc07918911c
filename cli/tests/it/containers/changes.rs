//! What a container keeps through a change, a restart and the loss of its engine.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::{Lab, eventually, supervisor};

fn scenario() -> Value {
    let consumer =
        |node, mode| json!({"node": node, "mount_destination": "/the data", "access_mode": mode});
    let node = json!({"type": "compute", "resources": {"ram": "64 MiB", "cpu": 1}});
    json!({
        "name": "lab",
        "nodes": {"lan": {"type": "switch"}, "six": {"type": "switch"}, "a": node, "b": node},
        "infrastructure": {
            "lan": {"properties": {"cidr": "10.1.0.0/24", "gateway": "10.1.0.1"}},
            "six": {"properties": {"cidr": "fd00:1::/64", "gateway": "fd00:1::1"}},
            "a": {"links": ["lan"]},
            "b": {"links": ["lan", "six"]},
        },
        "content": {"name": {"type": "file", "target": "b", "path": "/etc/hostname", "text": "mine"}},
        "persistent_volumes": {"data": {
            "lifecycle": "ephemeral",
            "access_mode": "read_write_many",
            "consumers": [consumer("a", "read_write"), consumer("b", "read_only")],
        }},
    })
}

#[test]
fn files_outlive_all_but_a_replacement_and_volumes_all_but_a_reset() {
    let (lab, mut scenario) = (Lab::new(), scenario());
    let apply = |scenario: &Value| {
        lab.write("s.yaml", scenario.to_string());
        lab.ok("apply s.yaml --yes --all")
    };
    apply(&scenario);
    lab.sh("lab a", "echo own >/root/note; echo shared >'/the data/note'");
    lab.shell("lab b", "cat '/the data/note'; touch '/the data/other'").exits(1).prints("shared");
    let (both, untouched) = ("cat /root/note '/the data/note'", lab.started("lab b"));

    for (ram, cpu) in [("96 MiB", 1), ("80 MiB", 2)] {
        scenario["nodes"]["a"]["resources"] = json!({"ram": ram, "cpu": cpu});
        scenario["infrastructure"]["a"]["links"] = json!(["lan", "six"]);
        apply(&scenario).prints(&format!("a RAM inside verified guest {ram}"));
        assert_eq!(lab.sh("lab a", both), "own\nshared");
    }
    lab.sh("lab a", "ping -c1 -W30 -6 b");
    assert_eq!(lab.started("lab b"), untouched);

    kill(Pid::from_raw(supervisor(&lab)), Signal::SIGKILL).unwrap();
    eventually("all is reported as stopped", || {
        lab.run("verify lab").stdout.matches("stopped").count() >= 2
    });
    apply(&scenario);
    assert_eq!(lab.sh("lab a", both), "own\nshared");

    lab.ok("replace lab a --yes");
    lab.shell("lab a", both).exits(1).prints("shared");
    lab.ok("reset lab");
    assert_eq!(lab.sh("lab a", "ls '/the data'"), "");

    kill(Pid::from_raw(supervisor(&lab)), Signal::SIGKILL).unwrap();
    eventually("it no longer verifies", || lab.run("verify lab").status == Some(1));
    lab.ok("destroy lab --yes");
    lab.assert_clean();
}
