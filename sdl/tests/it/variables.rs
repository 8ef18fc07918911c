//! Variables: their types, their allowed values, and how they print.

use plumbline_contracts::authority::Mode;
use plumbline_sdl::Reader;
use serde_json::json;

use crate::{errors, errors_of, only, payload, read};

const LAB: &str = r#"
name: lab
variables:
  workers: {type: integer, default: 3, allowed_values: [1, 3, 5]}
  family: {type: string, default: Linux, allowed_values: [Linux, windows]}
  quiet: {type: boolean, default: true}
  ratio: {type: number, default: 2.0}
  team: {type: string, default: blue}
nodes:
  web: {type: compute, os: "${family}"}
infrastructure:
  web: ${workers}
content:
  note: {type: file, target: web, path: /n, text: "${team} ${quiet} ${ratio} ${workers} ${HOME} $team"}
"#;

#[test]
fn alone_a_variable_keeps_its_type_and_in_text_it_prints_as_raes_does() {
    let scenario = read(LAB);
    assert_eq!(payload(&scenario, "node.web")["count"], 3);
    assert_eq!(payload(&scenario, "content.note")["spec"]["text"], "blue True 2.0 3 ${HOME} $team");
}

#[test]
fn an_argument_is_read_as_the_declared_type_and_not_expanded_again() {
    let reader = Reader::new().var("workers", "1").var("workers", "5").var("quiet", "no");
    let scenario =
        reader.var("ratio", "1e-7").var("team", "${ratio}").read_str("lab", LAB).unwrap();
    assert_eq!(payload(&scenario, "node.web")["count"], 5);
    assert_eq!(
        payload(&scenario, "content.note")["spec"]["text"],
        "${ratio} False 1e-07 5 ${HOME} $team"
    );
}

#[test]
fn a_wrong_argument_is_refused_at_the_declaration() {
    for (name, text, words, line) in [
        ("workers", "two", "is not an integer", 4),
        ("workers", "2", "use `1`, `3` or `5`", 4),
        ("quiet", "perhaps", "`true` or `false`", 6),
        ("ratio", ".inf", "is not a number", 7),
        ("worker", "1", "did you mean `workers`?", 3),
    ] {
        let problem = only(errors_of(Reader::new().var(name, text).read_str("lab", LAB)), words);
        assert_eq!(problem.line, line, "{problem}");
    }
}

#[test]
fn a_variable_must_be_declared_and_have_a_value() {
    for (from, to, words) in [
        ("${team} ", "${teem} ", "did you mean `team`?"),
        ("default: blue", "required: true", "supply a value for it"),
        (", default: blue", "", "supply a value for it"),
        ("default: blue", "default: \"${ratio}\"", "cannot use another variable"),
        ("default: 3", "default: 4", "`allowed_values`"),
        ("type: compute", "type: \"${team}\"", "cannot come from a variable"),
    ] {
        only(errors(&LAB.replace(from, to)), words);
    }
}

#[test]
fn a_variable_in_an_os_leaves_a_backend_its_allowed_values() {
    let scenario = read(LAB);
    let rows = || scenario.resources().authority.rows();
    let (_, grant) = rows().find(|(_, grant)| grant.kind == "os-family").unwrap();
    assert_eq!(grant.mode, Mode::Constrained);
    let document = grant.document.as_ref().unwrap();
    for (family, allowed) in [("linux", true), ("windows", true), ("macos", false)] {
        assert_eq!(document.accepts(&json!(family)), allowed);
        assert_eq!(grant.bounds[0].domain.accepts(&json!(family)), allowed);
    }
}

#[test]
fn the_caller_adds_its_own_way_to_set_a_variable() {
    let problem = only(errors(&LAB.replace(", default: blue", "")), "has no value");
    assert_eq!(problem.fix, Some(plumbline_contracts::Fix::SetVariable("team".to_owned())));
    let advised = problem.render(false, |_| Some("pass a flag".to_owned()));
    assert!(advised.ends_with("= hint: pass a flag"), "{advised}");
    assert!(!problem.to_string().contains("hint:"), "{problem}");
}
