//! The kernel's links, addresses, routes and rules, over rtnetlink: an image need not have `ip`.

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use netlink_packet_core::{
    DecodeError, DefaultNla, DoneBuffer, Emitable, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP,
    NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkHeader, NlasIterator, Parseable,
};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{LinkFlags, LinkHeader};
use netlink_packet_route::neighbour::{NeighbourAttribute, NeighbourMessage};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_ROUTE;
use nix::libc::{
    EOPNOTSUPP, IFA_ADDRESS, IFA_LOCAL, IFLA_ADDRESS, IFLA_IFNAME, IFLA_MTU, IFLA_PERM_ADDRESS,
    RTA_DST, RTA_GATEWAY, RTA_OIF, RTA_TABLE, RTM_DELADDR, RTM_DELNEIGH, RTM_DELROUTE, RTM_DELRULE,
    RTM_GETADDR, RTM_GETLINK, RTM_GETROUTE, RTM_GETRULE, RTM_NEWADDR, RTM_NEWROUTE, RTM_NEWRULE,
    RTM_SETLINK,
};

use crate::wire::Prefix;

pub(crate) const MAIN_TABLE: u32 = RouteHeader::RT_TABLE_MAIN as u32;
/// Ahead of the rule for the main table, and behind those that `ip rule add` makes.
const RULE_PRIORITY: u32 = 32_000;
const FRA_SRC: u16 = 2;
const FRA_TABLE: u16 = 15;

pub(crate) struct Link {
    pub(crate) index: u32,
    pub(crate) name: String,
    pub(crate) mac: Option<[u8; 6]>,
    /// The address that the hardware came with.
    pub(crate) permanent_mac: Option<[u8; 6]>,
    pub(crate) mtu: Option<u32>,
    pub(crate) up: bool,
    pub(crate) loopback: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) link: u32,
    pub(crate) prefix: Prefix,
}

/// A route that leaves by one link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) link: u32,
    pub(crate) to: Prefix,
    pub(crate) via: Option<IpAddr>,
    pub(crate) table: u32,
}

/// A rule by which packets from one address try a table of their own first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rule {
    pub(crate) from: IpAddr,
    pub(crate) table: u32,
}

pub(crate) struct Netlink(Socket);

impl Netlink {
    pub(crate) fn open() -> io::Result<Self> {
        Socket::new(NETLINK_ROUTE).map(Self)
    }

    pub(crate) fn links(&self) -> io::Result<Vec<Link>> {
        let answers = self.request(RTM_GETLINK, NLM_F_DUMP, &bytes(&LinkHeader::default()))?;
        answers.iter().map(|answer| Link::parse(answer).map_err(io::Error::other)).collect()
    }

    /// Every address but the IPv6 link-local ones, which the kernel gives out by itself.
    pub(crate) fn addresses(&self) -> io::Result<Vec<Address>> {
        let messages = self.dump(RTM_GETADDR, &[IFA_LOCAL, IFA_ADDRESS])?;
        Ok(messages.iter().filter_map(Address::of).collect())
    }

    /// Every route but those that a routing daemon has learnt, which are that daemon's affair.
    pub(crate) fn routes(&self) -> io::Result<Vec<Route>> {
        let messages = self.dump(RTM_GETROUTE, &[RTA_OIF, RTA_DST, RTA_GATEWAY, RTA_TABLE])?;
        Ok(messages.iter().filter(|it| !is_learnt(it)).filter_map(Route::of).collect())
    }

    pub(crate) fn rules(&self) -> io::Result<Vec<Rule>> {
        match self.dump(RTM_GETRULE, &[FRA_SRC, FRA_TABLE]) {
            // A kernel may be built without rules.
            Err(error) if error.raw_os_error() == Some(EOPNOTSUPP) => Ok(Vec::new()),
            messages => Ok(messages?.iter().filter_map(Rule::of).collect()),
        }
    }

    pub(crate) fn add_rule(&self, rule: Rule) -> io::Result<()> {
        let mut message = rule.message();
        // systemd-networkd removes every rule that is neither its own nor the kernel's.
        let protocol = RuleAttribute::Protocol(RouteProtocol::Kernel);
        message.attributes.extend([RuleAttribute::Priority(RULE_PRIORITY), protocol]);
        self.request(RTM_NEWRULE, NLM_F_ACK | NLM_F_CREATE, &bytes(&message)).map(drop)
    }

    pub(crate) fn remove_rule(&self, rule: Rule) -> io::Result<()> {
        self.request(RTM_DELRULE, NLM_F_ACK, &bytes(&rule.message())).map(drop)
    }

