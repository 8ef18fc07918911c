//! The kernel's links, addresses and routes, over rtnetlink: an image need not have `ip`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::IpAddr;

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};

use crate::wire::Prefix;

// From <linux/netlink.h>, <linux/rtnetlink.h>, <linux/if_link.h> and <linux/if_addr.h>.
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const RTM_GETLINK: u16 = 18;
const RTM_SETLINK: u16 = 19;
const RTM_NEWADDR: u16 = 20;
const RTM_DELADDR: u16 = 21;
const RTM_GETADDR: u16 = 22;
const RTM_NEWROUTE: u16 = 24;
const RTM_DELROUTE: u16 = 25;
const RTM_GETROUTE: u16 = 26;
const NLM_F_REQUEST: u16 = 0x1;
const NLM_F_ACK: u16 = 0x4;
const NLM_F_DUMP: u16 = 0x300;
const NLM_F_CREATE: u16 = 0x400;
const IFLA_ADDRESS: u16 = 1;
const IFLA_IFNAME: u16 = 3;
const IFLA_PERM_ADDRESS: u16 = 54;
const IFA_ADDRESS: u16 = 1;
const IFA_LOCAL: u16 = 2;
const IFA_BROADCAST: u16 = 4;
const IFA_F_NODAD: u8 = 0x2;
const RTA_DST: u16 = 1;
const RTA_OIF: u16 = 4;
const RTA_GATEWAY: u16 = 5;
const RT_TABLE_MAIN: u8 = 254;
const RTPROT_STATIC: u8 = 4;
const RTN_UNICAST: u8 = 1;
const IFF_UP: u32 = 0x1;
const IFF_LOOPBACK: u32 = 0x8;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;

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

pub(crate) struct Netlink(File);

impl Netlink {
    pub(crate) fn open() -> io::Result<Self> {
        let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
        Ok(Self(socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?.into()))
    }

    pub(crate) fn links(&self) -> io::Result<Vec<Link>> {
        self.dump::<16, _>(RTM_GETLINK, |header, attributes| {
            let mac = |kind| attribute(attributes, kind)?.try_into().ok();
            let name = attribute(attributes, IFLA_IFNAME)?.strip_suffix(b"\0")?;
            let flags = number(&header[8..])?;
            Some(Link {
                index: number(&header[4..])?,
                name: String::from_utf8_lossy(name).into_owned(),
                mac: mac(IFLA_ADDRESS),
                permanent_mac: mac(IFLA_PERM_ADDRESS),
                up: flags & IFF_UP != 0,
                loopback: flags & IFF_LOOPBACK != 0,
            })
        })
    }

    /// Every address but the IPv6 link-local ones, which the kernel gives out by itself.
    pub(crate) fn addresses(&self) -> io::Result<Vec<Address>> {
        self.dump::<8, _>(RTM_GETADDR, |header, attributes| {
            let local = attribute(attributes, IFA_LOCAL);
            let address = ip(local.or_else(|| attribute(attributes, IFA_ADDRESS))?)?;
            if matches!(address, IpAddr::V6(address) if address.is_unicast_link_local()) {
                return None;
            }
            let prefix = Prefix { address, length: header[1] };
            Some(Address { link: number(&header[4..])?, prefix })
        })
    }

    pub(crate) fn routes(&self) -> io::Result<Vec<Route>> {
        self.dump::<12, _>(RTM_GETROUTE, |header, attributes| {
            let via = ip(attribute(attributes, RTA_GATEWAY)?)?;
            let to = match attribute(attributes, RTA_DST) {
                Some(bytes) => Prefix { address: ip(bytes)?, length: header[1] },
                None => Prefix::everything_like(via),
            };
            let link = number(attribute(attributes, RTA_OIF)?)?;
            (header[4] == RT_TABLE_MAIN).then_some(Route { link, to, via })
        })
    }

