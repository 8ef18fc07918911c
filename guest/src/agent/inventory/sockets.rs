//! Where the guest's own software listens, and what it answers. Every connection is from the guest to itself.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};

use crate::failure::{Context, Result};
use crate::observe::sockets;
use crate::wire::Transport;

/// How long one request may take, and all of them together.
const TIMEOUT: Duration = Duration::from_secs(10);
const BUDGET: Duration = Duration::from_secs(60);
/// The kernel's flag for a unix socket that accepts connections.
const ACCEPTS: &str = "00010000";

type Route = (u16, String);
/// A status, or why there is none.
type Answer = std::result::Result<u16, String>;

pub(super) fn bound(
    ports: &BTreeSet<(Transport, u16)>,
) -> Result<BTreeSet<(Transport, SocketAddr)>> {
    let mut found = BTreeSet::new();
    for transport in [Transport::Tcp, Transport::Udp] {
        let asked = sockets(transport)?.into_iter();
        let asked = asked.filter(|socket| ports.contains(&(transport, socket.port())));
        found.extend(asked.map(|socket| (transport, socket)));
    }
    // The kernel's tables do not say whether an IPv6 socket takes IPv4 too.
    for &(transport, port) in ports.iter().filter(|it| it.0 == Transport::Tcp) {
        let at = |address: IpAddr| (transport, SocketAddr::new(address, port));
        if found.contains(&at(Ipv6Addr::UNSPECIFIED.into()))
            && !found.iter().any(|(_, it)| it.port() == port && it.ip().to_canonical().is_ipv4())
            && TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), TIMEOUT).is_ok()
        {
            found.insert(at(Ipv4Addr::UNSPECIFIED.into()));
        }
    }
    Ok(found)
}

/// Those of `paths` at which a unix socket listens, by whichever links it was bound.
pub(super) fn listening_at(paths: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    const TABLE: &str = "/proc/net/unix";
    const DATAGRAM: &str = "0002";
    if paths.is_empty() {
        return Ok(BTreeSet::new());
    }
    let table = fs::read(TABLE).context(TABLE)?;
    let table = String::from_utf8_lossy(&table);
    let bound = table.lines().filter_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let is_waiting = *fields.get(3)? == ACCEPTS || *fields.get(4)? == DATAGRAM;
        if is_waiting { fs::canonicalize(&line[line.find('/')?..]).ok() } else { None }
    });
    let bound: BTreeSet<_> = bound.collect();
    let listens = |path: &&String| {
        fs::metadata(path).is_ok_and(|found| found.file_type().is_socket())
            && fs::canonicalize(path).is_ok_and(|real| bound.contains(&real))
    };
    Ok(paths.iter().filter(listens).cloned().collect())
}

/// The answer to a `GET` of each route. Those for which no time is left are left out.
pub(super) fn statuses(routes: &BTreeSet<Route>) -> Result<Vec<(Route, Answer)>> {
    let started = Instant::now();
    let listening = sockets(Transport::Tcp)?;
    let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let ask = |(port, path): &Route| {
        let on_its_port = listening.iter().filter(|socket| socket.port() == *port);
        let socket = on_its_port.min_by_key(|socket| socket.ip().is_loopback());
        let status = get(*socket.ok_or("nothing listens")?, &host, path);
        status.map_err(|error| match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => format!("no answer within {TIMEOUT:?}"),
            ErrorKind::UnexpectedEof | ErrorKind::InvalidData => "no answer in HTTP".to_owned(),
            _ => error.to_string(),
        })
    };
    let in_time = routes.iter().take_while(|_| started.elapsed() < BUDGET);
    Ok(in_time.map(|route| (route.clone(), ask(route))).collect())
}

/// Reads no more of the answer than its status.
fn get(mut socket: SocketAddr, host: &str, path: &str) -> io::Result<u16> {
    if socket.ip().is_unspecified() {
        socket.set_ip(if socket.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    let mut stream = TcpStream::connect_timeout(&socket, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    let port = socket.port();
    let request = format!(
        "GET {path} HTTP/1.1\r\nHost: {host}:{port}\r\nUser-Agent: plumbline\r\nAccept: */*\r\nConnection: close\r\n\r\n"
    );
    stream.write_all(request.as_bytes())?;
    let mut start = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut start)?;
    let status =
        str::from_utf8(&start).ok().and_then(|it| it.strip_prefix("HTTP/1.")?.split_once(' '));
    status.and_then(|(_, code)| code.parse().ok()).ok_or(ErrorKind::InvalidData.into())
}
