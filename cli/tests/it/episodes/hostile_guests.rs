//! What a guest that has taken over its QEMU can do to a checkpoint.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::eventually;
use crate::guests::traces;
use crate::user::{Ran, User, files_below};

const SCENARIO: &str = "\
name: parent
nodes:
  pc: {type: compute, resources: {ram: 128 MiB, cpu: 1}}
persistent_volumes:
  scratch:
    lifecycle: ephemeral
    access_mode: read_write_once
    consumers: [{node: pc, mount_destination: /scratch, access_mode: read_write}]
";

/// The folder in /proc of each QEMU that was started from a checkpoint.
fn loaded_qemus(user: &User) -> Vec<PathBuf> {
    let says =
        |file: PathBuf, text: &str| fs::read_to_string(file).is_ok_and(|it| it.contains(text));
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let ours = processes.filter(|it| says(it.join("mountinfo"), user.state().to_str().unwrap()));
    ours.filter(|it| says(it.join("cmdline"), "memory-backend-file")).collect()
}

/// Each of its descriptors whose file has `text` in its name, with that name.
fn open_files(qemu: &Path, text: &str) -> Vec<(PathBuf, PathBuf)> {
    let links = fs::read_dir(qemu.join("fd")).unwrap().flatten().map(|entry| entry.path());
    let named = links.filter_map(|link| Some((link.clone(), fs::read_link(link).ok()?)));
    named.filter(|(_, name)| name.to_string_lossy().contains(text)).collect()
}

/// Runs `script` on `file` as the user of `qemu`, and with its view of the host.
fn as_qemu(qemu: &Path, script: &str, file: &Path) -> Ran {
    let id = qemu.metadata().unwrap().uid().to_string();
    let mut command = Command::new("nsenter");
    command.args(["--mount", "--pid", "--setuid", &id, "--setgid", &id, "--target"]);
    command.arg(qemu.file_name().unwrap()).args(["sh", "-c", script]).arg(file);
    command.output().unwrap().into()
}

#[test]
fn a_forks_qemu_can_neither_alter_what_was_saved_nor_reach_more_through_its_disk() {
    let user = User::on_libvirt();
    user.write("s.yaml", SCENARIO);
    user.ok("apply s.yaml");
    user.shell("parent pc", "echo saved | tee /note /scratch/note").exits(0);
    user.ok("fork parent one two");
    user.ok("destroy parent --yes");

    let [one, two] = <[_; 2]>::try_from(loaded_qemus(&user)).unwrap();
    let ram = |qemu: &Path| {
        let found = [open_files(qemu, "memfd:plumbline-ram"), open_files(qemu, "/ram (deleted)")];
        found.concat().remove(0).0
    };
    assert_eq!(ram(&one).metadata().unwrap().ino(), ram(&two).metadata().unwrap().ino());
    let status = fs::read_to_string(one.join("status")).unwrap();
    let pids = status.lines().find(|line| line.starts_with("NSpid")).unwrap();
    let descriptors = Path::new("/proc").join(pids.split('\t').next_back().unwrap()).join("fd");
    let mut saved = vec![descriptors.join(ram(&one).file_name().unwrap())];
    saved.extend(open_files(&one, "saved.qcow2").into_iter().map(|(_, name)| name));
    assert_eq!(saved.len(), 3, "{saved:?}");
    let alter = r#"chmod a+w "$0"; printf x 1<>"$0" || truncate -s 0 "$0" || fallocate -pl 4096 "$0" || rm "$0""#;
    for file in &saved {
        as_qemu(&one, r#"head -c 0 <"$0""#, file).exits(0);
        as_qemu(&one, alter, file).exits(1);
        as_qemu(&two, r#"head -c 0 "$0""#, file).exits(1).tells("Permission denied");
    }

    // A machine that is off is saved from its files alone, whatever their headers name.
    user.ok("destroy two --yes");
    user.shell("one pc", "echo later >>/note; echo later >>/scratch/note; poweroff");
    eventually("it stops", || user.run("verify one").stdout.contains("stopped"));
    user.ok("checkpoint one off --as-is");
    let is_overlay = |it: &PathBuf| it.ends_with("root.qcow2") && it.metadata().unwrap().uid() != 0;
    let overlay = files_below(&user.state().join("libvirt")).into_iter().find(is_overlay).unwrap();
    let secret = user.path("secret");
    let mut create = Command::new("qemu-img");
    create.args(["create", "-f", "qcow2", "-o", &format!("data_file={}", secret.display())]);
    Ran::from(create.arg(overlay).arg("1M").output().unwrap()).exits(0);
    fs::set_permissions(&secret, Permissions::from_mode(0o600)).unwrap();
    user.run("checkpoint one theft --as-is").exits(1).tells("secret': Permission denied");

    user.ok("reset one off");
    assert!(user.run("verify one").stdout.contains("stopped"));
    user.ok("checkpoint one off --delete");
    user.ok("restart one pc");
    user.shell("one pc", "echo $(cat /note /scratch/note)").prints("saved later saved later");
    user.ok("destroy one --yes");
    assert_eq!(traces(&user), [""; 0]);
}
