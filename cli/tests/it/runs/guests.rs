//! A run on a virtual machine.

use super::{Drill, Running, named, recorded};
use crate::user::User;

#[test]
fn a_run_leaves_room_for_exec_and_verify_and_a_defender_changes_its_score() {
    let user = User::on_libvirt();
    let mut drill = Drill::patient(&user);
    // More than the machine has ports for.
    for index in 0..7 {
        drill.check(&format!("slow-{index}"), "sleep 1");
    }
    drill.write(&user);
    user.ok("apply drill.sdl.yaml");

    let run = Running::start(&user, user.command("run drill --json")).until_it_waits();
    user.ok("verify drill");
    assert_eq!(user.ok("runs drill --json").json()[0]["entered"], false);
    user.shell("drill pc", "touch /tmp/done").exits(0);
    let result = run.ends().exits(0).json();
    assert_eq!(named(&result, "injects", "count")["state"], "applied");
    assert_eq!(result["entered"], true);
    assert_eq!(user.shell("drill pc", "cat /tmp/starts").stdout, "alice\n");
    assert_eq!(recorded(&user.ok("snapshot drill"), "done")["passed"], true);
}
