//! Both ends of a probe: something that answers at the far end, and an attempt from the near one.
//!
//! A TCP probe has got through when it connects, and an ICMP probe when its echo returns. A real
//! UDP service need not answer a stranger, so the far end watches for the datagram itself.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, PipeReader, Read};
use std::net::{IpAddr, SocketAddr, SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{
    AddressFamily, SockFlag, SockProtocol, SockType, SockaddrStorage, bind, socket,
};

use crate::failure::{Context, Failure, Result};
use crate::line::{Caller, Input};
use crate::wire::{Attempt, Reply, Target, Transport};
use crate::{observe, thread_pool};

const MARK: &[u8; 16] = b"plumbline probe ";
const RESEND: Duration = Duration::from_millis(250);
const AT_ONCE: usize = 64;
const TOKEN_LIMIT: usize = 100_000;

/// Makes sure that something answers at each target until the input ends, and returns the tokens
/// that came by UDP.
pub(crate) fn listen(
    targets: &[Target],
    caller: &Caller,
    mut input: Input,
) -> Result<BTreeSet<u64>> {
    let mut ears = Ears::default();
    let listening = targets.iter().map(|target| ears.open(*target).is_ok()).collect();
    caller.reply(&Reply::Listening(listening))?;
    let (finished, finish) = io::pipe()?;
    let (sender, heard) = mpsc::channel();
    thread_pool::spawn(move || drop(sender.send(ears.hear(&finished))))?;
    let ended = input.read(&mut [0]);
    drop(finish);
    let heard = heard.recv().context("the listener failed")?;
    ended?;
    heard
}

#[derive(Default)]
struct Ears {
    tcp: Vec<TcpListener>,
    /// They answer, which spares the near end its wait.
    udp: Vec<UdpSocket>,
    /// Raw sockets, each of which sees every UDP datagram that the guest accepts at one address.
    taps: Vec<(IpAddr, UdpSocket)>,
}

impl Ears {
    fn open(&mut self, target: Target) -> Result {
        let (Target::Tcp(address, _) | Target::Udp(address, _) | Target::Icmp(address)) = target;
        // Fails unless the address is the guest's own.
        UdpSocket::bind((address, 0))?;
        match target {
            Target::Tcp(_, port) => match TcpListener::bind((address, port)) {
                Ok(listener) => {
                    listener.set_nonblocking(true)?;
                    self.tcp.push(listener);
                }
                // The port may be held by something that does not listen on it.
                Err(error) => {
                    let serves = |open: &SocketAddr| {
                        let ip = open.ip().to_canonical();
                        open.port() == port && (ip.is_unspecified() || ip == address)
                    };
                    if !observe::sockets(Transport::Tcp)?.iter().any(serves) {
                        return Err(error.into());
                    }
                }
            },
            Target::Udp(_, port) => {
                if let Ok(socket) = UdpSocket::bind((address, port)) {
                    socket.set_nonblocking(true)?;
                    self.udp.push(socket);
                }
                if !self.taps.iter().any(|(tapped, _)| *tapped == address) {
                    let tap = raw_socket(address, SockProtocol::Udp)?;
                    bind(tap.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(address, 0)))?;
                    tap.set_nonblocking(true)?;
                    self.taps.push((address, tap));
                }
            }
            Target::Icmp(_) => {
                let setting = if address.is_ipv4() { "ipv4/icmp_" } else { "ipv6/icmp/" };
                let setting = format!("/proc/sys/net/{setting}echo_ignore_all");
                if std::fs::read_to_string(setting).is_ok_and(|ignore| ignore.trim() != "0") {
                    return Err(Failure("the guest ignores echo requests".into()));
                }
            }
        }
        Ok(())
    }

    /// Goes on until the other end of `finished` is closed. Its ports are closed when it returns.
    fn hear(self, finished: &PipeReader) -> Result<BTreeSet<u64>> {
        let mut heard = BTreeSet::new();
        let mut packet = [0; 256];
        loop {
            let taps = self.taps.iter().map(|(_, tap)| tap.as_fd());
            let watched = [finished.as_fd()].into_iter().chain(taps);
            let mut watched: Vec<_> =
                watched.map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
            poll(&mut watched, 20_u8)?;
            let is_last_round = watched[0].any() == Some(true);
            for listener in &self.tcp {
                (0..AT_ONCE).map_while(|_| listener.accept().ok()).for_each(drop);
            }
            for socket in &self.udp {
                for (_, peer) in (0..1024).map_while(|_| socket.recv_from(&mut [0]).ok()) {
                    let _ = socket.send_to(b"heard", peer);
                }
            }
            for (_, tap) in &self.taps {
                for _ in 0..1024 {
                    let Ok(size) = tap.recv(&mut packet) else { break };
                    if heard.len() < TOKEN_LIMIT {
                        heard.extend(token_in(&packet[..size]));
                    }
                }
            }
            if is_last_round {
                return Ok(heard);
            }
        }
    }
}

fn raw_socket(like: IpAddr, protocol: SockProtocol) -> io::Result<UdpSocket> {
    let family = if like.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    Ok(socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?.into())
}

fn payload(token: u64) -> Vec<u8> {
    [&MARK[..], &token.to_be_bytes()].concat()
}

fn token_in(packet: &[u8]) -> Option<u64> {
    let (rest, token) = packet.split_last_chunk()?;
    if rest.ends_with(MARK) { Some(u64::from_be_bytes(*token)) } else { None }
}

