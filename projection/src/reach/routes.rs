//! Which NIC a machine with several must use for each other switch, and which address of such a machine to ask for.
//!
//! A gateway routes only packets from its own subnet, and only to the switches that are open to it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use plumbline_contracts::Address;
use plumbline_contracts::net::{Direction, RuleAction};

use super::looks;
use crate::{Blueprint, Instance, Lookup, Network, Nic, Route};

/// How a machine gets to a switch, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    Direct,
    Link,
    /// Only for the traffic that a rule allows.
    Rule,
}

/// For each switch, the others that connections may cross to, and those that they may come from.
#[derive(Default)]
struct Crossings<'a> {
    outward: BTreeMap<&'a Address, BTreeMap<&'a Address, Way>>,
    inward: BTreeMap<&'a Address, BTreeSet<&'a Address>>,
}

impl<'a> Crossings<'a> {
    fn of(blueprint: &'a Blueprint) -> Self {
        let version = |switch| Some(blueprint.networks.get(switch)?.platform_gateway()?.is_ipv4());
        let mut crossings = Self::default();
        for (from, to, way) in blueprint.networks.values().flat_map(openings) {
            if from != to && version(from).is_some() && version(from) == version(to) {
                let best = crossings.outward.entry(from).or_default().entry(to).or_insert(way);
                *best = way.min(*best);
                crossings.inward.entry(to).or_default().insert(from);
            }
        }
        crossings
    }

    /// The best way to each switch that a machine can reach, and the first of its NICs that has it.
    fn ways(&self, instance: &'a Instance) -> BTreeMap<&'a Address, (Way, &'a Nic)> {
        let mut ways = BTreeMap::new();
        for nic in addressed(instance) {
            let beyond = self.outward.get(&nic.network).into_iter().flatten();
            for (switch, way) in beyond.chain([(&&nic.network, &Way::Direct)]) {
                let best = ways.entry(*switch).or_insert((*way, nic));
                if *way < best.0 {
                    *best = (*way, nic);
                }
            }
        }
        ways
    }

    fn routes(&self, blueprint: &Blueprint, instance: &'a Instance) -> Vec<Route> {
        let route = |switch: &Address, nic: &Nic, from| {
            Some(Route { to: blueprint.networks[switch].subnet?.net, via: nic.gateway?, from })
        };
        let defaults = instance.default_routes();
        let is_default = |nic: &Nic| nic.gateway.is_some_and(|it| defaults.contains(&it));
        let ways = self.ways(instance);
        let mut routes = Vec::new();
        for (switch, (way, nic)) in &ways {
            if *way != Way::Direct && !is_default(nic) {
                routes.extend(route(switch, nic, None));
            }
        }
        for nic in addressed(instance) {
            for switch in self.inward.get(&nic.network).into_iter().flatten() {
                let leaves_by_it = ways.get(switch).map_or(is_default(nic), |it| it.1 == nic);
                if !leaves_by_it {
                    routes.extend(route(switch, nic, address(nic)));
                }
            }
        }
        routes
    }

    /// `peers` are the machines with several addresses, by switch.
    fn pinned(
        &self,
        asker: &'a Instance,
        peers: &BTreeMap<&Address, Vec<&'a Instance>>,
    ) -> Arc<[Lookup]> {
        let ways = self.ways(asker);
        let near = ways.keys().filter_map(|switch| peers.get(switch)).flatten();
        let near: BTreeMap<_, _> = near.map(|peer| (&peer.hostname, *peer)).collect();
        let way = |nic: &Nic| ways.get(&nic.network).map(|(way, _)| *way);
        let pin = |peer: &'a Instance| {
            let best = addressed(peer).filter_map(way).min()?;
            let will_do = |nic| way(nic).is_some_and(|way| way <= best.max(Way::Link));
            if dns_answer(asker, peer).all(will_do) {
                return None;
            }
            let nics = addressed(peer).filter(|nic| way(nic) == Some(best));
            Some((peer, nics.filter_map(address).collect::<Vec<_>>()))
        };
        let mut pinned = BTreeMap::<_, Vec<_>>::new();
        for (peer, addresses) in near.into_values().filter_map(pin) {
            let names: BTreeSet<_> =
                peer.node.routing.names.iter().chain([&peer.hostname]).collect();
            for name in names {
                pinned.entry(name.clone()).or_default().extend(&addresses);
            }
        }
        pinned.into_iter().map(|(name, addresses)| Lookup { name, addresses }).collect()
    }
}

