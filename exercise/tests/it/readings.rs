//! What a probe's answer means, and how subjects combine.

use plumbline_exercise::log::{Answer, Exit};
use plumbline_exercise::{Judge, Reason, Standing, TruthValue, Walker};

use crate::stage::{EVIDENCE, Stage, exit, flag, header};

type Finding = (TruthValue, Option<Reason>);
const TRUE: Finding = (TruthValue::True, None);
const FALSE: Finding = (TruthValue::False, None);

fn unknown(reason: Reason) -> Finding {
    (TruthValue::Unknown, Some(reason))
}

/// The probe `p` is on `web` and `db`, and `q` only on `web`. `claim` completes their proposition.
fn find(claim: &str, probe: &str, guests: impl Fn(&str) -> Answer) -> Finding {
    let text = format!(
        "name: test
nodes:
  web: {{type: compute, conditions: [p, q]}}
  db: {{type: compute, conditions: [p]}}
  far: {{type: compute}}
conditions:
  p: {{proposition: it, command: probe, interval: 2}}
  q: {{command: probe, interval: 2, {probe}}}
{EVIDENCE}
propositions:
  it: {{description: it, {claim}}}
assertions:
  it: {{proposition: it, role: postcondition}}"
    );
    let played = Stage::new(header(&text, 1.0), |probe, _| guests(probe)).play();
    (played.0.assertions[0].truth, played.0.assertions[0].reason)
}

fn claim(subjects: &str, predicate: &str) -> String {
    format!(
        "basis: observed_state, evidence_requirements: [log], subjects: {subjects},
         predicate: {{property: it, semantic_ref: 'urn:test:it', {predicate}}}"
    )
}

fn of_web(predicate: &str, answer: &Answer) -> Finding {
    find(&claim("[nodes.web]", predicate), "", |_| answer.clone())
}

#[test]
fn a_flag_is_its_exit_status_unless_it_prints_a_denial() {
    for (answer, finding) in [
        (exit(0, "anything"), TRUE),
        (exit(0, "0\n"), FALSE),
        (exit(0, "false"), FALSE),
        (exit(1, "true"), FALSE),
        (exit(123, ""), FALSE),
        (exit(124, ""), unknown(Reason::ProbeFailure)),
        (exit(127, ""), unknown(Reason::ProbeFailure)),
        (Answer::Failed("no such user".into()), unknown(Reason::ProbeFailure)),
        (Answer::Withheld { holds: Some(true) }, unknown(Reason::ProbeFailure)),
    ] {
        assert_eq!(of_web("kind: presence", &answer), finding, "{answer:?}");
    }
    assert_eq!(of_web("kind: boolean, expected: false", &flag(false)), TRUE);
    assert_eq!(of_web("kind: boolean, operator: not_equals, expected: true", &flag(true)), FALSE);
}

#[test]
fn a_string_is_the_trimmed_output() {
    let cut = Answer::Exited(Exit { output: "x".into(), truncated: true, ..Exit::default() });
    for (test, answer, finding) in [
        ("expected: x", exit(0, " x\r\n"), TRUE),
        ("expected: x", exit(0, "X"), FALSE),
        ("operator: in, expected: [y, x]", exit(0, "x"), TRUE),
        ("operator: not_in, expected: [y, x]", exit(0, "x"), FALSE),
        ("operator: not_equals, expected: x", exit(1, ""), unknown(Reason::MissingEvidence)),
        ("operator: not_equals, expected: y", cut, unknown(Reason::PartialEvidence)),
        ("expected: x", Answer::Withheld { holds: Some(true) }, TRUE),
        ("expected: x", Answer::Withheld { holds: None }, unknown(Reason::ProbeFailure)),
    ] {
        assert_eq!(of_web(&format!("kind: string, {test}"), &answer), finding, "{test} {answer:?}");
    }
}

#[test]
fn a_number_must_be_one() {
    let number = |operator: &str, output| {
        let predicate = format!(
            "kind: number, unit: n, unit_semantic_ref: 'urn:test:n', expected: 2, operator: {operator}"
        );
        of_web(&predicate, &exit(0, output))
    };
    for (operator, of_1_2_3) in [
        ("equals", [FALSE, TRUE, FALSE]),
        ("not_equals", [TRUE, FALSE, TRUE]),
        ("less_than", [TRUE, FALSE, FALSE]),
        ("less_than_or_equal", [TRUE, TRUE, FALSE]),
        ("greater_than", [FALSE, FALSE, TRUE]),
        ("greater_than_or_equal", [FALSE, TRUE, TRUE]),
    ] {
        assert_eq!(
            ["1", "2.0\n", "3e0"].map(|output| number(operator, output)),
            of_1_2_3,
            "{operator}"
        );
    }
    for nonsense in ["", "two", "NaN", "inf", "2 3"] {
        assert_eq!(number("not_equals", nonsense), unknown(Reason::ProbeFailure), "{nonsense}");
    }
}

