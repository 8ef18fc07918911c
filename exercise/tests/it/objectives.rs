//! Windows, invariants and dependencies.

use plumbline_exercise::Standing::{Blocked, Missed, Passed, Undecided};
use plumbline_exercise::log::{Answer, Ending, Event};
use plumbline_exercise::{Millis, MomentKind, TruthValue};

use crate::stage::{Played, Stage, exit, flag, header, scenario};

/// `noon` lasts from 10 to 20 s, and `day` from 0 to 30 s. `alarm` fires from 12 s on, if `c` is true.
pub(crate) const DAY: &str = "events: {alarm: {assertions: [c-before]}, dawn: {}}
scripts:
  noon: {start_time: 10, end_time: 20, speed: 1, events: {alarm: 12}}
  day: {start_time: 0, end_time: 30, speed: 1, events: {dawn: 0}}
";

fn play(objectives: &str, guests: impl Fn(&str, Millis) -> Answer) -> Played {
    Stage::of(&format!("{DAY}objectives:\n{objectives}"), guests).play()
}

#[test]
fn a_timed_objective_is_judged_by_a_fresh_reading_when_its_window_closes() {
    let objective =
        "  o: {owner: blue, success: {assertions: [a-after]}, window: {scripts: [noon]}}";
    let played = play(objective, |_, now| flag((20_000..21_000).contains(&now)));
    assert_eq!(played.moments(MomentKind::Objective), ["20 o: passed"]);
    assert_eq!(played.truth("a-after"), TruthValue::True, "it keeps the evidence of the pass");
    assert_eq!(
        play(objective, |_, now| flag(!(20_000..21_000).contains(&now))).standing("o"),
        Missed
    );
}

#[test]
fn an_invariant_counts_every_reading_in_its_window_and_no_other() {
    let objective =
        "  o: {owner: blue, success: {assertions: [a-always]}, window: {scripts: [noon]}}";
    let played = play(objective, |_, now| flag((10_000..21_000).contains(&now)));
    assert_eq!(played.standing("o"), Passed);
    let truth = &played.1["proposition_truth_results"]["evaluation.assertion.a-always"];
    assert_eq!(truth["loss_disclosures"][0]["kind"], "lossy");
    let status = |bad: &'static [(Millis, u8)]| {
        let guests = move |_: &str, now: Millis| {
            exit(bad.iter().find(|it| it.0 == now / 1000).map_or(0, |it| it.1), "")
        };
        play(objective, guests).standing("o")
    };
    assert_eq!(status(&[(14, 1)]), Missed);
    assert_eq!(status(&[(14, 124)]), Undecided);
    assert_eq!(status(&[(14, 124), (16, 1)]), Missed);
}

#[test]
fn an_event_opens_a_window_or_it_is_never_judged() {
    let objective = "  o: {owner: blue, success: {assertions: [a-always]}, window: {scripts: [noon], events: [alarm]}}";
    assert_eq!(
        play(objective, |probe, now| flag(now > 15_000 || probe == "web.a" && now < 5000))
            .standing("o"),
        Passed
    );
    let played = play(objective, |probe, _| flag(probe == "web.a"));
    assert_eq!(
        (played.standing("o"), &*played.0.objectives[0].detail),
        (Undecided, "its window never opened")
    );
}

#[test]
fn a_mode_counts_true_assertions() {
    let objectives = "  all: {owner: blue, success: {assertions: [a-after, b-after, c-after]}}
  any: {owner: blue, success: {mode: any_of, assertions: [a-after, b-after, c-after]}}
  two: {owner: blue, success: {mode: at_least, threshold: 2, assertions: [a-after, b-after, c-after]}}";
    let played = play(objectives, |probe, _| match probe {
        "web.a" => flag(true),
        "web.b" => flag(false),
        _ => exit(126, ""),
    });
    assert_eq!(
        ["all", "any", "two"].map(|name| played.standing(name)),
        [Missed, Passed, Undecided]
    );
}

#[test]
fn a_verdict_waits_for_its_dependencies() {
    let objectives = "  early: {owner: blue, success: {assertions: [a-after]}, window: {scripts: [noon]}, depends_on: [late]}
  late: {owner: blue, success: {assertions: [b-after]}, window: {scripts: [day]}}
  last: {owner: blue, success: {assertions: [b-after]}, depends_on: [early]}";
    let played = play(objectives, |probe, now| flag(probe != "web.a" || now < 25_000));
    let moments = ["20 early: blocked", "30 late: passed", "30 early: passed", "30 last: passed"];
    assert_eq!(played.moments(MomentKind::Objective), moments);
    let played = play(objectives, |probe, _| flag(probe != "web.b"));
    assert_eq!(
        ["late", "early", "last"].map(|name| played.standing(name)),
        [Missed, Blocked, Blocked]
    );
    assert_eq!(played.1["evaluation_results"]["evaluation.objective.last"]["status"], "pending");
}

