//! A range with a Debian server, from its first apply through an edit, drift and repair to its end.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use plumbline_contracts::Digest;

use super::{add, debian};
use crate::guests::{inside, namespaces, traces};
use crate::user::{Ran, User, files_below};

const OFFICE: &str = include_str!("office.sdl.yaml");

/// A package archive under `sources/`, with two web servers. Only the first starts by itself.
fn write_archive(user: &User) {
    let entries = [
        write_package(user, "lab-httpd", "127.0.0.1:82", "systemctl enable --now lab-httpd"),
        write_package(user, "lab-status", "127.0.0.1:81", "true"),
    ];
    user.write("sources/archive/Packages", entries.join("\n"));
    user.write("sources/port", "PORT=80\n");
    user.write("sources/sources.list", "deb [trusted=yes] file:/opt/archive ./\n");
}

/// Returns its entry in the archive's index.
fn write_package(user: &User, name: &str, port: &str, start: &str) -> String {
    let control = format!(
        "Package: {name}\nVersion: 1.0\nArchitecture: all\nMaintainer: none\nDescription: serves /srv/www\n"
    );
    let unit = format!(
        "[Service]\nExecStart=/bin/sh -c '. /etc/{name}/port; exec busybox httpd -f -p $$PORT -h /srv/www'\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    user.write(&format!("{name}/etc/{name}/port"), format!("PORT={port}\n"));
    let postinst = format!("{name}/DEBIAN/postinst");
    user.write(&format!("{name}/DEBIAN/control"), &control);
    user.write(&postinst, format!("#!/bin/sh\nmkdir -p /srv/www && {start}\n"));
    user.write(&format!("{name}/lib/systemd/system/{name}.service"), unit);
    fs::set_permissions(user.path(&postinst), PermissionsExt::from_mode(0o755)).unwrap();
    let built = Command::new("dpkg-deb")
        .args(["-Zgzip", "--build"])
        .args([user.path(name), user.path("a.deb")])
        .output();
    Ran::from(built.unwrap()).exits(0);
    let package = fs::read(user.path("a.deb")).unwrap();
    user.write(&format!("sources/archive/{name}.deb"), &package);
    let digest = Digest::of(&package);
    format!("{control}Filename: ./{name}.deb\nSize: {}\nSHA256: {}\n", package.len(), digest.hex())
}

fn ssh(user: &User, options: &str) -> Ran {
    let askpass = "printf '#!/bin/sh\\necho correct-horse\\n' > /tmp/ask && chmod +x /tmp/ask";
    let ssh = "SSH_ASKPASS=/tmp/ask SSH_ASKPASS_REQUIRE=force ssh -o StrictHostKeyChecking=no -o NumberOfPasswordPrompts=1";
    user.shell("office web", &format!("{askpass} && {ssh} {options}@10.1.0.2 id"))
}

/// No block of the image may hold the machine's identity or its secrets, and its site must be there.
fn assert_saves_an_image(user: &User) {
    let private = "cat /etc/machine-id /root/flag; echo; grep ^alice /etc/shadow | cut -d: -f2; \
        sed -sn 4p /opt/keys/id /etc/ssh/ssh_host_ed25519_key";
    let words = user.shell("office web", private).exits(0).stdout;
    assert_eq!(words.split_whitespace().count(), 5, "{words}");
    user.shell("office web", "cp /root/flag /root/copy && sync && rm /root/copy").exits(0);
    let saved = user.ok("image save office web gold --json").json();
    assert_eq!(user.shell("office web", private).exits(0).stdout, words);

    let image = user.state().join("images/sha256").join(saved["sha256"].as_str().unwrap());
    let mut grep = Command::new("grep");
    grep.arg("-aoF").args(words.split_whitespace().flat_map(|word| ["-e", word]));
    grep.args(["-e", "second page", "-e", "web.range.internal web"]).arg(image);
    let found = Ran::from(grep.env("LC_ALL", "C").output().unwrap()).exits(0).stdout;
    assert_eq!(found, "second page\n");
}

#[test]
fn an_office_with_a_debian_server_is_applied_edited_repaired_and_destroyed() {
    let user = User::on_libvirt();
    add(&user, "debian", &debian(&user), "");
    write_archive(&user);
    user.write("s.yaml", OFFICE);
    user.ok("apply s.yaml --all")
        .tells("web: restarted lab-httpd.service")
        .prints("web OS verified guest linux debian 12")
        .prints("web package lab-httpd verified guest 1.0")
        .prints("web package lab-status verified guest 1.0")
        .prints("web unit lab-status.service verified guest enabled, active")
        .prints("web socket 81/tcp verified guest on 127.0.0.1");
    user.ok("exec office web --user bob -- sudo -n id").prints("uid=0");
    user.run("image remove debian").exits(1).tells("office");
    user.ok("exec office visitor -- wget -qO- http://web/").prints("first page");
    user.shell("office clerk", "nc -w 3 web 22").exits(1);
    ssh(&user, "alice").exits(0).prints("(sudo)");
    ssh(&user, "-o BatchMode=yes -i /opt/keys/id bob").exits(0).prints("(bob)");
    ssh(&user, "carol").exits(255);
    user.shell(
        "office web",
        "openssl verify -CAfile /etc/tls/ca.pem -verify_hostname web /etc/tls/cert.pem",
    )
    .exits(0);
    user.shell("office web", "grep -Eq '^flag\\{[0-9a-f]{32}\\}$' /root/flag").exits(0);
    user.shell("office clerk", "echo kept > /records/ledger").exits(0);

    user.write("sources/port", "echo no such port >&2; exit 1\n");
    user.run("apply s.yaml")
        .exits(1)
        .tells("lab-httpd.service does not start with the files that were placed")
        .tells("| no such port");
    user.ok("exec office visitor -- wget -qO- http://web/").prints("first page");
    user.write("sources/port", "PORT=80\n");

    let boots = ["office web", "office visitor"].map(|machine| user.boot_id(machine));
    let edited = OFFICE
        .replace("first page", "second page")
        .replace("ports: [22], action: deny", "ports: [80], action: deny");
    user.write(
        "s.yaml",
        edited.replace(
            "clerk: {type: compute, resources: {ram: 128",
            "clerk: {type: compute, resources: {ram: 160",
        ),
    );
    user.ok("apply s.yaml").tells("In place: web").tells("Restart, keeping the disk: clerk");
    user.ok("exec office visitor -- wget -qO- http://web/").prints("second page");
    user.shell("office clerk", "echo | nc -w 30 web 22").prints("OpenSSH");

    user.shell("office web", "rm /srv/www/index.html && echo alice:other | chpasswd").exits(0);
    user.shell("office web", "systemctl disable --now lab-status").exits(0);
    inside(&namespaces(&user)[0], "nft flush ruleset");
    let drift = user
        .run("verify office")
        .exits(1)
        .prints("file /srv/www/index.html DIVERGED")
        .prints("unit lab-status.service DIVERGED")
        .prints("disabled, inactive")
        .prints("socket 81/tcp DIVERGED")
        .prints("another password");
    drift.prints("network dmz rules DIVERGED").prints("denied passes");
    user.ok("apply s.yaml --yes").tells("To repair");
    assert_saves_an_image(&user);
    assert_eq!(["office web", "office visitor"].map(|machine| user.boot_id(machine)), boots);

    user.ok("replace office clerk --yes");
    user.ok("cp office:clerk:/records/ledger ledger");
    assert_eq!(fs::read_to_string(user.path("ledger")).unwrap(), "kept\n");
    user.ok("destroy office --yes");
    assert_eq!(traces(&user), Vec::<String>::new());
    assert!(
        !files_below(&user.state().join("libvirt/volumes")).is_empty(),
        "the retained volume stays"
    );
}
