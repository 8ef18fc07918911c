//! Nodes, and the machines that each becomes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use plumbline_contracts::extension::{
    Bind, Condition, Hooks, Names, Privileges, PublishedPort, Routing, Workload,
};
use plumbline_contracts::net::{Mac, Protocol};
use plumbline_contracts::observed::InventoryFacts;
use plumbline_contracts::{Address, Digest, GuestPath, InstanceName, SecretId, Secrets};
use serde::{Deserialize, Serialize};

use super::bind::BindCopy;
use super::inventory::{Entry, Item};
use super::{HttpRoute, Listener, Mount, Placement, Rule};

/// What the instances of one compute node have in common.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// Its resource.
    pub address: Address,
    /// What it boots.
    pub boot: Boot,
    /// Its RAM.
    pub memory_mib: u64,
    /// Its CPUs.
    pub cpus: u32,
    /// The operating system that it must turn out to have.
    pub os: Os,
    /// Its architecture, if the scenario names one.
    pub architecture: Option<String>,
    /// The nodes whose instances must be up first.
    pub after: Vec<Address>,
    /// What must listen. On the appliance a stand-in does.
    pub services: Vec<Service>,
    /// What must listen by its inventory.
    pub listeners: Vec<Listener>,
    /// What must answer by its inventory.
    pub http_routes: Vec<HttpRoute>,
    /// Its rules, in order, which hold on all of its NICs.
    pub rules: Vec<Rule>,
    /// What is put into it, in the order in which to do so.
    pub placements: Vec<Placement>,
    /// How its container image is run, if that is not just as the image says.
    pub workload: Option<Box<Workload>>,
    /// The workload's variables, beside its image's.
    pub environment: Option<Box<Environment>>,
    /// What the workload of each of these nodes must have reached first. They are all in `after`.
    pub depends_on: BTreeMap<Address, Condition>,
    /// What the workload may do to its kernel.
    pub privileges: Privileges,
    /// The names that it has and knows. With these, it resolves only on the switches that it is on.
    pub names: Option<Names>,
    /// Its ports that the host's loopback address leads to.
    pub ports: Vec<PublishedPort>,
    /// The node whose network stack it uses.
    pub network_of: Option<Address>,
    /// Its content placements that stand for mounts.
    pub binds: BTreeMap<Address, Bind>,
    /// Its part in routing, and its other names.
    pub routing: Routing,
    /// What is run in it around the placing of its files.
    pub hooks: Hooks,
}

/// A workload's variables. Each has its value in one of three places.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Environment {
    /// Their names.
    pub names: BTreeSet<String>,
    /// The secret that holds those that were written as secrets, as a JSON object. In a Compose file all are.
    pub secret: Option<SecretId>,
    /// Those that anybody may read.
    pub plain: BTreeMap<String, String>,
    /// Those whose value is an output of a generated artifact.
    pub generated: BTreeMap<String, SecretId>,
    /// A keyed fingerprint, which changes with any value that was written.
    pub fingerprint: Option<Digest>,
}

impl Environment {
    pub(super) fn secrets(&self) -> impl Iterator<Item = &SecretId> {
        self.secret.iter().chain(self.generated.values())
    }

    /// All of them with their values, or the secret that is missing or unreadable.
    pub fn variables(&self, secrets: &Secrets) -> Result<BTreeMap<String, String>, &SecretId> {
        let mut variables = BTreeMap::new();
        if let Some(id) = &self.secret {
            // The parser's own message would quote the secret.
            variables =
                serde_json::from_str(secrets.get(id).ok_or(id)?.expose()).map_err(|_| id)?;
            variables.retain(|name, _| self.names.contains(name));
        }
        variables.extend(self.plain.clone());
        for (name, id) in &self.generated {
            variables.insert(name.clone(), secrets.get(id).ok_or(id)?.expose().to_owned());
        }
        Ok(variables)
    }
}

impl Node {
    /// Whether it brings its own file for `path`.
    pub fn places(&self, path: &str) -> bool {
        self.placements.iter().any(|placement| match placement {
            Placement::File(file) => file.path.as_str() == path,
            Placement::Bind(bind) => bind.path.as_str() == path,
            _ => false,
        })
    }

    /// The volumes that it mounts.
    pub fn mounts(&self) -> impl Iterator<Item = &Mount> {
        self.placements.iter().filter_map(|placement| match placement {
            Placement::Mount(mount) => Some(mount),
            _ => None,
        })
    }
}

/// What a node boots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Boot {
    /// The backend's built-in system.
    Appliance,
    /// An image from the backend's store.
    Image {
        /// Its name in the scenario.
        name: String,
        /// Its content.
        digest: Digest,
    },
}

