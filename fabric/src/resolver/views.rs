//! What each NIC may learn from DNS, as the resolver's settings. NICs that may learn the same share a view.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_contracts::Address;
use plumbline_contracts::net::{Mac, Protocol};
use plumbline_projection::{
    Blueprint, DOMAIN, Directory, HostRecord, Instance, Network, is_domain_name,
};

use crate::egress::Uplink;
use crate::error::{Error, Result};
use crate::wiring::{DomainSet, Wiring};

/// The views listen on the ports from this one up, which end below those of outgoing connections.
pub(crate) const FIRST_PORT: u16 = 10_000;
const MOST_VIEWS: u16 = 2_000;

pub(crate) struct Views {
    pub(super) settings: String,
    /// The port of the view of each NIC that has one.
    pub(crate) ports: BTreeMap<Mac, u16>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Table<'a> {
    /// The names on these switches.
    Neighbours(Vec<&'a Address>),
    /// Every machine's own name, with all of its addresses.
    Everybody,
    /// Only the names that `x-plumbline` gives, likewise.
    MoreNames,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct View<'a> {
    tables: Vec<Table<'a>>,
    /// The switches by which a question may leave. A machine may ask one gateway and connect through another.
    ways_out: Vec<&'a Address>,
    has_own_servers: bool,
}

impl Views {
    pub(crate) fn new(blueprint: &Blueprint, wiring: &Wiring) -> Result<Self> {
        let mut views = BTreeMap::<_, Vec<Mac>>::new();
        let has_more = blueprint.instances.values().any(|it| !it.node.routing.names.is_empty());
        for instance in blueprint.instances.values().filter(|it| needs_view(blueprint, it)) {
            for nic in instance.nics.iter().filter(|nic| nic.resolver.is_some()) {
                let mut view = View::of(blueprint, instance, &nic.network);
                if has_more {
                    view.tables.push(Table::MoreNames);
                }
                views.entry(view).or_default().push(nic.mac);
            }
        }
        let mut settings = format!("range {DOMAIN}\n");
        let mut ports = BTreeMap::new();
        if views.is_empty() {
            return Ok(Self { settings, ports });
        }
        if views.len() > MOST_VIEWS.into() {
            return Err(Error::Unbuildable(format!(
                "machines with names or domains are on more than {MOST_VIEWS} different sets of \
                 switches; split the range"
            )));
        }

        let servers = wiring.uplink.iter().flat_map(Uplink::resolvers);
        settings.extend(servers.map(|server| format!("server {server}\n")));
        let tables: BTreeSet<_> = views.keys().flat_map(|view| &view.tables).collect();
        let places: BTreeMap<_, usize> = tables.into_iter().zip(0..).collect();
        let directory = blueprint.directory();
        settings.extend(places.keys().map(|table| table.settings(blueprint, &directory)));
        for ((view, macs), port) in views.iter().zip(FIRST_PORT..) {
            settings += &format!("view {port}\n");
            settings.extend(view.tables.iter().map(|table| format!("knows {}\n", places[table])));
            settings.extend(view.ways_out.iter().map(|it| way_out(&blueprint.networks[*it])));
            if view.has_own_servers {
                settings += "defers\n";
            }
            ports.extend(macs.iter().map(|mac| (*mac, port)));
        }
        Ok(Self { settings, ports })
    }
}

fn needs_view(blueprint: &Blueprint, instance: &Instance) -> bool {
    let mut networks = instance.nics.iter().map(|nic| &blueprint.networks[&nic.network]);
    instance.node.names.is_some() || networks.any(|network| network.allowed_domains().is_some())
}

impl<'a> View<'a> {
    fn of(blueprint: &Blueprint, instance: &'a Instance, switch: &'a Address) -> Self {
        let node = &instance.node;
        let tables = match node.names {
            Some(_) => vec![Table::Neighbours(instance.switches())],
            None => vec![Table::Neighbours(vec![switch]), Table::Everybody],
        };
        let mut ways_out = instance.switches();
        ways_out.retain(|switch| blueprint.networks[*switch].lets_out(node, Protocol::Udp, 53));
        let has_own_servers = node.names.as_ref().is_some_and(|names| !names.dns.is_empty());
        Self { tables, ways_out, has_own_servers }
    }
}

impl Table<'_> {
    fn settings(&self, blueprint: &Blueprint, directory: &Directory) -> String {
        let records = match self {
            Self::Neighbours(switches) => directory.known_on(switches),
            Self::MoreNames => directory.known_everywhere(),
            Self::Everybody => {
                let all = blueprint.networks.keys().flat_map(|switch| directory.on(switch));
                all.cloned().map(without_aliases).collect()
            }
        };
        let mut text = "table\n".to_owned();
        for HostRecord { instance, address, names, .. } in records {
            if is_domain_name(&instance.hostname) {
                let names: String = names.iter().flat_map(|name| [" ", name]).collect();
                text += &format!("host {address} {}{names}\n", instance.hostname);
            }
        }
        text
    }
}

fn without_aliases(mut record: HostRecord) -> HostRecord {
    let instance = record.instance;
    record.names.retain(|name| [instance.name.as_str(), &instance.hostname].contains(name));
    record
}

fn way_out(network: &Network) -> String {
    let line = |set: &DomainSet| format!("domain {} {} {}\n", set.domain, set.version, set.name());
    DomainSet::all_of(network).map_or("open\n".to_owned(), |sets| sets.iter().map(line).collect())
}
