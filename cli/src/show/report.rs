//! What was verified. Every value in these tables was observed; a planned one appears only under EXPECTED.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_admission::Verdict;
use plumbline_contracts::{Fix, InstanceName, RangeName, Strength};
use plumbline_service::view::{CheckView as Check, Outcome};
use serde_json::json;

use super::{ENTERED, count, not_executed, ports, resource, some, table};
use crate::args::Detail;
use crate::failure::{DONE, FAILED, Result};
use crate::settings::Settings;
use crate::{hints, terminal};

/// The most failures that are shown. `--all` lists every check.
const MOST_ROWS: usize = 150;

/// What differs, and then one line that says how the range stands, such as that it "is as planned".
pub(crate) fn text(outcome: &Outcome, standing: &str, detail: Detail) -> String {
    let checks = &outcome.checks;
    let mut text = if detail.all { rows(checks.iter()) + "\n" } else { String::new() };
    if !outcome.ok {
        text += &failures(checks.iter().filter(|check| check.rule.is_some()));
    }
    text.extend(workloads(&outcome.workloads));
    text + &summary(outcome, standing) + &caveats(outcome)
}

/// The line that says how the range stands, with its totals.
pub(super) fn summary(outcome: &Outcome, standing: &str) -> String {
    let checks = &outcome.checks;
    let [verified, diverged, unverified] =
        [Verdict::Verified, Verdict::Diverged, Verdict::Unverified]
            .map(|verdict| checks.iter().filter(|check| check.verdict == verdict).count());
    let simulated = if outcome.simulation { ", in a simulation" } else { "" };
    let totals = format!(
        "{} verified, {diverged} diverged, {unverified} unverified",
        count(verified, "check")
    );
    format!("`{}` {standing}{simulated}: {totals}. ", outcome.range)
}

/// Why the checks say less than they seem to.
pub(super) fn caveats(outcome: &Outcome) -> String {
    let entered = if outcome.entered { ENTERED } else { "" };
    let skipped = not_executed(&outcome.not_executed).map(|it| it + " ").unwrap_or_default();
    if outcome.range_stopped {
        return skipped;
    }
    stopped(&outcome.stopped).map(|it| it + ". ").unwrap_or_default() + &skipped + entered
}

/// Says which machines are stopped, if any is.
pub(super) fn stopped(machines: &BTreeSet<InstanceName>) -> Option<String> {
    if machines.is_empty() {
        return None;
    }
    let names: Vec<_> = machines.iter().map(ToString::to_string).collect();
    Some(format!("Stopped: {}", some(&names)))
}

/// The end of a standing, which says how many checks failed if any did.
pub(crate) fn differences(outcome: &Outcome) -> String {
    match outcome.checks.iter().filter(|check| check.rule.is_some()).count() {
        0 => String::new(),
        failed => format!(", and has {} from the plan", count(failed, "difference")),
    }
}

/// A table of how each workload fares, if there is any.
pub(super) fn workloads(all: &BTreeMap<InstanceName, String>) -> Option<String> {
    if all.is_empty() {
        return None;
    }
    let rows = all.iter().map(|(name, words)| [name.to_string(), words.clone()]);
    Some(table(["INSTANCE", "WORKLOAD"], rows))
}

fn standing(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome { ok: false, .. } => "has drifted",
        Outcome { range_stopped: true, .. } => "is stopped",
        _ => "is as planned",
    }
}

fn print(outcome: &Outcome, detail: Detail) -> Result<()> {
    terminal::print(&text(outcome, standing(outcome), detail))
}

/// How the range stands, and the first few things that differ.
pub(crate) fn one_line(outcome: &Outcome) -> String {
    let failed = outcome.checks.iter().filter(|check| check.rule.is_some());
    let failed: Vec<_> =
        failed.map(|check| format!("{} on {}", check.subject, place(check))).collect();
    let differences = if failed.is_empty() {
        String::new()
    } else {
        format!("It differs in {}. ", some(&failed))
    };
    (summary(outcome, standing(outcome)) + &differences + &caveats(outcome)).trim_end().to_owned()
}

