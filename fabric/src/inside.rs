//! The operator's ways into a range's network: watching a switch, and calling a machine.

use std::collections::HashSet;
use std::io::{self, IoSliceMut};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc::PACKET_OUTGOING;
use nix::net::if_::if_nametoindex;
use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, LinkAddr, MsgFlags, SockFlag, SockProtocol, SockType,
    recvmsg, setsockopt, socket, sockopt,
};
use nix::sys::time::{TimeVal, TimeValLike};
use plumbline_contracts::Address;

use crate::error::{Context, Error, Result};
use crate::handle::Fabric;
use crate::namespace::Namespace;
use crate::record::Record;

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// How often a capture looks which ports its switch has.
const REFRESH: Duration = Duration::from_millis(200);
const QUEUE_BYTES: usize = 32 << 20;
/// Beyond any frame, even one that a guest left to the host to cut up.
const LONGEST_FRAME: u32 = 256 << 10;

/// Sees each frame once, as it enters a switch, and so before any rule can drop it.
#[derive(Debug)]
pub struct Capture {
    fabric: Fabric,
    switch: Address,
    socket: OwnedFd,
    /// The inode of the namespace that the socket is in.
    namespace: u64,
    ports: HashSet<usize>,
    refreshed: Instant,
    frame: Vec<u8>,
    lost: u32,
}

impl Fabric {
    /// The folder that it is kept in.
    pub fn folder(&self) -> &Path {
        &self.dir
    }

    /// Opens a TCP connection to `target` from the gateway of its switch. No rule of the range applies to it.
    pub fn connect(&self, target: SocketAddr) -> Result<TcpStream> {
        let range = self.open()?.ok_or(Error::Absent)?;
        let wiring = Record::read(&self.dir)?.ok_or(Error::Absent)?.wiring;
        range.within(|| {
            // With egress, the namespace has a route to the outside as well.
            let connected = if wiring.routed().any(|(_, net)| net.contains(&target.ip())) {
                TcpStream::connect_timeout(&target, CONNECT_WITHIN)
            } else {
                Err(io::Error::other("it is on none of the range's switches"))
            };
            connected.doing(format!("connect to {target}"))
        })
    }

    /// Starts to capture on `switch`. It changes nothing in the range.
    pub fn capture(&self, switch: &Address) -> Result<Capture> {
        let range = self.open()?.ok_or(Error::Absent)?;
        // A bridge passes nothing up, so the socket hears every link, and the switch's ports are picked out.
        let open = || {
            let kind = SockType::Raw;
            let all = SockProtocol::EthAll;
            let socket = socket(AddressFamily::Packet, kind, SockFlag::SOCK_CLOEXEC, all)?;
            setsockopt(&socket, sockopt::RcvBufForce, &QUEUE_BYTES)?;
            setsockopt(&socket, sockopt::ReceiveTimestamp, &true)?;
            setsockopt(&socket, sockopt::RxqOvfl, &1)?;
            setsockopt(&socket, sockopt::ReceiveTimeout, &TimeVal::milliseconds(200))?;
            Ok::<_, Errno>(socket)
        };
        let mut capture = Capture {
            fabric: self.clone(),
            switch: switch.clone(),
            socket: range.within(|| open().doing("open a packet socket"))?,
            namespace: inode(&range)?,
            ports: HashSet::new(),
            refreshed: Instant::now(),
            frame: vec![0; LONGEST_FRAME as usize],
            lost: 0,
        };
        capture.refresh().map(|()| capture)
    }
}

impl Capture {
    /// What a pcap file starts with: version 2.4, microseconds, Ethernet.
    pub fn header() -> Vec<u8> {
        [0xa1b2_c3d4, 0x0004_0002, 0, 0, LONGEST_FRAME, 1].map(u32::to_le_bytes).concat()
    }

    /// The next frame as a pcap record, or `None` after a fraction of a second without one.
    ///
    /// It fails with [`Error::Absent`] once the switch is gone.
    pub fn record(&mut self) -> Result<Option<Vec<u8>>> {
        if self.refreshed.elapsed() >= REFRESH {
            self.refresh()?;
        }
        while self.refreshed.elapsed() < REFRESH {
            match self.receive() {
                Ok(Some(record)) => return Ok(Some(record)),
                Ok(None) | Err(Errno::EAGAIN | Errno::EINTR) => {}
                Err(error) => return Err(error).doing("read a frame"),
            }
        }
        Ok(None)
    }

    /// How many frames, of any of the range's switches, came too fast to be looked at.
    pub fn lost(&self) -> u32 {
        self.lost
    }

    fn receive(&mut self) -> nix::Result<Option<Vec<u8>>> {
        let mut notes = nix::cmsg_space!(TimeVal, u32);
        let mut parts = [IoSliceMut::new(&mut self.frame)];
        let socket = self.socket.as_raw_fd();
        let whole_length = MsgFlags::MSG_TRUNC;
        let message = recvmsg::<LinkAddr>(socket, &mut parts, Some(&mut notes), whole_length)?;
        let mut time = TimeVal::zero();
        for note in message.cmsgs()? {
            match note {
                ControlMessageOwned::ScmTimestamp(at) => time = at,
                ControlMessageOwned::RxqOvfl(lost) => self.lost = lost,
                _ => {}
            }
        }
        let enters = |link: LinkAddr| {
            link.pkttype() != PACKET_OUTGOING && self.ports.contains(&link.ifindex())
        };
        if !message.address.is_some_and(enters) {
            return Ok(None);
        }
        let length = u32::try_from(message.bytes).unwrap_or(u32::MAX);
        let kept = length.min(LONGEST_FRAME);
        let [seconds, micros] =
            [time.tv_sec(), time.tv_usec()].map(|part| u32::try_from(part).unwrap_or(u32::MAX));
        let mut record = [seconds, micros, kept, length].map(u32::to_le_bytes).concat();
        record.extend_from_slice(&self.frame[..kept as usize]);
        Ok(Some(record))
    }

    /// A machine that restarts gets a new port.
    fn refresh(&mut self) -> Result<()> {
        let range = self.fabric.open()?.ok_or(Error::Absent)?;
        let wiring = Record::read(&self.fabric.dir)?.ok_or(Error::Absent)?.wiring;
        let is_same = inode(&range)? == self.namespace;
        let switch = wiring.switches.iter().find(|it| is_same && it.address == self.switch);
        let gateway = switch.ok_or(Error::Absent)?.gateway_port();
        let ports = wiring.ports.iter().filter(|it| wiring.switch_of(it).address == self.switch);
        let names: Vec<&str> = ports.map(|it| it.link.as_str()).chain([gateway.as_str()]).collect();
        let indices = names.into_iter().filter_map(|name| if_nametoindex(name).ok());
        self.ports = range.within(|| Ok(indices.map(|index| index as usize).collect()))?;
        self.refreshed = Instant::now();
        Ok(())
    }
}

fn inode(range: &Namespace) -> Result<u64> {
    Ok(range.descriptor()?.metadata().doing("examine a network namespace")?.ino())
}
