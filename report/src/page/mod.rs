//! The report as one HTML page. It has no script, and loads nothing.

mod checks;
mod exercise;
mod matrix;
mod timeline;

use std::collections::BTreeMap;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use plumbline_admission::Verdict;
use plumbline_contracts::operation::State;
use plumbline_contracts::printable;
use plumbline_projection::{Note, NoteKind};

use self::checks::resource;
use crate::Report;
use crate::report::{Findings, HISTORY, Operation};
use crate::topology::count;

const STYLE: &str = include_str!("style.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'";

impl Report {
    /// As a page that needs no other file.
    pub fn html(&self) -> String {
        let findings = &self.findings;
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (findings.range) " " (standing(findings)) " · plumbline" }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    (header(self))
                    (contents(self))
                    (checks::failures(&findings.checks))
                    (exercise::last_run(self))
                    (exercise::briefings(&self.briefings))
                    section #topology { h2 { "Topology" } .picture tabindex="0" { (self.topology.picture()) } }
                    (matrix::section(self))
                    (checks::all(&findings.checks))
                    (notes(&findings.notes))
                    (history(&self.operations))
                    (digests(findings))
                }
            }
        };
        page.into_string() + "\n"
    }
}

fn standing(findings: &Findings) -> &'static str {
    match (findings.ok, findings.simulation) {
        (true, false) => "is as planned",
        (true, true) => "is as planned, in a simulation",
        (false, false) => "has drifted",
        (false, true) => "has drifted, in a simulation",
    }
}

fn header(Report { findings, connections, operations, .. }: &Report) -> Markup {
    let total = |verdict| findings.checks.iter().filter(|it| it.verdict == verdict).count();
    let denied = connections.iter().filter(|it| !it.should_pass && it.verdict == Verdict::Verified);
    html! {
        header.(if findings.ok { "verified" } else { "diverged" }) {
            div {
                h1 { (findings.range) " " span { (standing(findings)) } }
                p.quiet {
                    "Observed " (time(&findings.observed_at)) " · revision " (findings.revision)
                    " · " (findings.envelope) " · " (findings.verifier)
                }
            }
            dl.totals {
                @for verdict in [Verdict::Verified, Verdict::Diverged, Verdict::Unverified] {
                    div.(if total(verdict) > 0 { verdict.to_string() } else { "quiet".to_owned() }) {
                        dt { (verdict) } dd { (total(verdict)) }
                    }
                }
                div { dt { "connections" } dd { (connections.len()) } }
                div { dt { "denied" } dd { (denied.count()) } }
                @if let Some(run) = &findings.run {
                    div.(exercise::tone(run)) {
                        dt { "objectives" } dd { (run.summary.passed) "/" (run.summary.total) }
                    }
                }
            }
        }
        @if let Some(last) = operations.first().filter(|last| last.state != State::Succeeded) {
            p.caveat {
                "The last operation (" (last.kind) ") did not succeed: " (last.state) ". "
                "This page compares the range with the plan from before it. "
                @for said in &last.said { (printable(said)) " " }
            }
        }
        @if !findings.not_executed.is_empty() {
            p.caveat { "Not executed, and so not verified: " (printable(&findings.not_executed.join(", "))) "." }
        }
        @if findings.simulation {
            p.caveat { "This range is a simulation. No machine runs, so this page says nothing about real ones." }
        }
        @for origin in findings.origins() {
            p.caveat { (origin) }
        }
        @if findings.entered {
            p.caveat { "Users have had access to these machines, so checks made inside them could be faked." }
        }
    }
}

fn contents(Report { findings, briefings, .. }: &Report) -> Markup {
    html! {
        nav aria-label="Sections" {
            @if findings.checks.iter().any(|check| check.rule.is_some()) { a href="#drift" { "Drift" } }
            @if findings.digests.exercise.is_some() { a href="#run" { "Run" } }
            @if !briefings.is_empty() { a href="#briefings" { "Briefings" } }
            @for name in ["Topology", "Connections", "Checks", "Notes", "Operations", "Digests"] {
                a href={ "#" (name.to_lowercase()) } { (name) }
            }
        }
    }
}

fn notes(notes: &[Note]) -> Markup {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for note in notes {
        alike.entry((note.kind, &note.text)).or_default().push(resource(&note.address));
    }
    let is_checked = |kind| matches!(kind, NoteKind::Realized | NoteKind::Verified);
    let kind = |kind| match kind {
        NoteKind::Realized => "realized and checked",
        NoteKind::Verified => "checked",
        NoteKind::Substituted => "substituted",
        NoteKind::OnlyDescribed => "only described",
        NoteKind::Egress => "egress",
        NoteKind::Extension => "x-plumbline",
        _ => "warning",
    };
    html! {
        section #notes {
            h2 { "Substituted or only described" @if notes.iter().any(|it| is_checked(it.kind)) { ", and inventories" } }
            @if alike.is_empty() {
                p.quiet { "Nothing: every resource is built as it is written." }
            } @else {
                .scroll tabindex="0" { table {
                    thead { tr { th { "Kind" } th { "What" } th { "Where" } } }
                    @for ((of, text), places) in &alike {
                        tr {
                            td { span.tag.unverified[!is_checked(*of)] { (kind(*of)) } }
                            td { (printable(text)) }
                            td.code { (places.join(", ")) }
                        }
                    }
                } }
            }
        }
    }
}

fn history(operations: &[Operation]) -> Markup {
    let tone = |state| match state {
        State::Succeeded => "verified",
        State::Failed => "diverged",
        _ => "unverified",
    };
    html! {
        section #operations {
            h2 { "Operations" }
            @if operations.len() >= HISTORY as usize { p.quiet { "The newest " (HISTORY) "." } }
            .scroll tabindex="0" { table {
                thead { tr { @for name in ["Started", "By", "Kind", "State", "Changed", "Messages"] { th { (name) } } } }
                @for it in operations {
                    tr {
                        td.whole { (time(&it.started_at)) }
                        td.whole { (printable(&it.actor)) }
                        td.whole { (it.kind) }
                        td { span.tag.(tone(it.state)) { (it.state) } }
                        td.whole { (count(it.changed, "resource", "resources")) }
                        td { @for said in &it.said { div { (printable(said)) } } }
                    }
                }
            } }
        }
    }
}

fn digests(findings: &Findings) -> Markup {
    html! {
        section #digests {
            h2 { "Digests" }
            p.quiet { "This page is not signed. An attestation of the range signs these digests with every verdict." }
            .scroll tabindex="0" { table {
                @for (name, digest) in findings.digests.named() {
                    tr { th scope="row" { (name) } td.code { (digest) } }
                }
            } }
        }
    }
}

/// An RFC 3339 time in UTC, to the second.
fn time(at: &str) -> Markup {
    let shown = match at.strip_suffix('Z').and_then(|at| at.get(..19)) {
        Some(seconds) => seconds.replace('T', " ") + " UTC",
        None => at.to_owned(),
    };
    html! { time datetime=(at) { (shown) } }
}
