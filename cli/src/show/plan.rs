//! An admitted plan, for a person to read before applying it.

use std::collections::BTreeMap;

use plumbline_contracts::{Action, Address, printable};
use plumbline_projection::{Impact, NoteKind};
use plumbline_runtime::Loss;
use plumbline_service::view::{ChangedInput, NoteView, PlanView, Step};

use super::{count, diff, ports, report, resource, some};
use crate::images::Missing;

/// Each operation with its changed fields, then the summary.
pub(crate) fn whole(plan: &PlanView) -> String {
    let exercise = plan.exercise.iter().filter(|step| is_edited(step));
    let steps: String = plan.steps.iter().chain(exercise).map(step).collect();
    format!("{steps}{}{}", if steps.is_empty() { "" } else { "\n" }, summary(plan))
}

fn step(step: &Step) -> String {
    let name = match &step.service {
        Some(service) => format!("node {service}"),
        None => resource(&step.address),
    };
    let mut lines = match (step.action, &step.before, &step.after) {
        (Action::Create, ..) => return format!("+ {name}\n"),
        (Action::Delete, ..) => return format!("- {name}\n"),
        (Action::Update, Some(before), Some(after)) => diff::fields(before, after),
        _ => return String::new(),
    };
    let is_a_node = step.address.as_str().starts_with("provision.node.");
    lines.extend(step.changed_input.map(|input| {
        match input {
            ChangedInput::Image => "its image has other content",
            ChangedInput::Sources => "its source files have changed",
            _ if is_a_node => "its environment has changed",
            _ => "a secret has changed",
        }
        .to_owned()
    }));
    if lines.is_empty() {
        return format!("~ {name} (checked again, since what it depends on changes)\n");
    }
    format!("~ {name}\n{}", lines.iter().map(|line| format!("    {line}\n")).collect::<String>())
}

/// The totals, the cost, the repairs, and all that will not be as the scenario wrote it.
pub(crate) fn summary(plan: &PlanView) -> String {
    let total = |action: Action| plan.steps.iter().filter(|step| step.action == action).count();
    let [create, update, delete, unchanged] =
        [Action::Create, Action::Update, Action::Delete, Action::Unchanged].map(total);
    let PlanView { range, envelope, repairs, not_executed, .. } = plan;
    let mut text = format!(
        "`{range}` on {envelope}: {create} to create, {update} to update, {delete} to delete, {unchanged} unchanged\n"
    );
    let costs = [
        (Impact::InPlace, "In place"),
        (Impact::RestartWorkload, "Restart the workload, keeping the disk"),
        (Impact::Restart, "Restart, keeping the disk"),
        (Impact::Replace, "Replace, losing the disk"),
        (Impact::Delete, "Delete"),
    ];
    for (cost, words) in costs {
        let names = costing(plan, cost);
        if !names.is_empty() {
            text += &format!("{words}: {}\n", some(&names));
        }
    }
    if !repairs.is_empty() {
        text += &format!(
            "To repair, {}:\n{}",
            count(repairs.len(), "check"),
            report::failures(repairs.iter())
        );
    }
    for loss in losses(&plan.losses) {
        text += &format!("Needs consent: {loss}\n");
    }
    if plan.losses.iter().any(|loss| matches!(loss, Loss::Edit { .. })) {
        text += "`--no-repair` keeps the edits to what the scenario has not changed.\n";
    }
    text += &exercise(plan);
    text += &ports::lines("To publish", &plan.ports);
    text += &notes(&plan.notes);
    if plan.unchecked_inventories {
        text += "Not recomputed: the constraint bindings of `runtime` inventories\n";
    }
    if !not_executed.is_empty() {
        text += &format!("Not executed: {}\n", not_executed.join(", "));
    }
    text
}

/// Whether it is an update of its own, and not only of something that it depends on.
fn is_edited(step: &Step) -> bool {
    step.before != step.after || step.changed_input.is_some()
}

