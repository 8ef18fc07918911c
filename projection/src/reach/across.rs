//! Picks the connections that prove routers, and the rules that hold across them.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_contracts::Address;
use plumbline_contracts::net::{Direction, Protocol, RuleAction};

use super::path::{Basis, Path, Way};
use super::probes::{SWITCHES, Search, probe, routes};
use super::{End, Outcome, Packet, Stop, looks};
use crate::{Instance, Network, Probe, Rule};

/// How many machines of one switch are tried.
const MACHINES: usize = 2;

/// Two machines, and the way from the first to the second.
struct Pair<'a> {
    from: End<'a>,
    to: End<'a>,
    path: Path<'a>,
}

impl<'a> Search<'a> {
    pub(super) fn across_routers(&self) -> Vec<Probe> {
        let networks = || self.blueprint.networks.values();
        let routed: Vec<_> = networks().filter(|it| !it.routers.is_empty()).collect();
        let mut found = Vec::new();
        let mut pairs = Vec::new();
        for (place, source) in routed.iter().enumerate() {
            let others = routed[place + 1..].iter().chain(&routed[..place]);
            let others = others.filter(|it| self.hosts(&it.address).next().is_some());
            let others: Vec<_> = others.map(|it| &it.address).take(SWITCHES).collect();
            for target in others {
                let between = self.pairs_between(&source.address, target);
                found.extend(self.carrying(&source.address, &between));
                pairs.extend(between);
            }
        }
        if !routed.is_empty() {
            found.extend(self.of_written_routes());
            found.extend(self.of_all_rules(&routed, &pairs));
        }
        found.extend(networks().filter_map(|network| self.of_the_platform(network)));
        // One counter cannot tell which of two packets was routed to it.
        let mut counters = BTreeSet::new();
        found.retain(|it| {
            !it.needs_learnt_routes || it.counter().is_none_or(|it| counters.insert(it.to_owned()))
        });
        found
    }

