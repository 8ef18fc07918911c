//! What was planned beside what was observed.

use std::collections::BTreeMap;

use maud::{Markup, html};
use plumbline_admission::{Subject, Verdict};
use plumbline_contracts::{Address, Strength, printable};

use crate::report::Check;
use crate::topology::{count, natural, worse};

/// Up to this many checks, every group is unfolded.
const FEW: usize = 80;

pub(super) fn failures(checks: &[Check]) -> Markup {
    let failed: Vec<_> = checks.iter().filter(|check| check.rule.is_some()).collect();
    html! {
        @if !failed.is_empty() {
            section #drift { h2 { "What has drifted" } (table(&failed, true)) }
        }
    }
}

pub(super) fn all(checks: &[Check]) -> Markup {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for check in checks {
        // Whoever tried a connection is not at fault if it fails.
        let group = if matches!(check.subject, Subject::Connection(_)) {
            (true, "connections".to_owned())
        } else {
            (check.instance.is_none(), place(check))
        };
        groups.entry(group).or_default().push(check);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|((is_late, name), _)| (*is_late, natural(name)));
    html! {
        section #checks {
            h2 { "Checks" }
            @for ((_, name), group) in &groups {
                @let worst = group.iter().map(|it| it.verdict).fold(Verdict::Verified, worse);
                details open[checks.len() <= FEW || worst != Verdict::Verified] {
                    summary {
                        b { (name) }
                        span.quiet { (count(group.len(), "check", "checks")) }
                        span.tag.(worst) { (worst) }
                    }
                    (table(group, false))
                }
            }
        }
    }
}

fn place(check: &Check) -> String {
    check.instance.as_ref().map_or_else(|| resource(&check.address), ToString::to_string)
}

fn table(checks: &[&Check], with_place: bool) -> Markup {
    let witness = |strength| match strength {
        Strength::Guest => "guest",
        Strength::Daemon => "host",
        Strength::Driver => "driver",
        Strength::None => "nobody",
    };
    html! {
        .scroll tabindex="0" { table.checks {
            thead { tr {
                @if with_place { th.place { "Where" } }
                th { "What" } th { "Planned" } th { "Observed" }
                th.witness { "Seen by" } th.verdict { "Verdict" }
            } }
            @for check in checks {
                tr.failed[check.rule.is_some()] {
                    @if with_place { td.code { (place(check)) } }
                    td { (printable(&check.subject.to_string())) }
                    td.code data-label="Planned" { (printable(&check.expected)) }
                    td.code data-label="Observed" { (printable(&check.observed)) }
                    td.quiet data-label="Seen by" { (witness(check.strength)) }
                    td { span.tag.(check.verdict) { (check.verdict) } }
                }
            }
        } }
    }
}

/// Such as `node web`.
pub(super) fn resource(address: &Address) -> String {
    match address.as_str().strip_prefix("provision.").and_then(|rest| rest.split_once('.')) {
        Some(("network", name)) => format!("switch {name}"),
        Some((kind, name)) => format!("{} {name}", kind.replace('-', " ")),
        None => address.as_str().replace("runtime.range", "the range"),
    }
}
