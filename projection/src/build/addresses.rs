//! Gives each NIC its MAC and its address: as written, else as it had, else the lowest free one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;
use plumbline_contracts::net::Mac;
use plumbline_contracts::{Address, InstanceName};
use sha2::{Digest as _, Sha256};

use super::Builder;
use crate::spec::{NodePayload, Properties};
use crate::{Allocations, Lookup, Nic, NoteKind, Subnet};

pub(super) const GATEWAY: &str = "/x-plumbline/gateway";

pub(super) const CIDR: &str = "/spec/infrastructure/properties/cidr";
/// Each NIC takes one of the 32 slots of a guest's PCI bus, which its disks need too.
const MAX_LINKS: usize = 16;

/// One NIC that has no address yet.
pub(super) struct Link {
    node: Address,
    instance: InstanceName,
    network: Address,
    /// The address that the scenario gives it, and where.
    written: Option<(IpAddr, String)>,
}

/// Why no machine on `net` can have `address`.
pub(super) fn why_unusable(net: IpNet, address: IpAddr) -> Option<String> {
    let point_to_point = net.max_prefix_len() - net.prefix_len() < 2;
    let what = match address {
        _ if !net.contains(&address) => "is outside",
        _ if point_to_point => return None,
        _ if address == net.network() => "is the network address of",
        IpAddr::V4(_) if address == net.broadcast() => "is the broadcast address of",
        _ => return None,
    };
    Some(format!("{what} {net}"))
}

fn why_not_for_a_node(subnet: Subnet, address: IpAddr) -> Option<String> {
    if address == subnet.gateway {
        Some(format!("is the gateway of {}", subnet.net))
    } else {
        why_unusable(subnet.net, address)
    }
}

