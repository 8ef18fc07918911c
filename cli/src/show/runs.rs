//! A run of an exercise: its progress, its verdicts, and its line in a list.

use plumbline_contracts::printable;
use plumbline_exercise::log::WorkflowStatus;
use plumbline_exercise::{
    CompensationStatus, InjectState, Millis, Moment, RunResult, RunState, RunSummary, Standing,
};
use plumbline_service::view::RunView;

use super::{ENTERED, count, table};

pub(crate) const HEADER: [&str; 6] = ["RUN", "STATE", "PASSED", "STARTED", "BY", "NOTE"];
const LONGEST_DETAIL: usize = 200;

pub(crate) fn row(run: &RunSummary) -> [String; 6] {
    let marks = [(run.drifted, "drifted"), (run.entered, "entered")];
    let marks = marks.into_iter().filter(|(has, _)| *has).map(|(_, mark)| mark);
    let notes: Vec<_> = run.reason.as_deref().into_iter().chain(marks).collect();
    [
        run.number.to_string(),
        run.state.to_string(),
        format!("{} of {}", run.passed, run.total),
        format!("{:.0}", run.started_at),
        run.started_by.clone(),
        notes.join("; "),
    ]
}

/// Such as `0:01:05`.
fn clock(at: Millis) -> String {
    let seconds = at / 1000;
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// The start of a guest's text. Its line breaks are escaped later, so that it cannot pass for a line of ours.
fn short(text: &str) -> String {
    let text = text.trim();
    match text.char_indices().nth(LONGEST_DETAIL) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

fn happened(moment: &Moment) -> String {
    match moment.detail.as_str() {
        "" => moment.what.clone(),
        detail => format!("{}: {detail}", moment.what),
    }
}

/// One line of progress.
pub(crate) fn moment(moment: &Moment) -> String {
    let subject = format!("{} {}", moment.kind, moment.name);
    printable(&format!("{} {}: {}", clock(moment.at), subject.trim_end(), happened(moment)))
}

/// What did not pass and why, then the other objectives, and then one sentence.
pub(crate) fn verdicts(run: &RunView) -> String {
    let result = &run.result;
    let parts = [troubles(result), objectives(result), conclusion(result)];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

/// The same, after its timeline.
pub(crate) fn whole(run: &RunView) -> String {
    let result = &run.result;
    let rows = result.timeline.iter().map(|moment| {
        [clock(moment.at), moment.kind.to_string(), moment.name.clone(), happened(moment)]
    });
    let mut text = table(["AT", "KIND", "NAME", "WHAT"], rows);
    if result.omitted_readings > 0 {
        text += &format!("{} more changes are only in the log.\n", result.omitted_readings);
    }
    text + "\n" + &verdicts(run)
}

fn objectives(result: &RunResult) -> String {
    if result.objectives.is_empty() {
        return String::new();
    }
    let mut objectives = Vec::from_iter(&result.objectives);
    objectives.sort_by_key(|objective| objective.standing == Standing::Passed);
    let rows = objectives.into_iter().map(|objective| {
        let owner = objective.owner.as_ref().or(objective.agent.as_ref());
        [
            objective.name.clone(),
            objective.standing.to_string(),
            owner.cloned().unwrap_or_default(),
            objective.detail.clone(),
        ]
    });
    table(["OBJECTIVE", "VERDICT", "FOR", "WHY"], rows)
}

/// The probes, injects and workflows that did not work.
fn troubles(result: &RunResult) -> String {
    let mut lines = Vec::new();
    for condition in result.conditions.iter().filter(|it| it.passed.is_none() && it.readings > 0) {
        let detail = short(&condition.detail);
        lines.push(format!("The condition {} gave no value: {detail}", condition.name));
    }
    for inject in &result.injects {
        let what = match inject.state {
            InjectState::Failed => format!("failed: {}", short(&inject.detail)),
            InjectState::Unknown => "was cut short, and is not started again".to_owned(),
            _ => continue,
        };
        let place = inject.instance.as_ref().map(|it| format!(" on {it}")).unwrap_or_default();
        lines.push(format!("The inject {}{place} {what}", inject.name));
    }
    for workflow in &result.workflows {
        if matches!(workflow.status, WorkflowStatus::Failed | WorkflowStatus::TimedOut) {
            lines.push(format!("The workflow {} {}", workflow.name, workflow.status));
        }
        if workflow.compensation == CompensationStatus::Failed {
            lines.push(format!("The compensation of the workflow {} failed", workflow.name));
        }
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn conclusion(result: &RunResult) -> String {
    let run = &result.summary;
    let state = match run.state {
        RunState::Running => "is running".to_owned(),
        RunState::NotStarted => "did not start".to_owned(),
        RunState::Completed | RunState::Failed => run.state.to_string(),
        state => format!("was {state}"),
    };
    let reason = run.reason.as_ref().map(|it| format!(" ({})", printable(it))).unwrap_or_default();
    let score = match run.total {
        0 => "it has no objectives".to_owned(),
        total => format!("{} of {} passed", run.passed, count(total, "objective")),
    };
    let mut text = format!("Run {} of `{}` {state}{reason}: {score}.\n", run.number, run.range);
    if run.state == RunState::Interrupted {
        text += &format!("`plumbline run {}` resumes it.\n", run.range);
    }
    if run.drifted {
        text += "The range had drifted from its plan when the run started.\n";
    }
    if run.entered {
        text += ENTERED;
    }
    text
}
