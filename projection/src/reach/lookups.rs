//! Picks the lookups that prove which names a machine knows and which it does not: a few for each NIC.

use std::collections::BTreeMap;
use std::net::IpAddr;

use plumbline_contracts::extension::Names;

use crate::obstacles::why_unresolvable;
use crate::{Blueprint, Directory, HostRecord, Instance, Lookup, Network};

/// How many names of one neighbour, or of `extra_hosts`, a machine looks up. Each costs a process.
const NAMES: usize = 8;
/// How many other switches are tried for a name that a machine must not know.
const SWITCHES: usize = 12;
/// These exist in the world's DNS, so one of them resolves as soon as a question gets out.
const WORLD_NAMES: [&str; 3] = ["example.com", "example.net", "example.org"];

/// The addresses of each name, in lower case.
type Known = BTreeMap<String, Vec<IpAddr>>;

impl Blueprint {
    /// Gives new lookups to the machines that have `names`, and one more to those whose egress is limited.
    pub(crate) fn choose_lookups(&mut self) {
        let is_limited = self.networks.values().any(|it| it.allowed_domains().is_some());
        if !is_limited && self.instances.values().all(|it| it.node.names.is_none()) {
            return;
        }
        let directory = self.directory();
        let everywhere = table(directory.known_everywhere());
        let mut tables = BTreeMap::new();
        let mut chosen = Vec::new();
        for (turn, instance) in self.instances.values().enumerate() {
            let known = tables.entry(instance.switches());
            let known = known.or_insert_with_key(|switches| {
                let mut known = everywhere.clone();
                known.extend(table(directory.known_on(switches)));
                known
            });
            chosen.push(Asker { blueprint: self, instance, known }.lookups(&directory, turn));
        }
        for (instance, lookups) in self.instances.values_mut().zip(chosen) {
            instance.lookups = lookups;
        }
    }

    /// Has one machine look up all that `x-plumbline` calls a node. A machine on another switch is preferred.
    pub(crate) fn look_up_more_names(&mut self) {
        let named = self.instances.values().filter(|it| !it.node.routing.names.is_empty());
        let named: BTreeMap<_, _> = named.map(|it| (&it.node.address, it)).collect();
        if named.is_empty() {
            return;
        }
        let known = &table(self.directory().known_everywhere());
        let askers =
            self.instances.values().map(|instance| Asker { blueprint: self, instance, known });
        let askers: Vec<_> = askers.filter(Asker::relies_on_dns).collect();
        let mut chosen = Vec::new();
        for (turn, holder) in named.into_values().enumerate() {
            let (before, after) =
                askers.split_at(turn.checked_rem(askers.len()).unwrap_or_default());
            let nearness = |Asker { instance, .. }: &&Asker| {
                let is_neighbour =
                    instance.switches().iter().any(|it| holder.switches().contains(it));
                (instance.node.address == holder.node.address, instance.is_router, is_neighbour)
            };
            let Some(asker) = after.iter().chain(before).min_by_key(nearness) else { continue };
            for name in holder.node.routing.names.iter().filter(|name| asker.asks_dns_for(name)) {
                let addresses = known.get(name).cloned().unwrap_or_default();
                chosen
                    .push((asker.instance.name.clone(), Lookup { name: name.clone(), addresses }));
            }
        }
        for (asker, lookup) in chosen {
            if let Some(instance) = self.instances.get_mut(&asker)
                && instance.lookups.iter().all(|other| other.name != lookup.name)
            {
                instance.lookups.push(lookup);
            }
        }
    }
}

fn table(records: Vec<HostRecord>) -> Known {
    let mut known = Known::new();
    for record in records {
        for name in record.names {
            known.entry(name.to_ascii_lowercase()).or_default().push(record.address);
        }
    }
    known
}

struct Asker<'a> {
    blueprint: &'a Blueprint,
    instance: &'a Instance,
    known: &'a Known,
}