    pub(crate) fn set_mtu(&self, link: u32, mtu: u32) -> io::Result<()> {
        let mut body = bytes(&LinkHeader { index: link, ..LinkHeader::default() });
        body.extend(bytes(&DefaultNla::new(IFLA_MTU, mtu.to_ne_bytes().into())));
        self.request(RTM_SETLINK, NLM_F_ACK, &body).map(drop)
    }

    pub(crate) fn bring_up(&self, link: u32, mac: Option<[u8; 6]>) -> io::Result<()> {
        let mut body = bytes(&LinkHeader {
            index: link,
            flags: LinkFlags::Up,
            change_mask: LinkFlags::Up,
            ..LinkHeader::default()
        });
        if let Some(mac) = mac {
            body.extend(bytes(&DefaultNla::new(IFLA_ADDRESS, mac.into())));
        }
        self.request(RTM_SETLINK, NLM_F_ACK, &body).map(drop)
    }

    pub(crate) fn add_address(&self, address: Address) -> io::Result<()> {
        self.request(RTM_NEWADDR, NLM_F_ACK | NLM_F_CREATE, &address.encode()).map(drop)
    }

    pub(crate) fn remove_address(&self, address: Address) -> io::Result<()> {
        self.request(RTM_DELADDR, NLM_F_ACK, &address.encode()).map(drop)
    }

    pub(crate) fn add_route(&self, route: Route) -> io::Result<()> {
        let body = route.encode(RouteProtocol::Static);
        self.request(RTM_NEWROUTE, NLM_F_ACK | NLM_F_CREATE, &body).map(drop)
    }

    pub(crate) fn remove_route(&self, route: Route) -> io::Result<()> {
        // With no protocol it matches a route whoever made it.
        self.request(RTM_DELROUTE, NLM_F_ACK, &route.encode(RouteProtocol::Unspec)).map(drop)
    }

    /// Has the kernel ask again which hardware address `address` has.
    pub(crate) fn forget_neighbour(&self, link: u32, address: IpAddr) -> io::Result<()> {
        let mut message = NeighbourMessage::default();
        message.header.family = family(address);
        message.header.ifindex = link;
        message.attributes.push(NeighbourAttribute::Destination(address.into()));
        match self.request(RTM_DELNEIGH, NLM_F_ACK, &bytes(&message)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            answer => answer.map(drop),
        }
    }

    /// Reads only the `wanted` attributes, since the others may hold anything, such as a label that is not UTF-8.
    fn dump<M>(&self, kind: u16, wanted: &[u16]) -> io::Result<Vec<M>>
    where
        M: Default + Emitable + Parseable<[u8]>,
    {
        let header = bytes(&M::default());
        let read = |answer: &Vec<u8>| {
            let (head, attributes) = answer.split_at_checked(header.len())?;
            let mut body = head.to_vec();
            for it in NlasIterator::new(attributes).flatten() {
                if wanted.contains(&it.kind()) {
                    body.extend(bytes(&DefaultNla::new(it.kind(), it.value().to_vec())));
                }
            }
            // What cannot be read even so is of another family than IP.
            M::parse(&body).ok()
        };
        Ok(self.request(kind, NLM_F_DUMP, &header)?.iter().filter_map(read).collect())
    }

    /// Sends one message and returns the bodies of its answers.
    fn request(&self, kind: u16, flags: u16, body: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let mut header = NetlinkHeader::default();
        header.length =
            u32::try_from(header.buffer_len() + body.len()).map_err(io::Error::other)?;
        header.message_type = kind;
        header.flags = flags | NLM_F_REQUEST;
        self.0.send(&[&bytes(&header), body].concat(), 0)?;
        let mut answers = Vec::new();
        loop {
            let (datagram, _) = self.0.recv_from_full()?;
            let mut rest = &datagram[..];
            while !rest.is_empty() {
                let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
                if matches!(message.message_type(), NLMSG_ERROR | NLMSG_DONE) {
                    // Both begin with an error number, which is 0 for success.
                    let end = DoneBuffer::new_checked(message.payload());
                    return match end.map_err(io::Error::other)?.code() {
                        0 => Ok(answers),
                        code => Err(io::Error::from_raw_os_error(-code)),
                    };
                }
                answers.push(message.payload().to_vec());
                let length = (message.length() as usize).next_multiple_of(4);
                rest = rest.get(length..).unwrap_or_default();
            }
        }
    }
}

