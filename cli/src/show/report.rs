//! What was verified. Every value in these tables was observed; a planned one appears only under EXPECTED.

use std::collections::BTreeMap;

use plumbline_admission::{AdmittedSnapshot, Check, Report, Verdict};
use plumbline_contracts::{Address, Concern, Strength};
use plumbline_runtime::{Binding, Range, Record};
use serde::Serialize;

use super::{ENTERED, count, resource, table};
use crate::failure::{Failure, Result};
use crate::settings::{Choice, Settings};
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

impl<'a> Answer<'a> {
    fn new(range: &'a Range, report: &'a Report) -> Result<Self> {
        let Record { name, revision, entered, setup, .. } =
            range.record().ok_or_else(|| Failure::failed("the range is gone"))?;
        Ok(Self {
            ok: report.passed(),
            range: name.as_str(),
            revision: *revision,
            simulation: Choice::recorded(&setup.settings).is_simulation(),
            entered: *entered,
            changed_addresses: None,
            checks: report.checks(),
        })
    }

    fn text(&self, report: &Report, all: bool) -> String {
        let mut parts = vec![if all { rows(report.checks().iter()) } else { overview(report) }];
        if !self.ok {
            parts.push(failures(report.failures()));
        }
        let [verified, diverged, unverified] =
            [Verdict::Verified, Verdict::Diverged, Verdict::Unverified].map(|v| report.count(v));
        let standing = if self.ok { "is as planned" } else { "has drifted" };
        let simulated = if self.simulation { ", in a simulation" } else { "" };
        let totals = format!(
            "{} verified, {diverged} diverged, {unverified} unverified",
            count(verified, "check")
        );
        let entered = if self.entered { ENTERED } else { "" };
        parts.push(format!("`{}` {standing}{simulated}: {totals}. {entered}", self.range));
        parts.retain(|part| !part.is_empty());
        parts.join("\n").trim_end().to_owned()
    }
}

pub(crate) fn verified(
    settings: &Settings,
    range: &Range,
    report: &Report,
    all: bool,
) -> Result<()> {
    let answer = Answer::new(range, report)?;
    if settings.json {
        return terminal::json(&answer);
    }
    let next = if answer.ok { "" } else { "\nApply its scenario again to repair it." };
    terminal::print(&(answer.text(report, all) + next))
}

pub(crate) fn applied(
    settings: &Settings,
    range: &Range,
    binding: &Binding,
    applied: &AdmittedSnapshot,
) -> Result<()> {
    let report = applied.report();
    let answer = Answer {
        changed_addresses: Some(applied.changed_addresses()),
        ..Answer::new(range, report)?
    };
    if settings.json {
        return terminal::json(&answer);
    }
    if report.checks().is_empty() {
        return terminal::print(&format!(
            "`{}` has recorded {}.",
            answer.range,
            count(applied.changed_addresses().len(), "change")
        ));
    }
    let mut text = answer.text(report, false);
    if !answer.ok {
        text += "\nThat drift was left alone; a plain apply repairs it.";
    }
    let first = applied.state().blueprint()?.instances.keys().next();
    if let Some(instance) = first.filter(|_| binding.backend().access().is_some()) {
        let name = answer.range;
        text += &format!(
            "\nGet in with `plumbline exec {name} {instance} -- COMMAND` or `plumbline console {name} {instance}`."
        );
    }
    terminal::print(&text)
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
fn overview(report: &Report) -> String {
    let machinery = [Concern::ComputeSubstrate, Concern::Architecture, Concern::Topology];
    let notable = |check: &&Check| {
        check.rule.is_none()
            && check.observed != "none"
            && check.concern.is_none_or(|c| !machinery.contains(&c))
    };
    let notable = || report.checks().iter().filter(notable);
    if notable().count() <= MOST_ROWS {
        return rows(notable());
    }
    let mut machines: BTreeMap<&str, [usize; 3]> = BTreeMap::new();
    for (instance, check) in
        report.checks().iter().filter_map(|check| Some((check.instance.as_ref()?, check)))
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