#[test]
fn subjects_combine_by_their_quantifier() {
    let broken = unknown(Reason::ProbeFailure);
    for (quantifier, web, db, finding) in [
        ("all", 0, 0, TRUE),
        ("all", 0, 127, broken),
        ("all", 1, 127, FALSE),
        ("any", 0, 127, TRUE),
        ("any", 1, 127, broken),
        ("any", 1, 1, FALSE),
        ("at_least, threshold: 2", 0, 1, FALSE),
    ] {
        let claim =
            claim(&format!("[nodes.web, nodes.db], quantifier: {quantifier}"), "kind: presence");
        let found = find(&claim, "", |probe| exit(if probe == "db.p" { db } else { web }, ""));
        assert_eq!(found, finding, "{quantifier} of {web} and {db}");
    }
}

#[test]
fn only_a_sole_subject_is_watched_from_other_nodes() {
    assert_eq!(find(&claim("[nodes.far]", "kind: presence"), "", |_| flag(true)), TRUE);
    let two = claim("[nodes.far, nodes.web]", "kind: presence");
    assert_eq!(find(&two, "", |_| flag(true)), unknown(Reason::MissingEvidence));
}

#[test]
fn probes_of_one_subject_must_agree() {
    let found = find(&claim("[nodes.web]", "kind: presence"), "proposition: it", |probe| {
        flag(probe == "web.p")
    });
    assert_eq!(found, unknown(Reason::ConflictingEvidence));
}

#[test]
fn a_failure_in_the_start_period_does_not_count() {
    let probe = "proposition: it, start_period: 5";
    let found = find(&claim("[nodes.web]", "kind: presence"), probe, |_| flag(false));
    assert_eq!(found, unknown(Reason::MissingEvidence));
}

#[test]
fn declared_state_is_unsupported() {
    let claim = "basis: declared_state, subjects: [nodes.web],
        predicate: {kind: presence, property: it, semantic_ref: 'urn:test:it'}";
    assert_eq!(find(claim, "", |_| flag(true)), (TruthValue::Unsupported, None));
}

#[test]
fn a_broken_probe_never_passes_a_negative_assertion() {
    let rest = "objectives: {clean: {owner: blue, success: {assertions: [not-a]}}}";
    assert_eq!(Stage::of(rest, |_, _| flag(false)).play().standing("clean"), Standing::Passed);
    let played = Stage::of(rest, |_, _| exit(127, "")).play();
    assert_eq!((played.standing("clean"), played.0.summary.ok), (Standing::Undecided, false));
    let result = &played.1["evaluation_results"]["evaluation.objective.clean"];
    assert_eq!((&result["status"], result.get("passed")), (&"failed".into(), None));
}

#[test]
fn a_probe_that_flaps_for_hours_leaves_a_bounded_result() {
    let rest =
        "events: {e: {}}\nscripts: {s: {start_time: 0, end_time: 2 h, speed: 1, events: {e: 0}}}";
    let mut stage = Stage::of(rest, |_, now| flag(now / 2010 % 2 == 0));
    let played = stage.play_until(20_000_000).play();
    assert!(played.0.omitted_readings > 500 && played.0.timeline.len() < 10_010);
}

#[test]
fn the_first_readings_of_many_probes_are_spread_over_their_interval() {
    let nodes: String =
        (0..200).map(|it| format!("  n{it}: {{type: compute, conditions: [p]}}\n")).collect();
    let text =
        format!("name: test\nnodes:\n{nodes}conditions:\n  p: {{command: probe, interval: 5}}");
    let mut walker = Walker::new(Judge::new(header(&text, 1.0)).unwrap());
    let begun = [0, 1000, 2000, 4999].map(|now| walker.turn(now).unwrap().work.len());
    assert_eq!(begun.iter().sum::<usize>(), 200);
    assert!(begun.iter().all(|count| *count < 70), "{begun:?}");
}
