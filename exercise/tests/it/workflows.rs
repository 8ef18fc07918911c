//! Every type of step, timeouts and compensation.

use plumbline_exercise::log::{Answer, Event};
use plumbline_exercise::{Millis, MomentKind, Standing};
use serde_json::json;

use crate::objectives::DAY;
use crate::stage::{Played, Stage, exit, flag};

/// The objectives `a`, `b` and `c` are untimed, and `noon` and `hold` close at 20 s.
pub(crate) fn with(workflows: &str) -> String {
    format!(
        "{DAY}objectives:
  a: {{owner: blue, success: {{assertions: [a-after]}}}}
  b: {{owner: blue, success: {{assertions: [b-after]}}}}
  c: {{owner: blue, success: {{assertions: [c-after]}}}}
  noon: {{owner: blue, success: {{assertions: [a-after]}}, window: {{scripts: [noon]}}}}
  hold: {{owner: blue, success: {{assertions: [a-always]}}, window: {{scripts: [noon]}}}}
workflows:\n{workflows}"
    )
}

fn play(workflows: &str, guests: impl Fn(&str, Millis) -> Answer) -> Played {
    Stage::of(&with(workflows), guests).play()
}

fn walked(workflows: &str, guests: impl Fn(&str, Millis) -> Answer) -> Vec<String> {
    play(workflows, guests).moments(MomentKind::Workflow)
}

pub(crate) fn retry(objective: &str) -> String {
    format!(
        "  w:
    start: try
    steps:
      try: {{type: retry, objective: {objective}, max_attempts: 3, on_success: done}}
      done: {{type: end}}"
    )
}

#[test]
fn a_retry_pauses_for_the_interval_and_gives_up() {
    let failed =
        ["0 w: started", "0 w: attempt 1 of `try` failed", "2 w: attempt 2 of `try` failed"];
    let lines = walked(&retry("a"), |_, now| flag(now > 3000));
    assert_eq!(lines, [&failed[..], &["4 w: `try` succeeded", "4 w: succeeded"]].concat());
    let lines = walked(&retry("a"), |_, now| flag(now > 5000));
    assert_eq!(lines, [&failed[..], &["4 w: `try` exhausted", "4 w: failed"]].concat());
}

#[test]
fn a_retry_waits_for_a_window_to_open_and_its_pass_is_final() {
    let played = play(&retry("noon"), |_, now| flag(now < 11_000));
    assert_eq!(played.moments(MomentKind::Workflow)[1], "10 w: `try` succeeded");
    assert_eq!(played.standing("noon"), Standing::Passed);
}

#[test]
fn a_retry_cannot_pass_an_invariant_for_the_rest_of_its_window() {
    assert_eq!(
        play(&retry("hold"), |_, now| flag(now < 15_000)).standing("hold"),
        Standing::Missed
    );
    let mut stage = Stage::of(&with(&retry("hold")), |_, _| flag(true));
    stage.play_until(15_000).take(Event::Cancelling);
    assert_eq!(stage.play().standing("hold"), Standing::Undecided);
}

pub(crate) const CHOICES: &str = "  w:
    start: try
    steps:
      try: {type: retry, objective: a, max_attempts: 2, on_success: pick, on_exhausted: pick}
      pick:
        type: switch
        cases:
          - {when: {assertions: [b-before]}, next: by-reading}
          - {when: {steps: [{step: try, outcomes: [succeeded], min_attempts: 2}]}, next: by-step}
        default: ask
      ask: {type: decision, when: {objectives: [c]}, then: by-objective, else: otherwise}
      by-reading: {type: end}
      by-step: {type: end}
      by-objective: {type: end}
      otherwise: {type: end}";

#[test]
fn the_first_true_case_wins_and_unknown_is_not_true() {
    let taken = |a_from: Millis, b: u8, c: u8| {
        let lines = walked(CHOICES, |probe, now| match probe {
            "web.a" => flag(now >= a_from),
            "web.b" => exit(b, ""),
            _ => exit(c, ""),
        });
        lines[lines.len() - 2].rsplit(' ').next().unwrap().to_owned()
    };
    assert_eq!(taken(1000, 0, 0), "`by-reading`");
    assert_eq!(taken(1000, 127, 0), "`by-step`");
    assert_eq!(taken(0, 1, 0), "`by-objective`");
    assert_eq!(taken(9000, 1, 127), "`otherwise`");
}

pub(crate) const PARALLEL: &str = "  w:
    start: both
    steps:
      both: {type: parallel, branches: [slow, quick], join: meet, on_failure: mend}
      slow: {type: objective, objective: noon, on_success: shared}
      quick: {type: call, workflow: sub, on_success: shared}
      shared: {type: objective, objective: c, on_success: meet}
      meet: {type: join, next: done}
      mend: {type: objective, objective: a, on_success: done}
      done: {type: end}
  sub:
    start: one
    steps:
      one: {type: objective, objective: b, on_success: done}
      done: {type: end}";

