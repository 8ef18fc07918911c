//! What an error says, and where it points.

use plumbline_contracts::Address;
use plumbline_sdl::Reader;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::{errors, errors_of, only, read};

const LAB: &str = "\
name: lab
nodes:
  lan: {type: switch}
  web: {type: compute, features: [nginx], resources: {ram: 512, cpu: 1}}
infrastructure:
  lan: {properties: {cidr: 10.0.0.0/24, gateway: 10.0.0.1}}
  web:
    links: [lan]
    properties:
      - lan: 10.0.0.9
    acls:
      - {protocol: tpc}
features:
  nginx: {type: service, source: ../nginx}
accounts:
  ops: {username: Ops, node: web}
";

#[test]
fn shows_the_place_the_line_and_a_hint() {
    let problem = only(errors(&LAB.replace("links:", "link:")), "did you mean");
    assert_eq!(
        problem.to_string(),
        "\
error[sdl.unknown-field]: unknown field `link`
 --> lab.yaml:8:5
  |
8 |     link: [lan]
  |     ^^^^
  |
  = help: did you mean `links`?"
    );
    assert!(problem.render(true, |_| None).contains("\u{1b}["));
    assert_eq!(problem.render(true, |_| None).lines().count(), 7);
    assert_eq!(
        serde_json::to_value(&problem).unwrap(),
        serde_json::json!({
            "severity": "error", "code": "sdl.unknown-field", "message": "unknown field `link`",
            "hint": "did you mean `links`?", "file": "lab.yaml", "line": 8, "column": 5,
            "source_line": "    link: [lan]",
        })
    );
}

#[test]
fn reports_every_error_in_one_run_and_in_order() {
    let text = LAB
        .replace("cpu: 1", "cpu: \"${cores}\"")
        .replace("10.0.0.9", "10.0.1.9")
        .replace("type: service", "type: servce")
        .replace("node: web", "node: wbe");
    let found: Vec<_> =
        errors(&text).into_iter().map(|problem| (problem.line, problem.code)).collect();
    let wanted =
        [(4, "sdl.variable"), (10, "sdl.conflict"), (14, "sdl.value"), (16, "sdl.reference")];
    assert_eq!(found, wanted.map(|(line, code)| (line, code.to_owned())));
}

#[test]
fn one_slip_gives_one_error() {
    for (from, to, hint) in [
        ("nodes:", "node:", "did you mean `nodes`?"),
        ("{type: switch}", "{typ: switch}", "did you mean `type`?"),
        ("[lan]", "[lam]", "did you mean `lan`?"),
        ("[lan]", "lan", "write `[one, two]`"),
        ("node: web", "node: nodes.web", "did you mean `web`?"),
        ("features: [nginx]", "ram: 1 GiB", "belongs under `resources`"),
        ("features: [nginx]", "count: 2", "under `infrastructure`"),
        ("    links", "\tlinks", "indent with spaces"),
        ("name: lab", "name:\u{a0}lab", "no-break space"),
        ("protocol: tpc", "ports: [80-90]", "there are no ranges"),
    ] {
        only(errors(&LAB.replace(from, to)), hint);
    }
}

#[test]
fn a_character_that_passes_for_another_is_named() {
    for (from, to, name) in [
        ("    links", "\u{a0}\u{a0}\u{a0}\u{a0}links", "a no-break space (U+00A0)"),
        ("type: switch", "type:\u{a0}switch", "a no-break space (U+00A0)"),
        ("[lan]", "[lan\u{a0}]", "a no-break space (U+00A0)"),
        ("nodes:", "nodes\u{200b}:", "a zero-width space (U+200B)"),
        ("nodes:", "\u{feff}nodes:", "a byte-order mark (U+FEFF)"),
        ("node: web", "node: \u{201c}web\u{201d}", "a curly quote (U+201C)"),
        ("node: web", "node: w\u{435}b", "letter in a Latin word (U+0435)"),
        ("name: lab", "name\u{ff1a} lab", "a full-width character (U+FF1A)"),
    ] {
        let found = errors(&LAB.replace(from, to));
        assert!(found.iter().any(|problem| problem.hint.contains(name)), "{to:?}: {found:#?}");
    }
}

