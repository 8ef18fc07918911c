//! Links, addresses and routes, as the kernel reports them through `ip -json`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::programs::IP;

/// The calling thread's network namespace.
pub(crate) struct Kernel {
    pub(crate) links: Vec<Link>,
    pub(crate) routes: Vec<Route>,
}

#[derive(Deserialize)]
pub(crate) struct Link {
    #[serde(rename = "ifname")]
    pub(crate) name: String,
    flags: Vec<String>,
    pub(crate) mtu: u32,
    pub(crate) master: Option<String>,
    /// The other end of a veth pair, if it is in the same namespace.
    #[serde(rename = "link")]
    pub(crate) peer: Option<String>,
    #[serde(rename = "address")]
    pub(crate) mac: Option<String>,
    #[serde(default)]
    linkinfo: LinkInfo,
    #[serde(default)]
    addr_info: Vec<AddressInfo>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LinkInfo {
    info_kind: String,
    info_data: serde_json::Value,
    info_slave_data: serde_json::Value,
}

#[derive(Deserialize)]
struct AddressInfo {
    local: Option<IpAddr>,
    prefixlen: Option<u8>,
}

#[derive(Deserialize)]
pub(crate) struct Route {
    #[serde(rename = "type")]
    pub(crate) kind: String,
    dst: String,
    pub(crate) table: String,
    #[serde(default)]
    pub(crate) protocol: String,
    pub(crate) dev: Option<String>,
    pub(crate) gateway: Option<IpAddr>,
    /// Only IPv6 routes have one.
    pref: Option<serde_json::Value>,
}

impl Kernel {
    pub(crate) fn read() -> Result<Self> {
        let script = "address show\nroute show table all\n";
        let report = IP.run("list links", &["-json", "-details", "-batch", "-"], script)?;
        let mut reports = serde_json::Deserializer::from_slice(&report);
        let unreadable = |source| Error::Unreadable { what: "what `ip` reported".into(), source };
        let links = Vec::deserialize(&mut reports).map_err(unreadable)?;
        let routes = Vec::deserialize(&mut reports).map_err(unreadable)?;
        Ok(Self { links, routes })
    }

    pub(crate) fn link(&self, name: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.name == name)
    }
}

impl Link {
    pub(crate) fn kind(&self) -> &str {
        &self.linkinfo.info_kind
    }

    pub(crate) fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|found| found == flag)
    }

    pub(crate) fn is_up(&self) -> bool {
        self.has_flag("UP")
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpNet> {
        self.addr_info.iter().filter_map(|info| IpNet::new(info.local?, info.prefixlen?).ok())
    }

    /// Whether a tap belongs to a user.
    pub(crate) fn has_owner(&self) -> bool {
        !self.linkinfo.info_data["user"].is_null()
    }

    /// Whether a bridge has the named option switched on.
    pub(crate) fn has_option(&self, option: &str) -> bool {
        self.linkinfo.info_data[option].as_u64().is_some_and(|value| value != 0)
    }

    /// Whether a bridge port was told to hold frames back.
    pub(crate) fn is_restricted(&self) -> bool {
        let port = &self.linkinfo.info_slave_data;
        let off = ["learning", "flood", "mcast_flood", "bcast_flood"];
        ["isolated", "locked", "hairpin"].iter().any(|flag| port[flag] == true)
            || off.iter().any(|flag| port[flag] == false)
    }
}

impl Route {
    pub(crate) fn destination(&self) -> Option<IpNet> {
        match (self.dst.as_str(), &self.pref) {
            ("default", None) => IpNet::new(Ipv4Addr::UNSPECIFIED.into(), 0).ok(),
            ("default", Some(_)) => IpNet::new(Ipv6Addr::UNSPECIFIED.into(), 0).ok(),
            (text, _) => parse_net(text),
        }
    }
}

/// Reads a prefix, or a bare address as a prefix of full length.
pub(crate) fn parse_net(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

pub(crate) fn is_link_local(net: &IpNet) -> bool {
    matches!(net.addr(), IpAddr::V6(address) if address.is_unicast_link_local())
}
