//! A connection to the embedded libvirt or the system's.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use plumbline_fabric::subprocess::Process;
use plumbline_node::Result;
use plumbline_node::daemon::{Endpoint, RANGES};

use crate::domain::Hypervisor;
use crate::system::System;

const SOCKET: &str = "root/run/libvirt/libvirt-sock";
const LOG_SOCKET: &str = "root/run/libvirt/virtlogd-sock";

/// A libvirt that has answered, and how our files look to it.
#[derive(Debug)]
pub struct Connection {
    pub(crate) hypervisor: Hypervisor,
    /// Where it makes taps.
    pub(crate) network_namespace: PathBuf,
    /// The first process of the embedded libvirt.
    pub(crate) embedded: Option<Process>,
    /// The folder that the embedded libvirt sees under another name.
    moved: Option<PathBuf>,
}

impl Connection {
    /// `ranges` is the folder of the ranges' folders. It blocks.
    pub(crate) fn open(endpoint: &Endpoint, ranges: PathBuf) -> Result<Self> {
        Ok(match endpoint {
            Endpoint::Embedded(process) => Self {
                hypervisor: Hypervisor::open(&embedded_uri(process))?,
                network_namespace: process.path("ns/net"),
                embedded: Some(process.clone()),
                moved: Some(ranges),
            },
            Endpoint::System(uri) => {
                let system = System::parse(uri)?;
                let hypervisor = Hypervisor::open(uri)?;
                let network_namespace = system.network_namespace()?;
                Self { hypervisor, network_namespace, embedded: None, moved: None }
            }
        })
    }

    /// Where the embedded libvirt keeps what the QEMU of the domain `name` has printed. It is in memory.
    pub(crate) fn qemu_log(&self, name: &str) -> Option<PathBuf> {
        Some(self.embedded.as_ref()?.path(&format!("root/var/log/libvirt/qemu/{name}.log")))
    }

    /// The name by which the daemon knows a file of a range's.
    pub(crate) fn view(&self, path: &Path) -> PathBuf {
        let inside = self.moved.as_ref().and_then(|ranges| path.strip_prefix(ranges).ok());
        inside.map_or_else(|| path.to_owned(), |rest| Path::new(RANGES).join(rest))
    }
}

/// Whether the embedded libvirtd and its virtlogd both answer.
pub(crate) fn is_ready(process: &Process) -> bool {
    UnixStream::connect(process.path(LOG_SOCKET)).is_ok()
        && process.path(SOCKET).exists()
        && Hypervisor::open(&embedded_uri(process)).is_ok()
}

/// The socket is reached through `/proc`, so the state folder's depth does not matter.
fn embedded_uri(process: &Process) -> String {
    format!("qemu+unix:///system?socket={}", process.path(SOCKET).display())
}