#[test]
fn a_stray_character_in_a_value_that_is_accepted_gets_a_warning() {
    let warnings = |text: &str| {
        let scenario = Reader::new().read_str("s.yaml", &format!("name: a\ndescription: {text}\n"));
        scenario.unwrap().warnings().len()
    };
    for text in ["x\u{a0}", "x\u{a0}# why", "x\u{200b}y", "\u{201c}x\u{201d}"] {
        assert_eq!(warnings(text), 1, "{text:?}");
    }
    for text in ["10\u{a0}km", "it\u{2019}s", "'x\u{a0}'"] {
        assert_eq!(warnings(text), 0, "{text:?}");
    }
}

#[test]
fn refuses_yaml_that_is_not_one_plain_mapping() {
    for (text, words) in [
        ("", "the file is empty"),
        ("# nothing\n", "the file is empty"),
        ("- a\n", "not a YAML mapping"),
        ("name: a\n---\nname: b\n", "a second YAML document"),
        ("name: !!str a\n", "tags"),
        ("name: *a\n", "define `&name`"),
        ("name: &a [*a]\n", "cannot contain itself"),
        ("name: a\n[x]: 1\n", "a key must be a plain name"),
        ("name: a\n<<: 3\n", "`<<` merges a mapping"),
    ] {
        only(errors(text), words);
    }
}

#[test]
fn a_missing_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("absent.yaml");
    let problem = only(errors_of(Reader::new().read_file(&path)), "cannot read the scenario");
    assert_eq!(problem.file, path.display().to_string());
}

#[test]
fn text_from_a_scenario_cannot_steer_a_terminal() {
    let text = "name: a\n\"\\e[2J\\n\": \u{202e}evil\n";
    let shown = Reader::new().read_str("\u{1b}]0;x", text).unwrap_err().to_string();
    assert!(!shown.contains(['\u{1b}', '\u{202e}']), "{shown:?}");
    assert!(shown.contains(r"`\u{1b}[2J\n`") && shown.contains(r"\u{202e}evil"), "{shown}");
}

#[test]
fn a_long_line_is_cut_round_the_place_and_keeps_its_column() {
    let padding = "é".repeat(5_000);
    let problem =
        only(errors(&format!("{{name: a, description: {padding}, nods: {padding}}}")), "nodes");
    assert_eq!(problem.column, 5_026);
    assert!(problem.source_line.contains(", nods: ") && problem.to_string().len() < 600);
}

#[test]
fn a_pointer_into_a_payload_leads_to_what_was_written() {
    let scenario = read(LAB);
    let (_, map) = scenario.into_parts();
    for (address, pointer, place) in [
        ("node.web", "/spec/node/resources/ram", (4, 60)),
        ("node.web", "/spec/infrastructure/properties/0/lan", (10, 14)),
        ("node.web", "/spec/infrastructure/acls/0/protocol", (12, 20)),
        ("node.web", "/spec/infrastructure/acls/0/ports", (12, 9)),
        ("node.web", "/count", (7, 3)),
        ("network.lan", "/spec/infrastructure/properties/cidr", (6, 28)),
        ("feature.web.nginx", "/spec/template/source/name", (14, 34)),
        ("feature.web.nginx", "/role_name", (4, 35)),
        ("account.ops", "/spec/username", (16, 19)),
        ("account.gone", "", (1, 7)),
    ] {
        let address = Address::new(format!("provision.{address}")).unwrap();
        let problem = map.problem_at(&address, pointer, "wrong", "fix it");
        assert_eq!((problem.line, problem.column), place, "{address} {pointer}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_edit_is_read_or_refused_with_a_place_and_a_hint(
        at in 0..LAB.len(),
        removed in 0..12_usize,
        inserted in "[-:,\\[\\]{}&*!|>'\"#$ \n\ta1é]{0,4}",
    ) {
        let text = [&LAB[..at], &inserted, &LAB[LAB.len().min(at + removed)..]].concat();
        for problem in Reader::new().read_str("lab.yaml", &text).err().into_iter().flatten() {
            prop_assert!((1..=text.lines().count() + 1).contains(&problem.line));
            prop_assert!(!problem.hint.is_empty());
            prop_assert!(problem.to_string().contains(&problem.message));
        }
    }
}
