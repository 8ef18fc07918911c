//! No problem shows a credential or sensitive text, however the file is broken.

use plumbline_contracts::Address;
use plumbline_sdl::Reader;

use crate::{payload, read};

const SECRET: &str = "zq9";

const LAB: &str = "\
name: lab
variables:
  pin: {type: string, default: zq9a}
nodes:
  web: {type: compute}
accounts:
  ops:
    username: ops
    node: web
    credential_bindings:
      - credential_id: login
        purpose: primary_authentication
        auth_method: password
        material: {classification: secret_fixture, value: zq9b}
content:
  flag: {type: file, target: web, path: /flag, text: \"zq9c ${pin}\", sensitive: true}
  key:
    text: |
      zq9d
    type: file
    target: web
    path: /key
    sensitive: yes
";

#[track_caller]
fn assert_refused_in_confidence(reader: &Reader, text: &str) {
    let problems = reader.read_str("lab.yaml", text).unwrap_err();
    let shown = format!("{problems}{problems:?}{}", serde_json::to_string(&problems).unwrap());
    assert!(!shown.contains(SECRET), "{problems}");
}

#[test]
fn an_error_beside_a_secret_masks_it() {
    for (from, to) in [
        ("value:", "valeu:"),
        ("value: zq9b", "value: a,zq9b"),
        ("value: zq9b", "value: [zq9b]"),
        ("value: zq9b", "value: zq9b, value: zq9b"),
        ("value: zq9b", "value: !zq9b x"),
        ("value: zq9b", "value: *zq9b"),
        ("value: zq9b", "value: \"a${zq9}\""),
        ("material: {classification: secret_fixture, value: zq9b}", "material: zq9b"),
        ("    node: web", "    node: web\n    password: zq9"),
        ("sensitive: true", "sensitve: true"),
        ("sensitive: true", "sensitive: maybe"),
        ("path: /flag, ", ""),
        ("      zq9d", "      zq9d\n     zq9: ["),
        ("      zq9d", "      zq9d\u{7}"),
        ("{type: string, default", "{type: integer, default"),
        ("default: zq9a", "default: zq9a, allowed_values: [zq9e]"),
        ("node: web", "node: \"${pin}\""),
    ] {
        assert_refused_in_confidence(&Reader::new(), &LAB.replace(from, to));
    }
}

#[test]
fn a_secret_is_masked_at_its_anchor() {
    let text = LAB
        .replace("{type: compute}", "{type: compute, description: &pw zq9f, os: *pw}")
        .replace("value: zq9b", "value: *pw");
    assert_refused_in_confidence(&Reader::new(), &text);
}

#[test]
fn an_argument_is_never_repeated() {
    let reader = Reader::new().var("pin", "zq9g");
    assert_refused_in_confidence(&reader, &LAB.replace("default: zq9a", "allowed_values: [a]"));
    assert!(!format!("{reader:?}").contains(SECRET));
}

#[test]
fn losing_any_one_character_shows_no_secret() {
    for at in 0..LAB.len() {
        let text = [&LAB[..at], &LAB[at + 1..]].concat();
        if let Err(problems) = Reader::new().read_str("lab.yaml", &text) {
            assert!(!problems.to_string().contains(SECRET), "{problems}");
        }
    }
}

#[test]
fn a_valid_scenario_keeps_its_secrets_in_the_payload_alone() {
    let scenario = read(LAB);
    assert_eq!(payload(&scenario, "content.flag")["spec"]["text"], "zq9c zq9a");
    let address = Address::new("provision.content.flag").unwrap();
    assert!(!format!("{scenario:?}").contains(SECRET));
    let problem = scenario.into_parts().1.problem_at(&address, "/spec/path", "wrong", "fix it");
    assert!(problem.source_line.contains("path: /flag, text: ***,"), "{problem}");
}