impl Link {
    /// `LinkMessage` would fail on any attribute that it cannot read, and a guest may have any kernel and any kind of link.
    fn parse(answer: &[u8]) -> Result<Self, DecodeError> {
        let header = LinkHeader::parse(answer)?;
        let mut link = Self {
            index: header.index,
            name: String::new(),
            mac: None,
            permanent_mac: None,
            mtu: None,
            up: header.flags.contains(LinkFlags::Up),
            loopback: header.flags.contains(LinkFlags::Loopback),
        };
        for attribute in NlasIterator::new(&answer[header.buffer_len()..]) {
            let attribute = attribute?;
            let value = attribute.value();
            match attribute.kind() {
                IFLA_IFNAME => {
                    link.name = String::from_utf8_lossy(value).trim_end_matches('\0').to_owned();
                }
                IFLA_ADDRESS => link.mac = value.try_into().ok(),
                IFLA_MTU => link.mtu = value.try_into().ok().map(u32::from_ne_bytes),
                IFLA_PERM_ADDRESS => link.permanent_mac = value.try_into().ok(),
                _ => {}
            }
        }
        Ok(link)
    }
}

impl Address {
    fn of(message: &AddressMessage) -> Option<Self> {
        let mut found = None;
        for attribute in &message.attributes {
            match attribute {
                AddressAttribute::Local(local) => found = Some(*local),
                // Beside a local address, this one is the far end of a point-to-point link.
                AddressAttribute::Address(address) => found = found.or(Some(*address)),
                _ => {}
            }
        }
        let address = found?;
        if matches!(address, IpAddr::V6(address) if address.is_unicast_link_local()) {
            return None;
        }
        let prefix = Prefix { address, length: message.header.prefix_len };
        Some(Self { link: message.header.index, prefix })
    }

    fn encode(self) -> Vec<u8> {
        let Prefix { address, length } = self.prefix;
        let mut message = AddressMessage::default();
        message.header.family = family(address);
        message.header.prefix_len = length;
        // Addresses are planned to be unique, and one that is being checked cannot be used yet.
        message.header.flags = AddressHeaderFlags::Nodad;
        message.header.index = self.link;
        message.attributes =
            vec![AddressAttribute::Local(address), AddressAttribute::Address(address)];
        if let IpAddr::V4(address) = address
            && length < 31
        {
            let broadcast = Ipv4Addr::from_bits(address.to_bits() | u32::MAX >> length);
            message.attributes.push(AddressAttribute::Broadcast(broadcast));
        }
        bytes(&message)
    }
}

impl Route {
    fn of(message: &RouteMessage) -> Option<Self> {
        let mut table = message.header.table.into();
        let mut link = None;
        let mut destination = None;
        let mut via = None;
        for attribute in &message.attributes {
            match attribute {
                RouteAttribute::Oif(index) => link = Some(*index),
                RouteAttribute::Destination(address) => destination = Some(ip(address)?),
                RouteAttribute::Gateway(address) => via = ip(address),
                RouteAttribute::Table(number) => table = *number,
                _ => {}
            }
        }
        let to = match destination {
            Some(address) => Prefix { address, length: message.header.destination_prefix_length },
            None => Prefix::everything_like(via?),
        };
        Some(Self { link: link?, to, via, table })
    }

    fn encode(self, protocol: RouteProtocol) -> Vec<u8> {
        let mut message = RouteMessage::default();
        message.header.address_family = family(self.to.address);
        message.header.destination_prefix_length = self.to.length;
        if self.via.is_none() {
            message.header.scope = RouteScope::Link;
        }
        message.header.protocol = protocol;
        message.header.kind = RouteType::Unicast;
        message.attributes = vec![
            RouteAttribute::Destination(self.to.address.into()),
            RouteAttribute::Oif(self.link),
            RouteAttribute::Table(self.table),
        ];
        message.attributes.extend(self.via.map(|via| RouteAttribute::Gateway(via.into())));
        bytes(&message)
    }
}

impl Rule {
    fn of(message: &RuleMessage) -> Option<Self> {
        let mut from = None;
        let mut table = None;
        for attribute in &message.attributes {
            match attribute {
                RuleAttribute::Source(address) => from = Some(*address),
                RuleAttribute::Table(number) => table = Some(*number),
                _ => {}
            }
        }
        Some(Self { from: from?, table: table? })
    }

    fn message(self) -> RuleMessage {
        let mut message = RuleMessage::default();
        message.header.family = family(self.from);
        message.header.src_len = if self.from.is_ipv4() { 32 } else { 128 };
        message.header.action = RuleAction::ToTable;
        message.attributes =
            vec![RuleAttribute::Source(self.from), RuleAttribute::Table(self.table)];
        message
    }
}

/// By the protocols of <linux/rtnetlink.h>: GateD, Zebra, BIRD, XORP, Babel, and those that FRR uses.
fn is_learnt(route: &RouteMessage) -> bool {
    matches!(u8::from(route.header.protocol), 8 | 11 | 12 | 14 | 42 | 186..=198)
}

fn bytes(part: &impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; part.buffer_len()];
    part.emit(&mut bytes);
    bytes
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(address) => Some(address.into()),
        RouteAddress::Inet6(address) => Some(address.into()),
        _ => None,
    }
}

fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}
