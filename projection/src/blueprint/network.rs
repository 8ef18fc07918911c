//! Switches, their rules, and the connections that prove them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use plumbline_contracts::extension::DomainPattern;
use plumbline_contracts::net::{Direction, Protocol, RuleAction};
use plumbline_contracts::{Address, InstanceName};

/// The MTU of every gateway, and the one that every NIC starts with.
pub const MTU: u32 = 1500;
/// The largest MTU that a switch carries between neighbours.
pub const MAX_MTU: u32 = 65_000;

/// One switch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Network {
    /// Its resource.
    pub address: Address,
    /// Its name in the scenario.
    pub name: String,
    /// Its addresses. Without them it is plain layer 2.
    pub subnet: Option<Subnet>,
    /// Whether it has a way out: it is not `internal`, and the operator asked for one.
    pub egress: bool,
    /// The only domains that such a way out leads to.
    pub domains: Option<Vec<DomainPattern>>,
    /// The switches that a link opens it to, whichever end declared the link.
    pub links: BTreeSet<Address>,
    /// Its rules, in order.
    pub rules: Vec<Rule>,
    /// The node that holds its gateway's address. The platform then routes nothing from it or to it.
    pub gateway_node: Option<Address>,
    /// Where the platform answers DHCP and DNS: at the gateway, or at a free address if that is a node.
    pub resolver: Option<IpAddr>,
    /// The [routers](crate::Instance::is_router) on it, by their addresses there.
    pub routers: BTreeMap<IpAddr, InstanceName>,
}

impl Network {
    /// The address that the platform itself has on it, with the length of its subnet.
    pub fn platform_address(&self) -> Option<IpNet> {
        Some(self.subnet?.interface(self.resolver?))
    }

    /// Its gateway, unless that is a node.
    pub fn platform_gateway(&self) -> Option<IpAddr> {
        if self.gateway_node.is_some() { None } else { Some(self.subnet?.gateway) }
    }
}

/// A switch's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet {
    /// The network, without host bits.
    pub net: IpNet,
    /// The gateway.
    pub gateway: IpAddr,
}

impl Subnet {
    /// `address` with this subnet's prefix length.
    pub fn interface(&self, address: IpAddr) -> IpNet {
        IpNet::new(address, self.net.prefix_len()).unwrap_or_else(|_| address.into())
    }
}

/// One rule of a switch or a node. In each list the first match decides.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rule {
    /// Its name in the scenario, which may be empty and may be any text.
    pub name: String,
    /// Which way it looks.
    pub direction: Direction,
    /// The switch that a packet must come from.
    pub from: Option<Address>,
    /// The switch that a packet must go to.
    pub to: Option<Address>,
    /// The protocol that it matches.
    pub protocol: Protocol,
    /// The destination ports that it matches; all, when empty. Only TCP and UDP rules have any.
    pub ports: BTreeSet<u16>,
    /// What it does.
    pub action: RuleAction,
}

/// A connection that a guest is to try.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Probe {
    /// Unique within the blueprint, and fit to show: who tries to reach what.
    pub id: String,
    /// The switch or node whose rule or boundary it proves.
    pub address: Address,
    /// Who tries.
    pub from: InstanceName,
    /// Who listens. It is `from` if the probe [is outbound](Self::is_outbound).
    pub to: InstanceName,
    /// At which of its addresses.
    pub target: IpAddr,
    /// TCP, UDP or ICMP.
    pub protocol: Protocol,
    /// The port; 0 for ICMP.
    pub port: u16,
    /// The neighbour that the sender hands its packets to, whatever its routes say. Only UDP in IPv4 has one.
    pub via: Option<IpAddr>,
    /// What must happen.
    pub expect: Expectation,
    /// Whether it depends on the [`routes`](crate::Instance::routes) of either end.
    pub needs_routes: bool,
    /// Whether it depends on routes that routers may learn, and the plan does not have. Silence then proves nothing.
    pub needs_learnt_routes: bool,
    /// The routers on its planned way.
    pub routers: Vec<InstanceName>,
}

impl Probe {
    /// The counter that must move, if it is to be denied.
    pub fn counter(&self) -> Option<&str> {
        match &self.expect {
            Expectation::Pass => None,
            Expectation::Denied(counter) => Some(counter),
        }
    }
}

/// What a probe must find.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expectation {
    /// It gets through.
    Pass,
    /// It does not, although something listens, and the counter of this name moves.
    Denied(String),
}
