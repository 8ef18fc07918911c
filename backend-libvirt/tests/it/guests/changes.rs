//! What each kind of change costs, and what it spares.

use plumbline_projection::Impact;
use serde_json::{Value, json};

use crate::lab::{Lab, scenario};

fn disks(lab: &Lab) -> usize {
    lab.files("libvirt").iter().filter(|file| file.ends_with("root.qcow2")).count()
}

#[test]
fn a_file_changes_in_place_and_hardware_by_a_restart_that_keeps_the_disk() {
    let lab = Lab::new();
    let mut two = scenario(&["a", "b"]);
    lab.apply(&two);
    let neighbour = lab.boot_id("a");
    lab.sh("b", "echo unsynced >/note");

    two["content"]["motd"] = json!({"type": "file", "target": "b", "path": "/motd", "text": "new"});
    two["accounts"]["alice"] = json!({"username": "alice", "node": "b"});
    lab.apply(&two);
    assert_eq!(lab.booted(), [""; 0]);

    two["nodes"]["b"]["resources"] = json!({"ram": "192 MiB", "cpu": 2});
    two["nodes"]["wan"] = json!({"type": "switch"});
    two["infrastructure"]["wan"] =
        json!({"properties": {"cidr": "10.2.0.0/24", "gateway": "10.2.0.1"}});
    two["infrastructure"]["b"]["links"] = json!(["lan", "wan"]);
    lab.apply(&two);
    assert_eq!(lab.booted(), ["b"]);
    assert_eq!(lab.sh("b", "cat /note; nproc"), "unsynced\n2");
    assert_eq!(lab.boot_id("a"), neighbour);

    lab.apply(&scenario(&["a"]));
    assert_eq!((disks(&lab), lab.boot_id("a")), (1, neighbour));
}

#[test]
fn replacing_the_middle_of_a_chain_keeps_its_neighbours_and_their_links() {
    let lab = Lab::new();
    let mut chain = scenario(&["a", "b", "c"]);
    chain["nodes"]["wan"] = json!({"type": "switch"});
    chain["infrastructure"]["wan"] =
        json!({"properties": {"cidr": "10.2.0.0/24", "gateway": "10.2.0.1"}});
    chain["infrastructure"]["b"]["links"] = json!(["lan", "wan"]);
    chain["infrastructure"]["c"]["links"] = json!(["wan"]);
    lab.apply(&chain);
    let ends = [lab.boot_id("a"), lab.boot_id("c")];
    let middle = lab.boot_id("b");
    lab.sh("b", "touch /note");

    lab.renew("b", Impact::Restart);
    assert_ne!(lab.boot_id("b"), middle);
    lab.sh("b", "test -e /note");

    lab.renew("b", Impact::Replace);
    lab.sh("b", "test ! -e /note");
    lab.sh("a", "ping -c 1 -W 60 b");
    lab.sh("c", "ping -c 1 -W 60 b");
    assert_eq!(([lab.boot_id("a"), lab.boot_id("c")], disks(&lab)), (ends, 3));
}

fn with_volumes(node: &str) -> Value {
    let volume = |lifecycle: &str, path: &str| {
        let consumer =
            json!({"node": node, "mount_destination": path, "access_mode": "read_write"});
        json!({"lifecycle": lifecycle, "access_mode": "read_write_once", "consumers": [consumer]})
    };
    let mut scenario = scenario(&[node]);
    scenario["persistent_volumes"] = json!({"kept": volume("retain", "/kept"), "scratch": volume("ephemeral", "/scratch"),
            "full": volume("ephemeral", "/usr"), "open": volume("ephemeral", "/var/tmp")});
    scenario
}

#[test]
fn volumes_outlive_their_node_and_a_retained_one_its_range() {
    let lab = Lab::new();
    lab.apply(&with_volumes("old"));
    let new = "ls -A /kept; stat -c %a /kept /var/tmp; readlink /usr/bin; ls /usr/local; rmdir /usr/local/bin";
    assert_eq!(lab.sh("old", new), "755\n1777\n../bin\nbin");
    lab.sh("old", "echo one >/kept/file; echo two >/scratch/file");
    lab.apply(&with_volumes("new"));
    assert_eq!(lab.sh("new", "cat /kept/file /scratch/file; echo three >>/kept/file"), "one\ntwo");
    assert_eq!(lab.sh("new", "ls /usr/local"), "", "a volume is filled only once");

    lab.destroy();
    assert_eq!(lab.files("libvirt").iter().filter(|it| it.ends_with("disk.qcow2")).count(), 1);
    lab.apply(&with_volumes("new"));
    assert_eq!(lab.sh("new", "cat /kept/file; test ! -e /scratch/file"), "one\nthree");
}
