//! The ports of the host that lead to machines.

use std::net::SocketAddr;

use plumbline_contracts::extension::PublishedPort;
use plumbline_contracts::net::HostPort;

use super::{Blueprint, Instance};

/// One published port of one machine.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Publication<'a> {
    /// The machine.
    pub instance: &'a Instance,
    /// What its node asks for.
    pub port: PublishedPort,
    /// Where the host's port leads.
    pub target: SocketAddr,
}

impl Publication<'_> {
    /// The same for people, with `published` as the host's port.
    pub fn at(&self, published: Option<u16>) -> HostPort {
        let PublishedPort { target, protocol, .. } = self.port;
        HostPort { published, instance: self.instance.name.clone(), target, protocol }
    }
}

impl Blueprint {
    /// Its published ports, those with a fixed host port first.
    pub fn publications(&self) -> Vec<Publication<'_>> {
        let mut all = Vec::new();
        for instance in self.instances.values() {
            // Of several addresses it is one in IPv4, since many programs listen on no other.
            let served = instance.networked().nics.iter().filter(|nic| nic.resolver.is_some());
            let addresses = served.filter_map(|nic| nic.address);
            let Some(net) = addresses.min_by_key(|net| net.addr().is_ipv6()) else { continue };
            for &port in &instance.node.ports {
                all.push(Publication { instance, port, target: (net.addr(), port.target).into() });
            }
        }
        all.sort_by_key(|it| it.port.published.is_none());
        all
    }
}
