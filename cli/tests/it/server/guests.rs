//! A real guest, which the caller reaches only through the server.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use super::Served;
use crate::guests::traces;
use crate::user::{Ran, User};

const SOLO: &str = "\
name: solo
nodes:
  web: {type: compute, resources: {ram: 128 MiB, cpu: 1}}
content:
  page: {type: file, target: web, path: /srv/page, source: page}
";

#[test]
fn applies_runs_copies_resets_and_destroys() {
    let user = User::on_libvirt();
    user.write("solo.yaml", SOLO);
    user.write("sources/page", "sent with the plan");
    let server = Served::start(&user);
    let shell = |flags: &str, script: &str| {
        let mut command = server.command(&format!("exec solo web {flags} -- sh -c"));
        command.arg(script);
        command
    };
    let run = |flags, script| Ran::from(shell(flags, script).output().unwrap());
    server.ok("apply solo.yaml").tells("web: up");
    server.ok("checkpoint solo");

    let script = "cat /srv/page; echo $(id -un) $PWD $WORD >&2; exit 7";
    let ran =
        run("--user nobody --cwd /tmp --env WORD=given", "echo $(id -un) $PWD $WORD").exits(0);
    assert_eq!(ran.stdout, "nobody /tmp given\n");
    run("", script).exits(7).prints("sent with the plan").tells("root /root");
    run("--timeout 1", "sleep 600 & sleep 600").exits(124);
    run("", "pidof sleep").exits(1);
    run("--user stranger", "true").exits(1).tells("there is no user");
    server.run("exec solo nobody -- true").exits(1).tells("the range has web");
    crate::tty::is_a_whole_terminal(&server.command("shell solo web"));
    // More than every buffer on the way holds, so that it must flow both ways at once.
    let bytes: Vec<u8> = (0..=u8::MAX).cycle().take(8 << 20).collect();
    user.write("bytes", &bytes);
    let echoed = shell("", "cat").stdin(File::open(user.path("bytes")).unwrap()).output().unwrap();
    assert!(echoed.status.success() && echoed.stdout == bytes, "{}", echoed.stdout.len());

    user.write("tools/run", "#!/bin/sh\necho copied in");
    fs::set_permissions(user.path("tools/run"), fs::Permissions::from_mode(0o755)).unwrap();
    server.ok("cp tools solo:web:/opt");
    run("", "/opt/tools/run && ln -s /etc/hostname /opt/tools/link").exits(0).prints("copied in");
    server.ok("cp solo:web:/opt/tools back");
    assert_eq!(fs::read(user.path("back/run")).unwrap(), fs::read(user.path("tools/run")).unwrap());
    assert!(!user.path("back/link").is_file(), "the guest's link led to a file of the server's");
    server.run("cp solo:web:/missing back").exits(1).tells("/missing");
    assert_eq!(server.ok("logs solo web").stdout, user.ok("logs solo web").stdout);

    assert_eq!(server.ok("reset solo --json").json()["entered"], false);
    run("", "ls /opt/tools").exits(1);
    server.ok("destroy solo --yes");
    drop(server);
    let left = traces(&user).into_iter().filter(|trace| !trace.ends_with(".authorization.key"));
    assert_eq!(left.collect::<Vec<_>>(), [""; 0]);
}
