//! An admitted plan, for a person to read before applying it.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_admission::AdmittedPlan;
use plumbline_contracts::authority::Kind;
use plumbline_contracts::{Action, Address, Operation, RangeName};
use plumbline_projection::{Impact, Note, NoteKind};

use super::{count, diff, report, resource, some};

/// Each operation with its changed fields, then the summary.
pub(crate) fn whole(range: &RangeName, plan: &AdmittedPlan, not_executed: &[String]) -> String {
    let changed_inputs = plan.inputs().changed_from(&plan.baseline().stored().inputs);
    let steps: String = plan
        .plan()
        .operations
        .iter()
        .map(|operation| step(operation, plan, &changed_inputs))
        .collect();
    format!(
        "{steps}{}{}",
        if steps.is_empty() { "" } else { "\n" },
        summary(range, plan, not_executed)
    )
}

fn step(operation: &Operation, plan: &AdmittedPlan, changed_inputs: &BTreeSet<Address>) -> String {
    let (address, before) = (operation.address(), plan.baseline().stored());
    let name = resource(address);
    let existing = match (operation.action, before.snapshot.entries.get(address)) {
        (Action::Create, _) => return format!("+ {name}\n"),
        (Action::Delete, _) => return format!("- {name}\n"),
        (Action::Update, Some(entry)) => &entry.resource,
        _ => return String::new(),
    };
    let mut lines =
        diff::fields(&existing.payload.to_value(), &operation.resource.payload.to_value());
    if changed_inputs.contains(address) {
        lines.push(if plan.inputs().images.get(address) != before.inputs.images.get(address) {
            "its image has other content".to_owned()
        } else if plan.inputs().sources.get(address) != before.inputs.sources.get(address) {
            "its source files have changed".to_owned()
        } else {
            "a secret has changed".to_owned()
        });
    }
    if lines.is_empty() {
        return format!("~ {name} (checked again, since what it depends on changes)\n");
    }
    format!("~ {name}\n{}", lines.iter().map(|line| format!("    {line}\n")).collect::<String>())
}

/// The totals, the cost, the repairs, and all that will not be as the scenario wrote it.
pub(crate) fn summary(range: &RangeName, plan: &AdmittedPlan, not_executed: &[String]) -> String {
    let total = |action: Action| {
        plan.plan().operations.iter().filter(|operation| operation.action == action).count()
    };
    let [create, update, delete, unchanged] =
        [Action::Create, Action::Update, Action::Delete, Action::Unchanged].map(total);
    let envelope = plan.envelope().id();
    let mut text = format!(
        "`{range}` on {envelope}: {create} to create, {update} to update, {delete} to delete, {unchanged} unchanged\n"
    );
    let costs = [
        (Impact::InPlace, "In place"),
        (Impact::Restart, "Restart, keeping the disk"),
        (Impact::Replace, "Replace, losing the disk"),
        (Impact::Delete, "Delete"),
    ];
    for (cost, words) in costs {
        let names: Vec<_> = plan
            .impacts()
            .iter()
            .filter(|(_, impact)| **impact == cost)
            .map(|(name, _)| name.to_string())
            .collect();
        if !names.is_empty() {
            text += &format!("{words}: {}\n", some(&names));
        }
    }
    if !plan.repairs().is_empty() {
        text += &format!(
            "To repair, {}:\n{}",
            count(plan.repairs().len(), "check"),
            report::failures(plan.repairs().iter())
        );
    }
    text += &notes(&plan.blueprint().notes);
    let inventory = |kind: &str| Kind::named(kind).is_some_and(Kind::is_inventory);
    if plan
        .plan()
        .authority
        .runs()
        .any(|(grant, _)| grant.binding.is_some() && inventory(&grant.kind))
    {
        text += "Not recomputed: the constraint bindings of `runtime` inventories\n";
    }
    if !not_executed.is_empty() {
        text += &format!("Not executed: {}\n", not_executed.join(", "));
    }
    text
}

/// Equal remarks are shown once, with the resources that they are about.
pub(crate) fn notes(notes: &[Note]) -> String {
    let mut grouped: BTreeMap<(NoteKind, &str), Vec<String>> = BTreeMap::new();
    for note in notes {
        grouped.entry((note.kind, &note.text)).or_default().push(resource(&note.address));
    }
    let line = |((kind, text), resources): ((NoteKind, &str), Vec<String>)| {
        let label = match kind {
            NoteKind::Substituted => "Substituted",
            NoteKind::OnlyDescribed => "Only described",
            _ => "Warning",
        };
        format!("{label}: {}: {text}\n", some(&resources))
    };
    grouped.into_iter().map(line).collect()
}
