//! `graph` and `report`.

use serde_json::Value;

use super::{drift, read};
use crate::user::{PAIR, User};

const SITE: &str = r#"
name: site
variables:
  seats: {type: integer, default: 2}
nodes:
  a: {type: switch}
  b: {type: switch}
  c: {type: switch}
  both: {type: compute, source: "<img src=x>\"]\e[2J&", services: [{name: dns, port: 53, protocol: udp}]}
  seat: {type: compute}
  alone: {type: compute}
infrastructure:
  a:
    properties: {cidr: 10.0.1.0/24, gateway: 10.0.1.1, internal: false}
    links: [c]
    acls:
      - {direction: in, from_net: b, protocol: tcp, ports: [22, 80], action: allow}
      - {direction: out, to_net: b, action: deny}
  b: {properties: {cidr: 10.0.2.0/24, gateway: 10.0.2.1, internal: true}}
  c: {properties: {cidr: 10.0.3.0/24, gateway: 10.0.3.1, internal: true}}
  both: {links: [a, b]}
  seat: {count: "${seats}", links: [c]}
"#;

#[test]
fn a_scenario_is_drawn_in_each_format_with_no_image_and_no_state() {
    let user = User::simulating();
    user.write("site.yaml", SITE);
    for file in ["site.svg", "site.dot", "site.mmd"] {
        assert_eq!(user.ok(&format!("graph site.yaml --out {file}")).stdout, "");
        let text = read(&user, file);
        for words in ["tcp 22, 80 from b", "all to b", "10.0.2.2", "seat-2", "alone", "egress"] {
            assert!(text.contains(words), "no `{words}` in {file}:\n{text}");
        }
        assert!(text.contains("nothing was observed") && !text.contains('\x1b'), "{text}");
    }
    assert!(read(&user, "site.svg").contains("&lt;img src=x&gt;&quot;]"));
    assert!(read(&user, "site.dot").contains(r#"<img src=x>\"]"#));
    let mermaid = user.ok("graph site.yaml --format mermaid").stdout;
    assert_eq!(mermaid, read(&user, "site.mmd"));
    for line in [r#"s1 ==>|"allow tcp 22, 80"| s0"#, r#"s0 -.-x|"deny all"| s1"#, "#60;img src"] {
        assert!(mermaid.contains(line), "no `{line}` in:\n{mermaid}");
    }
    assert_eq!(mermaid.matches("<==>").count(), 1);
    user.ok("graph site.yaml --var seats=30").prints("seat ×30").prints("10.0.3.2 – 10.0.3.31");
    assert!(!user.state().exists());
}

#[test]
fn what_cannot_be_drawn_is_refused_and_an_earlier_picture_stays() {
    let user = User::simulating();
    user.write("site.yaml", SITE);
    user.write("old.svg", "old");
    user.run("graph site.yaml --var seats=300 --out old.svg").exits(2).tells("site.yaml:");
    user.run("graph site.yaml --out site.png").exits(2).tells("`--format`");
    user.run("graph site.yaml --out no/folder.svg").exits(1).tells("cannot write no/folder.svg");
    user.run("graph missing.yaml --out old.svg").exits(2).tells("missing.yaml");
    user.run("graph missing --out old.svg").exits(1).tells("there is no range `missing`");
    assert_eq!(read(&user, "old.svg"), "old");
}

#[test]
fn a_range_is_observed_anew_and_drift_marks_only_its_own_machine() {
    let user = User::simulating();
    user.write("pair.yaml", PAIR);
    user.ok("apply pair.yaml");
    let page = user.ok("report pair").prints("is as planned, in a simulation").stdout;
    assert!(page.contains("file /srv/www/index.html") && page.contains("stand-ins listen"));
    assert!(!page.contains("correct-horse") && !page.contains("<script"));

    drift(&user, "pair", "db");
    let picture = user.run("graph pair --json").exits(1).tells("has drifted").json();
    let verdicts = picture["machines"].as_array().unwrap().iter();
    let verdicts: Vec<[&Value; 2]> = verdicts.map(|it| [&it["name"], &it["verdict"]]).collect();
    assert_eq!(verdicts, [["db", "diverged"], ["web", "verified"]]);
    user.run("report pair --out pair.html").exits(1);
    assert!(read(&user, "pair.html").contains("What has drifted"));
}

#[test]
fn a_simulation_and_a_server_have_no_network_to_get_into() {
    let user = User::simulating();
    user.write("pair.yaml", PAIR);
    user.ok("apply pair.yaml");
    for command in ["capture pair lan --out lan.pcap", "forward pair web 80"] {
        user.run(command).exits(1).tells("is a simulation");
        let remote = format!("{command} --server http://127.0.0.1:1");
        user.run(&remote).exits(2).tells("does not work through a server");
    }
    user.run("capture pair wan").exits(1).tells("the range has lan");
    assert!(!user.path("lan.pcap").exists());
    assert_eq!(user.ok("status pair --json").json()["entered"], false);
}
