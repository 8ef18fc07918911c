//! The kernel's links, addresses and routes, over rtnetlink: an image need not have `ip`.

use std::io;
use std::net::{IpAddr, Ipv4Addr};

use netlink_packet_core::{
    DecodeError, DefaultNla, DoneBuffer, Emitable, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP,
    NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkHeader, NlasIterator, Parseable,
};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{LinkFlags, LinkHeader};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteType,
};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_ROUTE;
use nix::libc::{
    IFA_ADDRESS, IFA_LOCAL, IFLA_ADDRESS, IFLA_IFNAME, IFLA_PERM_ADDRESS, RTA_DST, RTA_GATEWAY,
    RTA_OIF, RTM_DELADDR, RTM_DELROUTE, RTM_GETADDR, RTM_GETLINK, RTM_GETROUTE, RTM_NEWADDR,
    RTM_NEWROUTE, RTM_SETLINK,
};

use crate::wire::Prefix;

pub(crate) struct Link {
    pub(crate) index: u32,
    pub(crate) name: String,
    pub(crate) mac: Option<[u8; 6]>,
    /// The address that the hardware came with.
    pub(crate) permanent_mac: Option<[u8; 6]>,
    pub(crate) up: bool,
    pub(crate) loopback: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) link: u32,
    pub(crate) prefix: Prefix,
}

/// A route of the main table that goes through a gateway.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) link: u32,
    pub(crate) to: Prefix,
    pub(crate) via: IpAddr,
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

    pub(crate) fn routes(&self) -> io::Result<Vec<Route>> {
        let messages = self.dump(RTM_GETROUTE, &[RTA_OIF, RTA_DST, RTA_GATEWAY])?;
        Ok(messages.iter().filter_map(Route::of).collect())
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
        if message.header.table != RouteHeader::RT_TABLE_MAIN {
            return None;
        }
        let mut link = None;
        let mut destination = None;
        let mut via = None;
        for attribute in &message.attributes {
            match attribute {
                RouteAttribute::Oif(index) => link = Some(*index),
                RouteAttribute::Destination(address) => destination = Some(ip(address)?),
                RouteAttribute::Gateway(address) => via = ip(address),
                _ => {}
            }
        }
        let via = via?;
        let to = match destination {
            Some(address) => Prefix { address, length: message.header.destination_prefix_length },
            None => Prefix::everything_like(via),
        };
        Some(Self { link: link?, to, via })
    }

    fn encode(self, protocol: RouteProtocol) -> Vec<u8> {
        let mut message = RouteMessage::default();
        message.header.address_family = family(self.to.address);
        message.header.destination_prefix_length = self.to.length;
        message.header.table = RouteHeader::RT_TABLE_MAIN;
        message.header.protocol = protocol;
        message.header.kind = RouteType::Unicast;
        message.attributes = vec![
            RouteAttribute::Destination(self.to.address.into()),
            RouteAttribute::Gateway(self.via.into()),
            RouteAttribute::Oif(self.link),
        ];
        bytes(&message)
    }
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
