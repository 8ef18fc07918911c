//! What each part of a blueprint is called, and numbered, in the kernel.
//!
//! Native names have a fixed length and hold only hexadecimal digits after
//! their first letter, so no text of a scenario ever reaches `ip` or `nft`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;

use ipnet::IpNet;
use plumbline_contracts::extension::DomainPattern;
use plumbline_contracts::net::Mac;
use plumbline_contracts::{Address, Digest, InstanceName};
use plumbline_projection::{Blueprint, MAX_MTU, MTU, Network, Nic};
use serde::{Deserialize, Serialize};

use crate::egress::{Egress, Uplink};
use crate::error::{Error, Result};

pub(crate) const UPLINK: &str = "uplink";

/// The highest number of a port or a switch. Those above have a meaning of their own in a packet's mark.
const MAX_NUMBER: u16 = 0xfff0;

const ID_DIGITS: usize = 12;

/// A Linux bridge has 1023 ports, and the gateway takes one.
const MAX_PORTS: usize = 1022;

/// The number of each switch and port, by its native name.
pub(crate) type Numbering = BTreeMap<String, u16>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Wiring {
    /// In the order of their addresses.
    pub(crate) switches: Vec<Switch>,
    pub(crate) ports: Vec<Port>,
    /// The node of each instance, whose rules it shares.
    pub(crate) nodes: BTreeMap<InstanceName, Address>,
    pub(crate) uplink: Option<Uplink>,
    /// The MTU of every bridge port. A bridge takes on that of its ports.
    #[serde(default = "port_mtu_of_earlier_releases")]
    pub(crate) port_mtu: u32,
}

fn port_mtu_of_earlier_releases() -> u32 {
    MTU
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Switch {
    pub(crate) address: Address,
    pub(crate) name: String,
    pub(crate) id: String,
    /// Its zone of connection tracking.
    pub(crate) number: u16,
    /// The platform's address, with the length of the subnet. It only serves DHCP and DNS if a node is the gateway.
    pub(crate) gateway: Option<IpNet>,
    pub(crate) egress: bool,
    /// What its way out is limited to, if it is.
    #[serde(default)]
    pub(crate) domains: Option<Vec<DomainSet>>,
}

/// The set for one allowed domain's addresses of one IP version. Switches that allow the domain share it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct DomainSet {
    pub(crate) domain: DomainPattern,
    pub(crate) version: u8,
}

impl DomainSet {
    pub(crate) const PREFIX: &str = "domain_";

    pub(crate) fn all_of(network: &Network) -> Option<Vec<Self>> {
        let version = if network.subnet?.gateway.is_ipv4() { 4 } else { 6 };
        let set = |domain: &DomainPattern| Self { domain: domain.clone(), version };
        Some(network.allowed_domains()?.iter().map(set).collect())
    }

