//! Logs that were edited, which the judge must refuse or see through.

use plumbline_exercise::log::{Event, Move, Outcome, Record, WorkflowStatus};
use plumbline_exercise::{Flaw, Standing};

use crate::stage::{Stage, flag, judge};
use crate::workflows::{CHOICES, PARALLEL, retry, with};

/// Plays `workflows` where every probe is `holds`, and swaps the first record that `edit` has another for.
fn flaw(workflows: &str, holds: bool, edit: impl Fn(&Event) -> Option<Vec<Event>>) -> Flaw {
    let rest = with(workflows).replace("dawn: {}", "dawn: {injects: [second]}");
    let mut stage = Stage::of(&rest, move |_, _| flag(holds));
    stage.play();
    let (index, events) =
        stage.log.iter().enumerate().find_map(|(i, it)| Some((i, edit(&it.event)?))).unwrap();
    let at = stage.log[index].at;
    stage.log.splice(index..=index, events.into_iter().map(|event| Record { at, event }));
    judge(&stage.header, &stage.log).unwrap_err().flaw
}

fn in_place_of(honest: Move, lies: Vec<Move>) -> impl Fn(&Event) -> Option<Vec<Event>> {
    let moves = |moved| Event::Workflow { walk: 0, moved };
    move |event| {
        (*event == moves(honest.clone())).then(|| lies.iter().cloned().map(moves).collect())
    }
}

fn completed(step: &str, outcome: Outcome) -> Move {
    Move::Completed(step.into(), outcome)
}

#[test]
fn a_step_cannot_succeed_or_a_branch_be_taken_without_a_reading() {
    let lie = in_place_of(
        completed("try", Outcome::Exhausted),
        vec![completed("try", Outcome::Succeeded)],
    );
    assert_eq!(flaw(&retry("a"), false, lie), Flaw::NoReading);
    let chose = |next: &str| Move::Chose("pick".into(), next.into());
    assert_eq!(
        flaw(CHOICES, false, in_place_of(chose("ask"), vec![chose("by-reading")])),
        Flaw::NoReading
    );
}

#[test]
fn an_event_cannot_fire_past_its_guard() {
    let lie = |event: &Event| match event {
        Event::Lapsed(cue) => Some(vec![Event::Fired(cue.clone())]),
        _ => None,
    };
    assert_eq!(flaw(&retry("a"), false, lie), Flaw::NoReading);
}

#[test]
fn nothing_succeeds_with_steps_pending() {
    for early in [Move::Ended(WorkflowStatus::Succeeded), completed("both", Outcome::Succeeded)] {
        let lie = in_place_of(completed("slow", Outcome::Succeeded), vec![early]);
        assert_eq!(flaw(PARALLEL, true, lie), Flaw::StepsPending);
    }
}

#[test]
fn a_retry_has_no_attempt_after_its_last() {
    let again = vec![Move::Paused("try".into()), Move::Started("try".into())];
    assert_eq!(
        flaw(&retry("a"), false, in_place_of(completed("try", Outcome::Exhausted), again)),
        Flaw::TooManyAttempts
    );
}

#[test]
fn an_inject_starts_once_and_a_window_is_not_judged_early() {
    let twice =
        |event: &Event| matches!(event, Event::InjectStarted(_)).then(|| vec![event.clone(); 2]);
    assert_eq!(flaw(&retry("a"), true, twice), Flaw::OutOfTurn);
    let judged = |name: &str| {
        let judged = Event::Judged {
            objective: format!("evaluation.objective.{name}").parse().unwrap(),
            asked: 10,
        };
        move |event: &Event| {
            (*event == Event::ClockStarted).then(|| vec![event.clone(), judged.clone()])
        }
    };
    assert_eq!(flaw(&retry("a"), true, judged("noon")), Flaw::OutOfTurn);
    assert_eq!(flaw(&retry("a"), true, judged("another")), Flaw::OtherPlan);
}

#[test]
fn without_its_fresh_reading_an_objective_is_undecided() {
    let mut stage =
        Stage::of("objectives: {o: {owner: blue, success: {assertions: [a-after]}}}", |_, _| {
            flag(true)
        });
    assert!(stage.play().0.summary.ok);
    stage.log.retain(|it| !matches!(&it.event, Event::Reading(reading) if reading.started > 0));
    let result = judge(&stage.header, &stage.log).unwrap().result();
    assert_eq!((result.objectives[0].standing, result.summary.ok), (Standing::Undecided, false));
}
