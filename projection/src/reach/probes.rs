//! Picks the few connections that prove a range's rules and boundaries.
//!
//! Each rule, link and boundary gets a search for one witness. A search looks at
//! a bounded number of switches, machines and ports, so the work and the result
//! grow with the range and not with its square. A rule that no connection between
//! two machines can reach, such as one that an earlier rule hides, gets no probe.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use plumbline_contracts::Address;
use plumbline_contracts::net::{Direction, Protocol, RuleAction};

use super::path::Way;
use super::{End, Outcome, Packet, Stop, looks, transit};
use crate::{Blueprint, Boot, Expectation, Network, Nic, Probe, Route, Rule};

/// How many machines of one switch, other switches, and allowed ports a search tries.
const MACHINES: usize = 6;
pub(super) const SWITCHES: usize = 12;
const PORTS: usize = 16;

/// Above the ports that Linux gives to outgoing connections.
const FIRST_SPARE_PORT: u16 = 61_001;

impl Blueprint {
    /// The connections that prove its rules and boundaries: a few for each, not one for each pair.
    pub fn probes(&self) -> Vec<Probe> {
        let search = Search::new(self);
        let mut found = Vec::new();
        for network in self.networks.values() {
            let ends = search.ends(&network.address);
            found.extend(search.of_rules(&network.address, &network.rules, ends));
        }
        let mut seen = BTreeSet::new();
        for instance in self.instances.values().filter(|it| seen.insert(&it.node.address)) {
            let ends: Vec<_> = instance.nics.iter().map(|nic| End { instance, nic }).collect();
            found.extend(search.of_rules(&instance.node.address, &instance.node.rules, &ends));
            found.extend(ends.iter().flat_map(|end| search.of_routes(*end)));
        }
        found.extend(self.networks.values().flat_map(|network| search.of_boundaries(network)));
        found.extend(search.across_routers());
        found.extend(transit::probes(self, &search.ends, search.spare_port));
        found.extend(self.outbound_probes());
        let mut ids = BTreeSet::new();
        found.retain(|probe| ids.insert(probe.id.clone()));
        found
    }
}

pub(super) struct Search<'a> {
    pub(super) blueprint: &'a Blueprint,
    /// The machines to probe with on each switch that has addresses, the most suitable first.
    ends: BTreeMap<&'a Address, Vec<End<'a>>>,
    /// For each switch, those that a link or a switch's rule names together with it.
    neighbours: BTreeMap<&'a Address, BTreeSet<&'a Address>>,
    /// A port that no rule and no service names.
    pub(super) spare_port: u16,
}

impl<'a> Search<'a> {
    fn new(blueprint: &'a Blueprint) -> Self {
        Self {
            blueprint,
            ends: probe_ends(blueprint),
            neighbours: neighbours(blueprint),
            spare_port: spare_port(blueprint),
        }
    }

    pub(super) fn ends(&self, switch: &Address) -> &[End<'a>] {
        self.ends.get(switch).map_or(&[], Vec::as_slice)
    }