    pub(crate) fn name(&self) -> String {
        let digest = Digest::of(self.domain.as_str());
        // More digits than an id has, so that nobody can find two domains that share a set.
        format!("{}{}_{}", Self::PREFIX, &digest.hex()[..32], self.version)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Port {
    pub(crate) instance: InstanceName,
    /// The place of its switch in [`Wiring::switches`].
    pub(crate) switch: usize,
    pub(crate) mac: Mac,
    pub(crate) link: String,
    /// What stands for it in a packet's mark.
    pub(crate) number: u16,
    /// The port on which our own resolver answers it, if dnsmasq does not.
    #[serde(default)]
    pub(crate) view: Option<u16>,
}

impl Wiring {
    /// Ports and switches keep the numbers they had in `earlier`, which open connections carry.
    pub(crate) fn new(
        blueprint: &Blueprint,
        egress: Option<&Egress>,
        earlier: Numbering,
    ) -> Result<Self> {
        refuse_equal_ids(blueprint)?;
        let mut numbers = Numbers::continuing(earlier);
        let mut switches = Vec::new();
        for network in blueprint.networks.values() {
            switches.push(Switch::new(network, &mut numbers)?);
        }
        let mut ports = Vec::new();
        for nic in blueprint.instances.values().flat_map(|instance| &instance.nics) {
            ports.push(Port::new(nic, &switches, &mut numbers)?);
        }
        refuse_crowding(&switches, &ports)?;

        let subnets: Vec<_> =
            blueprint.networks.values().filter_map(|it| Some(it.subnet?.net)).collect();
        let uplink = match (switches.iter().find(|switch| switch.egress), egress) {
            (None, _) => None,
            (Some(_), Some(egress)) => Some(Uplink::new(egress, &subnets)?),
            (Some(Switch { name, .. }), None) => {
                return Err(Error::Unbuildable(format!(
                    "`{name}` was planned to reach the outside, but egress is off; plan it again"
                )));
            }
        };
        let instances = blueprint.instances.values();
        let nodes = instances.map(|it| (it.name.clone(), it.node.address.clone())).collect();
        Ok(Self { switches, ports, nodes, uplink, port_mtu: MAX_MTU })
    }

    pub(crate) fn numbering(&self) -> Numbering {
        let switches = self.switches.iter().map(|it| (it.id.clone(), it.number));
        switches.chain(self.ports.iter().map(|it| (it.link.clone(), it.number))).collect()
    }

    /// The switches that have a gateway, each with its address.
    pub(crate) fn routed(&self) -> impl Iterator<Item = (&Switch, IpNet)> {
        self.switches.iter().filter_map(|switch| Some((switch, switch.gateway?)))
    }

    pub(crate) fn has_domains(&self) -> bool {
        self.switches.iter().any(|switch| switch.domains.is_some())
    }

    /// The sets of all allowed domains, by name.
    pub(crate) fn domain_sets(&self) -> BTreeMap<String, &DomainSet> {
        let sets = self.switches.iter().flat_map(|switch| switch.domains.iter().flatten());
        sets.map(|set| (set.name(), set)).collect()
    }

    pub(crate) fn switch_of(&self, port: &Port) -> &Switch {
        &self.switches[port.switch]
    }

    pub(crate) fn port(&self, nic: &Nic) -> Option<&Port> {
        let port = self.ports.iter().find(|port| port.mac == nic.mac)?;
        let is_its = port.instance == nic.instance && self.switch_of(port).address == nic.network;
        if is_its { Some(port) } else { None }
    }

    /// The scenario's name for whatever the native name in `text` belongs to.
    pub(crate) fn owner(&self, text: &str) -> Option<String> {
        let switch = self.switches.iter().find(|switch| text.contains(&switch.id));
        let port = || self.ports.iter().find(|port| text.contains(&port.link));
        let node = || self.nodes.iter().find(|(_, node)| text.contains(&id(node)));
        (switch.map(|switch| switch.name.clone()))
            .or_else(|| port().map(|port| port.instance.to_string()))
            .or_else(|| node().map(|(instance, _)| instance.to_string()))
    }
}

impl Switch {
    fn new(network: &Network, numbers: &mut Numbers) -> Result<Self> {
        let id = id(&network.address);
        Ok(Self {
            address: network.address.clone(),
            name: plumbline_contracts::printable(&network.name),
            number: numbers.of(&id)?,
            id,
            gateway: network.platform_address(),
            egress: network.egress && network.subnet.is_some(),
            domains: DomainSet::all_of(network),
        })
    }

    pub(crate) fn bridge(&self) -> String {
        format!("b{}", self.id)
    }

    /// The end of the gateway's veth pair that has its addresses.
    pub(crate) fn gateway_link(&self) -> String {
        format!("g{}", self.id)
    }

    /// The end of the gateway's veth pair that is plugged into the bridge.
    pub(crate) fn gateway_port(&self) -> String {
        format!("u{}", self.id)
    }

    /// The same every time, so that what guests have cached stays true when a gateway is rebuilt.
    pub(crate) fn gateway_mac(&self) -> String {
        (0..5).fold("02".to_owned(), |mac, pair| format!("{mac}:{}", &self.id[pair * 2..][..2]))
    }

    /// Neighbour discovery needs a link-local address beside the gateway's own.
    pub(crate) fn gateway_addresses(&self) -> Vec<IpNet> {
        let link_local = IpNet::new_assert(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1).into(), 64);
        let needed = self.gateway.filter(|net| net.addr().is_ipv6()).map(|_| link_local);
        self.gateway.into_iter().chain(needed).collect()
    }
}

impl Port {
    fn new(nic: &Nic, switches: &[Switch], numbers: &mut Numbers) -> Result<Self> {
        let Nic { instance, network, mac, .. } = nic;
        let switch =
            switches.binary_search_by_key(&network, |switch| &switch.address).map_err(|_| {
                Error::Unbuildable(format!("`{instance}` is on {network}, which is not planned"))
            })?;
        let link = format!("p{}", mac.to_string().replace(':', ""));
        let number = numbers.of(&link)?;
        Ok(Self { instance: instance.clone(), switch, mac: *mac, number, link, view: None })
    }
}

/// What stands for a switch or a node in native names.
pub(crate) fn id(address: &Address) -> String {
    Digest::of(address.as_str()).hex()[..ID_DIGITS].to_owned()
}

pub(crate) fn is_port_name(name: &str) -> bool {
    let is_id = |id: &str| id.len() == ID_DIGITS && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.strip_prefix('p').is_some_and(is_id)
}

/// Chance will not give two parts one id, but an author who looks for such names could.
fn refuse_equal_ids(blueprint: &Blueprint) -> Result<()> {
    let nodes = blueprint.instances.values().map(|instance| &instance.node.address);
    let mut taken = BTreeMap::new();
    for address in blueprint.networks.keys().chain(nodes) {
        if let Some(other) = taken.insert(id(address), address).filter(|other| *other != address) {
            let message = format!("{other} and {address} would share a native name; rename one");
            return Err(Error::Unbuildable(message));
        }
    }
    Ok(())
}

fn refuse_crowding(switches: &[Switch], ports: &[Port]) -> Result<()> {
    let mut counts = vec![0; switches.len()];
    let mut macs = BTreeSet::new();
    for Port { switch, mac, .. } in ports {
        counts[*switch] += 1;
        if counts[*switch] > MAX_PORTS {
            let name = &switches[*switch].name;
            let message = format!("`{name}` has more than {MAX_PORTS} NICs; split it in two");
            return Err(Error::Unbuildable(message));
        }
        if !macs.insert(mac) {
            return Err(Error::Unbuildable(format!("two NICs have the address {mac}")));
        }
    }
    Ok(())
}

/// Gives each native name the number that it had, or else the lowest that nothing had.
struct Numbers {
    earlier: Numbering,
    free: Box<dyn Iterator<Item = u16>>,
}

impl Numbers {
    fn continuing(earlier: Numbering) -> Self {
        let taken: BTreeSet<u16> = earlier.values().copied().collect();
        let free = (1..=MAX_NUMBER).filter(move |number| !taken.contains(number));
        Self { earlier, free: Box::new(free) }
    }

    fn of(&mut self, name: &str) -> Result<u16> {
        self.earlier.get(name).copied().or_else(|| self.free.next()).ok_or_else(|| {
            Error::Unbuildable(format!("a range has at most {MAX_NUMBER} NICs and switches"))
        })
    }
}
