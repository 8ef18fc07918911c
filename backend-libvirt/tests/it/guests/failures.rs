//! Guests that do not come up, and what is left afterwards.

use std::num::NonZero;

use serde_json::json;

use crate::lab::{Lab, eventually, says, scenario};

/// Boot code that gives up (`int 0x18`), and boot code that halts for ever (`cli; hlt; jmp`).
const GIVES_UP: &[u8] = b"\xcd\x18";
const HANGS: &[u8] = b"\xfa\xf4\xeb\xfd";

#[test]
fn when_the_second_of_three_fails_nothing_is_left_and_a_retry_works() {
    let lab = Lab::new();
    let mut three = scenario(&["a", "b", "c"]);
    lab.add_image("broken", GIVES_UP);
    three["infrastructure"]["b"]["dependencies"] = json!(["a"]);
    three["infrastructure"]["c"]["dependencies"] = json!(["b"]);
    let consumer = json!({"node": "a", "mount_destination": "/data", "access_mode": "read_write"});
    three["persistent_volumes"]["data"] =
        json!({"lifecycle": "retain", "access_mode": "read_write_once", "consumers": [consumer]});
    three["nodes"]["b"]["source"] = json!("broken");

    let failure = lab.try_apply(&three).unwrap_err();
    says(&failure, "cannot bring up b: its disk does not boot by BIOS");
    says(&failure, "No bootable device");
    assert_eq!(lab.booted(), ["a", "b"]);
    lab.assert_clean(&[]);

    lab.apply(&scenario(&["b"]));
    let processes = lab.processes();
    lab.destroy();
    lab.assert_clean(&processes);
}

#[test]
fn a_guest_that_never_answers_fails_at_the_deadline_and_can_be_kept() {
    let mut lab = Lab::new();
    let mut mute = scenario(&["mute"]);
    lab.add_image("hangs", HANGS);
    mute["nodes"]["mute"]["source"] = json!("hangs");
    lab.config().boot_deadline_seconds = NonZero::new(2);
    lab.options.keep_failed = true;
    let failure = lab.try_apply(&mute).unwrap_err();
    says(&failure, "did not answer within 2 s");
    says(&failure, "its console");
    says(&failure, "(fix: Some(SetBootDeadline))");

    let refusal = lab.images().remove("hangs").unwrap_err().to_string();
    says(&refusal, "in use by range lab");
    let processes = lab.processes();
    lab.destroy();
    lab.assert_clean(&processes);
    lab.images().remove("hangs").unwrap();
}

/// Applies a node that hangs, calls `interfere` once its QEMU runs, and returns the failure.
fn interrupted(interfere: impl FnOnce(&Lab, &crate::lab::Process) + Send) -> String {
    let lab = Lab::new();
    let mut mute = scenario(&["mute"]);
    lab.add_image("hangs", HANGS);
    mute["nodes"]["mute"]["source"] = json!("hangs");
    let console = || lab.files("libvirt").into_iter().find(|it| it.ends_with("console.log"));
    std::thread::scope(|scope| {
        let apply = scope.spawn(|| lab.try_apply(&mute));
        let says_something = |log: std::path::PathBuf| log.metadata().is_ok_and(|it| it.len() > 0);
        eventually("the firmware speaks", || console().is_some_and(says_something));
        let processes = lab.processes();
        interfere(&lab, processes.iter().find(|it| it.command.contains("guest=")).unwrap());
        let failure = apply.join().unwrap().unwrap_err();
        lab.assert_clean(&processes);
        failure
    })
}

#[test]
fn a_machine_that_dies_while_booting_is_noticed_before_the_deadline() {
    says(&interrupted(|_, qemu| qemu.kill()), "its machine stopped; its console ends:");
}

#[test]
fn a_cancelled_apply_stops_and_leaves_nothing() {
    says(&interrupted(|lab, _| lab.monitor.cancel()), "cancelled");
}

#[test]
fn a_failed_image_change_brings_the_old_disk_back_even_if_it_was_never_settled() {
    let mut lab = Lab::new();
    let good = scenario(&["box"]);
    lab.add_image("broken", GIVES_UP);
    lab.apply(&good);
    lab.sh("box", "echo precious >/note");
    let mut bad = good.clone();
    bad["nodes"]["box"]["source"] = json!("broken");
    says(&lab.try_apply(&bad).unwrap_err(), "cannot bring up box");
    assert_eq!((lab.sh("box", "cat /note"), lab.drift()), ("precious".into(), String::new()));

    // Short, because each look at the broken guest waits for it.
    lab.config().boot_deadline_seconds = NonZero::new(1);
    lab.options.keep_failed = true;
    lab.try_apply(&bad).unwrap_err();
    lab.try_apply(&bad).unwrap_err();
    says(&lab.drift(), "box image: sha256:");
    lab.processes().iter().find(|it| it.command.contains("guest=")).unwrap().kill();
    lab.config().boot_deadline_seconds = None;
    lab.apply(&good);
    assert_eq!(lab.sh("box", "cat /note"), "precious");
    lab.images().remove("broken").unwrap();
}
