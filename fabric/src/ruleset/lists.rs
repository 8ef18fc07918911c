//! The scenario's part of the ruleset: its lists of rules, its links and its boundaries.
//!
//! A packet meets the sender's list, the lists of the two switches, the boundary
//! between them and the receiver's list, in that order. `allow` returns from one
//! list to meet the next, and `deny` drops.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_contracts::Address;
use plumbline_contracts::net::{Direction, Protocol, RuleAction};
use plumbline_projection::{Blueprint, Network, Node, Rule};

use super::mark::{OUTSIDE, RECEIVER, SENDER, receiver, sender};
use super::names::{self, WAY_OUT};
use super::script::Table;
use crate::wiring::{Port, Switch, Wiring, id};

/// The comment on a rule that stands for a link between switches.
pub(super) const LINK: &str = "link";

pub(super) fn list_chain(owner: &Address, direction: Direction) -> String {
    format!("{direction}_{}", id(owner))
}

pub(super) fn leaving_chain(switch: &Address) -> String {
    format!("leaving_{}", id(switch))
}

pub(super) fn boundary_chain(switch: &Address) -> String {
    format!("boundary_{}", id(switch))
}

/// The set of a switch's ports, each as a sender and as a receiver.
pub(super) fn members(switch: &Address) -> String {
    format!("on_{}", id(switch))
}

/// Returns the ports to or from which some rule denies traffic inside their switch.
pub(super) fn render<'a>(
    table: &mut Table,
    blueprint: &Blueprint,
    wiring: &'a Wiring,
) -> BTreeSet<&'a str> {
    let mut numbers = vec![Vec::new(); wiring.switches.len()];
    wiring.ports.iter().for_each(|port| numbers[port.switch].push(port.number));
    for (switch, numbers) in wiring.switches.iter().zip(numbers) {
        let halves = numbers.into_iter().flat_map(|number| [sender(number), receiver(number)]);
        table.set(&members(&switch.address), "type mark", halves);
    }

    let nodes =
        blueprint.instances.values().map(|instance| (&instance.node.address, &instance.node));
    for node in nodes.collect::<BTreeMap<_, _>>().values().filter(|node| !node.rules.is_empty()) {
        list(table, &node.address, &node.rules, |place| node.counter(place));
    }
    for network in blueprint.networks.values() {
        list(table, &network.address, &network.rules, |place| network.counter(place));
    }
    let node = |port: &Port| -> &Node { &blueprint.instances[&port.instance].node };
    let network = |port: &Port| &blueprint.networks[&wiring.switch_of(port).address];
    let ruled =
        |port: &Port| if node(port).rules.is_empty() { None } else { Some(&node(port).address) };
    let mut dispatch = |name, half: fn(u16) -> String, chain: &dyn Fn(&Port) -> Option<String>| {
        let entry = |port: &Port| Some(format!("{} : jump {}", half(port.number), chain(port)?));
        table.map(name, "type mark : verdict", wiring.ports.iter().filter_map(entry));
    };
    dispatch("leaving_node", sender, &|port| Some(list_chain(ruled(port)?, Direction::Out)));
    dispatch("entering_node", receiver, &|port| Some(list_chain(ruled(port)?, Direction::In)));
    dispatch("entering_switch", receiver, &|it| {
        Some(list_chain(&network(it).address, Direction::In))
    });
    dispatch("leaving_switch", sender, &|port| Some(leaving_chain(&network(port).address)));

    let mut openings = openings(blueprint);
    for switch in &wiring.switches {
        let network = &blueprint.networks[&switch.address];
        leaving(table, switch, network);
        boundary(table, network, &openings.remove(&switch.address).unwrap_or_default());
    }

    // A forwarded question leaves the range, so it is only for a port whose own could.
    let may_ask_outside = |port: &Port| network(port).lets_out(node(port), Protocol::Udp, 53);
    let forwarded = wiring.ports.iter().filter(|port| port.view.is_none() && may_ask_outside(port));
    table.set("forwarded", "type mark", forwarded.map(|port| sender(port.number)));

    let denies = |rule: &Rule| rule.action == RuleAction::Deny;
    let is_guarded = |port: &&Port| {
        node(port).rules.iter().any(denies) || inside(network(port)).any(|(_, rule)| denies(rule))
    };
    wiring.ports.iter().filter(is_guarded).map(|port| port.link.as_str()).collect()
}

/// One list, as a chain for each direction. A rule's comment is its place in the list.
fn list(table: &mut Table, owner: &Address, rules: &[Rule], counter: impl Fn(usize) -> String) {
    let rules = || rules.iter().enumerate();
    for (place, _) in rules().filter(|(_, rule)| rule.action == RuleAction::Deny) {
        table.counter(&counter(place));
    }
    for direction in [Direction::In, Direction::Out] {
        let facing = rules().filter(|(_, rule)| looks(rule, direction));
        table.chain(&list_chain(owner, direction), &lines(facing, &counter));
    }
}