/// Says of each attempt whether it was answered.
pub(crate) fn attempt_all(attempts: &[Attempt], caller: &Caller) -> Result<Vec<bool>> {
    let next = AtomicUsize::new(0);
    let answered: Vec<AtomicBool> = attempts.iter().map(|_| AtomicBool::new(false)).collect();
    let work = || -> io::Result<()> {
        while !caller.is_gone() {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(one) = attempts.get(index) else { break };
            answered[index].store(attempt(one)?, Ordering::Relaxed);
        }
        Ok(())
    };
    thread::scope(|scope| -> Result {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, work);
        let others: io::Result<Vec<_>> = (1..attempts.len().min(AT_ONCE)).map(spawn).collect();
        let others = others?;
        work().context("try a connection")?;
        for worker in others {
            worker.join().ok().context("an attempt failed")?.context("try a connection")?;
        }
        Ok(())
    })?;
    Ok(answered.into_iter().map(AtomicBool::into_inner).collect())
}

/// An error means that the attempt could not be made, which is not the same as being stopped.
fn attempt(attempt: &Attempt) -> io::Result<bool> {
    let &Attempt { target, token, timeout, via } = attempt;
    let answered = match target {
        Target::Udp(IpAddr::V4(address), port) if let Some(via) = via => {
            hand_over(via, SocketAddrV4::new(address, port), token, timeout).map(|()| false)
        }
        Target::Tcp(address, port) => {
            TcpStream::connect_timeout(&(address, port).into(), timeout).map(|_| true)
        }
        Target::Udp(address, port) => {
            let anywhere = crate::wire::Prefix::everything_like(address).address;
            let socket = UdpSocket::bind((anywhere, 0))?;
            exchange(&socket, (address, port).into(), &payload(token), timeout, |_| true)
        }
        Target::Icmp(address) => ping(address, token, timeout),
    };
    match answered {
        Err(error) if is_refusal(&error) => Ok(false),
        answered => answered,
    }
}

/// Hands the neighbour `via` datagrams for `to`. Only the far end can tell whether one arrived.
fn hand_over(via: IpAddr, to: SocketAddrV4, token: u64, timeout: Duration) -> io::Result<()> {
    // Such a socket routes by the address that it is told to send to, and not by the one in the header.
    let socket = raw_socket(via, SockProtocol::Raw).map_err(io::Error::other)?;
    let payload = payload(token);
    let port = to.port().to_be_bytes();
    let length = u16::try_from(8 + payload.len()).map_err(io::Error::other)?.to_be_bytes();
    // The kernel fills in the length, the id, the checksum and the source. UDP needs no checksum in IPv4.
    let ip = [0x45, 0, 0, 0, 0, 0, 0, 0, 64, 17, 0, 0, 0, 0, 0, 0];
    let packet = [&ip[..], &to.ip().octets(), &port, &port, &length, &[0, 0], &payload].concat();
    let started = Instant::now();
    while started.elapsed() < timeout {
        socket.send_to(&packet, (via, 0))?;
        thread::sleep(RESEND);
    }
    Ok(())
}

fn is_refusal(error: &io::Error) -> bool {
    use ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable, PermissionDenied};
    [ErrorKind::TimedOut, ConnectionRefused, HostUnreachable, NetworkUnreachable, PermissionDenied]
        .contains(&error.kind())
}

fn ping(address: IpAddr, token: u64, timeout: Duration) -> io::Result<bool> {
    let (protocol, request, reply) = match address {
        IpAddr::V4(_) => (SockProtocol::Icmp, 8, 0),
        IpAddr::V6(_) => (SockProtocol::IcmpV6, 128, 129),
    };
    let socket = raw_socket(address, protocol).map_err(io::Error::other)?;
    // The identifier comes from the token, so that a firewall tracks each attempt by itself.
    let [.., high, low] = token.to_be_bytes();
    let mut echo = [&[request, 0, 0, 0, high, low, 0, 1][..], &payload(token)].concat();
    // For IPv6 the kernel puts its own checksum in place of this one.
    let checksum = checksum(&echo);
    echo[2..4].copy_from_slice(&checksum);
    let is_reply = |packet: &[u8]| {
        let start = packet.len().checked_sub(echo.len());
        token_in(packet) == Some(token) && start.is_some_and(|start| packet[start] == reply)
    };
    exchange(&socket, (address, 0).into(), &echo, timeout, is_reply)
}

/// RFC 1071, for an even number of bytes.
fn checksum(bytes: &[u8]) -> [u8; 2] {
    let words = bytes.as_chunks().0.iter().map(|pair| u16::from_be_bytes(*pair));
    let sum = words.fold(0_u16, |sum, word| {
        let (sum, carried) = sum.overflowing_add(word);
        sum + u16::from(carried)
    });
    (!sum).to_be_bytes()
}

/// Sends `message` again and again until it is answered or the time is up.
fn exchange(
    socket: &UdpSocket,
    peer: SocketAddr,
    message: &[u8],
    timeout: Duration,
    is_answer: impl Fn(&[u8]) -> bool,
) -> io::Result<bool> {
    socket.connect(peer)?;
    socket.set_read_timeout(Some(RESEND))?;
    let started = Instant::now();
    let mut packet = [0; 256];
    loop {
        socket.send(message)?;
        let sent = Instant::now();
        loop {
            match socket.recv(&mut packet) {
                Ok(size) if is_answer(&packet[..size]) => return Ok(true),
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                _ if sent.elapsed() >= RESEND => break,
                _ => {}
            }
        }
        if started.elapsed() >= timeout {
            return Ok(false);
        }
    }
}
