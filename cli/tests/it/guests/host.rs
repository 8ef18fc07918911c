//! What a range needs of its host, and what it may do to it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use super::{SOLO, traces};
use crate::careless::Careless;
use crate::user::{Ran, User};

#[test]
fn no_program_that_a_range_with_a_way_out_needs_can_change_the_host() {
    let programs = Careless::new(&[
        "ip",
        "nft",
        "setsid",
        "dnsmasq",
        "slirp4netns",
        "qemu-img",
        "mke2fs",
        "libvirtd",
        "virtlogd",
    ]);
    let user = User::on_libvirt();
    user.write("s.yaml", SOLO.replace("internal: true", "internal: false"));
    // A cache of its own, so that the disk is made now.
    programs.run(&mut user.command("apply s.yaml --egress --cache cache")).exits(0);
    programs.all_ran_and_none_changed_the_host();
    programs.run(&mut user.command("destroy solo --yes")).exits(0);
    programs.all_ran_and_none_changed_the_host();
}

#[test]
fn doctor_builds_a_range_beside_those_that_run_and_leaves_no_trace() {
    let user = User::on_libvirt();
    user.ok("doctor --egress")
        .prints("trial range ok")
        .prints("the oldest that is known to work is 9.0")
        .prints("slirp4netns ok");
    assert_eq!(traces(&user), Vec::<String>::new());
    assert_eq!(fs::read_dir(user.state()).unwrap().count(), 1, "only the backend's empty folder");

    user.write("s.yaml", SOLO);
    user.ok("apply s.yaml");
    let boot = user.boot_id("solo web");
    user.ok("doctor").prints("trial range ok");
    assert_eq!(user.ok("list --json").json().as_array().unwrap().len(), 1);
    assert_eq!(user.boot_id("solo web"), boot);
}

#[test]
fn doctor_fails_where_every_program_is_installed_and_apply_would_fail() {
    let user = User::on_libvirt();
    let script = "#!/bin/sh\n[ \"$1\" = --version ] && echo libvirtd 8.0.0 && exit\necho out of order; exit 1\n";
    user.write("bin/libvirtd", script);
    fs::set_permissions(user.path("bin/libvirtd"), PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", user.path("bin").display(), std::env::var("PATH").unwrap());
    Ran::from(user.command("doctor").env("PATH", path).output().unwrap())
        .exits(1)
        .prints("libvirtd limited 8.0.0")
        .prints("trial range MISSING")
        .prints("out of order");
    assert_eq!(traces(&user), Vec::<String>::new());
}

/// A doctor whose trial range has a guest by now.
fn running_doctor(user: &User) -> Child {
    let mut doctor =
        user.command("doctor").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let deadline = Instant::now() + Duration::from_secs(240);
    while !traces(user).iter().any(|trace| trace.contains("guest=")) {
        assert!(Instant::now() < deadline && doctor.try_wait().unwrap().is_none());
    }
    doctor
}

#[test]
fn what_a_killed_doctor_leaves_is_found_by_prune_and_removed_by_the_next() {
    let user = User::on_libvirt();
    let mut doctor = running_doctor(&user);
    doctor.kill().unwrap();
    doctor.wait().unwrap();
    user.run("prune").prints("plumbline-doctor");
    user.ok("doctor");
    let mut doctor = running_doctor(&user);
    user.ok("prune --yes").tells("nothing is left over");
    assert!(doctor.wait().unwrap().success());
    assert_eq!(traces(&user), Vec::<String>::new());
    assert!(!user.state().join("doctor").exists());
}
