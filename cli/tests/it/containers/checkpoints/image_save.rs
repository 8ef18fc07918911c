//! An image that is made of a container.

use std::fs;

use serde_json::json;

use crate::containers::Lab;
use crate::containers::archives::{self, ALL_PROGRAMS};
use crate::server::Served;
use crate::user::Ran;

const PREPARED: &str = "\
name: lab
nodes:
  lan: {type: switch}
  pc: {type: compute, source: base, resources: {ram: 64 MiB, cpu: 1}}
infrastructure:
  lan: {properties: {cidr: 10.77.0.0/24, gateway: 10.77.0.1, internal: true}}
  pc: {links: [lan]}
content:
  sheet: {type: file, target: pc, path: /srv/sheet, text: placed}
  flag: {type: file, target: pc, path: /etc/motd, text: flag-of-the-day, sensitive: true}
accounts:
  alice:
    username: alice
    node: pc
    credential_bindings:
      - credential_id: login
        purpose: primary_authentication
        auth_method: password
        material: {classification: secret_fixture, value: correct-horse}
";

#[test]
fn an_image_has_a_containers_files_and_settings_but_not_its_identity_or_its_secrets() {
    let lab = Lab::new();
    let changes =
        format!("{ALL_PROGRAMS}; echo stock > etc/motd; echo > srv/gone; mkdir data etc/ssh");
    let settings = json!({
        "Cmd": ["sh", "-c", "echo $FLAVOUR > /dev/shm/ran; sleep 9999"],
        "Env": ["PATH=/bin", "FLAVOUR=plain"],
        "Volumes": {"/data": {}},
    });
    archives::add_changed(&lab, "base", &changes, settings);
    lab.write("s.yaml", PREPARED);
    lab.ok("apply s.yaml");
    let work =
        "echo rows > /data/table; chown alice /data/table; chmod 4750 /data/table; rm /srv/gone";
    lab.sh("lab pc", &format!("{work}; echo own-host-key > /etc/ssh/ssh_host_rsa_key"));
    let private =
        "cat /etc/machine-id /etc/ssh/ssh_host_rsa_key; grep ^alice /etc/shadow | cut -d: -f2";
    let identity = lab.sh("lab pc", private);
    let started = lab.started("lab pc");

    let server = Served::with(&lab, "", &[]);
    let narrow = lab.ok("token create bob --role operator --range lab").stdout;
    let refused =
        server.command("image save lab pc gold").env("PLUMBLINE_TOKEN", narrow.trim()).output();
    Ran::from(refused.unwrap()).exits(1).tells("covers every range");
    server.run("image save lab pc base").exits(1).tells("hint: pass `--replace`");
    let saved = server.ok("image save lab pc gold --json").json();
    assert_eq!(saved["secrets_left_out"], json!(["/etc/motd"]));
    assert_eq!(lab.sh("lab pc", private), identity);
    assert_eq!(lab.started("lab pc"), started);
    lab.ok("verify lab");

    let file = lab.state().join("oci/images/sha256").join(saved["sha256"].as_str().unwrap());
    let archive = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
    for word in identity.lines().chain(["flag-of-the-day", "10.77.0.", "plumbline-agent/"]) {
        assert!(!archive.contains(word), "{word}");
    }
    lab.write("gold.yaml", "name: gold\nnodes: {pc: {type: compute, source: gold}}");
    lab.ok("apply gold.yaml");
    lab.sh("gold pc", "until test -s /dev/shm/ran; do sleep 1; done");
    let look = "cat /srv/sheet /etc/motd /dev/shm/ran; stat -c '%U %a' /data/table; ls /srv";
    assert_eq!(lab.sh("gold pc", look), "placedstock\nplain\nalice 4750\nsheet");

    lab.sh("lab pc", "truncate -s 4096G /data/holes");
    lab.run("image save lab pc vast").exits(1).tells("half of the host's free disk");
    lab.sh("lab pc", "rm /data/holes");

    // A secret that is placed once stays when it leaves the scenario.
    let once = format!("{PREPARED}x-plumbline: {{nodes: {{pc: {{placed-once: [/etc/motd]}}}}}}");
    for scenario in [once.clone(), once.replace("  flag:", "  # flag:")] {
        lab.write("s.yaml", scenario);
        lab.ok("apply s.yaml --yes");
    }
    lab.run("image save lab pc leaky").exits(1).tells("/etc/motd has a secret");
    lab.sh("lab pc", "rm /etc/motd");

    lab.ok("stop lab");
    lab.ok("image save lab pc gold --replace");
    lab.ok("verify lab").prints("is stopped");
}
