//! The example, from its first apply to its end.

use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::{SOLO, host_network, traces};
use crate::user::{Ran, User};

#[test]
fn the_example_is_built_verified_repaired_and_removed() {
    let (user, host) = (User::on_libvirt(), host_network());
    user.write("lab.yaml", include_str!("../../../../examples/lab.sdl.yaml"));
    let applied = user
        .ok("apply lab.yaml --all")
        .prints("web RAM inside verified guest")
        .prints("web OS verified guest linux");
    let applied = applied
        .prints("web address on dmz verified guest 10.10.1.10/24")
        .prints("web listener 80/tcp verified guest");
    applied
        .prints("web account webmaster verified guest")
        .prints("verified guest denied")
        .tells("plumbline exec lab client-1");
    assert_eq!(host_network(), host);
    assert!(
        traces(&user).iter().any(|trace| trace.contains("qemu-system")),
        "the search for traces finds a guest"
    );

    assert_eq!(user.ok("status lab --json").json()["entered"], false);
    user.ok("exec lab client-2 -- wget -qO- http://web/").prints("Hello from the lab");
    user.ok("status lab").prints("Users have had access");
    passes_on_streams_and_status(&user);

    let boots = ["lab web", "lab client-1"].map(|machine| user.boot_id(machine));
    user.ok("apply lab.yaml").tells("6 unchanged");
    user.shell("lab web", "echo defaced > /srv/www/index.html").exits(0);
    user.run("verify lab").exits(1).prints("web file /srv/www/index.html DIVERGED");
    user.shell("lab client-2", "poweroff");
    let deadline = Instant::now() + Duration::from_secs(120);
    while !user
        .run("verify lab")
        .exits(1)
        .stdout
        .lines()
        .any(|line| line.starts_with("client-2") && line.ends_with("stopped"))
    {
        assert!(Instant::now() < deadline, "the guest was never reported as stopped");
    }
    user.run("apply lab.yaml").exits(1).tells("/srv/www/index.html").tells("--yes");
    user.ok("apply lab.yaml --yes").tells("To repair");
    user.ok("exec lab client-2 -- wget -qO- http://web/").prints("Hello from the lab");
    assert_eq!(["lab web", "lab client-1"].map(|machine| user.boot_id(machine)), boots);

    user.ok("destroy lab --yes");
    assert_eq!((traces(&user), host_network()), (vec![], host));
}

fn passes_on_streams_and_status(user: &User) {
    let mut command = user.command("exec lab web --user webmaster -- sh -c");
    command
        .arg("tr a-z A-Z; id -un >&2; exit 7")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"quiet").unwrap();
    let ran = Ran::from(child.wait_with_output().unwrap()).exits(7);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("QUIET", "webmaster\n"));
    user.run("exec lab ghost -- true").exits(1).tells("client-1, client-2, web");
}

#[test]
fn a_guest_that_never_answers_fails_with_its_console_and_leaves_nothing() {
    let user = User::on_libvirt();
    let mut blank = vec![0; 1 << 20];
    // A boot sector that jumps to itself.
    (blank[0], blank[1], blank[510], blank[511]) = (0xeb, 0xfe, 0x55, 0xaa);
    user.write("stuck.raw", blank);
    user.ok("image add stuck stuck.raw");
    user.write(
        "s.yaml",
        SOLO.replace("web: {type: compute,", "web: {type: compute, source: stuck,"),
    );
    user.run("apply s.yaml --boot-deadline-seconds 10")
        .exits(1)
        .tells("did not answer within 10 s")
        .tells("console");
    assert_eq!(traces(&user), Vec::<String>::new());
    assert_eq!(user.ok("list --json").json(), serde_json::json!([]));
    user.ok("operations solo").prints("failed");
    user.ok("image remove stuck");
}
