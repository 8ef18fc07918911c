//! The kernel's table of tracked connections in the calling thread's namespace, over nfnetlink.

use std::fs::File;
use std::io::{self, Read, Write};

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};

// From <linux/netlink.h> and <linux/netfilter/{nfnetlink_conntrack,nf_conntrack_common,nf_conntrack_tcp}.h>.
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const NLM_F_REQUEST: u16 = 0x1;
const NLM_F_ACK: u16 = 0x4;
const NLM_F_DUMP: u16 = 0x300;
const NLM_F_CREATE: u16 = 0x400;
const NLA_TYPE_MASK: u16 = 0x3fff;
const CT_NEW: u16 = 0x100;
const CT_GET: u16 = 0x101;
const CT_DELETE: u16 = 0x102;
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_REPLY: u16 = 2;
const CTA_STATUS: u16 = 3;
const CTA_PROTOINFO: u16 = 4;
const CTA_TIMEOUT: u16 = 7;
const CTA_MARK: u16 = 8;
const CTA_ZONE: u16 = 18;
const CTA_PROTOINFO_TCP: u16 = 1;
const CTA_PROTOINFO_TCP_FLAGS: [u16; 2] = [4, 5];
const IP_CT_TCP_FLAG_BE_LIBERAL: u8 = 0x8;
const IPS_EXPECTED: u32 = 0x1;
const IPS_NAT_MASK: u32 = 0x30;
const IPS_DYING: u32 = 0x200;

/// A message's own header, and netfilter's: the address family, a version and an unused id.
const HEADER: usize = 16;
const ANY_FAMILY: [u8; 4] = [0; 4];

/// Each tracked connection, as the body of a message that makes it again.
pub(crate) type Connections = Vec<Vec<u8>>;

/// Leaves out translated connections, whose far end is outside the range and will not go back in time.
pub(crate) fn read() -> io::Result<Connections> {
    let entries = Table::open()?.request(CT_GET, NLM_F_DUMP, &ANY_FAMILY)?;
    Ok(entries.iter().filter_map(|entry| recipe(entry)).collect())
}

/// Makes the table hold these connections and no others.
pub(crate) fn replace(connections: &[Vec<u8>]) -> io::Result<()> {
    let table = Table::open()?;
    table.request(CT_DELETE, NLM_F_ACK, &ANY_FAMILY)?;
    let create = |body: &Vec<u8>| table.request(CT_NEW, NLM_F_ACK | NLM_F_CREATE, body).map(drop);
    connections.iter().try_for_each(create)
}

fn recipe(entry: &[u8]) -> Option<Vec<u8>> {
    let (family, found) = entry.split_first_chunk::<4>()?;
    let mut body = family.to_vec();
    for (kind, value) in attributes(found) {
        match kind & NLA_TYPE_MASK {
            CTA_STATUS => {
                let status = u32::from_be_bytes(*value.first_chunk()?);
                (status & (IPS_EXPECTED | IPS_NAT_MASK | IPS_DYING) == 0).then_some(())?;
                push(&mut body, kind, value);
            }
            CTA_PROTOINFO => {
                let is_tcp = |(kind, _): &(u16, _)| kind & NLA_TYPE_MASK == CTA_PROTOINFO_TCP;
                if let Some((tcp, state)) = attributes(value).find(is_tcp) {
                    let mut nested = Vec::new();
                    push(&mut nested, tcp, &liberal(state));
                    push(&mut body, kind, &nested);
                }
            }
            CTA_TUPLE_ORIG | CTA_TUPLE_REPLY | CTA_TIMEOUT | CTA_MARK | CTA_ZONE => {
                push(&mut body, kind, value);
            }
            _ => {}
        }
    }
    Some(body)
}

/// The kernel does not give out a connection's sequence numbers, so it must not judge by them afterwards.
fn liberal(state: &[u8]) -> Vec<u8> {
    let mut changed = Vec::new();
    for (kind, value) in attributes(state) {
        match value.first().filter(|_| CTA_PROTOINFO_TCP_FLAGS.contains(&kind)) {
            Some(flags) => push(&mut changed, kind, &[flags | IP_CT_TCP_FLAG_BE_LIBERAL, 0x0f]),
            None => push(&mut changed, kind, value),
        }
    }
    changed
}

fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let &[a, b, c, d] = bytes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = bytes.get(4..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([c, d]), value))
    })
}

fn push(body: &mut Vec<u8>, kind: u16, value: &[u8]) {
    // Each value came out of an attribute, so its length fits one.
    body.extend(u16::try_from(4 + value.len()).unwrap_or(u16::MAX).to_ne_bytes());
    body.extend(kind.to_ne_bytes());
    body.extend(value);
    body.resize(body.len().next_multiple_of(4), 0);
}

struct Table(File);

impl Table {
    fn open() -> io::Result<Self> {
        let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkNetFilter);
        Ok(Self(socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?.into()))
    }

    /// Sends one message and returns the bodies of its answers.
    fn request(&self, kind: u16, flags: u16, body: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let length = u32::try_from(HEADER + body.len()).map_err(io::Error::other)?.to_ne_bytes();
        let (kind, flags) = (kind.to_ne_bytes(), (flags | NLM_F_REQUEST).to_ne_bytes());
        (&self.0).write_all(&[&length[..], &kind, &flags, &[0; 8], body].concat())?;
        let (mut answers, mut buffer) = (Vec::new(), vec![0; 32 * 1024]);
        loop {
            let count = (&self.0).read(&mut buffer)?;
            let mut rest = &buffer[..count];
            while let Some(&[a, b, c, d, e, f]) = rest.first_chunk() {
                let length = u32::from_ne_bytes([a, b, c, d]) as usize;
                let body = rest.get(HEADER..length).ok_or(io::ErrorKind::InvalidData)?;
                if matches!(u16::from_ne_bytes([e, f]), NLMSG_ERROR | NLMSG_DONE) {
                    return match body.first_chunk().map_or(0, |code| i32::from_ne_bytes(*code)) {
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
