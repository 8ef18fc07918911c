//! Keeps the programs that plumbline starts from changing the host.
//!
//! Namespaces and capabilities belong to a thread, and a program inherits those of the thread that starts it.

use std::cell::Cell;
use std::io;
use std::os::fd::AsFd;
use std::process::{Child, Command};

use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use rustix::thread::{
    CapabilitySet, capabilities, remove_capability_from_bounding_set, set_capabilities,
};

use super::wait::joined;
use crate::error::NotRoot;

const NONE: Option<&str> = None;

/// Whose network namespace a thread is in.
#[derive(Clone, Copy)]
enum Network {
    Host,
    /// One that the thread has made or entered in order to work on it.
    Chosen,
}

thread_local! {
    static NETWORK: Cell<Network> = const { Cell::new(Network::Host) };
}

/// Refuses anybody but root. `purpose` is what needs it, such as "building an image".
pub fn require_root(purpose: &'static str) -> Result<(), NotRoot> {
    if nix::unistd::geteuid().is_root() { Ok(()) } else { Err(NotRoot { purpose }) }
}

/// Starts `command`, confined, in the calling thread's network namespace.
pub fn spawn(command: &mut Command) -> io::Result<Child> {
    let network = NETWORK.get();
    on_own_thread(|| {
        confine_in(network)?;
        command.spawn()
    })
}

/// Runs `work` on a thread that ends with it, so that it may change that thread's namespaces.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| joined(scope.spawn(work)))
}

/// Runs `work` in a network namespace. The calling thread stays where it is.
pub fn in_network<T: Send>(
    namespace: impl AsFd + Send,
    work: impl FnOnce() -> T + Send,
) -> io::Result<T> {
    on_own_thread(|| {
        enter_network(namespace)?;
        Ok(work())
    })
}

/// Moves the calling thread, for good, into a network namespace that its programs may then change.
pub fn enter_network(namespace: impl AsFd) -> io::Result<()> {
    setns(namespace, CloneFlags::CLONE_NEWNET)?;
    NETWORK.set(Network::Chosen);
    Ok(())
}

/// Like [`enter_network`], for a new namespace with no link to any other.
pub fn new_network() -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWNET)?;
    NETWORK.set(Network::Chosen);
    Ok(())
}

/// From now on, no program that the calling thread starts changes the host's mounts, name, clock,
/// modules or kernel settings, nor its links, routes or firewall.
///
/// This stops a program's mistakes and side effects. It does not hold one that sets out to escape as root.
pub fn confine() -> io::Result<()> {
    confine_in(NETWORK.get())
}

fn confine_in(network: Network) -> io::Result<()> {
    // Without this capability no namespace can be made, and nothing can be mounted either.
    if !capabilities(None)?.effective.contains(CapabilitySet::SYS_ADMIN) {
        return Ok(());
    }
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS)?;
    // systemd shares every mount, so that an unmount in a copy would reach the original.
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE).map_err(|errno| {
        io::Error::other(format!(
            "it cannot be kept from the host's mounts ({errno}); in a chroot, bind the root onto \
             itself first, and in a container, allow mounts or drop CAP_SYS_ADMIN"
        ))
    })?;
    protect_settings()?;

    let always = CapabilitySet::SYS_MODULE | CapabilitySet::SYS_TIME | CapabilitySet::SYS_BOOT;
    withhold(match network {
        Network::Host => always | CapabilitySet::NET_ADMIN,
        Network::Chosen => always,
    })
}

/// Makes `/proc/sys` and `/sys` read-only, in a mount namespace that is not the host's.
///
/// It only makes system calls, so it may run between fork and exec.
pub fn protect_settings() -> io::Result<()> {
    let read_only = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
    // A user namespace may forbid clearing any of these.
    let read_only = read_only | MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some(c"/proc/sys"), c"/proc/sys", NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?;
    mount(NONE, c"/proc/sys", NONE, read_only, NONE)?;
    match mount(NONE, c"/sys", NONE, read_only, NONE) {
        // Nothing is mounted there.
        Err(Errno::EINVAL | Errno::ENOENT) => Ok(()),
        mounted => Ok(mounted?),
    }
}

/// A program that root starts gets its bounding set and its inheritable set.
fn withhold(unwanted: CapabilitySet) -> io::Result<()> {
    unwanted.iter().try_for_each(remove_capability_from_bounding_set)?;
    let mut sets = capabilities(None)?;
    sets.inheritable.remove(unwanted);
    Ok(set_capabilities(None, sets)?)
}
