//! The connections that guests tried, from switch to switch.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use plumbline_admission::Verdict;
use plumbline_contracts::printable;

use crate::Report;
use crate::report::Connection;

/// A wider matrix would be nearly empty, so its cells are listed.
const MOST_SWITCHES: usize = 16;

pub(super) fn section(Report { connections, topology, findings, .. }: &Report) -> Markup {
    let mut cells = BTreeMap::<(&String, &String), Vec<_>>::new();
    for it in connections {
        cells.entry((&it.from_switch, &it.to_switch)).or_default().push(it);
    }
    let named: BTreeSet<_> = cells.keys().flat_map(|(from, to)| [*from, *to]).collect();
    let switches: Vec<_> =
        topology.switches.iter().map(|it| &it.name).filter(|it| named.contains(it)).collect();
    html! {
        section #connections {
            h2 { "Connections" }
            @if connections.is_empty() && findings.simulation {
                p.quiet { "None was tried, since a simulation has no machine that could send a packet." }
            } @else if connections.is_empty() {
                p.quiet { "None was tried." }
            } @else {
                p.quiet {
                    "A connection counts as denied only if its target was listening and the rule counted the packet. "
                    "An empty cell was not tried."
                }
                .scroll tabindex="0" { table.matrix {
                    @if switches.len() <= MOST_SWITCHES {
                        thead { tr { td.quiet { "from ↓ to →" } @for to in &switches { th { (to) } } } }
                        @for from in &switches {
                            tr {
                                th scope="row" { (from) }
                                @for to in &switches {
                                    (cell(cells.get(&(*from, *to)).map_or(&[], Vec::as_slice)))
                                }
                            }
                        }
                    } @else {
                        @for ((from, to), tried) in &cells {
                            tr { th scope="row" { (from) " → " (to) } (cell(tried)) }
                        }
                    }
                } }
            }
        }
    }
}

fn cell(tried: &[&Connection]) -> Markup {
    html! {
        td {
            @for it in tried {
                @let (tone, planned) = if it.should_pass { ("passes", "pass") } else { ("denied", "be denied") };
                .probe.(match it.verdict {
                    Verdict::Verified => tone,
                    Verdict::Diverged => "diverged",
                    Verdict::Unverified => "unverified",
                }) {
                    b { (it.traffic) } " " (printable(&it.observed))
                    @if it.verdict != Verdict::Verified { "; it should " (planned) }
                    small { (it.from) " → " (it.to) }
                }
            }
        }
    }
}
