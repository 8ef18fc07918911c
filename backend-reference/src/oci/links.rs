//! A container's NICs: veth pairs between its network namespace and the range's. Everything here blocks.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sched::{CloneFlags, setns, unshare};
use plumbline_contracts::net::Mac;
use plumbline_fabric::{Fabric, outward_macs, subprocess};
use plumbline_node::{Context, Error, Result, files};
use plumbline_projection::Instance;
use rustix::mount::{MountFlags, mount_bind, mount_remount};

use super::ids::IdBlock;

const FORWARDING: [&str; 3] = [
    "/proc/sys/net/ipv4/ip_forward",
    "/proc/sys/net/ipv4/conf/all/forwarding",
    "/proc/sys/net/ipv6/conf/all/forwarding",
];

/// What a container starts with.
fn settings(ids: IdBlock) -> [(&'static str, String); 4] {
    [
        // Its namespace would copy the host's forwarding.
        ("ipv4/ip_forward", "0".to_owned()),
        // An IPv6 address would be unusable until it had been checked.
        ("ipv6/conf/default/accept_dad", "0".to_owned()),
        // As under Docker, any user may listen on any port, and ping.
        ("ipv4/ip_unprivileged_port_start", "0".to_owned()),
        ("ipv4/ping_group_range", format!("{} {}", ids.0, ids.last())),
    ]
}

/// Gives the container with this first process its sysctls and its NICs, each plugged into its switch.
pub(super) fn plug_in(
    fabric: &Fabric,
    namespace: &Path,
    pid: i64,
    ids: IdBlock,
    instance: &Instance,
) -> Result<()> {
    let nics = &instance.nics;
    let sysctls = &instance.node.privileges.sysctls;
    // Not yet the port's own name, which the last container's may hold for a moment longer.
    let port = |index: usize| format!("pl{pid:x}-{index:x}");
    within(namespace, || {
        for (name, value) in settings(ids) {
            let setting = Path::new("/proc/sys/net").join(name);
            files::optional(fs::write(&setting, value)).at("write", &setting)?;
        }
        // Both before and after, since one may be a NIC's own, or a default for new ones.
        for (name, value) in sysctls {
            files::optional(set_sysctl(name, value)).doing(format!("set the sysctl {name}"))?;
        }
        for (index, nic) in nics.iter().enumerate() {
            fabric.add_veth(&format!("eth{index}"), nic.mac, &port(index))?;
        }
        for (name, value) in sysctls {
            set_sysctl(name, value).doing(format!("set the sysctl {name}"))?;
        }
        Ok(())
    })?;
    let opened = open_forwarding(namespace);
    // Any other container can do without it, under an engine that forbids such a mount.
    if instance.is_router {
        opened?;
    }
    for (index, nic) in nics.iter().enumerate() {
        fabric.attach(&fabric.namespace(), &port(index), nic)?;
    }
    Ok(())
}

/// The engine makes all of /proc/sys read-only. This lets root in the container set whether it forwards, as a
/// router must. Those settings hold for its own network alone.
fn open_forwarding(namespace: &Path) -> Result<()> {
    let path = namespace.with_file_name("mnt");
    let mounts = File::open(&path).at("open the container's mounts at", &path)?;
    within(namespace, || {
        // The thread ends with this work, so it need not come back.
        unshare(CloneFlags::CLONE_FS).doing("give a thread a root of its own")?;
        setns(&mounts, CloneFlags::CLONE_NEWNS).doing("enter the container's mounts")?;
        for setting in FORWARDING.map(Path::new).into_iter().filter(|it| it.exists()) {
            let flags =
                MountFlags::BIND | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            let opened =
                mount_bind(setting, setting).and_then(|()| mount_remount(setting, flags, ""));
            opened.doing(format!("let the container write {}", setting.display()))?;
        }
        Ok(())
    })
}

fn set_sysctl(name: &str, value: &str) -> std::io::Result<()> {
    fs::write(format!("/proc/sys/{}", name.replace('.', "/")), value)
}

/// The address of each link that leads out of the namespace.
pub(super) fn macs(namespace: &Path) -> Result<BTreeSet<Mac>> {
    within(namespace, || Ok(outward_macs()?))
}

/// Runs `work` in a container's network namespace. The calling thread stays where it is.
fn within<T: Send>(namespace: &Path, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let handle = File::open(namespace).at("open the container's network at", namespace)?;
    let own = fs::metadata("/proc/thread-self/ns/net").doing("find this network namespace")?;
    if handle.metadata().at("inspect", namespace)?.ino() == own.ino() {
        return Err(Error::refused(
            "the engine names a process that is on the host's own network",
            "use an engine that runs on this host, in the same process namespace as plumbline",
        ));
    }
    subprocess::in_network(&handle, work).doing("enter the container's network")?
}
