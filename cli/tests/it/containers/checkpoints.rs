//! A checkpoint of containers holds their files and volumes.

mod image_save;
mod power;

use super::{Lab, archives};
use crate::episodes::kill_at;

const SCENARIO: &str = "\
name: lab
nodes:
  lan: {type: switch}
  web: {type: compute, source: app, resources: {ram: 64 MiB, cpu: 1}, services: [{port: 8080}]}
  pc: {type: compute, resources: {ram: 64 MiB, cpu: 1}}
infrastructure:
  lan: {properties: {cidr: 10.0.0.0/24, gateway: 10.0.0.1, internal: true}}
  web: {links: [lan]}
  pc: {links: [lan]}
content:
  greeting: {type: file, target: web, path: /etc/greeting, text: hello}
persistent_volumes:
  scratch:
    lifecycle: ephemeral
    access_mode: read_write_once
    consumers: [{node: web, mount_destination: /scratch, access_mode: read_write}]
  kept:
    lifecycle: retain
    access_mode: read_write_once
    consumers: [{node: web, mount_destination: /kept, access_mode: read_write}]
";
const ROOT: &str = "lab web --user root";
/// In its layer, in a volume, and in the volume that its image asks for.
pub(super) const FILES: &str = "/etc/work /scratch/work /var/own/work";

pub(super) fn started(flags: &str) -> Lab {
    let lab = Lab::new();
    archives::oci(&lab, "app.tar", "plain");
    lab.ok("image add app app.tar");
    lab.write("s.yaml", SCENARIO);
    lab.ok(&format!("apply s.yaml {flags}"));
    lab
}

fn write(lab: &Lab, text: &str) {
    let script = format!(
        "for f in {FILES} /kept/work; do echo {text} >$f; busybox chown 1500:7 $f; busybox chmod 4750 $f; done"
    );
    lab.sh(ROOT, &script);
}

#[track_caller]
fn assert_holds(lab: &Lab, text: &str) {
    let found = lab.sh(ROOT, &format!("cat {FILES}; busybox stat -c '%u:%g %a' {FILES}"));
    assert_eq!(found, (format!("{text}\n").repeat(3) + &"1500:7 4750\n".repeat(3)).trim());
    assert_eq!(lab.sh("lab pc", "wget -qO- http://web:8080/"), "hello");
}

#[test]
fn a_reset_brings_back_the_files_and_volumes_of_each_checkpoint_with_their_owners() {
    brings_back_each_checkpoint(&started(""));
}

#[test]
fn so_it_does_where_the_engine_holds_the_files() {
    brings_back_each_checkpoint(&started("--disk-limit-mib 0"));
}

fn brings_back_each_checkpoint(lab: &Lab) {
    write(lab, "first");
    lab.sh(ROOT, "busybox rm /bin/pidof");
    let since = lab.started("lab pc");
    lab.ok("checkpoint lab").tells("starts their processes anew");
    assert_eq!(lab.started("lab pc"), since);
    write(lab, "second");
    lab.ok("checkpoint lab later");
    write(lab, "third");
    lab.sh(ROOT, "echo >/etc/late; echo >/scratch/late; echo >/var/own/late");

    for (name, text) in [("", "first"), ("later", "second"), ("", "first")] {
        lab.ok(&format!("reset lab {name}"));
        assert_holds(lab, text);
        let absent = "for f in /etc/late /scratch/late /var/own/late /bin/pidof; do test ! -e $f || exit; done";
        assert_eq!(lab.sh(ROOT, &format!("{absent}; cat /kept/work")), "third");
    }

    // The container stands on the checkpoint's layer, and keeps its files when that checkpoint goes.
    lab.ok("checkpoint lab --delete");
    lab.write("s.yaml", SCENARIO.replace("64 MiB", "96 MiB"));
    lab.ok("apply s.yaml --yes");
    assert_holds(lab, "first");
    lab.ok("reset lab --rebuild");
    lab.sh(ROOT, "test ! -e /etc/work -a ! -e /scratch/work -a ! -e /var/own/work");
    lab.ok("destroy lab --yes");
    lab.ok("prune --yes --all-volumes");
    lab.assert_clean();
}

#[test]
fn a_checkpoint_that_has_lost_a_part_is_refused_before_anything_is_wiped() {
    let lab = started("");
    lab.ok("checkpoint lab");
    write(&lab, "later");
    let files = crate::user::files_below(&lab.state().join("oci/ranges"));
    let record = files.iter().find(|it| it.ends_with("checkpoint.json")).unwrap();
    let parts = std::fs::read_dir(record.parent().unwrap()).unwrap().map(|it| it.unwrap().path());
    // Only a volume's own folder is empty, beside its disk.
    assert_eq!(parts.filter(|part| std::fs::remove_dir(part).is_ok()).count(), 1);
    lab.run("reset lab").exits(1).tells("not all on this host");
    assert_holds(&lab, "later");
}

#[test]
fn a_checkpoint_or_a_reset_that_is_killed_spoils_no_checkpoint() {
    let lab = started("");
    write(&lab, "first");
    lab.ok("checkpoint lab");
    let since = lab.started("lab pc");
    write(&lab, "second");
    for point in ["after pause a container", "after copy a volume"] {
        kill_at(&lab, "checkpoint lab", point);
    }
    lab.ok("apply s.yaml");
    assert_eq!(lab.started("lab pc"), since);
    assert_holds(&lab, "second");
    for point in ["after remove a container", "after copy a volume", "after create a container"] {
        kill_at(&lab, "reset lab", point);
    }
    lab.ok("reset lab");
    assert_holds(&lab, "first");
}

#[test]
fn ranges_take_and_drop_checkpoints_at_the_same_time() {
    let lab = Lab::new();
    lab.write(
        "s.yaml",
        "name: lab\nnodes:\n  pc: {type: compute, resources: {ram: 64 MiB, cpu: 1}}\n",
    );
    let work = |range: &str| {
        // Their layers are then images, which podman trips over if they come and go while it lists them.
        lab.ok(&format!("apply s.yaml --range {range} --disk-limit-mib 0"));
        for _ in 0..6 {
            lab.ok(&format!("checkpoint {range} saved"));
            lab.ok(&format!("checkpoint {range} saved --delete"));
        }
        lab.ok(&format!("destroy {range} --yes"));
    };
    std::thread::scope(|scope| {
        for range in ["a", "b", "c", "d"] {
            scope.spawn(move || work(range));
        }
    });
    assert_eq!(lab.ok("list --json").json(), serde_json::json!([]));
}