impl Boot {
    /// The image's digest, if it is an image.
    pub fn digest(&self) -> Option<&Digest> {
        match self {
            Self::Appliance => None,
            Self::Image { digest, .. } => Some(digest),
        }
    }
}

/// As much of an operating system as the scenario states.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Os {
    /// Such as `linux`.
    pub family: Option<String>,
    /// Such as `debian`.
    pub distribution: Option<String>,
    /// Such as `12`.
    pub version: Option<String>,
}

/// A port on which something must listen.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Service {
    /// Its name in the scenario, which may be empty and may be any text.
    pub name: String,
    /// TCP or UDP.
    pub protocol: Protocol,
    /// The port.
    pub port: u16,
}

/// One machine.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Instance {
    /// Its name in the range.
    pub name: InstanceName,
    /// Its name as one DNS label, or the `hostname` of its `names`. The others resolve it.
    pub hostname: String,
    /// What it shares with the other instances of its node.
    pub node: Arc<Node>,
    /// Its NICs, in the order of its links, at most one per switch.
    pub nics: Vec<Nic>,
    /// Names that it must be able to resolve, and some that it must not.
    pub lookups: Vec<Lookup>,
    /// The routes that it needs beside its default ones, in order: those that were written, and those that several NICs take.
    pub routes: Vec<Route>,
    /// The machines for which DNS would also give it an address that it cannot reach, each with those that it can.
    /// Instances on the same switches share the list, so it may be on the list itself.
    pub(crate) pinned: Arc<[Lookup]>,
    /// The machine whose network stack it uses. It then has no NIC of its own.
    pub network_owner: Option<Arc<Instance>>,
    /// Whether it is a Compose service that is allowed to forward packets, or to change its addresses and routes.
    pub manages_its_network: bool,
    /// Whether it is to forward, or is a switch's gateway. Rules go by address for what it passes on.
    pub is_router: bool,
}

/// A route to another switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Route {
    /// The subnet that it leads to.
    pub to: IpNet,
    /// The neighbour that it leads through.
    pub via: IpAddr,
    /// That NIC's address, if it holds only for packets from there, such as replies. It then comes first.
    pub from: Option<IpAddr>,
}

/// One NIC.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Nic {
    /// Whose it is.
    pub instance: InstanceName,
    /// The switch that it is on.
    pub network: Address,
    /// Its MAC, unique in the range.
    pub mac: Mac,
    /// Its address and prefix length, unless the switch is plain layer 2.
    pub address: Option<IpNet>,
    /// The switch's gateway, unless this NIC is that.
    pub gateway: Option<IpAddr>,
    /// The switch's name server.
    pub resolver: Option<IpAddr>,
}

/// The DNS domain of every range. Some resolvers, such as systemd-resolved, never ask DNS for a name without one.
pub const DOMAIN: &str = "range.internal";

/// A name, and the addresses among which its answers must be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lookup {
    /// The name.
    pub name: String,
    /// The addresses. With none, the name must not resolve.
    pub addresses: Vec<IpAddr>,
}

/// What a change costs one instance, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Impact {
    /// It keeps running.
    InPlace,
    /// It keeps running, and its workload stops and starts.
    RestartWorkload,
    /// It is made.
    Create,
    /// It stops and starts, and keeps its disk.
    Restart,
    /// It loses its disk.
    Replace,
    /// It goes.
    Delete,
}

impl Instance {
    /// The machine whose NICs, routes and resolver it has, which is usually itself.
    pub fn networked(&self) -> &Self {
        self.network_owner.as_deref().unwrap_or(self)
    }

    /// The gateways of its default routes: for IPv4 and for IPv6, the one that was written, or else that of the first
    /// link which has one.
    pub fn default_routes(&self) -> Vec<IpAddr> {
        let first = |v4: bool| {
            let written = self.node.routing.routes.iter().filter(|it| it.to.prefix_len() == 0);
            let of_links = self.nics.iter().filter_map(|nic| nic.gateway);
            written.map(|route| route.via).chain(of_links).find(|it| it.is_ipv4() == v4)
        };
        [first(true), first(false)].into_iter().flatten().collect()
    }

    /// Its NIC in whose subnet `address` lies.
    pub fn nic_towards(&self, address: IpAddr) -> Option<&Nic> {
        self.nics.iter().find(|nic| nic.address.is_some_and(|net| net.contains(&address)))
    }

    /// Its NIC that has `address`.
    pub fn nic_with(&self, address: IpAddr) -> Option<&Nic> {
        self.nics.iter().find(|nic| nic.address.is_some_and(|net| net.addr() == address))
    }

