//! Images with what vendors put into theirs: resolvers, network managers, update timers and SELinux.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use super::{add, booting_with, built, edited};
use crate::user::{Ran, User};

const RESOLVED: &str = "--package systemd-resolved --package libnss-resolve";

/// `box` is on a switch with DHCP, on one without, and on one with no addresses at all.
const SCENARIO: &str = "\
name: lab
nodes:
  four: {type: switch}
  six: {type: switch}
  wire: {type: switch}
  box: {type: compute, source: vendor, resources: {ram: 768 MiB, cpu: 1}}
  web: {type: compute, resources: {ram: 128 MiB, cpu: 1}, services: [{name: http, port: 80}]}
  web6: {type: compute, resources: {ram: 128 MiB, cpu: 1}, services: [{name: http, port: 80}]}
infrastructure:
  four: {properties: {cidr: 10.1.0.0/24, gateway: 10.1.0.1, internal: true}}
  six: {properties: {cidr: 'fd00:6::/64', gateway: 'fd00:6::1', internal: true}}
  wire: {}
  box: {links: [four, six, wire]}
  web: {links: [four]}
  web6: {links: [six]}
content:
  page: {type: file, target: web, path: /srv/www/index.html, text: over IPv4}
  page6: {type: file, target: web6, path: /srv/www/index.html, text: over IPv6}
";

#[track_caller]
fn sh(user: &User, script: &str) -> Ran {
    user.shell("lab box", script).exits(0)
}

fn start(user: &User, image: PathBuf, options: &str, scenario: &str) {
    add(user, "vendor", &image, options);
    user.write("s.yaml", scenario);
    user.ok("apply s.yaml");
}

fn works_as_a_user_would_expect(user: &User) {
    sh(user, "systemctl is-system-running --wait || { systemctl --failed; false; }");
    sh(user, "! journalctl --boot | grep -iE 'timed out|timeout occurred'");
    sh(user, "curl -sS http://web/").prints("over IPv4");
    sh(user, "curl -sS http://web6/").prints("over IPv6");
    sh(user, "systemctl is-enabled apt-daily-upgrade.timer; true").prints("masked");
    sh(user, "! systemctl is-active apt-daily.timer");
    user.ok("verify lab --all").prints("box name web verified").prints("box name web6 verified");
}

fn works_before_and_after_a_reboot(user: &User) {
    works_as_a_user_would_expect(user);
    let first = user.boot_id("lab box");
    user.shell("lab box", "reboot");
    let deadline = Instant::now() + Duration::from_secs(900);
    loop {
        let now = user.shell("lab box", "cat /proc/sys/kernel/random/boot_id");
        if now.status == Some(0) && now.stdout != first {
            break;
        }
        assert!(Instant::now() < deadline, "it never came back: {now:?}");
    }
    works_as_a_user_would_expect(user);
}

/// Without a search domain, systemd-resolved never asks DNS for a bare name, though DNS would answer.
fn names_diverge_when_programs_cannot_resolve_them(user: &User) {
    sh(user, "grep -q '^hosts:.*resolve' /etc/nsswitch.conf && sed -i /search/d /etc/resolv.conf");
    sh(user, "! curl -sS http://web/ && busybox nslookup -type=a web");
    user.run("verify lab").exits(1).prints("box name web DIVERGED");
    user.ok("apply s.yaml --yes");
    sh(user, "curl -sS http://web/").prints("over IPv4");
}

#[test]
fn debian_12_with_systemd_resolved_runs_the_office_example() {
    let user = User::on_libvirt();
    start(&user, built(&user, "debian-resolved", RESOLVED), "", SCENARIO);
    works_before_and_after_a_reboot(&user);
    names_diverge_when_programs_cannot_resolve_them(&user);
    user.ok("destroy lab --yes");

    let office = include_str!("../../../../examples/office.sdl.yaml");
    let appliance = "visitor: {type: compute, resources: {ram: 128 MiB";
    let on_image = "visitor: {type: compute, source: vendor, resources: {ram: 512 MiB";
    user.write("s.yaml", office.replace(appliance, on_image));
    user.ok("apply s.yaml --all").prints("visitor OS verified guest linux debian 12");
    user.ok("exec office visitor -- curl -sSf http://web/");
}