fn leaving(table: &mut Table, switch: &Switch, network: &Network) {
    let address = &switch.address;
    let id = &switch.id;
    table.chain(&format!("inside_{id}"), &lines(inside(network), |place| network.counter(place)));
    if let Some(sets) = &switch.domains {
        names::limit(table, switch, sets, &network.unlisted_counter());
    }
    let next = if switch.domains.is_some() { &names::domains_chain(switch) } else { WAY_OUT };
    let way_out = format!("{RECEIVER} == {} goto {next}", receiver(OUTSIDE));
    let rules = format!(
        "{RECEIVER} @{} goto inside_{id}
        jump {}
        {}
        {RECEIVER} vmap @entering_switch
        goto {}",
        members(address),
        list_chain(address, Direction::Out),
        if switch.egress { &way_out } else { "" },
        boundary_chain(address),
    );
    table.chain(&leaving_chain(address), &rules);
}

fn boundary(table: &mut Table, network: &Network, openings: &str) {
    let link = |other| format!("{RECEIVER} @{} return comment \"{LINK}\"\n", members(other));
    let links = network.links.iter().map(link);
    let counter = network.boundary_counter();
    table.counter(&counter);
    let rules = format!("{}{openings}counter name {counter} drop", links.collect::<String>());
    table.chain(&boundary_chain(&network.address), &rules);
}

/// For each switch, the rules by which its packets may cross to a switch that it has no link to.
fn openings(blueprint: &Blueprint) -> BTreeMap<&Address, String> {
    let mut openings = BTreeMap::<_, String>::new();
    let is_routed = |switch: &Address| blueprint.networks[switch].gateway_node.is_none();
    for (own, network) in blueprint.networks.iter().filter(|(own, _)| is_routed(own)) {
        let allowing = network.rules.iter().filter(|rule| rule.action == RuleAction::Allow);
        for rule in allowing.filter(|rule| rule.from.iter().chain(&rule.to).all(is_routed)) {
            if looks(rule, Direction::Out) && rule.to.is_some() {
                *openings.entry(own).or_default() += &format!("{}return\n", tests(rule));
            }
            if let Some(from) = &rule.from
                && looks(rule, Direction::In)
            {
                let line = format!("{RECEIVER} @{} {}return\n", members(own), tests(rule));
                *openings.entry(from).or_default() += &line;
            }
        }
    }
    openings
}

/// The rules of a switch that hold between its own ports.
fn inside(network: &Network) -> impl Iterator<Item = (usize, &Rule)> {
    let own = |end: &Option<Address>| end.as_ref() == Some(&network.address);
    let holds = move |rule: &Rule| own(&rule.from) && (rule.to.is_none() || own(&rule.to));
    network.rules.iter().enumerate().filter(move |(_, rule)| holds(rule))
}

pub(super) fn looks(rule: &Rule, direction: Direction) -> bool {
    rule.direction == direction || rule.direction == Direction::InOut
}

fn lines<'a>(
    rules: impl Iterator<Item = (usize, &'a Rule)>,
    counter: impl Fn(usize) -> String,
) -> String {
    rules.map(|(place, rule)| line(place, rule, &tests(rule), &counter)).collect()
}

pub(super) fn line(
    place: usize,
    rule: &Rule,
    tests: &str,
    counter: impl Fn(usize) -> String,
) -> String {
    let verdict = match rule.action {
        RuleAction::Allow => "return".to_owned(),
        RuleAction::Deny => format!("counter name {} drop", counter(place)),
    };
    format!("{tests}{verdict} comment \"{place}\"\n")
}

/// What a packet must be for `rule` to match it; each test ends in a space.
fn tests(rule: &Rule) -> String {
    let from = rule.from.iter().map(|switch| format!("{SENDER} @{} ", members(switch)));
    let to = rule.to.iter().map(|switch| format!("{RECEIVER} @{} ", members(switch)));
    from.chain(to).chain([protocol_test(rule)]).collect()
}

pub(super) fn protocol_test(rule: &Rule) -> String {
    let ports = rule.ports.iter().map(u16::to_string).collect::<Vec<_>>().join(", ");
    match rule.protocol {
        Protocol::Any => String::new(),
        Protocol::Icmp => "meta l4proto { icmp, ipv6-icmp } ".to_owned(),
        protocol if ports.is_empty() => format!("meta l4proto {protocol} "),
        protocol => format!("{protocol} dport {{ {ports} }} "),
    }
}