    /// The name server of each of its switches that has one.
    pub fn resolvers(&self) -> impl Iterator<Item = IpAddr> {
        self.nics.iter().filter_map(|nic| nic.resolver)
    }

    /// The names that it must not ask DNS for, which would also give an address that it cannot reach.
    pub fn pinned_names(&self) -> impl Iterator<Item = &Lookup> {
        self.pinned.iter().filter(|lookup| lookup.name != self.hostname)
    }

    /// What it costs to get from `before` to this, if they differ.
    pub fn impact(&self, before: &Self) -> Option<Impact> {
        fn hardware(instance: &Instance) -> (u64, u32, Vec<Mac>, Vec<(&Address, bool)>) {
            let Instance { node, nics, .. } = instance;
            let disks = node.mounts().map(|mount| (&mount.volume, mount.read_only));
            (node.memory_mib, node.cpus, nics.iter().map(|nic| nic.mac).collect(), disks.collect())
        }
        let loses_its_network = match (&self.network_owner, &before.network_owner) {
            (Some(new), Some(old)) => {
                new.name != old.name || new.impact(old) > Some(Impact::RestartWorkload)
            }
            (new, old) => new.is_some() != old.is_some(),
        };
        if self.node.boot.digest() != before.node.boot.digest()
            || !self.node.has_the_binds_of(&before.node)
        {
            Some(Impact::Replace)
        } else if hardware(self) != hardware(before)
            || loses_its_network
            || self.node.needs_a_start(&before.node)
        {
            Some(Impact::Restart)
        } else if self.node.workload_id() != before.node.workload_id() {
            Some(Impact::RestartWorkload)
        } else if self.node != before.node
            || self.nics != before.nics
            || self.routes != before.routes
        {
            Some(Impact::InPlace)
        } else {
            None
        }
    }
}

impl Node {
    /// The copies that stand for its bind mounts.
    pub fn bind_copies(&self) -> impl Iterator<Item = &BindCopy> {
        self.placements.iter().filter_map(|placement| match placement {
            Placement::Bind(bind) => Some(bind),
            _ => None,
        })
    }

    /// The user that its workload is to run as, if that is not the image's.
    pub fn workload_user(&self) -> Option<&str> {
        self.workload.as_ref()?.user.as_deref()
    }

    /// Whether both hide the same parts of their image, on the same mounts and for the same user. Only a new disk can change that.
    pub(super) fn has_the_binds_of(&self, other: &Self) -> bool {
        fn layout(node: &Node) -> BTreeMap<&GuestPath, impl PartialEq> {
            let user = node.workload_user();
            let beneath = |bind: &BindCopy| {
                let volumes = node.mounts().map(|it| (&it.path, Some(&it.volume)));
                let in_memory = node.memory_folders().0.into_iter().map(|(path, _)| (path, None));
                Vec::from_iter(
                    volumes.chain(in_memory).filter(|(path, _)| bind.path.is_below(path)),
                )
            };
            let binds = node.bind_copies();
            binds
                .map(|it| (&it.path, (it.read_only, it.is_folder(), &it.holes, beneath(it), user)))
                .collect()
        }
        layout(self) == layout(other)
    }
}

impl Node {
    /// The entries of its inventory that are placed.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.placements.iter().filter_map(|placement| match placement {
            Placement::Entry(entry) => Some(entry),
            _ => None,
        })
    }

    /// Whether checking it takes [`InventoryFacts`].
    pub fn has_inventory(&self) -> bool {
        let needs_them = |placement: &Placement| match placement {
            Placement::Package(package) => package.manager.is_some(),
            other => matches!(other, Placement::Entry(_)),
        };
        !self.listeners.is_empty()
            || !self.http_routes.is_empty()
            || self.placements.iter().any(needs_them)
    }

    /// Whether something of its inventory is not there yet, which its software may still bring about.
    /// The entries at the `spared` addresses may have been removed for good.
    pub fn is_coming_up(&self, facts: &InventoryFacts, spared: &BTreeSet<Address>) -> bool {
        let answers = |route: &HttpRoute| matches!(route.answer(facts), Some(Ok(status)) if route.statuses.contains(status));
        let is_due = |entry: &Entry| match &entry.item {
            Item::Path(it) if it.is_present && !spared.contains(&entry.address) => {
                matches!(facts.paths.get(it.path.as_str()), Some(None))
            }
            Item::Unit(it) => matches!(facts.units.get(&it.name), Some(Ok(unit)) if unit.is_busy),
            _ => false,
        };
        !self.listeners.iter().all(|listener| listener.is_open(facts))
            || !self.http_routes.iter().all(answers)
            || self.entries().any(is_due)
    }
}
