//! The last run's objectives, and the briefings.

use maud::{Markup, html};
use plumbline_contracts::printable;
use plumbline_exercise::{Briefing, ObjectiveResult, RunResult, RunState, Standing};

use super::time;
use super::timeline::{self, lines};
use crate::Report;
use crate::run::{NOT_RUN, RunFindings};

/// Up to this many briefings, all are unfolded.
const FEW: usize = 6;

pub(super) fn last_run(report: &Report) -> Markup {
    let findings = &report.findings;
    html! {
        @if findings.digests.exercise.is_some() {
            section #run {
                h2 { "Exercise" }
                @match findings.run.as_ref().zip(report.last_run.as_ref()) {
                    Some((signed, result)) => { (run(signed, result)) }
                    None => { p.outcome.unverified { (NOT_RUN) } }
                }
            }
        }
    }
}

/// The class that colours a run.
pub(super) fn tone(run: &RunFindings) -> &'static str {
    if run.reset_since {
        "quiet"
    } else if run.summary.ok {
        "verified"
    } else if run.summary.state == RunState::Completed {
        "diverged"
    } else {
        "unverified"
    }
}

fn run(findings: &RunFindings, result: &RunResult) -> Markup {
    let summary = &result.summary;
    html! {
        p.outcome.(tone(findings)) { (findings.headline()) }
        p.quiet {
            "Started " (time(&summary.started_at.to_string())) " by " (printable(&summary.started_by))
            @if summary.speed != 1.0 { " · speed " (summary.speed) }
            @if let Some(reason) = &summary.reason { " · " (printable(reason)) }
        }
        @for doubt in findings.doubts() { p.caveat { (doubt) } }
        div.old[findings.reset_since] {
            @if !result.objectives.is_empty() {
                h3 { "Objectives" }
                ul #objectives .rows { @for it in &result.objectives { (objective(it)) } }
            }
            (timeline::section(result))
        }
    }
}

fn objective(objective: &ObjectiveResult) -> Markup {
    let tone = match objective.standing {
        Standing::Passed => "verified",
        Standing::Missed => "diverged",
        Standing::Open | Standing::Blocked | Standing::Undecided => "unverified",
    };
    let whose = objective.owner.iter().chain(&objective.agent).map(|name| printable(name));
    html! {
        li {
            span { span.tag.(tone) { (objective.standing) } }
            div {
                b { (printable(&objective.name)) } " "
                span.quiet { (whose.collect::<Vec<_>>().join(", ")) }
                div { (lines(&objective.description)) }
                div.quiet { (lines(&objective.detail)) }
            }
        }
    }
}

pub(super) fn briefings(briefings: &[Briefing]) -> Markup {
    html! {
        @if !briefings.is_empty() {
            section #briefings {
                h2 { "Briefings" }
                @for briefing in briefings {
                    @let sections = briefing.sections();
                    details open[briefings.len() <= FEW] {
                        summary { b { (printable(&briefing.name)) } span.quiet { (printable(&briefing.title())) } }
                        @if sections.is_empty() { p.quiet { "The scenario tells it nothing." } }
                        dl.briefing {
                            @for (heading, items) in &sections {
                                dt { (heading) }
                                @for item in items { dd { (lines(item)) } }
                            }
                        }
                    }
                }
            }
        }
    }
}
