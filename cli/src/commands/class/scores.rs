//! `class scores`: each seat's objectives in its last run.

use std::collections::BTreeSet;

use plumbline_exercise::{ObjectiveResult, RunState, RunSummary};
use plumbline_runtime::Seat;
use plumbline_service::Service;
use plumbline_service::request::{RunRequest, RunTarget};
use plumbline_service::view::How;
use serde::Serialize;
use serde_json::json;

use super::Class;
use crate::commands::{each, runs};
use crate::failure::{DONE, Failure, Result};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::show::csv;
use crate::terminal;

/// An exercise may last hours, so seats do not take turns. A host carries out 256 runs.
const RUNS_AT_ONCE: usize = 256;
const HEADER: [&str; 8] = ["name", "id", "range", "run", "started", "state", "passed", "total"];

#[derive(Serialize)]
struct Score<'a> {
    seat: &'a Seat,
    run: Option<RunSummary>,
    objectives: Vec<ObjectiveResult>,
    /// Why its score is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub(super) async fn scores(settings: &Settings, class: &Class, run_first: bool) -> Result<u8> {
    let service = &*class.service;
    let mut failed = BTreeSet::new();
    if run_first {
        let watcher = Watcher::of_many();
        let run = async |seat: &Seat| run(service, seat, &watcher).await;
        let done = each::run(&class.seats, RUNS_AT_ONCE, &watcher.monitor, run).await;
        failed.extend(done.into_iter().filter(|it| !it.ok).map(|it| it.range));
    }
    let mut scores = Vec::new();
    for seat in &class.seats {
        // An earlier run's score must not pass for this one's.
        let found = match failed.contains(&seat.range) {
            true => Err(Failure::failed("its run failed")),
            false => score(service, seat).await,
        };
        scores.push(found.unwrap_or_else(|failure| {
            terminal::tell(&format!("{} has no score: {}", seat.range, failure.text()));
            Score { seat, run: None, objectives: Vec::new(), error: Some(failure.text()) }
        }));
    }
    let is_whole = scores.iter().all(|score| score.error.is_none());
    if settings.json {
        terminal::json(&json!({"ok": is_whole, "scores": scores}))?;
    } else {
        print(&scores)?;
    }
    if is_whole && scores.iter().all(|score| score.run.is_none()) {
        terminal::tell("no seat has had a run; `--run` runs the exercise in each");
    }
    if is_whole {
        Ok(DONE)
    } else {
        Err(Failure::failed("some seats have no score").after_the_result())
    }
}

fn target(seat: &Seat) -> RunTarget {
    RunTarget { range: seat.range.clone(), lease: None }
}

async fn run(service: &dyn Service, seat: &Seat, watcher: &Watcher) -> Result<String> {
    let mut request = RunRequest::default();
    // A participant's work is drift.
    request.as_is = true;
    let target = target(seat);
    let ended = loop {
        let start = service.start_run(&target, &request, &watcher.monitor).await?;
        let number = start.summary.number;
        let ended = runs::follow(service, &target, number, usize::MAX, None, |_| {}).await?;
        // One that was interrupted has verdicts from before, so a new one follows it.
        if start.how != How::Resumed || ended.result.summary.state == RunState::Interrupted {
            break ended;
        }
    };
    let RunSummary { passed, total, state, .. } = ended.result.summary;
    match ended.fault {
        Some(fault) => Err(Failure::failed(fault)),
        None if state == RunState::Completed => Ok(format!("{passed} of {total}")),
        None => Err(Failure::failed(format!("its run did not complete: {state}"))),
    }
}

async fn score<'a>(service: &dyn Service, seat: &'a Seat) -> Result<Score<'a>> {
    let target = target(seat);
    let mut score = Score { seat, run: None, objectives: Vec::new(), error: None };
    if let Some(last) = service.runs(&target).await?.first()
        && last.started_at >= seat.created_at
    {
        let result = service.run(&target, Some(last.number), usize::MAX).await?.result;
        score.run = Some(result.summary);
        score.objectives = result.objectives;
    }
    Ok(score)
}

/// Each objective has a column.
fn print(scores: &[Score]) -> Result<()> {
    let objectives = scores.iter().flat_map(|score| &score.objectives);
    let objectives: BTreeSet<_> = objectives.map(|it| it.name.as_str()).collect();
    let row = |Score { seat, run, objectives: own, error }: &Score| {
        let mut cells =
            vec![seat.name.clone(), seat.id.clone().unwrap_or_default(), seat.range.to_string()];
        cells.extend(match run {
            Some(RunSummary { number, started_at, state, passed, total, .. }) => {
                let started = started_at.strftime("%F %T UTC");
                [
                    number.to_string(),
                    started.to_string(),
                    state.to_string(),
                    passed.to_string(),
                    total.to_string(),
                ]
            }
            None => ["", "", if error.is_some() { "unknown" } else { "no run" }, "", ""]
                .map(str::to_owned),
        });
        let standing =
            |name: &&str| own.iter().find(|it| it.name == *name).map(|it| it.standing.to_string());
        cells.extend(objectives.iter().map(|name| standing(name).unwrap_or_default()));
        cells
    };
    let header: Vec<_> = HEADER.into_iter().chain(objectives.iter().copied()).collect();
    csv::print(&header, scores.iter().map(row))
}