/// As Fedora packs it, and for the one chipset that RHEL builds it for.
fn install_other_firmware(user: &User) {
    let part = |name: &str| {
        let packed = user.path(&format!("{name}.qcow2"));
        let mut convert = Command::new("qemu-img");
        convert.args(["convert", "-O", "qcow2", &format!("/usr/share/OVMF/OVMF_{name}_4M.fd")]);
        Ran::from(convert.arg(&packed).output().unwrap()).exits(0);
        serde_json::json!({"filename": packed, "format": "qcow2"})
    };
    let descriptor = serde_json::json!({
        "interface-types": ["uefi"],
        "mapping": {"executable": part("CODE"), "nvram-template": part("VARS")},
        "targets": [{"architecture": "x86_64", "machines": ["pc-q35-*"]}],
    });
    user.write("firmware/only.json", descriptor.to_string());
    crate::user::mount_over("/usr/share/qemu/firmware", &user.path("firmware"));
}

#[test]
fn debian_13_with_systemd_resolved_and_a_profile_of_its_own_boots_by_uefi() {
    let user = User::on_libvirt();
    let image = built(&user, "debian-13", &format!("--suite trixie {RESOLVED}"));
    let profile = "network: {version: 2, ethernets: {all: {match: {name: 'e*'}, dhcp4: true}}}\n";
    let image = edited(&user, &image, &[("/etc/netplan/90-default.yaml", profile)], "");
    let check = || {
        install_other_firmware(&user);
        start(&user, image, "--firmware uefi", SCENARIO);
        sh(&user, "test -d /sys/firmware/efi && grep -q Q35 /sys/class/dmi/id/product_name");
        works_before_and_after_a_reboot(&user);
        // The NIC with no planned address is the image's own affair.
        let states =
            sh(&user, "networkctl list --no-legend 'e*' | awk '{print $5}' | sort | xargs");
        assert_eq!(states.stdout, "configuring unmanaged unmanaged\n");
        names_diverge_when_programs_cannot_resolve_them(&user);
        user.ok("checkpoint lab");
        user.ok("reset lab");
        user.ok("destroy lab --yes");
    };
    std::thread::scope(|scope| scope.spawn(check).join().unwrap());
}

#[test]
fn debian_12_with_network_manager_and_selinux() {
    let user = User::on_libvirt();
    let packages = "--package network-manager --package selinux-policy-default";
    let image = built(&user, "debian-network-manager", packages);
    let grub = booting_with("security=selinux audit=0");
    let image = edited(&user, &image, &[("/boot/grub/grub.cfg", &grub)], "");
    let placed = "  motd: {type: file, target: box, path: /etc/ssh/banner, text: hello}
accounts:
  bob: {username: bob, node: box}
persistent_volumes:
  site:
    lifecycle: ephemeral
    access_mode: read_write_once
    consumers: [{node: box, mount_destination: /var/www, access_mode: read_write}]
";
    start(&user, image, "", &format!("{SCENARIO}{placed}"));
    let mislabelled = "restorecon -nv /etc/resolv.conf /etc/hostname /etc/ssh/banner /var/www \
                       /home/bob /usr/local/sbin/plumbline-agent";
    assert_eq!(sh(&user, &format!("selinuxenabled && {mislabelled}")).stdout, "");
    sh(&user, "ls -Z /etc/resolv.conf").prints("net_conf_t");

    let nics_are_left_alone = || {
        let states = sh(&user, "nmcli -g TYPE,STATE device | grep ethernet | sort | xargs");
        assert_eq!(states.stdout, "ethernet:disconnected ethernet:unmanaged ethernet:unmanaged\n");
    };
    nics_are_left_alone();
    works_before_and_after_a_reboot(&user);
    nics_are_left_alone();
}