    fn neighbours(&self, switch: &Address) -> impl Iterator<Item = &'a Address> {
        self.neighbours.get(switch).into_iter().flatten().copied()
    }

    /// The other switches, starting after this one, so that searches spread over the range.
    pub(super) fn others(&self, switch: &'a Address) -> impl Iterator<Item = &'a Address> {
        let after = self.ends.range::<&Address, _>(switch..).skip(1);
        after.chain(self.ends.range::<&Address, _>(..switch)).map(|(other, _)| *other)
    }

    /// One probe for each way that each rule looks. `own` are the ends that the list protects.
    fn of_rules(&self, owner: &Address, rules: &[Rule], own: &[End<'a>]) -> Vec<Probe> {
        let mut found = Vec::new();
        for (place, rule) in rules.iter().enumerate() {
            for side in [Direction::In, Direction::Out].into_iter().filter(|it| looks(rule, *it)) {
                let proves = |outcome: &Outcome| {
                    outcome.met(owner, place, side)
                        && (rule.action == RuleAction::Deny || outcome.stop.is_none())
                };
                let pairs = own.iter().flat_map(|near| self.pairs(*near, rule, side));
                found.extend(self.witness(owner, pairs, Some(rule), proves));
            }
        }
        found
    }

    /// Senders and receivers between which `rule` might decide, with `near` on the rule's own side.
    fn pairs(&self, near: End<'a>, rule: &Rule, side: Direction) -> Vec<(End<'a>, End<'a>)> {
        let here = &near.nic.network;
        let inward = side == Direction::In;
        let (own, named) = if inward { (&rule.to, &rule.from) } else { (&rule.from, &rule.to) };
        let switches: Vec<&Address> = match named {
            _ if own.as_ref().is_some_and(|own| own != here) => Vec::new(),
            Some(named) => vec![named],
            None => (self.neighbours(here).take(SWITCHES))
                .chain([here])
                .chain(self.others(here).take(SWITCHES))
                .collect(),
        };
        let far = switches.into_iter().flat_map(|switch| self.ends(switch));
        far.map(move |far| if inward { (*far, near) } else { (near, *far) }).collect()
    }

    /// That the switch itself and each of its links carry traffic, that a rule opens no more
    /// than it says, and that some switch which nothing opens is closed.
    fn of_boundaries(&self, network: &'a Network) -> Vec<Probe> {
        let here = &network.address;
        let towards = |there: &'a Address, proves: fn(&Outcome) -> bool| {
            let pairs = |from: &End<'a>| {
                let from = *from;
                self.ends(there).iter().map(move |to| (from, *to))
            };
            self.witness(here, self.ends(here).iter().flat_map(pairs), None, proves)
        };
        let open = |there| towards(there, |outcome| outcome.stop.is_none());
        let closed =
            |there| towards(there, |outcome| matches!(outcome.stop, Some(Stop::Boundary(_))));
        let is_stranger =
            |other: &&Address| !self.neighbours.get(here).is_some_and(|near| near.contains(other));

        let mut found: Vec<_> = [here].into_iter().chain(&network.links).filter_map(open).collect();
        let unlinked = self.neighbours(here).filter(|other| !network.links.contains(*other));
        found.extend(unlinked.filter_map(closed));
        found.extend(self.others(here).filter(is_stranger).take(SWITCHES).find_map(closed));
        found
    }

    /// That each route by the NIC of `near` carries connections, in whichever direction they are allowed.
    fn of_routes(&self, near: End<'a>) -> Vec<Probe> {
        let here = &near.nic.network;
        let routes = || near.instance.routes.iter().filter(|it| Some(it.via) == near.nic.gateway);
        if routes().next().is_none() {
            return Vec::new();
        }
        let is_routed = |far: &&[End]| {
            far.first().is_some_and(|far| routes().any(|route| leads_to(route, far.nic)))
        };
        let passes = |outcome: &Outcome| outcome.stop.is_none();
        let mut found = Vec::new();
        for far in self.neighbours(here).map(|it| self.ends(it)).filter(is_routed).take(SWITCHES) {
            found.extend(self.witness(here, far.iter().map(|far| (near, *far)), None, passes));
            found.extend(self.witness(here, far.iter().map(|far| (*far, near)), None, passes));
        }
        found
    }

    /// The first connection that a guest can try, that `rule` matches, and whose outcome `proves` it.
    fn witness(
        &self,
        owner: &Address,
        pairs: impl Iterator<Item = (End<'a>, End<'a>)>,
        rule: Option<&Rule>,
        proves: impl Fn(&Outcome) -> bool,
    ) -> Option<Probe> {
        let pairs =
            pairs.filter(|(from, to)| from.instance.name != to.instance.name && routes(*from, *to));
        let mut packets = pairs.flat_map(|(from, to)| {
            let is_forced = forced_gateway(from, to).is_some();
            let usual = if is_forced { Protocol::Udp } else { Protocol::Any };
            let traffic = self.traffic(&[from, to], rule, usual).into_iter();
            traffic.map(move |(protocol, port)| Packet { from, to, protocol, port })
        });
        packets.find_map(|packet| {
            let Packet { from, to, protocol, .. } = packet;
            let Way::Platform = packet.way(self.blueprint)? else { return None };
            let outcome = packet.by_the_platform(self.blueprint)?;
            let via = if protocol == Protocol::Udp { forced_gateway(from, to) } else { None };
            let may_go_round = from.instance.is_router && from.nic.network != to.nic.network;
            let shows = match outcome.stop {
                // What is to pass needs its answer to come back the way that it went.
                None => replies(to, from),
                Some(_) => via.is_some() || !may_go_round,
            };
            if shows && proves(&outcome) {
                probe(owner, &packet, outcome.expectation(), via)
            } else {
                None
            }
        })
    }

    /// What to try along some ends: the rule's own ports, or else a port that nothing
    /// names, and then those that the lists on the way let through.
    pub(super) fn traffic(
        &self,
        ends: &[End<'a>],
        rule: Option<&Rule>,
        usual: Protocol,
    ) -> Vec<(Protocol, u16)> {
        fn ports(rule: &Rule) -> impl Iterator<Item = (Protocol, u16)> {
            rule.ports.iter().map(|port| (rule.protocol, *port))
        }
        if let Some(rule) = rule.filter(|rule| !rule.ports.is_empty()) {
            return ports(rule).collect();
        }
        let lists = ends.iter().flat_map(|end| {
            let switch = self.blueprint.networks.get(&end.nic.network);
            end.instance.node.rules.iter().chain(switch.into_iter().flat_map(|it| &it.rules))
        });
        let allowed = lists.filter(|rule| rule.action == RuleAction::Allow).flat_map(ports);
        let plain = [
            (Protocol::Tcp, self.spare_port),
            (Protocol::Icmp, 0),
            (Protocol::Udp, self.spare_port),
        ];
        let wanted = rule.map_or(usual, |rule| rule.protocol);
        let traffic = plain.into_iter().chain(allowed.take(PORTS));
        traffic.filter(|(protocol, _)| wanted == Protocol::Any || wanted == *protocol).collect()
    }
}

