//! What a container calls itself, and which ids its accounts get.

use serde_json::json;

use super::{Lab, archives, eventually};

const RANGE: &str = "\
name: n
nodes:
  lan: {type: switch}
  near: {type: compute, source: app}
  alone: {type: compute, source: app}
infrastructure:
  lan: {properties: {cidr: 10.0.1.0/24, gateway: 10.0.1.1, internal: true}}
  near: {links: [lan]}
accounts:
  pupil: {username: pupil, node: alone}
";

#[test]
fn the_entry_point_finds_its_names_and_its_own_machine_id_whatever_the_image_has() {
    let lab = Lab::new();
    let changes = "for f in hosts hostname resolv.conf; do ln -s /run/gone/$f etc/$f; done
        mkdir -p var/lib/dbus; echo 0123456789abcdef0123456789abcdef | tee var/lib/dbus/machine-id >etc/machine-id";
    let entry = "cat /etc/hostname /etc/machine-id /var/lib/dbus/machine-id >/tmp/draft
        busybox hostname -i >>/tmp/draft; busybox grep -c localhost /etc/hosts >>/tmp/draft; busybox mv /tmp/draft /tmp/seen";
    archives::add_changed(
        &lab,
        "app",
        changes,
        json!({"User": "1000:1001", "Cmd": ["sh", "-c", entry]}),
    );
    lab.write("s.yaml", RANGE);
    lab.ok("apply s.yaml");
    let seen = |machine: &str| -> Vec<String> {
        eventually("it has run", || lab.shell(machine, "test -e /tmp/seen").status == Some(0));
        lab.sh(machine, "cat /tmp/seen; busybox rm /tmp/seen").lines().map(Into::into).collect()
    };
    let near = seen("n near");
    let alone = seen("n alone");
    assert_eq!(near, ["near", &near[1], &near[1], "10.0.1.2", "2"]);
    assert_eq!(alone, ["alone", &alone[1], &alone[1], "127.0.1.1", "2"]);
    assert_ne!(near[1], alone[1]);
    assert_eq!(lab.sh("n alone", "id -u pupil; id -g pupil"), "1002\n1002");

    lab.ok("restart n near");
    assert_eq!(seen("n near"), near);

    let own = "content:\n  own: {type: file, target: alone, path: /etc/hosts, text: mine}\n";
    lab.write("s.yaml", format!("{RANGE}{own}"));
    lab.ok("apply s.yaml --yes");
    assert_eq!(lab.sh("n alone", "cat /etc/hosts"), "mine");
    lab.write("s.yaml", RANGE);
    lab.ok("apply s.yaml --yes --all").prints("alone name localhost verified");
}
