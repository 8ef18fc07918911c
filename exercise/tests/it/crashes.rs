//! Runs that lose their process, and runs in a world that is drawn from a seed.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use plumbline_exercise::log::{Answer, Event, Exit};
use plumbline_exercise::{InjectState, Standing};

use crate::objectives::DAY;
use crate::stage::{Stage, exit, flag, header, scenario};
use crate::workflows::{CHOICES, PARALLEL, compensated, retry, with};

#[test]
fn an_inject_that_was_running_is_unknown_and_is_not_started_again() {
    let rest = "events: {e: {injects: [first, second]}}
scripts: {s: {start_time: 0, end_time: 5, speed: 1, events: {e: 1}}}";
    let mut stage = Stage::of(rest, |_, _| flag(true));
    let played = stage.play_until(1200).crash(60_000).play();
    let states: Vec<_> = played.0.injects.iter().map(|it| it.state).collect();
    assert_eq!(states, [InjectState::Unknown, InjectState::Unknown, InjectState::Applied]);
    assert_eq!(stage.delivered.len(), 3);
    assert_eq!(played.0.summary.updated_at.to_string(), "2030-01-01T00:01:05.01Z");
}

#[test]
fn a_long_gap_in_its_window_leaves_an_invariant_unknown() {
    let rest = format!(
        "{DAY}objectives: {{o: {{owner: blue, success: {{assertions: [a-always]}}, window: {{scripts: [noon]}}}}}}"
    );
    let after = |at, gap| {
        Stage::of(&rest, |_, _| flag(true)).play_until(at).crash(gap).play().standing("o")
    };
    assert_eq!(after(15_000, 1000), Standing::Passed);
    assert_eq!(after(15_000, 60_000), Standing::Undecided);
    assert_eq!(after(5000, 60_000), Standing::Passed);
    assert_eq!(after(25_000, 60_000), Standing::Passed);
}

fn draw(seed: impl Hash, below: u64) -> u64 {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    hasher.finish() % below
}

#[test]
fn whatever_guests_say_and_whenever_it_is_killed_a_run_ends_and_its_passes_rest_on_readings() {
    let workflows = [
        CHOICES.into(),
        PARALLEL.into(),
        retry("hold"),
        retry("noon"),
        compensated("record_and_continue", 12),
    ];
    let mut passes = 0;
    for workflow in workflows {
        let text = scenario(&with(&workflow))
            .replace("dawn: {}", "dawn: {injects: [first, memo, second]}");
        let header = header(&text, 1.0);
        for seed in 0..15 {
            let status = |probe: &str, now| {
                [0, 0, 0, 0, 1, 127][usize::try_from(draw((seed, probe, now / 3000), 6)).unwrap()]
            };
            let mut stage = Stage::new(header.clone(), |probe, now| exit(status(probe, now), ""));
            for blow in 0..3 {
                stage.play_until(
                    stage.now + draw((seed, blow), if blow == 0 { 1200 } else { 20_000 }),
                );
                match draw((blow, seed), 5) {
                    _ if stage.has_ended() => break,
                    0 => stage.take(Event::Cancelling),
                    _ => drop(stage.crash(1000)),
                }
            }
            let played = stage.play();
            let distinct: BTreeSet<_> = stage.delivered.iter().map(|(_, what)| what).collect();
            assert_eq!(distinct.len(), stage.delivered.len(), "seed {seed}");
            for objective in played.0.objectives.iter().filter(|it| it.standing == Standing::Passed)
            {
                let [line] = objective.evidence[..] else { panic!("seed {seed}: {objective:?}") };
                let record = &stage.log[usize::try_from(line).unwrap() - 2].event;
                let Event::Reading(reading) = record else { panic!("seed {seed}: {record:?}") };
                assert_eq!(reading.answer, Answer::Exited(Exit::default()), "seed {seed}");
                passes += 1;
            }
        }
    }
    assert!(passes > 100, "{passes}");
}