pub(super) fn probe(
    owner: &Address,
    packet: &Packet,
    expect: Expectation,
    via: Option<IpAddr>,
) -> Option<Probe> {
    let Packet { from, to, protocol, port } = *packet;
    let target = to.nic.address?.addr();
    let needs_routes = has_route(from, to) || expect == Expectation::Pass && has_route(to, from);
    let from = &from.instance.name;
    let to = &to.instance.name;
    let what =
        if protocol == Protocol::Icmp { "icmp".into() } else { format!("{protocol}/{port}") };
    Some(Probe {
        id: format!("{from} to {to} ({target}) {what}"),
        address: owner.clone(),
        from: from.clone(),
        to: to.clone(),
        target,
        protocol,
        port,
        via,
        expect,
        needs_routes,
        needs_learnt_routes: false,
        routers: Vec::new(),
    })
}

/// The gateway that a probe must be handed to, since its sender may have a route of its own that passes none.
fn forced_gateway(from: End, to: End) -> Option<IpAddr> {
    let gateway = from.nic.gateway?;
    let is_routed = from.nic.network != to.nic.network;
    let has_own_routes = from.instance.manages_its_network || from.instance.is_router;
    if has_own_routes && is_routed && gateway.is_ipv4() { Some(gateway) } else { None }
}

fn leads_to(route: &Route, target: &Nic) -> bool {
    target.address.is_some_and(|address| address.trunc() == route.to)
}

/// Whether an answer from the address of this very NIC would leave by it.
fn replies(from: End, to: End) -> bool {
    let by_a_router = |via| Some(via) != from.nic.gateway;
    let next = to.nic.address.and_then(|net| from.instance.next_hop(net.addr()));
    routes(from, to) && !next.and_then(|next| next.via).is_some_and(by_a_router)
        || has_route(from, to)
}

/// Whether a route beside the default one leads from this very NIC to the other.
fn has_route(from: End, to: End) -> bool {
    let is_its = |route: &Route| Some(route.via) == from.nic.gateway && leads_to(route, to.nic);
    from.instance.routes.iter().any(is_its)
}

/// Whether the sender's own routes would take a packet out by this very NIC.
pub(super) fn routes(from: End, to: End) -> bool {
    let next = to.nic.address.and_then(|net| from.instance.next_hop(net.addr()));
    next.is_some_and(|next| next.nic.mac == from.nic.mac)
}

/// A machine is a good one to probe a switch with if it routes by it, has no rules of its own, and is an
/// appliance, which brings no firewall. Two of one node are enough: the rest are the same.
fn probe_ends(blueprint: &Blueprint) -> BTreeMap<&Address, Vec<End<'_>>> {
    let mut ends = BTreeMap::<_, Vec<_>>::new();
    let mut copies = BTreeMap::<_, usize>::new();
    for instance in blueprint.instances.values() {
        let copies = copies.entry(&instance.node.address).or_default();
        *copies += 1;
        for nic in instance.nics.iter().filter(|nic| nic.address.is_some() && *copies <= 2) {
            ends.entry(&nic.network).or_default().push(End { instance, nic });
        }
    }
    for ends in ends.values_mut() {
        ends.sort_by_cached_key(|End { instance, nic }| {
            let is_default = nic.gateway.is_some_and(|it| instance.default_routes().contains(&it));
            let node = &instance.node;
            let hindrances =
                (!node.rules.is_empty(), instance.nics.len(), node.boot != Boot::Appliance);
            (instance.is_router, !is_default, hindrances)
        });
        ends.truncate(MACHINES);
    }
    ends
}

fn neighbours(blueprint: &Blueprint) -> BTreeMap<&Address, BTreeSet<&Address>> {
    let mut neighbours = BTreeMap::<_, BTreeSet<_>>::new();
    for (here, network) in &blueprint.networks {
        let named = network.rules.iter().flat_map(|rule| rule.from.iter().chain(&rule.to));
        for there in network.links.iter().chain(named).filter(|there| *there != here) {
            neighbours.entry(here).or_default().insert(there);
            neighbours.entry(there).or_default().insert(here);
        }
    }
    neighbours
}

fn spare_port(blueprint: &Blueprint) -> u16 {
    let nodes = || blueprint.instances.values().map(|instance| &instance.node);
    let rules = blueprint.networks.values().flat_map(|network| &network.rules);
    let ruled = rules.chain(nodes().flat_map(|node| &node.rules)).flat_map(|rule| &rule.ports);
    let served = nodes().flat_map(|node| &node.services).map(|service| &service.port);
    let published = nodes().flat_map(|node| &node.ports).map(|port| &port.target);
    let named: BTreeSet<_> = ruled.chain(served).chain(published).collect();
    (FIRST_SPARE_PORT..=u16::MAX).find(|port| !named.contains(port)).unwrap_or(FIRST_SPARE_PORT)
}
