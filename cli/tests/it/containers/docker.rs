//! An image sees the same under plumbline as under a plain engine, but for what the manual lists.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use serde_json::json;

use super::archives::{self, ALL_PROGRAMS};
use super::engines::{SETTINGS, remove_podmans_groups};
use super::{Lab, eventually};
use crate::user::Ran;

const MANUAL: &str = include_str!("../../../../docs/containers.md");
const ONE: &str =
    "name: lab\nnodes:\n  box: {type: compute, source: app, resources: {ram: 256 MiB, cpu: 1}}\n";

/// Runs a script with the engines' own tools, which get no network and no folder of the host's.
fn with_tools(lab: &Lab, script: &str) -> String {
    lab.write("containers.conf", SETTINGS);
    let apart = "for folder in /run /var/lib /dev/shm; do mount -t tmpfs none $folder; done";
    let mut shell = Command::new("unshare");
    shell.args(["--mount", "--net", "--pid", "--fork", "--mount-proc", "sh", "-ec"]);
    shell.arg(format!("{apart}\n{script}")).current_dir(lab.path(""));
    let ran = shell.env("CONTAINERS_CONF", lab.path("containers.conf")).output().unwrap();
    remove_podmans_groups();
    Ran::from(ran).exits(0).stdout
}

fn findings(printed: &str) -> BTreeMap<String, String> {
    let lines = printed.lines().filter(|line| !line.starts_with("plumbline-agent"));
    let lines = lines.filter_map(|line| line.split_once(": "));
    lines.map(|(subject, finding)| (subject.to_owned(), finding.to_owned())).collect()
}

/// What the probe finds under podman and under plumbline, as `user`.
fn probed(user: &str) -> [BTreeMap<String, String>; 2] {
    let lab = Lab::new();
    lab.write("probe", include_str!("probe.sh"));
    let changes = format!(
        "{ALL_PROGRAMS}; install -m 755 ../probe .; echo staff:x:50:app >>etc/group
         install -d -o 1500 -g 50 -m 750 var/own; echo first >var/own/seed; ln -s seed var/own/link
         install -m 4755 /dev/null srv/marked; : >etc/hosts; : >etc/resolv.conf"
    );
    let settings = json!({
        "User": user,
        "Env": ["PATH=/bin", "FLAVOUR=two words"],
        "WorkingDir": "/made/later",
        "Entrypoint": ["/probe", "first"],
        "Cmd": ["second"],
        "Volumes": {"/var/own": {}},
    });
    archives::add_changed(&lab, "app", &changes, settings);
    let plain = with_tools(
        &lab,
        "podman load -qi app.tar >&2; podman run --rm --network none -m 256m app:1",
    );
    lab.write("s.yaml", ONE);
    lab.ok("apply s.yaml");
    let log = || lab.ok("logs lab box").stdout;
    eventually("the probe has ended", || log().contains("end: reached"));
    let found = [findings(&plain), findings(&log())];
    assert!(found[0].len() > 50 && found[0].keys().eq(found[1].keys()), "{found:#?}");
    found
}

/// The subjects in the first column of the manual's table of differences.
fn documented() -> BTreeSet<&'static str> {
    let table = MANUAL.split_once("## Differences from podman").unwrap().1;
    let rows = table.lines().skip_while(|it| !it.starts_with("|--")).skip(1);
    let rows = rows.take_while(|it| it.starts_with('|'));
    rows.map(|row| row.split('|').nth(1).unwrap().trim()).collect()
}

#[test]
fn an_image_differs_from_plain_podman_only_as_the_manual_says() {
    let mut differing = BTreeMap::new();
    for user in ["", "app", "1234:50"] {
        let [plain, ours] = probed(user);
        for (subject, finding) in &plain {
            if ours[subject] != *finding {
                let difference = format!("as `{user}`: `{finding}`, and here `{}`", ours[subject]);
                differing.entry(subject.clone()).or_insert_with(Vec::new).push(difference);
            }
        }
        // What Docker gives, and podman does not.
        assert_eq!([&ours["low ports"], &ours["ping groups"]], ["yes", "0 65535"]);
        assert_eq!(ours["size of /dev/shm"], "128");
        assert_eq!(ours["writes its volume"], if user == "1234:50" { "no" } else { "yes" });
    }
    let documented: BTreeSet<_> = documented().iter().map(|it| it.replace('`', "")).collect();
    let differs = |subject: &String| differing.keys().any(|it| it.eq_ignore_ascii_case(subject));
    assert!(documented.iter().all(differs), "{documented:#?} {differing:#?}");
    assert_eq!(documented.len(), differing.len(), "{differing:#?}");
}

