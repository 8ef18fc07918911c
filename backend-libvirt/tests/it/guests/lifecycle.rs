//! A range from its first apply to its end.

use std::fs;

use plumbline_runtime::{Progress, Stage};
use serde_json::json;

use crate::lab::{Lab, eventually, name, says, scenario};

#[test]
fn a_range_comes_up_in_order_stays_as_it_is_and_leaves_nothing() {
    let lab = Lab::new();
    let mut web = scenario(&["client", "web"]);
    // Not a whole number of MiB, and in a unit that libvirt rewrites.
    web["nodes"]["web"]["resources"] = json!({"ram": "1 GB", "cpu": 2});
    web["nodes"]["web"]["services"] = json!([{"name": "http", "port": 80}]);
    web["infrastructure"]["client"]["dependencies"] = json!(["web"]);
    web["content"]["page"] =
        json!({"type": "file", "target": "web", "path": "/srv/www/index.html", "text": "hello"});
    lab.apply(&web);

    let progress = lab.progress();
    let at =
        |who, stage| progress.iter().position(|it| *it == Progress::Instance(name(who), stage));
    assert!(at("web", Stage::Ready).unwrap() < at("client", Stage::Booting).unwrap());
    let accelerator =
        |it: &&Progress| matches!(it, Progress::Message(m) if m.starts_with("guests "));
    assert_eq!(progress.iter().filter(accelerator).count(), 1);
    assert_eq!(lab.sh("client", "wget -qO- http://web/"), "hello");
    assert_eq!(lab.try_sh("client", "exit 7").unwrap().0, 7);

    let processes = lab.processes();
    let qemu: Vec<_> = processes.iter().filter(|it| it.command.contains("qemu-system")).collect();
    assert_eq!(qemu.iter().map(|it| it.uid).collect::<Vec<_>>(), [lab.uid(); 2]);
    assert_ne!(lab.uid(), 0);
    let descriptor = |fd| fs::read_link(format!("/proc/{}/fd/{fd}", lab.supervisor().pid)).unwrap();
    assert!(descriptor(0).ends_with("null") && descriptor(1).ends_with("daemon.log"));

    let boots = [lab.boot_id("client"), lab.boot_id("web")];
    lab.apply(&web);
    assert_eq!(lab.booted(), [""; 0]);
    assert_eq!([lab.boot_id("client"), lab.boot_id("web")], boots);

    lab.destroy();
    lab.assert_clean(&processes);
}

#[test]
fn a_reboot_keeps_the_machine_and_a_power_off_is_seen_and_repaired() {
    let mut lab = Lab::new();
    let mut one = scenario(&["box"]);
    one["content"]["motd"] = json!({"type": "file", "target": "box", "path": "/motd", "text": "a"});
    lab.apply(&one);
    let processes = lab.processes();
    let first = lab.boot_id("box");

    let _ = lab.try_sh("box", "echo kept >/note; reboot");
    let boot_id = || lab.try_sh("box", "cat /proc/sys/kernel/random/boot_id");
    eventually("a new boot", || boot_id().is_ok_and(|(code, id)| code == 0 && id != first));
    assert_eq!((lab.drift(), lab.processes()), (String::new(), processes));

    let _ = lab.try_sh("box", "echo b >/motd; poweroff");
    eventually("it is off", || lab.try_sh("box", ":").is_err_and(|it| it.contains("not running")));
    says(&lab.drift(), "box machine: stopped");
    lab.options.no_repair = true;
    lab.apply(&one);
    assert_eq!(lab.booted(), [""; 0]);
    lab.options.no_repair = false;
    lab.apply(&one);
    assert_eq!(lab.sh("box", "cat /note /motd"), "kept\nb", "a start places nothing anew");
    lab.apply(&one);
    assert_eq!(lab.sh("box", "cat /note /motd"), "kept\na");

    // But for what no start keeps.
    one["content"]["hint"] =
        json!({"type": "file", "target": "box", "path": "/run/hint", "text": "h"});
    lab.apply(&one);
    let _ = lab.try_sh("box", "poweroff");
    eventually("it is off", || lab.try_sh("box", ":").is_err_and(|it| it.contains("not running")));
    lab.apply(&one);
    assert_eq!(lab.drift(), "");
}

#[test]
fn rules_are_proven_by_connections_and_their_loss_is_seen() {
    let lab = Lab::new();
    let mut closed = scenario(&["client", "server"]);
    closed["nodes"]["server"]["services"] = json!([{"name": "open", "port": 22}]);
    closed["infrastructure"]["server"]["acls"] =
        json!([{"direction": "in", "protocol": "tcp", "ports": [23], "action": "deny"}]);
    lab.apply(&closed);

    let files = lab.files("libvirt/ranges");
    let namespace = files.iter().find(|file| file.ends_with("netns")).unwrap();
    let mut nsenter = std::process::Command::new("nsenter");
    nsenter.arg(format!("--net={}", namespace.display())).args(["nft", "flush", "ruleset"]);
    assert!(nsenter.status().unwrap().success());
    let drift = lab.drift();
    assert!(drift.lines().any(|it| it.contains("connection") && it.ends_with("passes")), "{drift}");
    lab.apply(&closed);
    assert_eq!((lab.booted().len(), lab.drift()), (0, String::new()));
}