#[test]
fn an_untimed_objective_is_judged_when_asked_and_at_the_end_unless_it_has_passed() {
    let objectives = "  base: {owner: blue, success: {assertions: [a-after]}}
  top: {owner: blue, success: {assertions: [b-after]}, window: {scripts: [noon]}, depends_on: [base]}";
    let played = play(objectives, |probe, now| flag(probe != "web.a" || now < 25_000));
    assert!(played.0.summary.ok && played.0.objectives[0].judged_at < Some(21_000));
    let played = play(objectives, |probe, now| flag(probe != "web.a" || now > 25_000));
    assert!(played.0.summary.ok && played.0.objectives[0].judged_at > Some(30_000));
}

#[test]
fn a_run_that_is_cut_short_is_never_ok() {
    let rest = format!(
        "{DAY}objectives:
  done: {{owner: blue, success: {{assertions: [a-after]}}, window: {{scripts: [noon]}}}}
  open: {{owner: blue, success: {{assertions: [a-always]}}, window: {{scripts: [day]}}}}"
    );
    let reset = Event::Ended { ending: Ending::Superseded("reset".into()), entered: true };
    for stop in [Event::Cancelling, reset] {
        let mut stage = Stage::of(&rest, |_, _| flag(true));
        stage.play_until(25_000).take(stop);
        let played = stage.play();
        assert_eq!((played.standing("done"), played.standing("open")), (Passed, Undecided));
        assert!(!played.0.summary.ok && stage.now == 25_000);
    }
}

/// The invariant `o`, over `noon`, about two probes: `a` every 2 s, and `b` once a minute.
fn two_probes(subjects: &str, guests: impl Fn(&str, Millis) -> Answer) -> Played {
    let rest = format!(
        "{DAY}objectives: {{o: {{owner: blue, success: {{assertions: [a-always]}}, window: {{scripts: [noon]}}}}}}"
    );
    let text = scenario(&rest)
        .replace(
            "b: {proposition: b, command: probe, interval: 2}",
            "b: {proposition: a, command: probe, interval: 60}",
        )
        .replace("[a, b, c]", "[a, c]")
        .replace("db: {type: compute,", "db: {type: compute, conditions: [b],")
        .replacen("subjects: [nodes.web]", subjects, 1);
    let mut stage = Stage::new(header(&text, 1.0), guests);
    stage.slow = Some(("db.b", 5000));
    stage.play()
}

#[test]
fn an_invariant_counts_readings_that_come_before_its_slowest_probe_has_answered() {
    let any = "subjects: [nodes.web, nodes.db], quantifier: any";
    assert_eq!(two_probes(any, |_, now| flag(now > 17_000)).standing("o"), Missed);
    let one_is_broken = |probe: &str, _| exit(if probe == "web.a" { 127 } else { 0 }, "");
    assert_eq!(two_probes(any, one_is_broken).standing("o"), Passed);
}

#[test]
fn nothing_counts_that_happens_while_a_closed_window_waits_for_a_slow_probe() {
    // The clock starts at 5 s, so the window closes at 25 s and is judged at 30 s.
    let all = "subjects: [nodes.web, nodes.db]";
    assert_eq!(two_probes(all, |_, now| flag(now < 26_000)).standing("o"), Passed);
    assert_eq!(two_probes(all, |_, now| flag(now < 25_000)).standing("o"), Missed);
}

#[test]
fn a_probe_that_serves_two_subjects_is_cited_once() {
    let text = scenario("").replacen(
        "subjects: [nodes.web]",
        "subjects: [nodes.web, nodes.web.services.http]",
        1,
    );
    let text =
        text.replacen("type: compute,", "type: compute, services: [{name: http, port: 80}],", 1);
    let played = Stage::new(header(&text, 1.0), |_, _| flag(true)).play();
    let truth = &played.1["proposition_truth_results"]["evaluation.assertion.a-after"];
    assert_eq!(
        (&truth["assertion_outcome"], &truth["evidence_refs"]),
        (&"true".into(), &["run-1/log/2"].into())
    );
}

#[test]
fn a_run_waits_for_a_probe_in_its_start_period() {
    for rest in ["", "agents: {bot: {affiliations: [blue], starting_assertions: [a-before]}}"] {
        let text = scenario(&format!(
            "objectives: {{o: {{owner: blue, success: {{assertions: [a-always]}}}}}}\n{rest}"
        ));
        let text = text.replacen("interval: 2", "interval: 2, start_period: 30", 1);
        assert!(
            Stage::new(header(&text, 1.0), |_, now| flag(now > 5000)).play().0.summary.ok,
            "{rest}"
        );
    }
}
