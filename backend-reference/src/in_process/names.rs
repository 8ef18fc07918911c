//! The simulation's DNS, which answers from what its machines hold, and their part in routing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;
use plumbline_contracts::Address;
use plumbline_contracts::extension::Routing;
use plumbline_contracts::observed::{GuestFacts, ResolverFacts, RouteFacts};
use plumbline_projection::{Blueprint, Instance};
use serde::{Deserialize, Serialize};

use super::simulated::{Machine, SimulatedHost};

/// What a machine with `names` is called, and what it knows by itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Resolver {
    aliases: BTreeMap<Address, Vec<String>>,
    hosts: BTreeMap<String, Vec<IpAddr>>,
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
    names: BTreeSet<String>,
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

/// For each name, who has it, on which switch, and at which address.
pub(super) struct Dns<'a> {
    records: HashMap<String, Vec<(usize, &'a Address, IpAddr)>>,
    /// The names that a Compose service knows on other switches too.
    everywhere: BTreeSet<&'a String>,
}

impl<'a> Dns<'a> {
    pub(super) fn of(host: &'a SimulatedHost) -> Self {
        let mut records = HashMap::<_, Vec<_>>::new();
        let mut everywhere = BTreeSet::new();
        for (owner, (name, machine)) in host.machines.iter().enumerate() {
            everywhere.extend(machine.router.iter().flat_map(|router| &router.names));
            for (switch, _, address) in &machine.nics {
                let Some(address) = address else { continue };
                let own = [name.as_str().to_ascii_lowercase(), machine.hostname.clone()];
                let aliases = machine.names.as_ref().and_then(|names| names.aliases.get(switch));
                let more = machine.router.iter().flat_map(|router| &router.names);
                for name in aliases.map_or(&own[..], Vec::as_slice).iter().chain(more) {
                    records.entry(name.clone()).or_default().push((owner, switch, address.addr()));
                }
            }
        }
        Self { records, everywhere }
    }

    pub(super) fn look_up(&self, asker: &Machine, name: &str) -> BTreeSet<IpAddr> {
        let lower = name.to_ascii_lowercase();
        let records = self.records.get(&lower).map_or(&[][..], Vec::as_slice);
        let all = || records.iter().map(|(.., address)| *address).collect();
        let Some(resolver) = &asker.names else { return all() };
        if let Some(addresses) = resolver.hosts.get(name) {
            return addresses.iter().copied().collect();
        }
        let mut first = HashMap::new();
        for (own, ..) in &asker.nics {
            for (owner, _, address) in records.iter().filter(|(_, switch, _)| *switch == own) {
                first.entry((owner, address.is_ipv4())).or_insert(*address);
            }
        }
        if first.is_empty() && self.everywhere.contains(&lower) {
            return all();
        }
        first.into_values().collect()
    }
}
