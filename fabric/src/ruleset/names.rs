//! The part of the ruleset that goes with our own resolver: each NIC's view, and egress by domain.

use super::mark::{SENDER, sender};
use super::script::Table;
use crate::resolver::FIRST_PORT;
use crate::wiring::{DomainSet, Switch, Wiring};

/// The chain that decides where a switch with egress may go.
pub(super) const WAY_OUT: &str = "way_out";

/// The chain that a switch's packets for the outside go to, if it is limited to domains.
pub(super) fn domains_chain(switch: &Switch) -> String {
    format!("domains_{}", switch.id)
}

pub(super) fn refusing_chain(switch: &Switch) -> String {
    format!("refuse_{}", switch.id)
}

/// Brings each question that a gateway has accepted to the view of the port that it came from.
///
/// The ports are rewritten, not translated: a tracked translation would keep a client that holds its
/// socket, as nginx does, in a view that is no longer its own.
pub(super) fn views(table: &mut Table, wiring: &Wiring) {
    let views = || wiring.ports.iter().filter_map(|port| Some((port.number, port.view?)));
    let Some(last) = views().map(|(_, view)| view).max() else { return };
    let entries = views().map(|(number, view)| format!("{} : {view}", sender(number)));
    table.map("views", "type mark : inet_service", entries);
    let questions = format!(
        "type filter hook input priority 10;
        iifname @gateways udp dport 53 udp dport set {SENDER} map @views
        iifname @gateways tcp dport 53 tcp dport set {SENDER} map @views"
    );
    table.chain("questions", &questions);
    let answers = format!(
        "type filter hook output priority -300;
        oifname @gateways udp sport {FIRST_PORT}-{last} udp sport set 53
        oifname @gateways tcp sport {FIRST_PORT}-{last} tcp sport set 53"
    );
    table.chain("answers", &answers);
}

/// The sets that the resolver fills.
pub(super) fn domain_sets(table: &mut Table, wiring: &Wiring) {
    for (name, set) in wiring.domain_sets() {
        table.set(&name, &format!("type ipv{}_addr", set.version), std::iter::empty());
    }
}

/// Lets only the addresses in `sets` go on to the way out, which keeps closed what it always does.
pub(super) fn limit(table: &mut Table, switch: &Switch, sets: &[DomainSet], counter: &str) {
    let refuse = refusing_chain(switch);
    let allow = |set: &DomainSet| {
        let family = if set.version == 4 { "ip" } else { "ip6" };
        format!("{family} daddr @{} goto {WAY_OUT}\n", set.name())
    };
    let rules = format!(
        "# An allowed address may be a name server too, which would pass any question on.
        meta l4proto {{ tcp, udp }} th dport 53 goto {refuse}
        {}goto {refuse}",
        sets.iter().map(allow).collect::<String>()
    );
    table.chain(&domains_chain(switch), &rules);
    table.counter(counter);
    let rules = format!(
        "counter name {counter}
        meta l4proto tcp reject with tcp reset
        reject"
    );
    table.chain(&refuse, &rules);
}