    /// The machines on a switch that are no routers.
    fn hosts(&self, switch: &Address) -> impl Iterator<Item = End<'a>> {
        self.ends(switch).iter().copied().filter(|end| !end.instance.is_router).take(MACHINES)
    }

    fn pair(&self, from: End<'a>, to: End<'a>) -> Option<Pair<'a>> {
        if from.instance.name == to.instance.name || from.nic.network == to.nic.network {
            return None;
        }
        match self.blueprint.way(from, to)? {
            Way::Routers(path) if routes(from, to) => Some(Pair { from, to, path }),
            _ => None,
        }
    }

    fn pairs_between(&self, source: &Address, target: &Address) -> Vec<Pair<'a>> {
        let from_one = |from| self.hosts(target).filter_map(move |to| self.pair(from, to));
        self.hosts(source).flat_map(from_one).collect()
    }

    fn carrying(&self, owner: &Address, pairs: &[Pair<'a>]) -> Option<Probe> {
        self.witness_across(owner, pairs.iter(), None, |outcome| outcome.stop.is_none())
    }

    /// That each route which is written for a machine that is no router carries a connection.
    fn of_written_routes(&self) -> Vec<Probe> {
        let mut nodes = BTreeSet::new();
        let mut found = Vec::new();
        for instance in self.blueprint.instances.values().filter(|it| !it.is_router) {
            let node = &instance.node;
            if !nodes.insert(&node.address) {
                continue;
            }
            for route in &node.routing.routes {
                let Some(nic) = instance.nic_towards(route.via) else { continue };
                let is_beyond =
                    |it: &&Network| it.subnet.is_some_and(|it| route.to.contains(&it.net));
                let beyond = self.blueprint.networks.values().filter(is_beyond);
                let targets = beyond.take(SWITCHES).flat_map(|it| self.hosts(&it.address));
                let from = End { instance, nic };
                let pairs: Vec<_> = targets.filter_map(|to| self.pair(from, to)).collect();
                found.extend(self.carrying(&node.address, &pairs));
            }
        }
        found
    }

    fn of_all_rules(&self, routed: &[&'a Network], pairs: &[Pair<'a>]) -> Vec<Probe> {
        let mut passing = BTreeMap::<&Address, Vec<&Pair>>::new();
        for pair in pairs {
            for hop in &pair.path.hops {
                passing.entry(&hop.to.nic.network).or_default().push(pair);
                passing.entry(&hop.to.instance.node.address).or_default().push(pair);
            }
        }
        let through = |owner: &Address| passing.get(owner).map_or(&[][..], Vec::as_slice);
        let mut found = Vec::new();
        for Network { address, rules, .. } in routed {
            let own: Vec<_> = self.hosts(address).collect();
            found.extend(self.of_list(address, rules, &own, through(address), routed));
        }
        let mut nodes = BTreeSet::new();
        for instance in self.blueprint.instances.values() {
            let node = &instance.node;
            if nodes.insert(&node.address) {
                let nics = if instance.is_router { &[][..] } else { &instance.nics };
                let own: Vec<_> = nics.iter().map(|nic| End { instance, nic }).collect();
                let through = through(&node.address);
                found.extend(self.of_list(&node.address, &node.rules, &own, through, routed));
            }
        }
        found
    }

    /// One probe for each way that each rule looks. `own` are the ends that the list protects.
    fn of_list(
        &self,
        owner: &Address,
        rules: &[Rule],
        own: &[End<'a>],
        through: &[&Pair<'a>],
        routed: &[&'a Network],
    ) -> Vec<Probe> {
        let mut found = Vec::new();
        for (place, rule) in rules.iter().enumerate() {
            for side in [Direction::In, Direction::Out].into_iter().filter(|it| looks(rule, *it)) {
                let proves = |outcome: &Outcome| {
                    outcome.met(owner, place, side)
                        && (rule.action == RuleAction::Deny || outcome.stop.is_none())
                };
                let pairs = self.pairs_for(rule, side, own, routed);
                let pairs = pairs.iter().chain(through.iter().copied());
                found.extend(self.witness_across(owner, pairs, Some(rule), proves));
            }
        }
        found
    }

    fn pairs_for(
        &self,
        rule: &Rule,
        side: Direction,
        own: &[End<'a>],
        routed: &[&'a Network],
    ) -> Vec<Pair<'a>> {
        let ends = |named: &Option<Address>, is_own: bool| match named {
            _ if is_own && !own.is_empty() => own.to_vec(),
            Some(switch) => self.hosts(switch).collect(),
            None => routed.iter().flat_map(|it| self.hosts(&it.address)).take(SWITCHES).collect(),
        };
        let receivers = ends(&rule.to, side == Direction::In);
        let from_one = |from| receivers.iter().filter_map(move |to| self.pair(from, *to));
        ends(&rule.from, side == Direction::Out).into_iter().flat_map(from_one).collect()
    }

    /// The first connection whose outcome `proves` it. One that the planned routes carry is preferred.
    fn witness_across<'p>(
        &self,
        owner: &Address,
        pairs: impl Iterator<Item = &'p Pair<'a>>,
        rule: Option<&Rule>,
        proves: impl Fn(&Outcome) -> bool,
    ) -> Option<Probe>
    where
        'a: 'p,
    {
        let mut presumed = None;
        for pair in pairs {
            let Pair { from, to, path } = pair;
            let routers = path.hops.iter().map(|hop| hop.to);
            let ends: Vec<_> = [*from].into_iter().chain(routers).collect();
            for (protocol, port) in self.traffic(&ends, rule, Protocol::Any) {
                let packet = Packet { from: *from, to: *to, protocol, port };
                let outcome = packet.through(self.blueprint, path);
                if !proves(&outcome) {
                    continue;
                }
                let Some(is_planned) = self.is_planned(pair, &outcome) else { continue };
                let mut found = probe(owner, &packet, outcome.expectation(), None)?;
                // Such a service may have set routes of its own.
                let is_planned = is_planned && !ends.iter().any(|it| sets_own_routes(it.instance));
                found.needs_learnt_routes = !is_planned;
                let routers = ends.iter().map(|end| end.instance).filter(|it| it.is_router);
                found.routers = routers.map(|it| it.name.clone()).collect();
                if is_planned {
                    return Some(found);
                }
                presumed.get_or_insert(found);
            }
        }
        presumed
    }

    /// Whether the planned routes alone bring about `outcome`. `None` if a probe could not tell what is wrong.
    fn is_planned(&self, Pair { from, to, path }: &Pair<'a>, outcome: &Outcome) -> Option<bool> {
        let Some(Stop::Rule(owner, _)) = outcome.stop else {
            // An answer that takes another way is a new connection to the rules there.
            let back = self.pair(*to, *from)?.path;
            let is_presumed = path.basis.max(back.basis) == Basis::Presumption;
            return (is_presumed || path.is_mirrored_by(&back)).then_some(!is_presumed);
        };
        let near = [&from.instance.node.address, &from.nic.network];
        let first_router = &path.hops[0].to.instance.node.address;
        let mut far = vec![&to.instance.node.address, &to.nic.network];
        if self.blueprint.networks[&to.nic.network].routers.len() == 1 {
            far.extend(path.hops.last().map(|hop| &hop.from.instance.node.address));
        }
        if near.contains(&owner) || path.basis == Basis::Routes {
            Some(true)
        } else if owner == first_router || far.contains(&owner) {
            Some(path.basis != Basis::Presumption)
        } else {
            // A learnt route may lead round that list.
            None
        }
    }

    /// That the platform passes on nothing which it is handed on a switch whose gateway is a node.
    fn of_the_platform(&self, network: &'a Network) -> Option<Probe> {
        network.gateway_node.as_ref()?;
        let via = network.resolver.filter(|address| address.is_ipv4())?;
        let here = &network.address;
        let targets = self.others(here).take(SWITCHES).flat_map(|other| self.ends(other));
        let mut pairs = targets.flat_map(|to| self.ends(here).iter().map(move |from| (*from, *to)));
        pairs.find_map(|(from, to)| {
            let packet = Packet { from, to, protocol: Protocol::Udp, port: self.spare_port };
            let outcome = packet.by_the_platform(self.blueprint)?;
            let is_proof = matches!(outcome.stop, Some(Stop::Boundary(_)));
            if !is_proof || from.instance.name == to.instance.name {
                return None;
            }
            let mut found = probe(here, &packet, outcome.expectation(), Some(via))?;
            found.id += &format!(" by way of {via}");
            Some(found)
        })
    }
}

fn sets_own_routes(instance: &Instance) -> bool {
    instance.manages_its_network && !instance.is_router
}
