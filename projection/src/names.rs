//! What machines call each other on the switches that they share.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use plumbline_contracts::Address;

use crate::{Blueprint, DOMAIN, Instance, Network};

/// Whether DNS can spell `name`.
pub fn is_domain_name(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let label = |label: &str| (1..=63).contains(&label.len()) && label.bytes().all(plain);
    name.len() <= 253 && name.split('.').all(label)
}

/// One address of a machine, and the names that stand for it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HostRecord<'a> {
    /// The machine.
    pub instance: &'a Instance,
    /// Its address on one switch.
    pub address: IpAddr,
    /// The names as they were written, in which case does not matter.
    pub names: Vec<&'a str>,
}

/// The names on each switch.
#[derive(Debug)]
pub struct Directory<'a>(BTreeMap<&'a Address, Vec<HostRecord<'a>>>);

impl Blueprint {
    /// The names on each of its switches.
    pub fn directory(&self) -> Directory<'_> {
        let mut switches = BTreeMap::<_, Vec<_>>::new();
        for instance in self.instances.values() {
            for nic in &instance.nics {
                let Some(address) = nic.address.map(|net| net.addr()) else { continue };
                let names = instance.names_on(&self.networks[&nic.network]);
                let record = HostRecord { instance, address, names };
                switches.entry(&nic.network).or_default().push(record);
            }
        }
        Directory(switches)
    }
}

impl Instance {
    /// All that its neighbours on `switch` call it.
    pub fn names_on(&self, switch: &Network) -> Vec<&str> {
        let aliases = self.node.names.iter().filter_map(|names| names.aliases.get(&switch.name));
        let mut names = vec![self.name.as_str(), self.hostname.as_str()];
        names.extend(aliases.flatten().chain(&self.node.routing.names).map(String::as_str));
        let mut seen = BTreeSet::new();
        names.retain(|name| is_domain_name(name) && seen.insert(name.to_ascii_lowercase()));
        names
    }

    /// The name servers that it asks, in order. With `names`, each of its gateways would give the same answers.
    pub fn nameservers(&self) -> Vec<IpAddr> {
        let gateways = self.resolvers();
        match &self.node.names {
            Some(names) => gateways.take(1).chain(names.dns.iter().copied()).collect(),
            None => gateways.collect(),
        }
    }

    /// The domains in which it looks for names.
    pub fn search_domains(&self) -> Vec<&str> {
        let written = self.node.names.iter().flat_map(|names| &names.dns_search);
        let written: Vec<_> = written.map(String::as_str).collect();
        if written.is_empty() { vec![DOMAIN] } else { written }
    }

    /// The switches on which it has an address, in the order of its links.
    pub fn switches(&self) -> Vec<&Address> {
        self.nics.iter().filter(|nic| nic.address.is_some()).map(|nic| &nic.network).collect()
    }
}

impl<'a> Directory<'a> {
    /// The machines on one switch.
    pub fn on(&self, switch: &Address) -> &[HostRecord<'a>] {
        self.0.get(switch).map_or(&[], Vec::as_slice)
    }

    /// The names that `x-plumbline` gives, which every machine knows, with all of their addresses.
    pub fn known_everywhere(&self) -> Vec<HostRecord<'a>> {
        let more_names = |record: &HostRecord<'a>| {
            let names = record.instance.node.routing.names.iter().map(String::as_str);
            HostRecord { names: names.collect(), ..*record }
        };
        self.0.values().flatten().map(more_names).filter(|it| !it.names.is_empty()).collect()
    }

    /// What a machine on `switches` knows. A name gives one address of a neighbour in each IP version: that on the
    /// first of the switches where the neighbour has the name.
    pub fn known_on(&self, switches: &[&Address]) -> Vec<HostRecord<'a>> {
        let mut records: Vec<_> = switches.iter().flat_map(|it| self.on(it)).cloned().collect();
        let mut seen = BTreeSet::new();
        for HostRecord { instance, address, names } in &mut records {
            let instance: &Instance = instance;
            let key = |name: &str| (&instance.name, address.is_ipv4(), name.to_ascii_lowercase());
            names.retain(|name| seen.insert(key(name)));
        }
        records
    }
}
