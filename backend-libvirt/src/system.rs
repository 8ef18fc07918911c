//! A local system libvirt, used in place of the embedded one with its own confinement left on.

use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::sys::socket::{getsockopt, sockopt};
use plumbline_contracts::Fix;
use plumbline_node::{Context, Error, Result};

use crate::range::Range;

/// The most bytes that the path of a unix socket may have.
const SOCKET_PATH_LIMIT: usize = 107;
/// Where libvirt keeps each domain's key and monitor. Debian closes it to all but its own user for QEMU.
const DOMAINS: &str = "/var/lib/libvirt/qemu";

#[derive(Clone, Debug)]
pub(crate) struct System {
    pub(crate) uri: String,
    socket: Option<PathBuf>,
}

impl System {
    /// Only a daemon on this host will do, since taps and disks are handed over directly.
    pub(crate) fn parse(uri: &str) -> Result<Self> {
        let (base, socket) = uri.split_once("?socket=").map_or((uri, None), |(a, b)| (a, Some(b)));
        let is_plain = socket.is_none_or(|it| it.starts_with('/') && !it.contains(['&', '%']));
        if !is_plain || !matches!(base, "qemu:///system" | "qemu+unix:///system") {
            return Err(Error::refused(
                format!("`{uri}` is not the address of a local system libvirt"),
                "use qemu:///system, or qemu+unix:///system?socket=/PATH",
            ));
        }
        Ok(Self { uri: uri.to_owned(), socket: socket.map(PathBuf::from) })
    }

    /// The namespace in which it makes taps: that of whoever listens on its socket.
    pub(crate) fn network_namespace(&self) -> Result<PathBuf> {
        Ok(self.process()?.join("ns/net"))
    }

    /// The folder in /proc of a process that has the daemon's namespaces.
    fn process(&self) -> Result<PathBuf> {
        let Some(socket) = &self.socket else {
            return Ok(format!("/proc/{}", std::process::id()).into());
        };
        let stream = UnixStream::connect(socket).at("connect to", socket)?;
        let peer = getsockopt(&stream, sockopt::PeerCredentials).at("identify", socket)?;
        Ok(format!("/proc/{}", peer.pid()).into())
    }

    /// The group through which QEMU may use KVM. The embedded libvirt has a device of its own.
    pub(crate) fn kvm_group() -> Option<u32> {
        Path::new("/dev/kvm").metadata().ok().map(|device| device.gid()).filter(|gid| *gid != 0)
    }

    /// This daemon and its QEMU see the state folder by its real path, so that path must suit them.
    pub(crate) fn check_folders(&self, range: &Range) -> Result<()> {
        let any = "any".parse().expect("a valid name");
        if range.machine(&any).console_socket().as_os_str().len() > SOCKET_PATH_LIMIT {
            let problem = "the state folder's path is too long for a system libvirt's sockets";
            let remedy = "use a state folder such as /var/lib/plumbline, or the embedded libvirt";
            return Err(Error::refused(problem, remedy).fixed_by(Fix::SetLibvirt));
        }
        let is_closed = |folder: &Path| folder.metadata().is_ok_and(|found| found.mode() & 1 == 0);
        let mut closed = range.folder.ancestors().skip(1).find(|folder| is_closed(folder));
        if is_closed(Path::new(&format!("{}/root{DOMAINS}", self.process()?.display()))) {
            closed.get_or_insert(Path::new(DOMAINS));
        }
        match closed {
            Some(closed) => Err(Error::refused(
                format!("QEMU's user cannot enter {}", closed.display()),
                format!("run `chmod o+x {}`, or use the embedded libvirt", closed.display()),
            )
            .fixed_by(Fix::SetLibvirt)),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_only_a_local_system_daemon() {
        assert_eq!(System::parse("qemu:///system").unwrap().socket, None);
        let socket = System::parse("qemu+unix:///system?socket=/run/x").unwrap().socket;
        assert_eq!(socket.as_deref(), Some(Path::new("/run/x")));
        for uri in ["qemu+ssh://host/system", "qemu:///session", "qemu:///system?socket=x", ""] {
            assert!(System::parse(uri).is_err(), "{uri}");
        }
    }
}
