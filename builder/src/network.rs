//! The network of a build. slirp4netns turns its packets into the caller's own connections, so the host needs
//! no bridge or firewall rule, and its loopback stays out of reach.

use std::fs::File;
use std::io::Read;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use plumbline_fabric::subprocess::{Program, new_network, on_own_thread};
use plumbline_node::{Context, Error, Result, programs};

use crate::process::MAKE_NAMESPACES;

pub(crate) const SLIRP: Program = Program::new("slirp4netns", "slirp4netns");
const IP: Program = Program::new("ip", "iproute2");

/// The subnet is from the block for benchmarks, so that it hides nothing that a build may want.
const OPTIONS: &str = "--cidr=198.19.255.0/24 --mtu=65520 --disable-host-loopback --enable-sandbox \
    --enable-seccomp --ready-fd=1 --exit-fd=2 --netns-type=path /proc/self/fd/0 tap0";
/// Where slirp4netns stands in for the host's resolver.
pub(crate) const RESOLVER: &str = "198.19.255.3";
const LINKS: [&str; 6] = [
    "link set lo up",
    "tuntap add tap0 mode tap user 0",
    "link set tap0 mtu 65520 up",
    "address add 198.19.255.100/24 dev tap0",
    "route add default via 198.19.255.2",
    // Clouds give out a host's credentials there.
    "route add unreachable 169.254.0.0/16",
];
const START: &str = "start the build's network";

/// A network namespace, with a way out for as long as this lives.
pub(crate) struct Network {
    pub(crate) namespace: File,
    relay: Child,
    /// The relay ends when this is closed, which is also when plumbline dies.
    _lifeline: UnixStream,
}

impl Network {
    pub(crate) fn start() -> Result<Self> {
        let namespace = on_own_thread(|| {
            new_network().doing(MAKE_NAMESPACES)?;
            for words in LINKS {
                programs::run(IP.command()?.args(words.split(' ')))?;
            }
            File::open("/proc/thread-self/ns/net").doing(MAKE_NAMESPACES)
        })?;
        let (mut lifeline, theirs) = UnixStream::pair().doing(START)?;
        let mut command = SLIRP.command()?;
        command.args(OPTIONS.split(' ')).process_group(0);
        command.stdin(namespace.try_clone().doing(START)?);
        command.stdout(Stdio::piped()).stderr(OwnedFd::from(theirs));
        let mut relay = programs::spawn(&mut command)?;
        drop(command);
        let mut said = Vec::new();
        let ready = relay.stdout.take().map(|mut ready| ready.read_to_end(&mut said));
        if ready.is_some_and(|read| read.is_ok()) && said.ends_with(b"1") {
            // It must never wait for somebody to read its warnings.
            let _ = lifeline.shutdown(Shutdown::Read);
            return Ok(Self { namespace, relay, _lifeline: lifeline });
        }
        let _ = relay.kill().and_then(|()| relay.wait());
        lifeline.read_to_end(&mut said).doing(START)?;
        Err(Error::Program {
            program: SLIRP.name.to_owned(),
            output: programs::last_lines(&said, 20),
        })
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        let _ = self.relay.kill().and_then(|()| self.relay.wait());
    }
}