/// What the exercise gains, what changes in it and what it loses, and what its author should hear.
fn exercise(plan: &PlanView) -> String {
    let mut text = String::new();
    let is_new = plan.exercise.iter().all(|step| step.action == Action::Create);
    let is_gone = plan.exercise.iter().all(|step| step.action == Action::Delete);
    for action in [Action::Create, Action::Update, Action::Delete] {
        let steps = plan.exercise.iter().filter(|step| step.action == action);
        let steps = steps.filter(|step| action != Action::Update || is_edited(step));
        let addresses: Vec<_> = steps.map(|step| &step.address).collect();
        let listed = match addresses.as_slice() {
            [] => continue,
            all if is_new || is_gone => kinds(all),
            all => some(&all.iter().map(|it| resource(it)).collect::<Vec<_>>()),
        };
        text += &format!("Exercise, to {action}: {listed}\n");
    }
    if plan.changes_participants {
        text += "Exercise: its teams or agents change\n";
    }
    if text.is_empty() && !plan.exercise.is_empty() {
        text += "Exercise: unchanged\n";
    }
    for warning in &plan.exercise_warnings {
        text += &format!("Warning about the exercise: {}\n", printable(warning));
    }
    text
}

/// Such as `5 conditions, 1 inject`, of the parts that a run shows.
fn kinds(addresses: &[&Address]) -> String {
    let of_kind = |kind| {
        let number = addresses.iter().filter(|it| it.as_str().split('.').nth(1) == Some(kind));
        Some(number.count()).filter(|number| *number > 0).map(|number| count(number, kind))
    };
    let shown = ["objective", "condition", "event", "inject", "workflow"];
    let counts: Vec<_> = shown.into_iter().filter_map(of_kind).collect();
    if counts.is_empty() { count(addresses.len(), "resource") } else { counts.join(", ") }
}

/// What a Compose file's reader has to say, and the images that an apply would get first.
pub(crate) fn remarks(remarks: &[String], missing: &[Missing]) -> String {
    let remarks = remarks.iter().map(|remark| format!("Note: {remark}\n"));
    remarks.chain(missing.iter().map(|image| format!("To do first: {image}\n"))).collect()
}

/// What would be lost for good, as one phrase for each kind, such as `delete web`.
pub(crate) fn losses(losses: &[Loss]) -> Vec<String> {
    let mut grouped: Vec<(&str, Vec<String>)> = Vec::new();
    for loss in losses {
        let (verb, what) = match loss {
            Loss::OtherFile { file } => ("take over a range that was built from", file.clone()),
            Loss::Deleted { instance } => ("delete", instance.to_string()),
            Loss::Volume { address } => ("delete", resource(address)),
            Loss::Replaced { instance } => ("replace", instance.to_string()),
            Loss::Edit { instance, subject, seen: true } => {
                ("overwrite or delete the edits to", format!("{subject} on {instance}"))
            }
            Loss::Edit { instance, subject, seen: false } => {
                ("overwrite or delete, unseen, any edit to", format!("{subject} on {instance}"))
            }
            Loss::Setup { instance, step } => {
                ("run, over what users have done,", format!("setup {step} on {instance}"))
            }
            Loss::Checkpoint { name } => ("outdate the checkpoint", name.to_string()),
            Loss::Run { number } => ("end run", number.to_string()),
            other => ("lose", format!("{other:?}")),
        };
        match grouped.iter_mut().find(|(known, _)| *known == verb) {
            Some((_, all)) => all.push(what),
            None => grouped.push((verb, vec![what])),
        }
    }
    grouped.into_iter().map(|(verb, all)| format!("{verb} {}", some(&all))).collect()
}

fn costing(plan: &PlanView, cost: Impact) -> Vec<String> {
    let machines = plan.impacts.iter().filter(|(_, impact)| **impact == cost);
    machines.map(|(name, _)| name.to_string()).collect()
}

/// Equal remarks are shown once, with the resources that they are about.
pub(crate) fn notes(notes: &[NoteView]) -> String {
    let mut grouped: BTreeMap<(NoteKind, &str), Vec<String>> = BTreeMap::new();
    for note in notes {
        grouped.entry((note.kind, &note.text)).or_default().push(resource(&note.address));
    }
    let line = |((kind, text), resources): ((NoteKind, &str), Vec<String>)| {
        let label = match kind {
            NoteKind::Realized => "Realized",
            NoteKind::Verified => "Verified",
            NoteKind::Substituted => "Substituted",
            NoteKind::OnlyDescribed => "Only described",
            NoteKind::Egress => "Egress",
            NoteKind::Extension => "x-plumbline",
            _ => "Warning",
        };
        format!("{label}: {}: {text}\n", some(&resources))
    };
    grouped.into_iter().map(line).collect()
}