/// Says what repairs the drift. `by_applying` is left out if no apply would repair any of it.
fn advise(outcome: &Outcome, by_applying: &str) {
    let failures = || outcome.checks.iter().filter(|check| check.rule.is_some());
    if failures().any(|check| check.fix != Some(Fix::Replace)) {
        terminal::tell(by_applying);
    }
    let fixes = failures().filter_map(|check| check.fix.as_ref());
    for hint in fixes.map(|fix| hints::hint(fix, "")).collect::<BTreeSet<_>>() {
        terminal::tell(&format!("hint: {hint}"));
    }
}

/// Shows what a verify found, and returns the exit status.
pub(crate) fn verified(settings: &Settings, outcome: &Outcome, detail: Detail) -> Result<u8> {
    if settings.json {
        terminal::json(outcome)?;
    } else {
        print(outcome, detail)?;
        if !outcome.ok {
            advise(outcome, "Apply its scenario again to repair it.");
        }
    }
    Ok(if outcome.ok { DONE } else { FAILED })
}

pub(crate) fn applied(settings: &Settings, outcome: &Outcome, detail: Detail) -> Result<()> {
    if settings.json {
        return terminal::json(outcome);
    }
    let name = &outcome.range;
    if outcome.checks.is_empty() {
        let changes = outcome.changed_addresses.as_ref().map_or(0, Vec::len);
        return terminal::print(&format!("`{name}` has recorded {}.", count(changes, "change")));
    }
    print(outcome, detail)?;
    if !outcome.ok {
        advise(outcome, "That drift was left alone; a plain apply repairs it.");
    }
    if !outcome.ports.is_empty() {
        terminal::print(&ports::published(settings.server.is_some(), &outcome.ports))?;
    }
    if outcome.range_stopped {
        terminal::tell(&format!("Start it with `plumbline start {name}`."));
    }
    if let Some(instance) = &outcome.entrance {
        terminal::tell(&format!(
            "Get in with `plumbline shell {name} {instance}`, or `plumbline exec {name} {instance} -- COMMAND`."
        ));
    }
    Ok(())
}

pub(crate) fn destroyed(settings: &Settings, name: &RangeName, was_there: bool) -> Result<u8> {
    let text = format!("`{name}` is {}", if was_there { "destroyed" } else { "already gone" });
    super::done(settings, &json!({"ok": true, "range": name}), &text)
}

fn place(check: &Check) -> String {
    check.instance.as_ref().map_or_else(|| resource(&check.address), ToString::to_string)
}

fn verdict(verdict: Verdict) -> String {
    if verdict == Verdict::Diverged { "DIVERGED".to_owned() } else { verdict.to_string() }
}

/// Each failure, with what was expected beside what was observed.
pub(super) fn failures<'a>(mut checks: impl Iterator<Item = &'a Check>) -> String {
    let row = |c: &Check| {
        [place(c), c.subject.clone(), verdict(c.verdict), c.expected.clone(), c.observed.clone()]
    };
    let shown = table(
        ["WHERE", "WHAT", "VERDICT", "EXPECTED", "OBSERVED"],
        checks.by_ref().take(MOST_ROWS).map(row),
    );
    match checks.count() {
        0 => shown,
        more => format!("{shown}and {more} more\n"),
    }
}

fn rows<'a>(checks: impl Iterator<Item = &'a Check>) -> String {
    let witness = |strength| match strength {
        Strength::Guest => "guest",
        Strength::Daemon => "host",
        Strength::Driver => "driver",
        Strength::None => "",
    };
    let row = |c: &Check| {
        [
            place(c),
            c.subject.clone(),
            verdict(c.verdict),
            witness(c.strength).to_owned(),
            c.observed.clone(),
        ]
    };
    table(["WHERE", "WHAT", "VERDICT", "SEEN BY", "OBSERVED"], checks.map(row))
}
