//! A simulated machine's names, and its part in routing.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use plumbline_contracts::Address;
use plumbline_contracts::extension::Routing;
use plumbline_contracts::observed::{GuestFacts, ResolverFacts, RouteFacts};
use plumbline_projection::{Blueprint, Instance};
use serde::{Deserialize, Serialize};

/// What a machine with `names` is called, and what it knows by itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Resolver {
    pub(super) aliases: BTreeMap<Address, Vec<String>>,
    pub(super) hosts: BTreeMap<String, Vec<IpAddr>>,
    servers: Vec<IpAddr>,
    search: Vec<String>,
}

impl Resolver {
    pub(super) fn of(instance: &Instance, blueprint: &Blueprint) -> Option<Self> {
        let aliases = |switch: &Address| {
            let names = instance.names_on(&blueprint.networks[switch]);
            (switch.clone(), names.into_iter().map(str::to_ascii_lowercase).collect())
        };
        Some(Self {
            hosts: instance.node.names.as_ref()?.extra_hosts.clone(),
            aliases: instance.switches().into_iter().map(aliases).collect(),
            servers: instance.nameservers(),
            search: instance.search_domains().into_iter().map(str::to_owned).collect(),
        })
    }

    pub(super) fn facts(&self) -> ResolverFacts {
        ResolverFacts { servers: self.servers.clone(), search: self.search.clone() }
    }
}

/// What a machine has that `x-plumbline` gives forwarding, routes or names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Router {
    forwards: bool,
    routes: Vec<(IpNet, IpAddr, Option<IpAddr>)>,
    pub(super) names: BTreeSet<String>,
}

impl Router {
    pub(super) fn of(instance: &Instance) -> Option<Self> {
        let routing = &instance.node.routing;
        if *routing == Routing::default() {
            return None;
        }
        let routes = instance.routes.iter().map(|it| (it.to, it.via, it.from)).collect();
        Some(Self { forwards: routing.forwarding, routes, names: routing.names.clone() })
    }

    pub(super) fn report(&self, facts: &mut GuestFacts) {
        let routes = self.routes.iter().map(|&(to, via, from)| RouteFacts { to, via, from });
        facts.routes = Some(routes.collect());
        facts.forwards_ipv4 = Some(self.forwards);
        facts.forwards_ipv6 = Some(self.forwards);
    }
}