#[test]
fn archives_run_as_each_tool_writes_them() {
    let lab = Lab::new();
    archives::rootfs(&lab, "root.tar");
    with_tools(
        &lab,
        r#"export BUILDAH_ISOLATION=chroot
        draft=$(buildah from scratch)
        buildah add -q $draft root.tar /
        buildah commit -q $draft base
        draft=$(buildah from --pull-never base)
        echo top >note; buildah copy -q $draft note /etc/note
        buildah run $draft -- busybox rm /bin/wget
        buildah config --user app --cmd 'httpd -f -p 8080' $draft
        buildah commit -q $draft app
        mkdir out; cd out
        buildah push -q app oci-archive:buildah-oci
        buildah push -q app docker-archive:buildah-docker:app:1
        podman save -q -o podman-docker app
        podman save -q --format oci-archive -o podman-oci app
        skopeo copy -q docker-archive:podman-docker docker-archive:skopeo-unnamed
        skopeo copy -q --dest-compress-format zstd docker-archive:podman-docker oci-archive:skopeo-zstd:tag
        gzip <podman-docker >docker-gzipped
        gzip <podman-oci >oci-gzipped"#,
    );
    let mut nodes = serde_json::Map::new();
    for file in fs::read_dir(lab.path("out")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        lab.ok(&format!("image add {name} out/{name}"));
        let ram = json!({"ram": "64 MiB", "cpu": 1});
        let node = json!({"type": "compute", "source": name, "resources": ram, "services": [{"port": 8080}]});
        nodes.insert(name, node);
    }
    assert_eq!(nodes.len(), 8);
    lab.write("s.yaml", json!({"name": "lab", "nodes": nodes}).to_string());
    lab.ok("apply s.yaml");
    for name in nodes.keys() {
        let script = "test ! -e /bin/wget && id -un && cat /etc/note";
        assert_eq!(lab.sh(&format!("lab {name}"), script), "app\ntop", "{name}");
    }
}

#[test]
fn a_stop_sends_the_images_signal_and_waits_and_the_log_keeps_whole_lines() {
    let lab = Lab::new();
    let entry = r#"save() { sleep 1; echo "saved on $1" >>/kept/journal; exit; }
        trap 'save INT' INT; trap 'save TERM' TERM
        printf 'in '; sleep 0.2; echo pieces
        while :; do sleep 100 & wait; done"#;
    let settings = json!({"Cmd": ["sh", "-c", entry], "StopSignal": "SIGINT"});
    archives::add_changed(&lab, "app", ALL_PROGRAMS, settings);
    let kept = "persistent_volumes:\n  kept: {lifecycle: retain, access_mode: read_write_once, \
                consumers: [{node: box, mount_destination: /kept, access_mode: read_write}]}\n";
    let scenario = format!("{ONE}{kept}");
    lab.write("s.yaml", &scenario);
    lab.write("more.yaml", scenario.replace("256", "320"));
    let commands = ["restart lab box", "reset lab", "destroy lab --yes", "apply more.yaml --yes"];
    for command in commands {
        lab.ok("apply s.yaml --yes");
        let has_started = "ps | grep -q '[s]leep 100$'";
        eventually("it has started", || lab.shell("lab box", has_started).status == Some(0));
        lab.ok("logs lab box").prints("in pieces\n");
        lab.ok(command);
    }
    assert_eq!(lab.sh("lab box", "cat /kept/journal"), ["saved on INT"; 4].join("\n"));

    // Its name does not match process 1, which would take the signal for a reboot.
    let job = lab.sh("lab box", "sleep 777 >/dev/null 2>&1 & echo $!");
    lab.sh("lab box", "kill $(grep -l 'echo [p]ieces' /proc/[0-9]*/cmdline | cut -d/ -f3)");
    eventually("it has ended", || lab.ok("logs lab box").stdout.contains("has ended"));
    lab.sh("lab box", &format!("kill -0 {job}"));
}
