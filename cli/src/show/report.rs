//! What was verified. Every value in these tables was observed; a planned one appears only under EXPECTED.

use std::collections::BTreeMap;

use plumbline_admission::Verdict;
use plumbline_contracts::{Address, Concern, RangeName, Strength};
use plumbline_control_plane::view::{CheckView as Check, Outcome};
use serde::Serialize;
use serde_json::json;

use super::{ENTERED, count, resource, table};
use crate::failure::{DONE, FAILED, Result};
use crate::settings::Settings;
use crate::terminal;

/// Beyond this many rows a table is given by machine, and then not at all. `verify --all` has no limit.
const MOST_ROWS: usize = 150;

#[derive(Serialize)]
struct Answer<'a> {
    ok: bool,
    range: &'a str,
    revision: u64,
    simulation: bool,
    entered: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    changed_addresses: Option<&'a [Address]>,
    checks: &'a [Check],
}

fn json(outcome: &Outcome) -> Result<()> {
    terminal::json(&Answer {
        ok: outcome.ok,
        range: outcome.range.as_str(),
        revision: outcome.revision,
        simulation: outcome.simulation,
        entered: outcome.entered,
        changed_addresses: outcome.changed_addresses.as_deref(),
        checks: &outcome.checks,
    })
}

fn text(outcome: &Outcome, all: bool) -> String {
    let checks = &outcome.checks;
    let mut parts = vec![if all { rows(checks.iter()) } else { overview(checks) }];
    if !outcome.ok {
        parts.push(failures(checks.iter().filter(|check| check.rule.is_some())));
    }
    let [verified, diverged, unverified] =
        [Verdict::Verified, Verdict::Diverged, Verdict::Unverified]
            .map(|verdict| checks.iter().filter(|check| check.verdict == verdict).count());
    let standing = if outcome.ok { "is as planned" } else { "has drifted" };
    let simulated = if outcome.simulation { ", in a simulation" } else { "" };
    let totals = format!(
        "{} verified, {diverged} diverged, {unverified} unverified",
        count(verified, "check")
    );
    let entered = if outcome.entered { ENTERED } else { "" };
    parts.push(format!("`{}` {standing}{simulated}: {totals}. {entered}", outcome.range));
    parts.retain(|part| !part.is_empty());
    parts.join("\n").trim_end().to_owned()
}

/// Shows what a verify found, and returns the exit status.
pub(crate) fn verified(settings: &Settings, outcome: &Outcome, all: bool) -> Result<u8> {
    if settings.json {
        json(outcome)?;
    } else {
        let next = if outcome.ok { "" } else { "\nApply its scenario again to repair it." };
        terminal::print(&(text(outcome, all) + next))?;
    }
    Ok(if outcome.ok { DONE } else { FAILED })
}

pub(crate) fn applied(settings: &Settings, outcome: &Outcome) -> Result<()> {
    if settings.json {
        return json(outcome);
    }
    let name = &outcome.range;
    if outcome.checks.is_empty() {
        let changes = outcome.changed_addresses.as_ref().map_or(0, Vec::len);
        return terminal::print(&format!("`{name}` has recorded {}.", count(changes, "change")));
    }
    let mut text = text(outcome, false);
    if !outcome.ok {
        text += "\nThat drift was left alone; a plain apply repairs it.";
    }
    if let Some(instance) = &outcome.entrance {
        text += &format!("\nGet in with `plumbline exec {name} {instance} -- COMMAND`.");
    }
    terminal::print(&text)
}

pub(crate) fn destroyed(settings: &Settings, name: &RangeName, was_there: bool) -> Result<()> {
    if settings.json {
        return terminal::json(&json!({"ok": true, "range": name}));
    }
    terminal::print(&format!(
        "`{name}` is {}",
        if was_there { "destroyed" } else { "already gone" }
    ))
}

fn place(check: &Check) -> String {
    check.instance.as_ref().map_or_else(|| resource(&check.address), ToString::to_string)
}

fn verdict(verdict: Verdict) -> String {
    match verdict {
        Verdict::Verified => "verified",
        Verdict::Diverged => "DIVERGED",
        Verdict::Unverified => "unverified",
    }
    .to_owned()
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

/// The checks of what an author wrote, without those of the machinery under it.
fn overview(checks: &[Check]) -> String {
    let machinery = [Concern::ComputeSubstrate, Concern::Architecture, Concern::Topology];
    let notable = |check: &&Check| {
        check.rule.is_none()
            && check.observed != "none"
            && check.concern.is_none_or(|c| !machinery.contains(&c))
    };
    let notable = || checks.iter().filter(notable);
    if notable().count() <= MOST_ROWS {
        return rows(notable());
    }
    let mut machines: BTreeMap<&str, [usize; 3]> = BTreeMap::new();
    for (instance, check) in
        checks.iter().filter_map(|check| Some((check.instance.as_ref()?, check)))
    {
        machines.entry(instance.as_str()).or_default()[check.verdict as usize] += 1;
    }
    if machines.len() > MOST_ROWS {
        return String::new();
    }
    let row = |(name, [a, b, c]): (&str, [usize; 3])| {
        [name.to_owned(), a.to_string(), b.to_string(), c.to_string()]
    };
    table(["INSTANCE", "VERIFIED", "DIVERGED", "UNVERIFIED"], machines.into_iter().map(row))
}