impl Asker<'_> {
    /// `turn` spreads the machines over the names that they must not know.
    fn lookups(&self, directory: &Directory, turn: usize) -> Vec<Lookup> {
        let mut lookups = self.instance.lookups.clone();
        let mut unknown = Vec::new();
        if let Some(names) = &self.instance.node.names {
            lookups = if self.relies_on_dns() { self.of_neighbours(directory) } else { Vec::new() };
            lookups.extend(self.of_extra_hosts(names));
            unknown.extend(self.stranger(directory, turn));
        }
        if self.networks().any(|network| network.allowed_domains().is_some()) {
            unknown.extend(WORLD_NAMES.into_iter().find(|name| self.must_not_know(name)));
        }
        if self.asks_only_its_gateway() {
            let lookup = |name: &str| Lookup { name: name.to_owned(), addresses: Vec::new() };
            lookups.extend(unknown.into_iter().map(lookup));
        }
        lookups.sort_by(|one, other| one.name.cmp(&other.name));
        lookups.dedup();
        lookups
    }

    fn relies_on_dns(&self) -> bool {
        // Such a service's start script may well name another resolver.
        let is_its_own_affair = self.has_own_files() || self.instance.manages_its_network;
        self.instance.resolvers().next().is_some() && !is_its_own_affair
    }

    fn networks(&self) -> impl Iterator<Item = &Network> {
        self.instance.switches().into_iter().map(|switch| &self.blueprint.networks[switch])
    }

    /// The names of the next machine on each switch, so that every machine's are looked up.
    fn of_neighbours(&self, directory: &Directory) -> Vec<Lookup> {
        let mut lookups = Vec::new();
        for switch in self.instance.switches() {
            let members = directory.on(switch);
            let after = members.partition_point(|it| it.instance.name <= self.instance.name);
            let next = members.get(after).or(members.first());
            let names = next.into_iter().flat_map(|next| &next.names);
            for name in names.filter(|name| self.asks_dns_for(name)).take(NAMES) {
                let addresses = self.known[&name.to_ascii_lowercase()].clone();
                lookups.push(Lookup { name: (*name).to_owned(), addresses });
            }
        }
        lookups
    }

    fn of_extra_hosts(&self, names: &Names) -> Vec<Lookup> {
        // The C library leaves out the addresses of an IP version that the machine does not have.
        let held = || self.instance.nics.iter().filter_map(|nic| nic.address);
        let is_usable = |address: &IpAddr| {
            held().next().is_none() || held().any(|it| it.addr().is_ipv4() == address.is_ipv4())
        };
        let mut lookups = Vec::new();
        for (name, addresses) in &names.extra_hosts {
            let is_shown = !addresses.is_empty() && addresses.iter().all(is_usable);
            if is_shown && !self.is_its_own(name) && !self.instance.node.places("/etc/hosts") {
                lookups.push(Lookup { name: name.clone(), addresses: addresses.clone() });
            }
        }
        lookups.truncate(NAMES);
        lookups
    }

    /// A name that only machines on other switches have.
    fn stranger<'a>(&self, directory: &Directory<'a>, turn: usize) -> Option<&'a str> {
        let own = self.instance.switches();
        let networks = &self.blueprint.networks;
        let first = *own.first()?;
        let others = networks.range(first.clone()..).chain(networks.range(..first.clone()));
        let others = others.map(|(switch, _)| switch).filter(|switch| !own.contains(switch));
        others.take(SWITCHES).find_map(|switch| {
            let members = directory.on(switch);
            let (before, after) = members.split_at(turn.checked_rem(members.len())?);
            let mut names = after.iter().chain(before).take(NAMES).flat_map(|it| &it.names);
            names.find(|name| self.must_not_know(name)).copied()
        })
    }

    /// Whether `name` is neither in the range nor passed on to the outside.
    fn must_not_know(&self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        let passes_on = |network: &Network| match network.allowed_domains() {
            Some(domains) => domains.iter().any(|domain| domain.matches(&name)),
            None => network.egress && name.contains('.'),
        };
        self.asks_dns_for(&name)
            && !self.known.contains_key(&name)
            && !self.networks().any(passes_on)
    }

    fn asks_dns_for(&self, name: &str) -> bool {
        let mut extra = self.instance.node.names.iter().flat_map(|names| names.extra_hosts.keys());
        !self.is_its_own(name) && !extra.any(|it| it.eq_ignore_ascii_case(name))
    }

    /// Whether the machine answers for `name` itself, or takes it for something else than a name.
    fn is_its_own(&self, name: &str) -> bool {
        let hostname = self.instance.hostname.as_str();
        let short = hostname.split('.').next().unwrap_or(hostname);
        [hostname, short, "localhost"].iter().any(|own| own.eq_ignore_ascii_case(name))
            || name.starts_with('-')
            || why_unresolvable(&name.to_ascii_lowercase()).is_some()
    }

    /// Other servers, search domains or files of the author's may know any name.
    fn asks_only_its_gateway(&self) -> bool {
        let names = self.instance.node.names.as_ref();
        names.is_none_or(|names| names.dns.is_empty() && names.dns_search.is_empty())
            && !self.has_own_files()
    }

    fn has_own_files(&self) -> bool {
        ["/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf"]
            .iter()
            .any(|it| self.instance.node.places(it))
    }
}
