//! What a new volume starts with.

use serde_json::json;

use super::{Lab, archives, eventually};

fn scenario(paths: &[&str]) -> String {
    let mut text = "name: v\nnodes: {box: {type: compute, source: app}}\n\
        accounts: {al: {username: al, node: box}, bo: {username: bo, node: box}}\npersistent_volumes:\n"
        .to_owned();
    for (index, path) in paths.iter().enumerate() {
        let consumer = format!("{{node: box, mount_destination: {path}, access_mode: read_write}}");
        text += &format!(
            "  v{index}: {{lifecycle: ephemeral, access_mode: read_write_once, consumers: [{consumer}]}}\n"
        );
    }
    text
}

#[test]
fn a_new_volume_takes_after_the_folder_that_it_hides_and_does_so_only_once() {
    let lab = Lab::new();
    let changes = "mkdir -p data/sub later; echo first >data/sub/file; echo later >later/file
        ln data/sub/file data/hard; ln -s sub/file data/soft
        chown -hR 1500:7 data; chmod 2750 data; chmod 700 data/sub; chmod 4640 data/hard
        touch data/nameless; chown 1000:1000 data/nameless";
    let entry = "cat /data/soft /later/file >/tmp/draft; busybox mv /tmp/draft /tmp/seen";
    archives::add_changed(
        &lab,
        "app",
        changes,
        json!({"User": "app", "Cmd": ["sh", "-c", entry], "Volumes": {"/data": {}}}),
    );
    let seen = || {
        eventually("it has run", || lab.shell("v box", "test -e /tmp/seen").status == Some(0));
        lab.sh("v box", "cat /tmp/seen; busybox rm /tmp/seen")
    };
    let paths = ["/data", "/fresh", "/home/al", "/home/bo/work", "/later"];
    lab.write("s.yaml", scenario(&paths[..4]));
    lab.ok("apply s.yaml");
    assert_eq!(seen(), "first\nlater");
    assert_eq!(
        lab.sh(
            "v box",
            "cd /data; busybox stat -c '%u:%g %a' . sub soft; busybox stat -c '%a %h' hard"
        ),
        "1500:7 2750\n1500:7 700\n1500:7 777\n4640 2"
    );
    assert_eq!(
        lab.sh("v box", "busybox stat -c '%U %a' /fresh /home/al /home/bo /home/bo/work"),
        "root 755\nal 755\nbo 755\nbo 755"
    );

    assert_eq!(lab.sh("v box", "id -u al"), "1001");

    // This is the mode by which the agent knows a new one.
    lab.sh("v box", "busybox rm -r /data/*; busybox chmod 5755 /data");
    lab.write("s.yaml", scenario(&paths));
    lab.ok("apply s.yaml");
    assert_eq!(seen(), "later");
    lab.ok("replace v box --yes");
    assert_eq!(seen(), "later");
    lab.ok("reset v --rebuild");
    assert_eq!(seen(), "first\nlater");
    lab.ok("destroy v --yes");
    lab.assert_clean();
}
