//! Makes, moves and plugs in a machine's ports, in the calling thread's namespace.
//!
//! Every start and reset does this for each NIC, so it uses rtnetlink: starting `ip` would take most of the time.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use netlink_packet_core::{
    Emitable, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE, NlasIterator,
};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkHeader, LinkInfo, LinkMessage,
};
use netlink_packet_route::neighbour::{
    NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_ROUTE;
use nix::libc::{
    IFLA_ADDRESS, IFLA_LINK_NETNSID, RTM_DELLINK, RTM_GETLINK, RTM_NEWLINK, RTM_NEWNEIGH,
    RTM_SETLINK,
};
use nix::net::if_::if_nametoindex;
use plumbline_contracts::net::Mac;

use crate::error::{Context, Error, Result};
use crate::handle::Fabric;
use crate::namespace::Namespace;
use crate::netlink::{bytes, request};
use crate::record::Record;
use crate::wiring::{Port, Wiring};

impl Fabric {
    /// The NICs that have a port. Right after [`Self::converge`], each of those is plugged into its switch.
    pub fn attached(&self) -> Result<BTreeSet<Mac>> {
        let (Some(range), Some(record)) = (self.open()?, Record::read(&self.dir)?) else {
            return Ok(BTreeSet::new());
        };
        let ports = record.wiring.ports.iter();
        range.within(|| Ok(ports.filter(|it| is_here(&it.link)).map(|it| it.mac).collect()))
    }

    /// Makes the link `name` in the calling thread's network namespace, and its `peer` in the range's.
    pub fn add_veth(&self, name: &str, mac: Mac, peer: &str) -> Result<()> {
        let range = self.open()?.ok_or(Error::Absent)?.descriptor()?;
        let peer =
            link([LinkAttribute::IfName(peer.into()), LinkAttribute::NetNsFd(range.as_raw_fd())]);
        let kind = vec![
            LinkInfo::Kind(InfoKind::Veth),
            LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(peer))),
        ];
        let pair = link([
            LinkAttribute::IfName(name.into()),
            LinkAttribute::Address(mac.0.into()),
            LinkAttribute::LinkInfo(kind),
        ]);
        send(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &pair).doing(format!("make the link {name}"))
    }
}

/// The address of each link that leads out of the calling thread's network namespace.
pub fn outward_macs() -> Result<BTreeSet<Mac>> {
    let header = bytes(&LinkHeader::default());
    let dump = || request(&Socket::new(NETLINK_ROUTE)?, RTM_GETLINK, NLM_F_DUMP, &header);
    // `LinkMessage` would fail on any attribute that it cannot read, and a guest may make any kind of link.
    let outward = |answer: &Vec<u8>| {
        let all = answer.get(header.len()..)?;
        let find = |kind| NlasIterator::new(all).flatten().find(|it| it.kind() == kind);
        find(IFLA_LINK_NETNSID)?;
        find(IFLA_ADDRESS)?.value().try_into().ok().map(Mac)
    };
    Ok(dump().doing("list links")?.iter().filter_map(outward).collect())
}

/// Moves `interface` from the namespace at `source` into `target`, as `port`.
pub(crate) fn attach(
    target: &Namespace,
    source: &Path,
    interface: &str,
    port: &Port,
    wiring: &Wiring,
) -> Result<()> {
    let name = port.link.as_str();
    let source = Namespace::open(source)?
        .ok_or(nix::errno::Errno::ENOENT)
        .on("find a network namespace at", source)?;
    let waiting = source.within(|| Ok(is_here(interface)))?;
    let taken = target
        .within(|| if waiting { remove_stale(name).map(|()| false) } else { Ok(is_here(name)) })?;
    // With nothing waiting and the port present, an earlier call has done the move.
    if !taken {
        let namespace = target.descriptor()?;
        let moved = || {
            let mut moved = link([LinkAttribute::IfName(name.into())]);
            moved.attributes.push(LinkAttribute::NetNsFd(namespace.as_raw_fd()));
            moved.header.index = if_nametoindex(interface)?;
            send(RTM_SETLINK, 0, &moved)
        };
        source.within(|| moved().doing(format!("move {interface} into the range's network")))?;
    }
    target.within(|| {
        plug(name, &wiring.switch_of(port).bridge(), wiring.port_mtu).doing("plug in a port")?;
        teach([port])
    })
}

pub(crate) fn is_here(link: &str) -> bool {
    if_nametoindex(link).is_ok()
}

fn remove_stale(port: &str) -> Result<()> {
    match send(RTM_DELLINK, 0, &link([LinkAttribute::IfName(port.into())])) {
        // The kernel removes the port of a machine that has ended, and may just have done so.
        Err(_) if !is_here(port) => Ok(()),
        removed => removed.doing("remove a stale port"),
    }
}

fn plug(port: &str, bridge: &str, mtu: u32) -> io::Result<()> {
    let bridge = if_nametoindex(bridge)?;
    let mut plugged = link([LinkAttribute::Mtu(mtu), LinkAttribute::Controller(bridge)]);
    plugged.header.index = if_nametoindex(port)?;
    plugged.header.flags = LinkFlags::Up;
    plugged.header.change_mask = LinkFlags::Up;
    send(RTM_SETLINK, 0, &plugged)
}

/// Tells the bridges where each NIC starts out. A frame for an unknown address
/// is flooded, and its connection could then be noted against the wrong port.
/// The entries still follow an address that moves: no rule depends on them.
pub(crate) fn teach<'a>(ports: impl IntoIterator<Item = &'a Port>) -> Result<()> {
    let note = |port: &Port| {
        let mut entry = NeighbourMessage::default();
        entry.header.family = AddressFamily::Bridge;
        entry.header.ifindex = if_nametoindex(port.link.as_str())?;
        // What `bridge fdb` calls static.
        entry.header.state = NeighbourState::Noarp;
        entry.header.flags = NeighbourFlags::Controller;
        entry.attributes.push(NeighbourAttribute::LinkLayerAddress(port.mac.0.into()));
        send(RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE, &entry)
    };
    ports.into_iter().try_for_each(note).doing("note the address of a NIC")
}

fn link(attributes: impl IntoIterator<Item = LinkAttribute>) -> LinkMessage {
    let mut message = LinkMessage::default();
    message.attributes.extend(attributes);
    message
}

fn send(kind: u16, flags: u16, message: &impl Emitable) -> io::Result<()> {
    request(&Socket::new(NETLINK_ROUTE)?, kind, flags | NLM_F_ACK, &bytes(message)).map(drop)
}
