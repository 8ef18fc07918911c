//! The way out of a range, when the operator asks for one.
//!
//! slirp4netns turns the range's packets into ordinary sockets of the host, so
//! the host needs no interface, route or firewall rule. It would connect
//! anywhere; the ruleset decides what reaches it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};
use plumbline_contracts::Digest;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::kernel::parse_net;

/// How switches that are not `internal` reach the outside.
///
/// The default reaches public addresses only, and resolves names as the host does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Egress {
    /// Private networks that may be reached too. The host's own addresses and
    /// link-local ones stay closed even if they lie in one of these.
    pub private: Vec<IpNet>,
    /// The DNS servers to ask instead of the host's.
    pub resolvers: Vec<IpAddr>,
}

/// Closed whatever the configuration says.
const NEVER: [&str; 8] = [
    "0.0.0.0/8",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "224.0.0.0/3",
    // Loopback, and the forms that carry an IPv4 address inside an IPv6 one.
    "::/8",
    // slirp4netns stands for the host on this prefix.
    "fd00::/64",
    "fe80::/10",
    "ff00::/8",
];

/// Closed unless configured. For IPv6 this is everything but global unicast.
const PRIVATE: [&str; 9] = [
    "10.0.0.0/8",
    "100.64.0.0/10",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "::/3",
    "4000::/2",
    "8000::/1",
];

/// The network between the range and slirp4netns is the first of these that the range does not use.
const TRANSITS: [Ipv4Addr; 3] =
    [Ipv4Addr::new(192, 0, 0, 0), Ipv4Addr::new(198, 19, 255, 0), Ipv4Addr::new(100, 127, 255, 0)];

pub(crate) fn never() -> impl Iterator<Item = IpNet> {
    NEVER.into_iter().filter_map(parse_net)
}

pub(crate) fn private() -> impl Iterator<Item = IpNet> {
    PRIVATE.into_iter().filter_map(parse_net)
}

/// The link between a range and slirp4netns, whose own numbering it follows.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Uplink {
    pub(crate) transit: Ipv4Net,
    pub(crate) permitted: Vec<IpNet>,
    resolvers: Vec<IpAddr>,
}

impl Uplink {
    pub(crate) fn new(egress: &Egress, subnets: &[IpNet]) -> Result<Self> {
        if let Some(resolver) =
            egress.resolvers.iter().find(|it| never().any(|net| net.contains(*it)))
        {
            return Err(Error::Unbuildable(format!(
                "the resolver {resolver} is an address that egress never reaches; \
                 name no resolver to use the host's"
            )));
        }
        let is_free =
            |net: IpNet| !subnets.iter().any(|used| used.contains(&net) || net.contains(used));
        let candidates = TRANSITS.map(|address| Ipv4Net::new_assert(address, 24));
        let transit =
            candidates.into_iter().find(|net| is_free((*net).into())).ok_or_else(|| {
                let [first, second, third] = candidates;
                Error::Unbuildable(format!("egress needs {first}, {second} or {third} for itself"))
            })?;
        let permitted = egress.private.iter().map(IpNet::trunc).collect();
        Ok(Self { transit, permitted, resolvers: egress.resolvers.clone() })
    }

    fn host(&self, number: u32) -> IpAddr {
        Ipv4Addr::from_bits(self.transit.network().to_bits() + number).into()
    }

    pub(crate) fn addresses(&self) -> [IpNet; 3] {
        let unique = Ipv6Addr::new(0xfd70, 0x6c75, 0x6d62, 0, 0, 0, 0, 0x100);
        let link_local = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0x100);
        [(self.host(100), 24), (unique.into(), 128), (link_local.into(), 64)]
            .map(|(address, length)| IpNet::new_assert(address, length))
    }

    pub(crate) fn routers(&self) -> [IpAddr; 2] {
        [self.host(2), Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 2).into()]
    }

    /// What a running relay must have been started with.
    pub(crate) fn settings(&self) -> Digest {
        Digest::of(self.transit.to_string())
    }

    /// Without any configured, slirp4netns's stand-in for the host's resolver.
    pub(crate) fn resolvers(&self) -> Vec<IpAddr> {
        if self.resolvers.is_empty() { vec![self.host(3)] } else { self.resolvers.clone() }
    }
}
