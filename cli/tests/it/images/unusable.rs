//! Images that can never answer. Each fails with its cause, long before the deadline.

use super::{add, booting_with, debian, edited};
use crate::guests::traces;
use crate::user::{Ran, User};

const SCENARIO: &str = "\
name: lab
nodes:
  box: {type: compute, source: odd, resources: {ram: 512 MiB, cpu: 1}}
";
const NO_CLOUD_INIT: (&str, &str) = ("/etc/cloud/cloud-init.disabled", "");

fn apply(files: &[(&str, &str)], commands: &str) -> Ran {
    let user = User::on_libvirt();
    add(&user, "odd", &edited(&user, &debian(&user), files, commands), "");
    user.write("s.yaml", SCENARIO);
    let failed = user.run("apply s.yaml").exits(1);
    assert_eq!(traces(&user), Vec::<String>::new());
    failed
}

#[test]
fn one_without_cloud_init_fails_once_it_shows_its_prompt() {
    apply(&[NO_CLOUD_INIT], "").tells("no cloud-init has read its seed").tells("login:");
}

#[test]
fn one_without_cloud_init_or_a_prompt_fails_once_it_has_nothing_left_to_do() {
    let silent = "symlink /etc/systemd/system/serial-getty@.service /dev/null\n";
    let failed = apply(&[NO_CLOUD_INIT], silent).tells("no cloud-init has read its seed");
    assert!(!failed.stderr.contains("login:"), "{}", failed.stderr);
}

#[test]
fn one_whose_init_is_not_systemd_says_so() {
    let inittab = "::sysinit:/usr/bin/cloud-init init --local\n";
    let files =
        [("/etc/inittab", inittab), ("/boot/grub/grub.cfg", &booting_with("init=/linuxrc"))];
    apply(&files, "symlink /linuxrc /bin/busybox\n")
        .tells("its init is `linuxrc`, and not systemd");
}
