//! What may leave the range, and the connections that prove a limit to domains.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use plumbline_contracts::extension::DomainPattern;
use plumbline_contracts::net::{Direction, Protocol, RuleAction};

use super::{Stop, looks};
use crate::{Blueprint, Expectation, Instance, Network, Nic, Node, Probe, Rule};

/// Addresses that are set aside for documentation: egress without a limit lets them pass, and nobody has them.
const UNLISTED: [IpAddr; 5] = [
    IpAddr::V4(Ipv4Addr::new(198, 51, 100, 249)),
    IpAddr::V4(Ipv4Addr::new(203, 0, 113, 249)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 2, 249)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0xffff, 0, 0, 0, 0x249)),
    IpAddr::V6(Ipv6Addr::new(0x3fff, 0xfff, 0xffff, 0xffff, 0, 0, 0, 0x249)),
];
const HTTPS: u16 = 443;

impl Network {
    /// The domains that its way out is limited to, if it has a way out and a limit.
    pub fn allowed_domains(&self) -> Option<&[DomainPattern]> {
        if self.egress { self.domains.as_deref() } else { None }
    }

    /// The name of the counter that moves when a packet is refused because no allowed domain has its address.
    pub fn unlisted_counter(&self) -> String {
        Stop::Unlisted(&self.address).counter()
    }

    /// Whether it has a way out, and its rules and those of `node` let such a packet take it.
    pub fn lets_out(&self, node: &Node, protocol: Protocol, port: u16) -> bool {
        let matches = |rule: &&Rule| {
            looks(rule, Direction::Out)
                && rule.from.as_ref().is_none_or(|from| *from == self.address)
                && rule.to.is_none()
                && (rule.protocol == Protocol::Any || rule.protocol == protocol)
                && (rule.ports.is_empty() || rule.ports.contains(&port))
        };
        let passes = |rules: &[Rule]| {
            rules.iter().find(matches).is_none_or(|rule| rule.action == RuleAction::Allow)
        };
        self.egress && passes(&node.rules) && passes(&self.rules)
    }
}

impl Probe {
    /// Whether its target is outside the range, where nothing is made to listen.
    pub fn is_outbound(&self) -> bool {
        self.from == self.to
    }
}

impl Blueprint {
    /// For each switch that is limited to domains, a connection that only this limit stops.
    pub(super) fn outbound_probes(&self) -> Vec<Probe> {
        let mut found = BTreeMap::new();
        let mut instances: Vec<_> = self.instances.values().collect();
        // Such a machine may have taken another default route.
        instances.sort_by_key(|instance| instance.manages_its_network || instance.is_router);
        for instance in instances {
            for nic in &instance.nics {
                if !found.contains_key(&nic.network) {
                    found.extend(self.outbound_probe(instance, nic).map(|it| (&nic.network, it)));
                }
            }
        }
        found.into_values().collect()
    }

    fn outbound_probe(&self, instance: &Instance, nic: &Nic) -> Option<Probe> {
        let network = &self.networks[&nic.network];
        network.allowed_domains()?;
        let gateway = nic.gateway?;
        if !instance.default_routes().contains(&gateway) {
            return None;
        }
        let subnets = || self.networks.values().filter_map(|network| network.subnet);
        let target = UNLISTED.into_iter().find(|target| {
            target.is_ipv4() == gateway.is_ipv4() && !subnets().any(|it| it.net.contains(target))
        })?;
        let node = &instance.node;
        let named = node.rules.iter().chain(&network.rules).flat_map(|rule| &rule.ports);
        let mut ports = [HTTPS].into_iter().chain(named.copied());
        let port = ports.find(|port| network.lets_out(node, Protocol::Tcp, *port))?;
        Some(Probe {
            id: format!(
                "{} to an address of no allowed domain ({target}) tcp/{port}",
                instance.name
            ),
            address: network.address.clone(),
            from: instance.name.clone(),
            to: instance.name.clone(),
            target,
            protocol: Protocol::Tcp,
            port,
            via: None,
            expect: Expectation::Denied(network.unlisted_counter()),
            needs_routes: false,
            needs_learnt_routes: false,
            routers: Vec::new(),
        })
    }
}