impl Builder<'_> {
    /// The NICs of one node's instances.
    pub(super) fn links(
        &mut self,
        node: &Address,
        payload: &NodePayload,
        instances: &[InstanceName],
    ) -> Vec<Link> {
        let mut networks: Vec<Address> = Vec::new();
        for (i, name) in payload.spec.infrastructure.links.iter().enumerate() {
            let pointer = format!("/spec/infrastructure/links/{i}");
            let Some(network) = self.switch(name, node, &pointer) else { continue };
            if i == MAX_LINKS {
                let message = format_args!("a node has at most {MAX_LINKS} links");
                self.refuse::<()>(node, &pointer, message, "link switches to each other");
            } else if networks.contains(&network) {
                let message = format_args!("`{name}` is linked twice");
                self.refuse::<()>(node, &pointer, message, "a node has one NIC on a switch");
            } else if i < MAX_LINKS {
                networks.push(network);
            }
        }
        let mut written = self.written_addresses(node, payload, &networks, instances.len());
        for network in networks.iter().map(|it| &self.blueprint.networks[it]) {
            if let Some(subnet) = network.subnet
                && network.gateway_node.as_ref() == Some(node)
            {
                written.insert(network.address.clone(), (subnet.gateway, GATEWAY.to_owned()));
            }
        }
        let link = |instance: &InstanceName, network: &Address| Link {
            node: node.clone(),
            instance: instance.clone(),
            network: network.clone(),
            written: written.get(network).cloned(),
        };
        instances
            .iter()
            .flat_map(|instance| networks.iter().map(|network| link(instance, network)))
            .collect()
    }

    fn written_addresses(
        &mut self,
        node: &Address,
        payload: &NodePayload,
        networks: &[Address],
        instances: usize,
    ) -> HashMap<Address, (IpAddr, String)> {
        let mut written = HashMap::new();
        let entries = match &payload.spec.infrastructure.properties {
            None => return written,
            Some(Properties::Addresses(entries)) => entries,
            Some(Properties::Subnet(_)) => {
                let hint =
                    "put `cidr` on a switch, and list a node's addresses as `- SWITCH: ADDRESS`";
                let message = "a compute node has no subnet of its own";
                self.refuse::<()>(node, "/spec/infrastructure/properties", message, hint);
                return written;
            }
        };
        let numbered = entries.iter().enumerate();
        for (i, (switch, text)) in numbered.flat_map(|(i, it)| it.iter().map(move |it| (i, it))) {
            let pointer = format!("/spec/infrastructure/properties/{i}/{switch}");
            let Some(network) = self.switch(switch, node, &pointer) else { continue };
            let subnet = self.blueprint.networks[&network].subnet;
            let is_gateway = self.blueprint.networks[&network].gateway_node.as_ref() == Some(node);
            let (message, hint) = match (text.parse::<IpAddr>(), subnet) {
                (Err(_), _) => (format!("`{text}` is not an address"), "write it like 10.0.1.10"),
                _ if !networks.contains(&network) => {
                    (format!("the node has no link to `{switch}`"), "add it to `links`")
                }
                (_, None) => (
                    format!("`{switch}` has no subnet for {text}"),
                    "give the switch a `cidr` and a `gateway`",
                ),
                _ if written.contains_key(&network) => {
                    (format!("{text} is a second address on `{switch}`"), "keep one")
                }
                _ if instances > 1 => (
                    format!("{instances} instances cannot share {text}"),
                    "leave the address out, or set `count: 1`",
                ),
                (Ok(address), Some(Subnet { gateway, .. })) if is_gateway => {
                    if address == gateway {
                        continue;
                    }
                    (
                        format!("as the gateway of `{switch}` it has {gateway}, and not {address}"),
                        "leave this address out, or make it the switch's `gateway`",
                    )
                }
                (Ok(address), Some(subnet)) => match why_not_for_a_node(subnet, address) {
                    Some(why) => {
                        (format!("{address} {why}"), "choose another address, or leave it out")
                    }
                    None => {
                        written.insert(network, (address, pointer));
                        continue;
                    }
                },
            };
            self.refuse::<()>(node, &pointer, message, hint);
        }
        written
    }

    /// Turns links into NICs.
    pub(super) fn connect(&mut self, links: &[Link], allocations: &Allocations) {
        let mut by_network: BTreeMap<&Address, Vec<&Link>> = BTreeMap::new();
        for link in links {
            by_network.entry(&link.network).or_default().push(link);
        }
        let mut addresses = HashMap::new();
        for (&network, members) in &by_network {
            if let Some(subnet) = self.blueprint.networks[network].subnet {
                let given = self.number(network, subnet, members, allocations);
                if self.blueprint.networks[network].gateway_node.is_some() {
                    let resolver = self.serving_address(network, subnet, given.values().copied());
                    let networks = self.blueprint.networks.entry(network.clone());
                    networks.and_modify(|it| it.resolver = resolver);
                }
                addresses.insert(network, given);
            }
        }
        let mut macs: HashSet<Mac> = allocations.macs().collect();
        for link in links {
            let network = &self.blueprint.networks[&link.network];
            let subnet = network.subnet;
            let is_gateway = network.gateway_node.as_ref() == Some(&link.node);
            let address = addresses.get(&link.network).and_then(|given| given.get(&link.instance));
            let kept = allocations.get(&link.network, &link.instance).map(|had| had.mac);
            let nic = Nic {
                instance: link.instance.clone(),
                network: link.network.clone(),
                mac: kept.unwrap_or_else(|| new_mac(link, &mut macs)),
                address: subnet.zip(address).map(|(subnet, &address)| subnet.interface(address)),
                gateway: if is_gateway { None } else { subnet.map(|subnet| subnet.gateway) },
                resolver: network.resolver,
            };
            if let Some(instance) = self.blueprint.instances.get_mut(&link.instance) {
                instance.nics.push(nic);
            }
        }
        for (_, members) in
            by_network.iter().filter(|(network, _)| addresses.contains_key(**network))
        {
            self.introduce(members);
        }
    }

    fn number(
        &mut self,
        network: &Address,
        subnet: Subnet,
        links: &[&Link],
        before: &Allocations,
    ) -> HashMap<InstanceName, IpAddr> {
        let mut holders: HashMap<IpAddr, &InstanceName> = HashMap::new();
        let mut waiting = Vec::new();
        for link in links {
            let Some((address, pointer)) = &link.written else { continue };
            if let Some(other) = holders.insert(*address, &link.instance) {
                let message =
                    format_args!("{address} is given to both `{other}` and `{}`", link.instance);
                self.refuse::<()>(&link.node, pointer, message, "give each its own address");
            }
        }
        let usable = |address: &IpAddr| why_not_for_a_node(subnet, *address).is_none();
        for link in links.iter().filter(|link| link.written.is_none()) {
            match before.get(network, &link.instance).and_then(|had| had.ip).filter(usable) {
                Some(address) if holders.contains_key(&address) => {
                    let text = format!(
                        "it gets a new address, because the scenario now gives {address} to another node"
                    );
                    self.note(NoteKind::Warning, &link.node, &text);
                    waiting.push(&link.instance);
                }
                Some(address) => drop(holders.insert(address, &link.instance)),
                None => waiting.push(&link.instance),
            }
        }
        // Deletes run last, so the address of an instance that is leaving is only taken when no other is left.
        let leaving: Vec<_> = before.on(network).filter_map(|had| had.ip).collect();
        let held: HashSet<_> = leaving.iter().collect();
        let unused = subnet.net.hosts().filter(|address| !held.contains(address));
        let mut free = unused.chain(leaving.iter().copied()).filter(usable);
        for instance in waiting {
            let Some(address) = free.find(|address| !holders.contains_key(address)) else {
                let Subnet { net, .. } = subnet;
                let room = holders.len();
                let message =
                    format_args!("{net} has room for {room} of its {} instances", links.len());
                self.refuse::<()>(network, CIDR, message, "use a shorter prefix");
                break;
            };
            holders.insert(address, instance);
        }
        holders.into_iter().map(|(address, instance)| (instance.clone(), address)).collect()
    }

    /// Has each instance on a switch look up the next, which covers every name with one lookup per NIC.
    fn introduce(&mut self, members: &[&Link]) {
        let instances = &mut self.blueprint.instances;
        let pairs = members.iter().zip(members.iter().cycle().skip(1));
        for (link, next) in pairs.filter(|(a, b)| a.instance != b.instance) {
            let peer = &instances[&next.instance];
            let addresses = peer.nics.iter().filter_map(|nic| Some(nic.address?.addr())).collect();
            let lookup = Lookup { name: peer.hostname.clone(), addresses };
            if let Some(instance) = instances.get_mut(&link.instance)
                && instance.resolvers().next().is_some()
                && !instance.lookups.contains(&lookup)
            {
                instance.lookups.push(lookup);
            }
        }
    }
}

/// A MAC under QEMU's prefix that follows from the NIC's names, and that no other NIC has.
fn new_mac(link: &Link, taken: &mut HashSet<Mac>) -> Mac {
    let mut hash = Sha256::digest(format!("{} {}", link.instance, link.network));
    loop {
        let mac = Mac([0x52, 0x54, 0x00, hash[0], hash[1], hash[2]]);
        if taken.insert(mac) {
            return mac;
        }
        hash = Sha256::digest(hash);
    }
}
