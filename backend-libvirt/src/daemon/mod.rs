//! The embedded libvirt: one per state folder, started on demand and stopped with the last range.

mod sandbox;

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use plumbline_node::daemon::{self, Process};
pub(crate) use plumbline_node::daemon::{RANGES, boot_id};

use crate::domain::Hypervisor;
use crate::error::Result;

const SOCKET: &str = "root/run/libvirt/libvirt-sock";
const LOG_SOCKET: &str = "root/run/libvirt/virtlogd-sock";

/// The embedded libvirt of one state folder, whether or not it runs.
#[derive(Clone, Debug)]
pub(crate) struct Daemon(daemon::Daemon);

/// A daemon that has answered.
#[derive(Clone, Debug)]
pub(crate) struct Running(Process);

impl Running {
    /// The socket is reached through `/proc`, so the state folder's depth does not matter.
    pub(crate) fn uri(&self) -> String {
        format!("qemu+unix:///system?socket={}", self.0.path(SOCKET).display())
    }

    /// The namespace in which libvirt makes taps.
    pub(crate) fn network_namespace(&self) -> PathBuf {
        self.0.path("ns/net")
    }
}

impl Daemon {
    pub(crate) fn new(state: &Path) -> Self {
        Self(daemon::Daemon::new("libvirt", state.join("libvirt"), both_answer))
    }

    /// The folder of the ranges' folders. While it holds any, the daemon is left running.
    pub(crate) fn ranges(&self) -> PathBuf {
        self.0.ranges()
    }

    /// The daemon, if it runs. If it does not, neither does any of its guests.
    pub(crate) fn running(&self) -> Result<Option<Running>> {
        Ok(self.0.running()?.map(Running))
    }

    /// The daemon, started if need be. The caller's range must have its folder already.
    pub(crate) fn ensure(&self, cache: &Path, kvm: bool) -> Result<Running> {
        self.0.ensure(|| sandbox::for_libvirt(cache, kvm)).map(Running)
    }

    /// Stops the daemon, unless `needs` says of some range's folder that it needs it.
    pub(crate) fn stop_unless(&self, needs: impl Fn(&Path) -> bool) -> Result<()> {
        self.0.stop_unless(needs, || Ok(()))
    }

    /// Whether one was started and has not been stopped. It may have died.
    pub(crate) fn is_recorded(&self) -> bool {
        self.0.is_recorded()
    }
}

fn both_answer(process: &Process) -> bool {
    UnixStream::connect(process.path(LOG_SOCKET)).is_ok()
        && process.path(SOCKET).exists()
        && Hypervisor::open(&Running(process.clone()).uri()).is_ok()
}
