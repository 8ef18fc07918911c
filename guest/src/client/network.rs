//! The part of an agent's plan that sets up NICs and routes.

use std::net::IpAddr;

use ipnet::IpNet;
use plumbline_projection::Instance;

use super::names;
use crate::wire::{self, Plan, Prefix};

pub(super) fn plan(instance: &Instance) -> Plan {
    if let Some(owner) = &instance.network_owner {
        // The owner's agent sets up the NICs. The names are the same, and its own is one more for the same addresses.
        let mut plan =
            Plan { hostname: instance.hostname.clone(), nics: Vec::new(), ..plan(owner) };
        plan.relays_dns = false;
        plan.forwards = false;
        let mut own = plan.hosts.clone();
        own.retain(|(_, names)| names.contains(&owner.hostname));
        plan.hosts.extend(own.into_iter().map(|(it, _)| (it, vec![instance.hostname.clone()])));
        return plan;
    }
    let defaults = instance.default_routes();
    let nics = instance.nics.iter().map(|nic| {
        let is_neighbour = |via: &IpAddr| nic.address.is_some_and(|net| net.contains(via));
        let routes = |are_own: bool| {
            let by_it = instance.routes.iter().filter(|route| is_neighbour(&route.via));
            by_it.filter(move |it| it.from.is_some() == are_own).map(|it| (prefix(it.to), it.via))
        };
        let default = defaults.iter().copied().find(is_neighbour);
        let default = default.map(|gateway| (Prefix::everything_like(gateway), gateway));
        wire::Nic {
            mac: nic.mac.0,
            addresses: nic.address.into_iter().map(prefix).collect(),
            routes: default.into_iter().chain(routes(false)).collect(),
            own_routes: routes(true).collect(),
        }
    });
    Plan {
        nics: nics.collect(),
        forwards: instance.node.routing.forwarding,
        ..names::plan(instance)
    }
}

pub(super) fn prefix(net: IpNet) -> Prefix {
    Prefix { address: net.addr(), length: net.prefix_len() }
}
