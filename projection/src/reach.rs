//! Which connections a blueprint lets through: the meaning of its rules, with no kernel.
//!
//! A packet meets the sender's list, then the list of the switch that it leaves
//! and of the one that it enters, then the boundary between them, and last the
//! receiver's list. The first of these that stops it is the one that counts it.
//! On its way through routers it meets their lists too, and those of each switch between, and no boundary.

mod across;
mod lookups;
mod outside;
mod path;
mod probes;
mod routes;
mod transit;

use plumbline_contracts::net::{Direction, Protocol, RuleAction};
use plumbline_contracts::{Address, Digest};

use self::path::{Basis, Path, Way};
pub use self::transit::TRANSIT_COUNTER;
use crate::{Blueprint, Expectation, Instance, Network, Nic, Node, Rule};

impl Blueprint {
    /// What becomes of a connection that leaves by the NIC `from` for the NIC `to`.
    ///
    /// `None` if no route joins the two: they are on different switches, which do not both
    /// have subnets of one IP version, or no planned route leads through the routers between. `port` is the destination's, and is ignored for ICMP.
    pub fn connection(
        &self,
        from: &Nic,
        to: &Nic,
        protocol: Protocol,
        port: u16,
    ) -> Option<Expectation> {
        let end = |nic| Some(End { nic, instance: self.instances.get(&nic.instance)? });
        let packet = Packet { from: end(from)?, to: end(to)?, protocol, port };
        let outcome = match packet.way(self)? {
            Way::Platform => packet.by_the_platform(self)?,
            Way::Routers(path) if path.basis == Basis::Presumption => return None,
            Way::Routers(path) => packet.through(self, &path),
        };
        Some(outcome.expectation())
    }
}

impl Network {
    /// The name of the counter that its rule at `place` moves when it denies a packet.
    pub fn counter(&self, place: usize) -> String {
        Stop::Rule(&self.address, place).counter()
    }

    /// The name of the counter that moves when a packet from it finds no way into another switch.
    pub fn boundary_counter(&self) -> String {
        Stop::Boundary(&self.address).counter()
    }
}

impl Node {
    /// The name of the counter that its rule at `place` moves when it denies a packet.
    pub fn counter(&self, place: usize) -> String {
        Stop::Rule(&self.address, place).counter()
    }
}

#[derive(Clone, Copy)]
struct End<'a> {
    instance: &'a Instance,
    nic: &'a Nic,
}

/// The first packet of a connection.
#[derive(Clone, Copy)]
struct Packet<'a> {
    from: End<'a>,
    to: End<'a>,
    protocol: Protocol,
    port: u16,
}

