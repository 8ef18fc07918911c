//! Stand-ins for the services that a scenario names on an appliance.
//!
//! Each is a process of its own, so that it can be seen, and ended, like a real service.

use std::io::{self, ErrorKind, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::gethostname;

use crate::appliance::BUSYBOX;
use crate::failure::{Context, Result};
use crate::wire::{StandIn, Transport};
use crate::{process, sys};

pub(crate) const COMMAND: &str = "stand-in";
const WEB_ROOT: &str = "/srv/www";

fn arguments(service: &StandIn) -> Vec<String> {
    let transport = service.transport.as_str();
    let port = service.port.to_string();
    [COMMAND, transport, &port, &service.name].map(Into::into).into()
}

/// Ends every stand-in that is not planned, and starts each that is and does not run.
pub(crate) fn ensure(planned: &[StandIn], changes: &mut Vec<String>) -> Result {
    let mut running = Vec::new();
    for pid in process::all() {
        let found = process::arguments(pid);
        let [program, command, _, _, name] = &found[..] else { continue };
        if program != process::AGENT_NAME || command != COMMAND {
            continue;
        }
        if planned.iter().any(|service| arguments(service) == found[1..]) {
            running.push(found[1..].to_vec());
        } else if kill(pid, Signal::SIGKILL).is_ok() {
            wait_until_gone(pid);
            changes.push(format!("stopped the stand-in for {name}"));
        }
    }
    for service in planned {
        if !running.contains(&arguments(service)) {
            let StandIn { name, port, .. } = service;
            start(service).context(format_args!("start the stand-in for {name} on port {port}"))?;
            changes.push(format!("started the stand-in for {name}"));
        }
    }
    Ok(())
}

/// Until then it may hold its port.
fn wait_until_gone(pid: nix::unistd::Pid) {
    let deadline = Instant::now() + Duration::from_secs(10);
    while kill(pid, None).is_ok() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(5));
    }
}

/// The socket is opened here and handed over, so the port is open by the time this returns.
fn start(service: &StandIn) -> Result {
    let bind = |address: SocketAddr| -> io::Result<OwnedFd> {
        match service.transport {
            Transport::Tcp => TcpListener::bind(address).map(Into::into),
            Transport::Udp => UdpSocket::bind(address).map(Into::into),
        }
    };
    let socket = match bind((Ipv6Addr::UNSPECIFIED, service.port).into()) {
        Err(error) if error.kind() != ErrorKind::AddrInUse => {
            bind((Ipv4Addr::UNSPECIFIED, service.port).into())
        }
        both_families => both_families,
    }?;
    if (service.transport, service.name.as_str()) == (Transport::Tcp, "http") {
        std::fs::create_dir_all(WEB_ROOT).context(WEB_ROOT)?;
    }
    let mut command = process::agent(&arguments(service));
    let mut child = sys::in_new_session(command.stdin(socket).stdout(Stdio::null())).spawn()?;
    thread::Builder::new().spawn(move || child.wait())?;
    Ok(())
}

/// Serves on the socket that is its standard input.
pub(crate) fn run(transport: &str, name: &str) -> Result {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    let banner = || {
        let host = gethostname().unwrap_or_default();
        format!("plumbline stand-in for {name} on {}\n", host.display())
    };
    if transport == Transport::Udp.as_str() {
        let socket = UdpSocket::from(socket);
        loop {
            let (_, peer) = socket.recv_from(&mut [0; 1])?;
            let _ = socket.send_to(banner().as_bytes(), peer);
        }
    }
    let listener = TcpListener::from(socket);
    loop {
        let Ok((client, _)) = listener.accept() else {
            thread::sleep(Duration::from_millis(50));
            continue;
        };
        let banner = if name == "http" { None } else { Some(banner()) };
        let _ = thread::Builder::new().spawn(move || match banner {
            Some(banner) => greet(client, &banner),
            None => serve_web(client),
        });
    }
}

fn greet(mut client: TcpStream, banner: &str) -> io::Result<()> {
    client.write_all(banner.as_bytes())?;
    client.shutdown(Shutdown::Write)?;
    // Closing with unread input would reset the connection, and could lose the line.
    client.set_read_timeout(Some(Duration::from_secs(5)))?;
    io::copy(&mut client, &mut io::sink()).map(drop)
}

fn serve_web(client: TcpStream) -> io::Result<()> {
    let client = OwnedFd::from(client);
    let mut httpd = process::command(BUSYBOX);
    httpd.args(["httpd", "-i", "-h", WEB_ROOT]).stdin(client.try_clone()?).stdout(client);
    httpd.status().map(drop)
}
