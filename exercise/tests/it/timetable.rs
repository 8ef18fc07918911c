//! Events, their guards and their injects.

use plumbline_exercise::{InjectState, MomentKind, RunState};

use crate::stage::{INJECT, PROBE, Stage, exit, flag, header, scenario};

#[test]
fn three_speeds_multiply() {
    let text = scenario(
        "events: {early: {}, last: {}, alone: {}}
scripts:
  told: {start_time: 30, end_time: 2 min, speed: 2, events: {early: 1 min, last: 2 min}}
  untold: {start_time: 0, end_time: 1 min, speed: 1, events: {alone: 35, early: 40}}
stories: {day: {scripts: [told], speed: 3}}",
    );
    let played = Stage::new(header(&text, 5.0), |_, _| flag(true)).play();
    let fired = ["2 early: fired", "4 last: fired", "7 alone: fired", "8 early: fired"];
    assert_eq!(played.moments(MomentKind::Event), fired);
    assert_eq!(played.moments(MomentKind::Run), ["0 : the clock starts", "12 : completed"]);
}

#[test]
fn an_event_waits_for_its_guards_and_lapses_with_its_script() {
    let rest = "events: {late: {assertions: [a-before]}, never: {assertions: [b-before]}, broken: {assertions: [c-before]}}
scripts: {s: {start_time: 0, end_time: 9, speed: 1, events: {late: 1, never: 1, broken: 1}}}";
    let guests = |probe: &str, now| {
        if probe == "web.c" { exit(127, "") } else { flag(probe == "web.a" && now > 5000) }
    };
    let played = Stage::of(rest, guests).play();
    assert_eq!(
        played.moments(MomentKind::Event),
        ["6 late: fired", "9 broken: lapsed", "9 never: lapsed"]
    );
}

#[test]
fn injects_run_in_order_on_all_their_nodes_and_a_failure_stops_nothing() {
    let rest = "events: {e: {injects: [first, memo, second]}}
scripts: {s: {start_time: 0, end_time: 1, speed: 1, events: {e: 1}}}";
    let mut stage = Stage::of(rest, |what, _| flag(what != "first on db"));
    let played = stage.play();
    let at = PROBE + 1000;
    let delivered = [(at, "first on db"), (at, "first on web"), (at + INJECT, "second on web")];
    assert_eq!(stage.delivered, delivered.map(|(at, what)| (at, what.to_owned())));
    let states: Vec<_> = played.0.injects.iter().map(|it| it.state).collect();
    use InjectState::{Announced, Applied, Failed};
    assert_eq!(states, [Failed, Applied, Announced, Applied]);
    assert_eq!(played.0.injects[2].detail, "Call the boss.");
}

#[test]
fn the_clock_does_not_start_unless_the_agents_can() {
    let rest = "agents: {bot: {affiliations: [blue], starting_assertions: [a-before]}}";
    assert!(Stage::of(rest, |_, _| flag(true)).play().0.summary.ok);
    let summary = Stage::of(rest, |_, _| exit(127, "")).play().0.summary;
    assert_eq!((summary.state, summary.ok), (RunState::NotStarted, false));
    assert!(summary.reason.unwrap().ends_with("a-before"));
}
