//! The kernel's table of tracked connections in the calling thread's namespace, over nfnetlink.

use std::io;

use netlink_packet_core::{
    Emitable, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
    Nla, ParseableParametrized,
};
use netlink_packet_netfilter::conntrack::{
    ConntrackAttribute as Attribute, ConntrackMessage, ProtoInfo, ProtoInfoTCP, Status,
};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_NETFILTER;

use crate::error::if_present;

// From <linux/netfilter/{nfnetlink_conntrack,nf_conntrack_tcp}.h>. The crate does not export these.
const CT_NEW: u16 = 0x100;
const CTA_ZONE: u16 = 18;
const IP_CT_TCP_FLAG_BE_LIBERAL: u8 = 0x8;

/// Each tracked connection, as the body of a message that creates it again. Checkpoints store these.
pub(crate) type Connections = Vec<Vec<u8>>;

pub(crate) fn read() -> io::Result<Connections> {
    let socket = Socket::new(NETLINK_NETFILTER)?;
    let entries = request(&socket, for_all(ConntrackMessage::Get(Vec::new())), NLM_F_DUMP)?;
    let encode = |message: NetfilterMessage| {
        let mut body = vec![0; message.buffer_len()];
        message.emit(&mut body);
        body
    };
    Ok(entries.into_iter().filter_map(restorable).map(encode).collect())
}

/// Makes the table hold these connections and no others.
pub(crate) fn replace(connections: &[Vec<u8>]) -> io::Result<()> {
    let socket = Socket::new(NETLINK_NETFILTER)?;
    request(&socket, for_all(ConntrackMessage::Delete(Vec::new())), NLM_F_ACK)?;
    for body in connections {
        let create = NetfilterMessage::parse_with_param(body, CT_NEW).map_err(io::Error::other)?;
        request(&socket, create, NLM_F_ACK | NLM_F_CREATE)?;
    }
    Ok(())
}

/// Deletes each connection that was allowed from or to one of the ports with these numbers.
pub(crate) fn forget(ports: &[u16]) -> io::Result<()> {
    let socket = Socket::new(NETLINK_NETFILTER)?;
    for entry in request(&socket, for_all(ConntrackMessage::Get(Vec::new())), NLM_F_DUMP)? {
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
        if_present(request(&socket, delete, NLM_F_ACK))?;
    }
    Ok(())
}

fn for_all(message: ConntrackMessage) -> NetfilterMessage {
    NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, 0), message)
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

/// Sends one message and returns its answers.
fn request(
    socket: &Socket,
    message: NetfilterMessage,
    flags: u16,
) -> io::Result<Vec<NetfilterMessage>> {
    let mut message = NetlinkMessage::from(message);
    message.header.flags = flags | NLM_F_REQUEST;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    socket.send(&bytes, 0)?;

    let mut answers = Vec::new();
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let answer = NetlinkMessage::deserialize(rest).map_err(io::Error::other)?;
            let length = (answer.header.length as usize).next_multiple_of(4);
            rest = rest.get(length..).unwrap_or_default();
            match answer.payload {
                NetlinkPayload::InnerMessage(entry) => answers.push(entry),
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                NetlinkPayload::Done(done) if done.code != 0 => {
                    return Err(io::Error::from_raw_os_error(-done.code));
                }
                NetlinkPayload::Error(_) | NetlinkPayload::Done(_) => return Ok(answers),
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }
}