impl Blueprint {
    /// The switches whose traffic never passes a gateway: no link, rule or way out opens them.
    pub fn closed_switches(&self) -> BTreeSet<&Address> {
        let Crossings { outward, inward } = Crossings::of(self);
        let is_closed = |it: &&Network| {
            !it.egress && !outward.contains_key(&it.address) && !inward.contains_key(&it.address)
        };
        self.networks.values().filter(is_closed).map(|network| &network.address).collect()
    }

    /// Gives each instance its routes and its pinned names.
    pub(crate) fn route(&mut self) {
        self.route_several_nics();
        for instance in self.instances.values_mut() {
            let written = &instance.node.routing.routes;
            let is_replaced =
                |it: &Route| it.from.is_none() && written.iter().any(|w| w.to == it.to);
            instance.routes.retain(|route| !is_replaced(route));
            let others = written.iter().filter(|route| route.to.prefix_len() > 0);
            instance.routes.extend(others.map(|it| Route { to: it.to, via: it.via, from: None }));
            instance.routes.sort();
        }
    }

    fn route_several_nics(&mut self) {
        let mut peers = BTreeMap::<_, Vec<_>>::new();
        for instance in self.instances.values().filter(|it| addressed(it).count() > 1) {
            addressed(instance)
                .for_each(|nic| peers.entry(&nic.network).or_default().push(instance));
        }
        if peers.is_empty() {
            return;
        }
        let crossings = Crossings::of(self);
        let mut shared = BTreeMap::new();
        let mut found = Vec::new();
        for instance in self.instances.values() {
            let switches: Vec<_> = addressed(instance).map(|nic| &nic.network).collect();
            let pinned =
                shared.entry(switches).or_insert_with(|| crossings.pinned(instance, &peers));
            // A machine with `names` is given only addresses on its own switches.
            let pinned = if instance.node.names.is_some() { &Arc::default() } else { &*pinned };
            found.push((crossings.routes(self, instance), Arc::clone(pinned)));
        }
        for (instance, (routes, pinned)) in self.instances.values_mut().zip(found) {
            instance.routes = routes;
            instance.pinned = pinned;
        }
    }
}

/// Each crossing that a switch's own links and rules open: from where, to where, and how.
fn openings(network: &Network) -> Vec<(&Address, &Address, Way)> {
    let here = &network.address;
    let is_here = |end: &Option<Address>| end.as_ref().is_none_or(|it| it == here);
    let mut found: Vec<_> = network.links.iter().map(|there| (here, there, Way::Link)).collect();
    for rule in network.rules.iter().filter(|rule| rule.action == RuleAction::Allow) {
        if looks(rule, Direction::Out) && is_here(&rule.from) {
            found.extend(rule.to.iter().map(|there| (here, there, Way::Rule)));
        }
        if looks(rule, Direction::In) && is_here(&rule.to) {
            found.extend(rule.from.iter().map(|there| (there, here, Way::Rule)));
        }
    }
    found
}

/// The NICs of `peer` whose addresses the first resolver of `asker` gives. It knows only its own switch, and
/// prefers that only in IPv4.
fn dns_answer<'a>(asker: &Instance, peer: &'a Instance) -> impl Iterator<Item = &'a Nic> {
    let is_ipv4 = |nic: &Nic| address(nic).is_some_and(|it| it.is_ipv4());
    let resolver = asker.nics.iter().find(|nic| nic.resolver.is_some()).map(|nic| &nic.network);
    let local = addressed(peer).find(|nic| is_ipv4(nic) && Some(&nic.network) == resolver);
    addressed(peer).filter(move |nic| !is_ipv4(nic) || local.is_none_or(|local| local == *nic))
}

fn addressed(instance: &Instance) -> impl Iterator<Item = &Nic> {
    instance.nics.iter().filter(|nic| nic.address.is_some())
}

fn address(nic: &Nic) -> Option<IpAddr> {
    nic.address.map(|net| net.addr())
}