/// What stopped a packet.
enum Stop<'a> {
    /// The rule at this place in the list of this switch or node.
    Rule(&'a Address, usize),
    /// The edge of this switch.
    Boundary(&'a Address),
    /// The domains that this switch's way out is limited to.
    Unlisted(&'a Address),
}

impl Stop<'_> {
    fn counter(&self) -> String {
        let short = |owner: &Address| Digest::of(owner.as_str()).hex()[..12].to_owned();
        match self {
            Self::Rule(owner, place) => format!("rule_{}_{place}", short(owner)),
            Self::Boundary(switch) => format!("boundary_{}", short(switch)),
            Self::Unlisted(switch) => format!("unlisted_{}", short(switch)),
        }
    }
}

/// What happened to a packet on its way.
#[derive(Default)]
struct Outcome<'a> {
    /// Each rule that decided on it: the list's owner, the rule's place, and the side it was met from.
    deciders: Vec<(&'a Address, usize, Direction)>,
    stop: Option<Stop<'a>>,
}

impl<'a> Outcome<'a> {
    fn expectation(&self) -> Expectation {
        self.stop.as_ref().map_or(Expectation::Pass, |stop| Expectation::Denied(stop.counter()))
    }

    fn met(&self, owner: &Address, place: usize, side: Direction) -> bool {
        [side, Direction::InOut].iter().any(|side| self.deciders.contains(&(owner, place, *side)))
    }

    /// Lets the first rule that `applies` decide, unless the packet never got this far.
    fn meet(
        &mut self,
        owner: &'a Address,
        rules: &[Rule],
        side: Direction,
        applies: impl Fn(&Rule) -> bool,
    ) {
        if self.stop.is_some() {
            return;
        }
        let Some(place) = rules.iter().position(applies) else { return };
        self.deciders.push((owner, place, side));
        if rules[place].action == RuleAction::Deny {
            self.stop = Some(Stop::Rule(owner, place));
        }
    }
}

impl<'a> Packet<'a> {
    fn way(&self, blueprint: &'a Blueprint) -> Option<Way<'a>> {
        let is_switched = self.from.nic.network == self.to.nic.network;
        if is_switched { Some(Way::Platform) } else { blueprint.way(self.from, self.to) }
    }

    fn through(&self, blueprint: &'a Blueprint, path: &Path<'a>) -> Outcome<'a> {
        use Direction::{In, Out};
        let facing = |side| move |rule: &Rule| looks(rule, side) && self.matches(rule);
        let mut outcome = Outcome::default();
        for hop in &path.hops {
            let sender = &hop.from.instance.node;
            let receiver = &hop.to.instance.node;
            let switch = &blueprint.networks[&hop.to.nic.network];
            outcome.meet(&sender.address, &sender.rules, Out, facing(Out));
            if switch.address != self.from.nic.network {
                outcome.meet(&switch.address, &switch.rules, In, facing(In));
            }
            if switch.address != self.to.nic.network {
                outcome.meet(&switch.address, &switch.rules, Out, facing(Out));
            }
            outcome.meet(&receiver.address, &receiver.rules, In, facing(In));
        }
        outcome
    }

    /// What becomes of it within one switch, or once it is handed to the platform.
    fn by_the_platform(&self, blueprint: &'a Blueprint) -> Option<Outcome<'a>> {
        use Direction::{In, InOut, Out};
        let sender = &self.from.instance.node;
        let receiver = &self.to.instance.node;
        let source = blueprint.networks.get(&self.from.nic.network)?;
        let target = blueprint.networks.get(&self.to.nic.network)?;
        let facing = |side| move |rule: &Rule| looks(rule, side) && self.matches(rule);

        let mut outcome = Outcome::default();
        outcome.meet(&sender.address, &sender.rules, Out, facing(Out));
        if source.address == target.address {
            let holds_inside = |rule: &Rule| rule.from.is_some() && self.matches(rule);
            outcome.meet(&source.address, &source.rules, InOut, holds_inside);
        } else if source.resolver?.is_ipv4() != target.resolver?.is_ipv4() {
            return None;
        } else {
            outcome.meet(&source.address, &source.rules, Out, facing(Out));
            outcome.meet(&target.address, &target.rules, In, facing(In));
            if outcome.stop.is_none() && !self.may_cross(source, target) {
                outcome.stop = Some(Stop::Boundary(&source.address));
            }
        }
        outcome.meet(&receiver.address, &receiver.rules, In, facing(In));
        Some(outcome)
    }

    /// Whether a link joins the switches, or an `allow` on one names the other and matches.
    fn may_cross(&self, source: &Network, target: &Network) -> bool {
        if source.gateway_node.is_some() || target.gateway_node.is_some() {
            return false;
        }
        let allows = |rule: &Rule, side| {
            rule.action == RuleAction::Allow && looks(rule, side) && self.matches(rule)
        };
        source.links.contains(&target.address)
            || source.rules.iter().any(|rule| rule.to.is_some() && allows(rule, Direction::Out))
            || target.rules.iter().any(|rule| rule.from.is_some() && allows(rule, Direction::In))
    }

    fn matches(&self, rule: &Rule) -> bool {
        rule.from.as_ref().is_none_or(|switch| *switch == self.from.nic.network)
            && rule.to.as_ref().is_none_or(|switch| *switch == self.to.nic.network)
            && (rule.protocol == Protocol::Any || rule.protocol == self.protocol)
            && (rule.ports.is_empty() || rule.ports.contains(&self.port))
    }
}

fn looks(rule: &Rule, side: Direction) -> bool {
    rule.direction == side || rule.direction == Direction::InOut
}
