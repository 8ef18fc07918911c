//! The daemon's life: shared, crashed, gone with its host, or somebody else's.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use serde_json::json;

use crate::lab::{Lab, Process, processes, says, scenario};

fn libvirtd(lab: &Lab) -> Process {
    let is_daemon = |it: &Process| it.command.split(' ').next().unwrap().ends_with("libvirtd");
    lab.processes().into_iter().find(is_daemon).unwrap()
}

#[test]
fn copies_of_one_scenario_run_at_once_and_the_daemon_ends_with_the_last() {
    let first = Lab::new();
    let second = first.beside("second");
    let elsewhere = Lab::new();
    let labs = [&first, &second, &elsewhere];
    std::thread::scope(|scope| {
        labs.iter().for_each(|lab| drop(scope.spawn(|| lab.apply(&scenario(&["box"])))));
    });
    let [a, b, c] = labs
        .map(|lab| (lab.sh("box", "ip -4 -o addr | grep -o '10[.0-9]*/24'"), lab.boot_id("box")));
    assert!(a.0 == b.0 && b.0 == c.0 && a.1 != b.1 && b.1 != c.1, "{a:?} {b:?} {c:?}");
    let shared = first.processes();
    let users: Vec<_> = shared.iter().filter(|it| it.command.contains("guest=")).collect();
    assert_ne!(users[0].uid, users[1].uid);

    first.destroy();
    assert_eq!(second.boot_id("box"), b.1);
    second.destroy();
    first.assert_clean(&shared);
    assert_eq!(elsewhere.drift(), "");
}

#[test]
fn guests_outlive_a_crash_of_the_daemon() {
    let lab = Lab::new();
    let one = scenario(&["box"]);
    lab.apply(&one);
    let boot = lab.boot_id("box");
    libvirtd(&lab).kill();
    assert_eq!(lab.drift(), "");
    lab.apply(&one);
    assert_eq!(lab.boot_id("box"), boot);
}

#[test]
fn a_machine_starts_although_its_last_tap_lingers() {
    let lab = Lab::new();
    let one = scenario(&["box"]);
    lab.apply(&one);
    let daemon = lab.supervisor().pid;
    let status = fs::read_dir(format!("/proc/{daemon}/root/run/libvirt/qemu")).unwrap();
    let mut status = status.map(|entry| entry.unwrap().path());
    let status = status.find(|file| file.extension().is_some_and(|it| it == "xml")).unwrap();
    let xml = fs::read_to_string(&status).unwrap();
    let tap = xml.split('\'').find(|word| word.len() == 14 && word.starts_with("pl")).unwrap();
    lab.processes().iter().find(|it| it.command.contains("guest=")).unwrap().kill();
    crate::lab::eventually("libvirt forgets the domain", || !status.exists());

    let mut make = std::process::Command::new("nsenter");
    make.arg(format!("--net=/proc/{daemon}/ns/net"));
    assert!(make.args(["ip", "tuntap", "add", tap, "mode", "tap"]).status().unwrap().success());
    lab.apply(&one);
    assert_eq!((lab.booted(), lab.drift()), (vec!["box".to_owned()], String::new()));
}

/// Ends the range's processes and drops its mount, and leaves its files.
fn restart_host(lab: &Lab) {
    let supervisor = lab.supervisor();
    let all = lab.processes();
    all.iter().filter(|it| it.namespace != supervisor.namespace).for_each(Process::kill);
    supervisor.kill();
    crate::lab::eventually("its guests end", || !processes().iter().any(|it| all.contains(it)));
    let mount = lab.files("libvirt").into_iter().find(|file| file.ends_with("netns")).unwrap();
    nix::mount::umount2(&mount, nix::mount::MntFlags::MNT_DETACH).unwrap();
}

#[test]
fn after_a_restart_of_the_host_both_apply_and_destroy_work() {
    let lab = Lab::new();
    let one = scenario(&["box"]);
    lab.apply(&one);
    lab.sh("box", "echo kept >/note; sync");
    restart_host(&lab);
    says(&lab.drift(), "box machine: stopped");
    lab.apply(&one);
    assert_eq!(lab.sh("box", "cat /note"), "kept");

    restart_host(&lab);
    lab.destroy();
    lab.assert_clean(&[]);
}

#[test]
fn a_range_runs_on_a_system_libvirt_and_leaves_its_other_domains_alone() {
    // Another state folder's daemon stands in for the system's: it has namespaces of its own, and a
    // guest that is not ours. It hides /run and /var/lib, and sees the temporary folder as we do.
    let owner = Lab::new();
    owner.apply(&scenario(&["theirs"]));
    let socket = format!("/proc/{}/root/run/libvirt/libvirt-sock", owner.supervisor().pid);
    let home = Arc::new(tempfile::tempdir_in("/var/tmp").unwrap());
    let mut lab = Lab::at(home.path().join("s"), Arc::clone(&home), "lab");
    lab.config().connect = Some(format!("qemu+unix:///system?socket={socket}"));
    let mut two = scenario(&["box"]);
    two["infrastructure"]["box"]["count"] = json!(2);

    fs::set_permissions(&*home, fs::Permissions::from_mode(0o700)).unwrap();
    says(&lab.try_apply(&two).unwrap_err(), "QEMU's user cannot enter");
    fs::set_permissions(&*home, fs::Permissions::from_mode(0o755)).unwrap();
    fs::set_permissions(&lab.state, fs::Permissions::from_mode(0o755)).unwrap();
    lab.apply(&two);
    lab.checkpoint();
    lab.sh("box-1", "touch /later");
    lab.reset();
    lab.sh("box-1", "test ! -e /later && ping -c 1 -W 60 box-2");
    assert!(!lab.state.join("libvirt/daemon.json").exists());

    let connect = lab.config().connect.take();
    says(&lab.try_apply(&two).unwrap_err(), "cannot move");
    lab.config().connect = connect;
    let ours: Vec<_> = processes().into_iter().filter(|it| it.uid == lab.uid()).collect();
    lab.destroy();
    lab.assert_clean(&ours);
    assert_eq!(owner.drift(), "");
}
