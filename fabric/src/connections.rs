//! The kernel's table of tracked connections in the calling thread's namespace, over nfnetlink.

use std::io;

use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, Nla, ParseableParametrized};
use netlink_packet_netfilter::conntrack::{
    ConntrackAttribute as Attribute, ConntrackMessage, ProtoInfo, ProtoInfoTCP, Status,
};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_NETFILTER;

use crate::error::if_present;
use crate::netlink::{bytes, request};

// From <linux/netfilter/{nfnetlink_conntrack,nf_conntrack_tcp}.h>. The crate does not export these.
const CT_NEW: u16 = 0x100;
const CT_GET: u16 = 0x101;
const CT_DELETE: u16 = 0x102;
const CTA_ZONE: u16 = 18;
const IP_CT_TCP_FLAG_BE_LIBERAL: u8 = 0x8;

/// Each tracked connection, as the body of a message that creates it again. Checkpoints store these.
pub(crate) type Connections = Vec<Vec<u8>>;

pub(crate) fn read() -> io::Result<Connections> {
    let socket = Socket::new(NETLINK_NETFILTER)?;
    let entries = dump(&socket)?;
    Ok(entries.into_iter().filter_map(restorable).map(|entry| bytes(&entry)).collect())
}

/// Makes the table hold these connections and no others.
pub(crate) fn replace(connections: &[Vec<u8>]) -> io::Result<()> {
    let socket = Socket::new(NETLINK_NETFILTER)?;
    request(&socket, CT_DELETE, NLM_F_ACK, &for_all())?;
    for body in connections {
        request(&socket, CT_NEW, NLM_F_ACK | NLM_F_CREATE, body)?;
    }
    Ok(())
}

/// Deletes each connection that was allowed from or to one of the ports with these numbers.
pub(crate) fn forget(ports: &[u16]) -> io::Result<()> {
    let socket = Socket::new(NETLINK_NETFILTER)?;
    for entry in dump(&socket)? {
        let NetfilterMessageInner::Conntrack(ConntrackMessage::New(mut attributes)) = entry.inner
        else {
            continue;
        };
        let names_a_port = |attribute: &Attribute| {
            let Attribute::CtaMark(mark) = attribute else { return false };
            ports.iter().any(|port| [mark & 0xffff, mark >> 16].contains(&u32::from(*port)))
        };
        if !attributes.iter().any(names_a_port) {
            continue;
        }
        attributes.retain(|attribute| match attribute {
            Attribute::Other(other) => other.kind() == CTA_ZONE,
            other => matches!(other, Attribute::CtaTupleOrig(_)),
        });
        let delete = NetfilterMessage::new(entry.header, ConntrackMessage::Delete(attributes));
        // It may have timed out meanwhile.
        if_present(request(&socket, CT_DELETE, NLM_F_ACK, &bytes(&delete)))?;
    }
    Ok(())
}

fn dump(socket: &Socket) -> io::Result<Vec<NetfilterMessage>> {
    let entries = request(socket, CT_GET, NLM_F_DUMP, &for_all())?;
    let parse = |entry: &Vec<u8>| NetfilterMessage::parse_with_param(entry, CT_NEW);
    entries.iter().map(|entry| parse(entry).map_err(io::Error::other)).collect()
}

/// The body of a message that is about every connection.
fn for_all() -> Vec<u8> {
    bytes(&NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, 0))
}

/// The part of an entry that the kernel takes back. `None` for a translated connection, whose far end
/// is outside the range and is not reset with it.
fn restorable(entry: NetfilterMessage) -> Option<NetfilterMessage> {
    let NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)) = entry.inner else {
        return None;
    };
    let left_out = Status::Expected | Status::NatMask | Status::Dying;
    let mut kept = Vec::new();
    for attribute in attributes {
        match attribute {
            Attribute::CtaStatus(status) if status.intersects(left_out) => return None,
            Attribute::CtaProtoInfo(protocols) => {
                let tcp = protocols.into_iter().find_map(liberal_tcp);
                kept.extend(tcp.map(|tcp| Attribute::CtaProtoInfo(vec![tcp])));
            }
            Attribute::Other(other) if other.kind() != CTA_ZONE => {}
            attribute => kept.push(attribute),
        }
    }
    Some(NetfilterMessage::new(entry.header, ConntrackMessage::New(kept)))
}

/// The kernel does not give out a connection's sequence numbers, so it must not check them afterwards.
fn liberal_tcp(protocol: ProtoInfo) -> Option<ProtoInfo> {
    let ProtoInfo::TCP(mut state) = protocol else { return None };
    for part in &mut state {
        if let ProtoInfoTCP::OriginalFlags(flags) | ProtoInfoTCP::ReplyFlags(flags) = part {
            flags.flags |= IP_CT_TCP_FLAG_BE_LIBERAL;
            flags.mask = 0x0f;
        }
    }
    Some(ProtoInfo::TCP(state))
}
