//! Reads rules, links and egress back out of the kernel's listing.
//!
//! A rule is reported only if every part of it is understood. Any other rule
//! changes the listing's outline, and so is reported as a fault.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_contracts::Address;
use plumbline_contracts::extension::DomainPattern;
use plumbline_contracts::net::{Direction, Protocol, RuleAction};
use plumbline_contracts::observed::RuleFacts;
use serde_json::{Value, json};

use super::listing::Listing;
use super::lists::{LINK, boundary_chain, leaving_chain, list_chain, members};
use super::names::WAY_OUT;
use super::names::{domains_chain, refusing_chain};
use crate::wiring::{DomainSet, Switch, Wiring};

pub(crate) struct Decoder<'a> {
    listing: &'a Listing,
    /// The switch that each set of ports stands for.
    switches: BTreeMap<String, &'a Address>,
    domain_sets: BTreeMap<String, &'a DomainSet>,
}

impl<'a> Decoder<'a> {
    /// Takes only names from `wiring`.
    pub(crate) fn new(listing: &'a Listing, wiring: &'a Wiring) -> Self {
        let named =
            |switch: &'a Switch| (format!("@{}", members(&switch.address)), &switch.address);
        let switches = wiring.switches.iter().map(named).collect();
        Self { listing, switches, domain_sets: wiring.domain_sets() }
    }

    /// The list of the switch or node at this address. A rule that looks both ways is in both chains.
    pub(crate) fn rules(&self, owner: &Address) -> Vec<RuleFacts> {
        let chain = |direction| {
            let rules = self.listing.rules(&list_chain(owner, direction)).iter();
            let numbered = move |rule: &Value| {
                let place: usize = rule["comment"].as_str()?.parse().ok()?;
                Some((place, self.rule(rule, direction)?))
            };
            rules.filter_map(numbered).peekable()
        };
        let mut inward = chain(Direction::In);
        let mut outward = chain(Direction::Out);
        let mut merged = Vec::new();
        for (place, mut rule) in &mut inward {
            while let Some((_, earlier)) = outward.next_if(|(other, _)| *other < place) {
                merged.push(earlier);
            }
            let twin = (place, RuleFacts { direction: Direction::Out, ..rule.clone() });
            if outward.next_if_eq(&twin).is_some() {
                rule.direction = Direction::InOut;
            }
            merged.push(rule);
        }
        merged.extend(outward.map(|(_, rule)| rule));
        merged
    }

    /// The switches to which everything from `switch` may cross.
    pub(crate) fn links(&self, switch: &Switch) -> BTreeSet<Address> {
        let rules = self.listing.rules(&boundary_chain(&switch.address)).iter();
        let links = rules.filter(|rule| rule["comment"] == LINK);
        let links = links.filter_map(|rule| self.rule(rule, Direction::Out));
        let whole =
            |rule: &RuleFacts| rule.protocol == Protocol::Any && rule.action == RuleAction::Allow;
        links.filter(whole).filter_map(|rule| rule.to).collect()
    }

    pub(crate) fn has_way_out(&self, switch: &Switch) -> bool {
        self.leaves_by(switch, WAY_OUT) || self.leaves_by(switch, &domains_chain(switch))
    }

    /// The domains whose addresses alone `switch` may reach. `None` if anything else may pass too.
    pub(crate) fn domains(&self, switch: &Switch) -> Option<BTreeSet<DomainPattern>> {
        if self.leaves_by(switch, WAY_OUT) || !self.leaves_by(switch, &domains_chain(switch)) {
            return None;
        }
        let refuse = refusing_chain(switch);
        let rules = self.listing.rules(&domains_chain(switch));
        let refusal = self.listing.rules(&refuse).last()?["expr"][0].get("reject");
        if rules.last()?["expr"] != json!([goto(&refuse)]) || refusal.is_none() {
            return None;
        }
        let domain = |rule: &Value| {
            let test = &rule["expr"][0]["match"];
            let set = self.domain_sets.get(test["right"].as_str()?.strip_prefix('@')?)?;
            if test["op"] == "==" { Some(set.domain.clone()) } else { None }
        };
        rules.iter().filter(|rule| !goes_to(rule, &refuse)).map(domain).collect()
    }

    fn leaves_by(&self, switch: &Switch, chain: &str) -> bool {
        self.listing.rules(&leaving_chain(&switch.address)).iter().any(|it| goes_to(it, chain))
    }

    fn rule(&self, rule: &Value, direction: Direction) -> Option<RuleFacts> {
        let (verdict, parts) = rule["expr"].as_array()?.split_last()?;
        let action = match verdict.as_object()?.keys().next()?.as_str() {
            "return" => RuleAction::Allow,
            "drop" => RuleAction::Deny,
            _ => return None,
        };
        let protocol = Protocol::Any;
        let ports = BTreeSet::new();
        let mut facts = RuleFacts { direction, from: None, to: None, protocol, ports, action };
        for part in parts.iter().filter(|part| part.get("counter").is_none()) {
            self.narrow(&mut facts, part.get("match")?)?;
        }
        Some(facts)
    }

    fn narrow(&self, facts: &mut RuleFacts, test: &Value) -> Option<()> {
        let left = &test["left"];
        let right = &test["right"];
        let half = |mask: u32| *left == json!({ "&": [{ "meta": { "key": "mark" } }, mask] });
        let switch = || self.switches.get(right.as_str()?).map(|address| (*address).clone());
        if test["op"] != "==" {
            return None;
        } else if half(0xffff) && facts.from.is_none() {
            facts.from = Some(switch()?);
        } else if half(0xffff_0000) && facts.to.is_none() {
            facts.to = Some(switch()?);
        } else if facts.protocol != Protocol::Any {
            return None;
        } else if left["meta"]["key"] == "l4proto" {
            facts.protocol = protocol(right)?;
        } else if left["payload"]["field"] == "dport" {
            facts.protocol = protocol(&left["payload"]["protocol"])?;
            let port = |port: &Value| u16::try_from(port.as_u64()?).ok();
            facts.ports = values(right).iter().map(port).collect::<Option<_>>()?;
        } else {
            return None;
        }
        Some(())
    }
}

fn goto(chain: &str) -> Value {
    json!({ "goto": { "target": chain } })
}

fn goes_to(rule: &Value, chain: &str) -> bool {
    rule["expr"].as_array().and_then(|parts| parts.last()) == Some(&goto(chain))
}

/// nft names a protocol if /etc/protocols does, and gives its number otherwise.
fn protocol(value: &Value) -> Option<Protocol> {
    let number = |value: &Value| match value.as_str() {
        Some("icmp") => Some(1),
        Some("tcp") => Some(6),
        Some("udp") => Some(17),
        Some("ipv6-icmp" | "icmpv6") => Some(58),
        Some(digits) => digits.parse().ok(),
        None => value.as_u64(),
    };
    match values(value).iter().map(number).collect::<Option<Vec<_>>>()?[..] {
        [6] => Some(Protocol::Tcp),
        [17] => Some(Protocol::Udp),
        [1, 58] | [58, 1] => Some(Protocol::Icmp),
        _ => None,
    }
}

/// The members of a set, or a lone value.
fn values(value: &Value) -> &[Value] {
    value["set"].as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