#[test]
fn a_parallel_waits_for_every_branch_and_a_shared_step_runs_once() {
    let lines = walked(PARALLEL, |_, _| flag(true));
    let expected = [
        "0 w: started",
        "0 sub: started",
        "0 sub: `one` succeeded",
        "0 sub: succeeded",
        "0 w: `quick` succeeded",
        "0 w: `shared` succeeded",
        "20 w: `slow` succeeded",
        "20 w: `both` succeeded",
        "20 w: succeeded",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn a_failure_with_no_handler_fails_the_parallel_and_drops_its_other_branches() {
    let lines = walked(PARALLEL, |probe, _| flag(probe != "web.b"));
    let expected =
        ["0 w: `quick` failed", "0 w: `both` failed", "0 w: `mend` succeeded", "0 w: succeeded"];
    assert_eq!(lines[4..], expected);
}

pub(crate) fn compensated(policy: &str, timeout: u32) -> String {
    format!(
        "  w:
    start: one
    timeout: {timeout}
    compensation: {{mode: automatic, 'on': [timed_out, cancelled], failure_policy: {policy}}}
    steps:
      one: {{type: objective, objective: a, on_success: two, compensate_with: undo-one}}
      two: {{type: objective, objective: a, on_success: wait, compensate_with: undo-two}}
      wait: {{type: objective, objective: noon, on_success: done}}
      done: {{type: end}}
  undo-one: {{start: it, steps: {{it: {{type: objective, objective: b, on_success: done}}, done: {{type: end}}}}}}
  undo-two: {{start: it, steps: {{it: {{type: objective, objective: c, on_success: done}}, done: {{type: end}}}}}}"
    )
}

fn compensations(played: &Played) -> (Vec<String>, &serde_json::Value) {
    let lines = played.moments(MomentKind::Workflow).into_iter();
    let endings = lines.filter(|line| !line.contains('`') && !line.ends_with("started"));
    (endings.collect(), &played.1["orchestration_results"]["orchestration.workflow.w"])
}

#[test]
fn a_timeout_leaves_steps_as_they_are_and_compensates_the_last_first() {
    let played = play(&compensated("fail_workflow", 5), |_, _| flag(true));
    let (endings, result) = compensations(&played);
    assert_eq!(endings, ["5 w: timed out", "5 undo-two: succeeded", "5 undo-one: succeeded"]);
    assert_eq!(
        (&result["workflow_status"], &result["compensation_status"]),
        (&json!("timed_out"), &json!("succeeded"))
    );
    assert_eq!(
        result["steps"]["wait"],
        json!({"lifecycle": "running", "outcome": null, "attempts": 1})
    );
}

#[test]
fn the_policy_says_whether_a_failed_compensation_stops_the_rest() {
    for (policy, walks, failures) in [("fail_workflow", 2, 2), ("record_and_continue", 3, 1)] {
        let played = play(&compensated(policy, 5), |probe, _| flag(probe != "web.c"));
        let (endings, result) = compensations(&played);
        assert_eq!((endings.len(), &result["compensation_status"]), (walks, &json!("failed")));
        assert_eq!(result["compensation_failures"].as_array().unwrap().len(), failures);
    }
}

#[test]
fn cancelling_compensates_and_an_ending_that_is_not_listed_does_not() {
    let mut stage = Stage::of(&with(&compensated("fail_workflow", 60)), |_, _| flag(true));
    stage.play_until(7000).take(Event::Cancelling);
    assert_eq!(
        compensations(&stage.play()).0,
        ["7 w: cancelled", "7 undo-two: succeeded", "7 undo-one: succeeded"]
    );
    let played = play(&compensated("fail_workflow", 60), |_, now| flag(now < 9000));
    let (endings, result) = compensations(&played);
    assert_eq!(
        (endings, &result["compensation_status"]),
        (vec!["20 w: failed".to_owned()], &json!("not_required"))
    );
}

#[test]
fn a_step_waits_for_the_verdict_that_an_early_pass_is_not() {
    let workflow = retry("hold").replace(
        "on_success: done}",
        "on_success: wait}\n      wait: {type: objective, objective: hold, on_success: done}",
    );
    let played = play(&workflow, |_, now| flag(now < 15_000));
    assert_eq!(played.moments(MomentKind::Workflow)[2..], ["20 w: `wait` failed", "20 w: failed"]);
    assert_eq!(played.moments(MomentKind::Objective)[..2], ["10 hold: passed", "16 hold: open"]);
}

#[test]
fn a_handler_that_is_also_a_branch_goes_on_past_the_join() {
    let workflow = PARALLEL.replace("on_failure: mend", "on_failure: shared");
    let workflow: Vec<_> = workflow.lines().filter(|line| !line.contains("mend:")).collect();
    let lines = walked(&workflow.join("\n"), |probe, _| flag(probe != "web.b"));
    assert_eq!(lines[5..], ["0 w: `both` failed", "0 w: `shared` succeeded", "0 w: succeeded"]);
}
