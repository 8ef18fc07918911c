//! The way that a packet takes through routers, by the routes that the plan knows.
//!
//! Routers may also learn routes. Where the planned ones end, the shortest way through routers is presumed.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;

use super::End;
use crate::{Blueprint, Instance, Nic};

/// As many routers as a packet passes before its time to live runs out.
const MOST_HOPS: usize = 63;

/// How a packet gets to another switch.
pub(super) enum Way<'a> {
    /// Through the platform's gateways, if they let it.
    Platform,
    Routers(Path<'a>),
}

/// The switches that a packet crosses, from its sender to its receiver.
pub(super) struct Path<'a> {
    pub(super) hops: Vec<Hop<'a>>,
    pub(super) basis: Basis,
}

/// From one port of a switch to another.
#[derive(Clone, Copy)]
pub(super) struct Hop<'a> {
    pub(super) from: End<'a>,
    pub(super) to: End<'a>,
}

/// What has the routers send a packet that way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Basis {
    /// Routes to their own switches, and others for the destination.
    Routes,
    /// A default route too, which any learnt route overrides.
    DefaultRoute,
    /// No planned route.
    Presumption,
}

/// What a machine does with a packet.
pub(super) struct NextHop<'a> {
    pub(super) nic: &'a Nic,
    /// The neighbour that gets it, unless that is its receiver.
    pub(super) via: Option<IpAddr>,
    is_default: bool,
}

impl Instance {
    pub(super) fn next_hop(&self, target: IpAddr) -> Option<NextHop<'_>> {
        if let Some(nic) = self.nic_towards(target) {
            return Some(NextHop { nic, via: None, is_default: false });
        }
        let routes = self.routes.iter().filter(|it| it.from.is_none() && it.to.contains(&target));
        let route = routes.max_by_key(|route| route.to.prefix_len());
        let default = || self.default_routes().into_iter().find(|it| same_version(*it, target));
        let via = route.map(|route| route.via).or_else(default)?;
        Some(NextHop { nic: self.nic_towards(via)?, via: Some(via), is_default: route.is_none() })
    }
}

impl Blueprint {
    /// The way between NICs on two switches. `None` if the first neighbour is no router, or passes nothing on.
    pub(super) fn way<'a>(&'a self, from: End<'a>, to: End<'a>) -> Option<Way<'a>> {
        let source = &self.networks[&from.nic.network];
        let target = to.nic.address?.addr();
        let next = from.instance.next_hop(target).filter(|next| next.nic == from.nic);
        let via = next.and_then(|next| next.via).or(from.nic.gateway)?;
        if source.platform_gateway() == Some(via) {
            return Some(Way::Platform);
        }
        let first = Hop { from, to: self.forwarder(from.nic, via)? };
        let path = self.planned_path(first, to).or_else(|| self.presumed_path(first, to))?;
        let passes_an_end = path.hops[1..]
            .iter()
            .any(|hop| [from, to].iter().any(|end| end.instance.name == hop.from.instance.name));
        if passes_an_end { None } else { Some(Way::Routers(path)) }
    }

    /// The router that has `address` on the switch of `near`, if it forwards.
    fn forwarder(&self, near: &Nic, address: IpAddr) -> Option<End<'_>> {
        let instance = &self.instances[self.networks[&near.network].routers.get(&address)?];
        let nic = instance.nic_with(address)?;
        if instance.node.routing.forwarding { Some(End { instance, nic }) } else { None }
    }

    fn planned_path<'a>(&'a self, first: Hop<'a>, to: End<'a>) -> Option<Path<'a>> {
        let target = to.nic.address?.addr();
        let mut path = Path { hops: vec![first], basis: Basis::Routes };
        let mut router = first.to.instance;
        while path.hops.len() <= MOST_HOPS {
            let next = router.next_hop(target)?;
            let from = End { instance: router, nic: next.nic };
            let Some(via) = next.via else {
                path.hops.push(Hop { from, to });
                return Some(path);
            };
            if next.is_default {
                path.basis = Basis::DefaultRoute;
            }
            let neighbour = self.forwarder(next.nic, via)?;
            path.hops.push(Hop { from, to: neighbour });
            router = neighbour.instance;
        }
        None
    }

    fn presumed_path<'a>(&'a self, first: Hop<'a>, to: End<'a>) -> Option<Path<'a>> {
        let target = to.nic.address?.addr();
        let mut seen = BTreeSet::from([&first.to.instance.name]);
        let mut open = VecDeque::from([vec![first]]);
        while let Some(mut hops) = open.pop_front().filter(|hops| hops.len() <= MOST_HOPS) {
            let router = hops.last()?.to.instance;
            if let Some(nic) = router.nic_towards(target) {
                hops.push(Hop { from: End { instance: router, nic }, to });
                return Some(Path { hops, basis: Basis::Presumption });
            }
            for nic in &router.nics {
                let addresses = self.networks[&nic.network].routers.keys().copied();
                let addresses = addresses.filter(|address| same_version(*address, target));
                for neighbour in addresses.filter_map(|address| self.forwarder(nic, address)) {
                    if seen.insert(&neighbour.instance.name) {
                        let hop = Hop { from: End { instance: router, nic }, to: neighbour };
                        open.push_back([&hops[..], &[hop]].concat());
                    }
                }
            }
        }
        None
    }
}

impl Path<'_> {
    /// Whether `other` passes the same ports the other way round.
    pub(super) fn is_mirrored_by(&self, other: &Self) -> bool {
        let back = other.hops.iter().rev().map(|hop| (hop.to.nic.mac, hop.from.nic.mac));
        self.hops.iter().map(|hop| (hop.from.nic.mac, hop.to.nic.mac)).eq(back)
    }
}

fn same_version(one: IpAddr, other: IpAddr) -> bool {
    one.is_ipv4() == other.is_ipv4()
}
