//! The rules for packets that a router of the range passes on.
//!
//! Such a packet is judged on each switch that it crosses. Its ports then say nothing of where it comes from or
//! goes to, so each list has a second pair of chains, in which a switch stands for its subnet.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use plumbline_contracts::Address;
use plumbline_contracts::net::{Direction, RuleAction};
use plumbline_projection::{Blueprint, Rule};

use super::frame::{NEAR_ROUTERS, NOTE_AND_ACCEPT};
use super::lists::{line, list_chain, looks, members, protocol_test};
use super::mark::{RECEIVER, SENDER, receiver, sender};
use super::script::Table;
use crate::wiring::{Port, Wiring, id};

pub(super) fn has_any(blueprint: &Blueprint) -> bool {
    blueprint.networks.values().any(|network| !network.routers.is_empty())
}

/// Returns the ports of routers whose traffic some rule denies.
pub(super) fn render<'a>(
    table: &mut Table,
    blueprint: &Blueprint,
    wiring: &'a Wiring,
) -> BTreeSet<&'a str> {
    if !has_any(blueprint) {
        return BTreeSet::new();
    }
    let network = |port: &Port| &blueprint.networks[&wiring.switch_of(port).address];
    let instance = |port: &Port| &blueprint.instances[&port.instance];
    let ports = || wiring.ports.iter().filter(|port| !network(port).routers.is_empty());
    let ruled = || ports().filter(|port| !instance(port).node.rules.is_empty());

    let nodes = ruled().map(|port| &instance(port).node);
    for (address, node) in nodes.map(|node| (&node.address, node)).collect::<BTreeMap<_, _>>() {
        list(table, blueprint, address, &node.rules, |place| node.counter(place));
    }
    let dispatch = |half: fn(u16) -> String, side| {
        let chain = move |port| across_chain(&instance(port).node.address, side);
        ruled().map(move |port| format!("{} : jump {}", half(port.number), chain(port)))
    };
    table.map("leaving_across", "type mark : verdict", dispatch(sender, Direction::Out));
    table.map("entering_across", "type mark : verdict", dispatch(receiver, Direction::In));
    let jump =
        |it: &Port| format!("{} : jump near_{}", receiver(it.number), wiring.switch_of(it).id);
    table.map(NEAR_ROUTERS, "type mark : verdict", ports().map(jump));

    let checks_sources = goes_by_source(blueprint);
    let mut routers = BTreeMap::<_, Vec<_>>::new();
    for port in ports().filter(|port| instance(port).is_router) {
        routers.entry(&network(port).address).or_default().push(port);
    }
    let mut guarded = BTreeSet::new();
    for (address, ports) in routers {
        let network = &blueprint.networks[address];
        let Some(subnet) = network.subnet else { continue };
        list(table, blueprint, address, &network.rules, |place| network.counter(place));
        switch(table, address, subnet.net, &ports, checks_sources);
        if checks_sources {
            guarded.extend(ports.iter().map(|port| port.link.as_str()));
        }
    }
    guarded
}

/// Whether a forged source address could get a packet past a rule. One from the far side's own subnet would pass
/// there for local.
fn goes_by_source(blueprint: &Blueprint) -> bool {
    let of_switches = blueprint.networks.values().flat_map(|network| &network.rules);
    let of_nodes = blueprint.instances.values().flat_map(|instance| &instance.node.rules);
    of_switches.chain(of_nodes).any(|rule| rule.from.is_some() || rule.action == RuleAction::Deny)
}

fn across_chain(owner: &Address, side: Direction) -> String {
    format!("across_{}", list_chain(owner, side))
}

fn switch(table: &mut Table, address: &Address, net: IpNet, ports: &[&Port], checks_sources: bool) {
    let id = id(address);
    let halves = ports.iter().flat_map(|port| [sender(port.number), receiver(port.number)]);
    table.set(&format!("routers_{id}"), "type mark", halves);
    // Routing protocols and DHCP use addresses that hold on one switch only.
    let (foreign_source, foreign_destination) = match net {
        IpNet::V4(_) => (
            format!("ip saddr != {net} ip saddr != 0.0.0.0"),
            format!("ip daddr != {net} ip daddr != 224.0.0.0/3"),
        ),
        IpNet::V6(_) => (
            format!("ip6 saddr != {net} ip6 saddr != fe80::/10 ip6 saddr != ::"),
            format!("ip6 daddr != {net} ip6 daddr != fe80::/10 ip6 daddr != ff00::/8"),
        ),
    };
    let to_a_router = format!("{SENDER} @{} {RECEIVER} @routers_{id}", members(address));
    let enters = format!("{SENDER} @routers_{id} {foreign_source}");
    let leaves = format!("{to_a_router} {foreign_destination}");
    let in_the_other_family = match net {
        IpNet::V4(_) => "ip6 daddr != fe80::/10 ip6 daddr != ff00::/8",
        IpNet::V6(_) => "ip daddr != 224.0.0.0/3",
    };
    let forged = format!(
        "{to_a_router} {foreign_source} counter name forged drop
        {to_a_router} {in_the_other_family} counter name forged drop"
    );
    let near = format!(
        "{enters} goto across_{id}
        {}
        {leaves} goto across_{id}",
        if checks_sources { &forged } else { "" }
    );
    table.chain(&format!("near_{id}"), &near);
    let across = format!(
        "{SENDER} vmap @leaving_across
        {enters} jump {}
        {leaves} jump {}
        {RECEIVER} vmap @entering_across
        {NOTE_AND_ACCEPT}",
        across_chain(address, Direction::In),
        across_chain(address, Direction::Out),
    );
    table.chain(&format!("across_{id}"), &across);
}

fn list(
    table: &mut Table,
    blueprint: &Blueprint,
    owner: &Address,
    rules: &[Rule],
    counter: impl Fn(usize) -> String,
) {
    for side in [Direction::In, Direction::Out] {
        let facing = rules.iter().enumerate().filter(|(_, rule)| looks(rule, side));
        let lines = facing.filter_map(|(place, rule)| {
            Some(line(place, rule, &tests(blueprint, rule)?, &counter))
        });
        table.chain(&across_chain(owner, side), &lines.collect::<String>());
    }
}

/// What a packet must be for `rule` to match it. `None` if no address could say that.
fn tests(blueprint: &Blueprint, rule: &Rule) -> Option<String> {
    let mut tests = String::new();
    let mut families = BTreeSet::new();
    for (field, switch) in [("saddr", &rule.from), ("daddr", &rule.to)] {
        let Some(switch) = switch else { continue };
        let net = blueprint.networks[switch].subnet?.net;
        let family = if net.addr().is_ipv4() { "ip" } else { "ip6" };
        families.insert(family);
        tests += &format!("{family} {field} {net} ");
    }
    if families.len() > 1 { None } else { Some(tests + &protocol_test(rule)) }
}