    pub(crate) fn bring_up(&self, link: u32, mac: Option<[u8; 6]>) -> io::Result<()> {
        let mut body = [0, link, IFF_UP, IFF_UP].map(u32::to_ne_bytes).concat();
        if let Some(mac) = mac {
            push_attribute(&mut body, IFLA_ADDRESS, &mac);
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
        self.request(RTM_NEWROUTE, NLM_F_ACK | NLM_F_CREATE, &route.encode(RTPROT_STATIC)).map(drop)
    }

    pub(crate) fn remove_route(&self, route: Route) -> io::Result<()> {
        // Protocol 0 matches a route whoever made it.
        self.request(RTM_DELROUTE, NLM_F_ACK, &route.encode(0)).map(drop)
    }

    fn dump<const HEADER: usize, T>(
        &self,
        kind: u16,
        parse: impl Fn(&[u8; HEADER], &[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let messages = self.request(kind, NLM_F_DUMP, &[0; HEADER])?;
        let parts = messages.iter().filter_map(|message| message.split_first_chunk());
        Ok(parts.filter_map(|(header, attributes)| parse(header, attributes)).collect())
    }

    /// Sends one message and returns the bodies of its answers.
    fn request(&self, kind: u16, flags: u16, body: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let length = u32::try_from(16 + body.len()).map_err(io::Error::other)?.to_ne_bytes();
        let (kind, flags) = (kind.to_ne_bytes(), (flags | NLM_F_REQUEST).to_ne_bytes());
        (&self.0).write_all(&[&length[..], &kind, &flags, &[0; 8], body].concat())?;
        let (mut answers, mut buffer) = (Vec::new(), vec![0; 32 * 1024]);
        loop {
            let count = (&self.0).read(&mut buffer)?;
            let mut rest = &buffer[..count];
            while let Some(length) = number(rest).map(|length| length as usize) {
                let body = rest.get(16..length).ok_or(io::ErrorKind::InvalidData)?;
                if matches!(u16::from_ne_bytes([rest[4], rest[5]]), NLMSG_ERROR | NLMSG_DONE) {
                    return match number(body).unwrap_or(0).cast_signed() {
                        0 => Ok(answers),
                        code => Err(io::Error::from_raw_os_error(-code)),
                    };
                }
                answers.push(body.to_vec());
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

impl Address {
    fn encode(self) -> Vec<u8> {
        let (family, bytes) = encode_ip(self.prefix.address);
        // Addresses are planned to be unique, and one that is being checked cannot be used yet.
        let mut body = vec![family, self.prefix.length, IFA_F_NODAD, 0];
        body.extend(self.link.to_ne_bytes());
        push_attribute(&mut body, IFA_LOCAL, &bytes);
        push_attribute(&mut body, IFA_ADDRESS, &bytes);
        if let (IpAddr::V4(address), length @ ..31) = (self.prefix.address, self.prefix.length) {
            let broadcast = address.to_bits() | u32::MAX >> length;
            push_attribute(&mut body, IFA_BROADCAST, &broadcast.to_be_bytes());
        }
        body
    }
}

impl Route {
    fn encode(self, protocol: u8) -> Vec<u8> {
        let (family, to) = encode_ip(self.to.address);
        let mut body = vec![family, self.to.length, 0, 0, RT_TABLE_MAIN, protocol, 0, RTN_UNICAST];
        body.extend([0; 4]);
        push_attribute(&mut body, RTA_DST, &to);
        push_attribute(&mut body, RTA_GATEWAY, &encode_ip(self.via).1);
        push_attribute(&mut body, RTA_OIF, &self.link.to_ne_bytes());
        body
    }
}

fn push_attribute(body: &mut Vec<u8>, kind: u16, value: &[u8]) {
    body.extend(u16::try_from(4 + value.len()).unwrap_or(u16::MAX).to_ne_bytes());
    body.extend(kind.to_ne_bytes());
    body.extend(value);
    body.resize(body.len().next_multiple_of(4), 0);
}

fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([c, d]) == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}

fn ip(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

fn encode_ip(address: IpAddr) -> (u8, Vec<u8>) {
    match address {
        IpAddr::V4(address) => (AF_INET, address.octets().into()),
        IpAddr::V6(address) => (AF_INET6, address.octets().into()),
    }
}
