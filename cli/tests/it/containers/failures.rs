//! A failure names its cause, and leaves a way in.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::archives::{self, ALL_PROGRAMS};
use super::{Lab, eventually};
use crate::user::files_below;

const BARE: &str = "name: lab\nnodes:\n  box: {type: compute, resources: {ram: 64 MiB, cpu: 1}}\n";

/// A lab whose scenario has one machine, which starts `/start` and has `more` keys.
fn starting(program: &str, more: &str) -> Lab {
    let lab = Lab::new();
    lab.write("start", program);
    let changes = format!("{ALL_PROGRAMS}; install -m 755 ../start .");
    archives::add_changed(&lab, "app", &changes, json!({"Entrypoint": ["/start"]}));
    lab.write(
        "s.yaml",
        BARE.replace("type: compute", &format!("type: compute, source: app{more}")),
    );
    lab
}

#[test]
fn an_entry_point_that_cannot_start_fails_the_apply_with_the_reason() {
    for (program, reason) in [
        ("#!/bin/sh\r\nexec sleep 100\r\n", "/start: its lines end in CRLF"),
        ("#!/bin/bash\n", "/start: the image lacks its interpreter, /bin/bash"),
    ] {
        let lab = starting(program, "");
        lab.run("apply s.yaml").exits(1).tells("entry point cannot be started").tells(reason);
        lab.assert_clean();
    }
}

#[test]
fn an_entry_point_that_ends_is_named_without_waiting_for_its_port() {
    for (script, cause) in [
        ("echo no such setting; exit 3", "ended with status 3; its console ends:\n  | no such"),
        ("true", "its entry point left nothing running"),
        ("exec dd if=/dev/zero of=/dev/null bs=200M", "the machine ran out of memory"),
    ] {
        let lab = starting(&format!("#!/bin/sh\n{script}\n"), ", services: [{port: 80}]");
        // A wait for the port would outlast the test.
        let ran = lab.run("apply s.yaml --boot-deadline-seconds 9999").exits(1);
        ran.tells("nothing listens on port 80").tells(cause);
    }
}

#[test]
fn an_entry_point_may_leave_a_daemon_and_one_that_fails_with_no_port_is_told_of() {
    let late = "#!/bin/sh\n(sleep 2; exec httpd -f -p 80) &\n";
    starting(late, ", services: [{port: 80}]").ok("apply s.yaml");

    let lab = starting("#!/bin/sh\nexit 3\n", "");
    lab.ok("apply s.yaml");
    eventually("a verification tells of it", || {
        lab.ok("verify lab").stderr.contains("the entry point of box has ended with status 3")
    });
}

#[test]
fn a_machine_that_a_failed_apply_kept_is_reached() {
    let lab = starting("#!/bin/sh\necho the reason; exit 1\n", ", services: [{port: 80}]");
    lab.run("apply s.yaml --keep-failed").exits(1);
    lab.ok("logs lab box").prints("the reason");
    assert_eq!(lab.sh("lab box", "echo inside"), "inside");
    lab.ok("cp lab:box:/start copied");
    lab.run("exec lab other -- true").exits(1).tells("no machine other");
    lab.ok("destroy lab --yes");
    lab.assert_clean();
}

#[test]
fn the_agent_outlives_a_lack_of_memory_and_says_so() {
    let lab = Lab::new();
    lab.write("s.yaml", BARE);
    lab.ok("apply s.yaml");
    let agent = || lab.sh("lab box", "grep -l '[s]erve-stdin' /proc/[0-9]*/cmdline");
    let first = agent();
    lab.shell("lab box", "tail /dev/zero").exits(137).tells("ran out of memory");
    assert_eq!(lab.shell("lab box", "kill -9 $$").exits(137).stderr, "");
    // Each is smaller than the agent.
    lab.shell("lab box", "for i in $(seq 900); do sleep 3 & done; wait");
    eventually("they have ended", || lab.shell("lab box", "pidof sleep").status == Some(1));
    assert_eq!(agent(), first);
}

#[test]
fn an_agent_that_is_stopped_goes_on_and_one_that_is_silent_is_named_with_its_remedy() {
    let lab = Lab::new();
    lab.write("s.yaml", BARE);
    lab.ok("apply s.yaml --boot-deadline-seconds 5");
    lab.sh("lab box", "(sleep 0.2; kill -STOP -1; touch /stopped) >/dev/null 2>&1 &");
    eventually("it has been stopped", || lab.shell("lab box", "ls /stopped").status == Some(0));
    lab.ok("verify lab");

    // Only the host can stop process 1, which then continues nothing.
    let socket = files_below(&lab.state()).into_iter().find(|it| it.ends_with("agent.sock"));
    let node = socket.unwrap().ancestors().nth(2).unwrap().file_name().unwrap().to_owned();
    let mut stopped = 0;
    for process in fs::read_dir("/proc").unwrap().flatten() {
        let read = |file| fs::read_to_string(process.path().join(file)).unwrap_or_default();
        if read("comm") == "plumbline-agent\n" && read("mountinfo").contains(node.to_str().unwrap())
        {
            let pid = process.file_name().to_str().unwrap().parse().unwrap();
            stopped += usize::from(kill(Pid::from_raw(pid), Signal::SIGSTOP).is_ok());
        }
    }
    assert!(stopped >= 2);
    let hint = "plumbline restart lab box";
    lab.run("exec lab box --timeout 1 -- true").exits(1).tells("did not answer").tells(hint);
    lab.run("verify lab").exits(1).prints("restart the machine");
    lab.run("apply s.yaml --yes").exits(1).tells("did not answer").tells(hint);
    lab.ok("restart lab box");
    lab.sh("lab box", "ls /stopped");
}

#[test]
fn a_change_of_ram_keeps_every_name_and_hole_or_is_refused() {
    let files = "echo kept >/root/.wh.notes; echo kept >/root/notes; truncate -s 8G /root/sparse";
    let lab = Lab::new();
    lab.write("s.yaml", BARE);
    lab.ok("apply s.yaml");
    lab.ok("apply s.yaml --range plain --disk-limit-mib 0");
    lab.sh("lab box", files);
    lab.sh("plain box", &files.replace("8G", "8000G"));
    lab.write("s.yaml", BARE.replace("64", "96"));

    lab.ok("apply s.yaml --yes");
    let read = "cd /root; cat notes .wh.notes; stat -c '%s %b' sparse";
    assert_eq!(lab.sh("lab box", read), "kept\nkept\n8589934592 0");
    // Here the engine saves the files, as an archive.
    let apply = || lab.run("apply s.yaml --range plain --yes");
    apply().exits(1).tells("\"/root/.wh.notes\" for a deletion");
    lab.sh("plain box", "rm /root/.wh.notes");
    apply().exits(1).tells("sparse ones in full");
    lab.sh("plain box", "rm /root/sparse");
    apply().exits(0);
    assert_eq!(lab.sh("plain box", "cat /root/notes"), "kept");
}
