//! What the embedded libvirt sees of the host.
//!
//! libvirt's folders are fixed at build time, so each is covered by a private one.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use plumbline_fabric::subprocess::{Process, on_own_thread};
use plumbline_node::daemon::{Sandbox, cover};
use plumbline_node::{Context, Result, files};

use crate::programs::{LIBVIRTD, VIRTLOGD};

const NONE: Option<&str> = None;

/// A daemon that crashes finds its guests when it is started again.
const SCRIPT: &str = r#"
keep "$1" --config /run/virtlogd.conf &
keep "$2" --config /run/libvirtd.conf &
"#;

/// The filter drops the warnings that a domain is tainted, of which each reset would add three.
const LIBVIRTD_CONF: &str = r#"log_filters = "4:qemu.qemu_domain"
auth_unix_rw = "none"
auth_unix_ro = "none"
unix_sock_rw_perms = "0700"
unix_sock_ro_perms = "0700"
log_outputs = "3:stderr"
"#;

const VIRTLOGD_CONF: &str = r#"max_size = 2097152
max_backups = 1
log_outputs = "3:stderr"
"#;

/// Each domain names its own user; the one here only probes QEMU. Files get their owners from us.
const QEMU_CONF: &str = r#"user = "+65534"
group = "+65534"
security_driver = "none"
dynamic_ownership = 0
remember_owner = 0
namespaces = []
cgroup_controllers = []
"#;

/// libvirt looks up the user that it was built with before it reads any setting.
const USERS: &str = "root:x:0:0::/:/bin/false
libvirt-qemu:x:65534:65534::/:/bin/false
qemu:x:65534:65534::/:/bin/false
";
const GROUPS: &str = "root:x:0:\nlibvirt-qemu:x:65534:\nqemu:x:65534:\nkvm:x:65534:\n";

const SETTINGS: [(&str, &str); 7] = [
    ("/run/libvirtd.conf", LIBVIRTD_CONF),
    ("/run/virtlogd.conf", VIRTLOGD_CONF),
    ("/etc/libvirt/qemu.conf", QEMU_CONF),
    // Where the libvirt of NixOS looks.
    ("/var/lib/libvirt/qemu.conf", QEMU_CONF),
    ("/etc/passwd", USERS),
    ("/etc/group", GROUPS),
    ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"),
];

pub(crate) fn for_libvirt(cache: &Path, kvm: bool) -> Result<Sandbox> {
    // What libvirt learns of QEMU depends on whether it sees KVM.
    let capabilities = cache.join(if kvm { "libvirt-kvm" } else { "libvirt-emulation" });
    let set_up = move || {
        // A fresh sysfs shows this namespace's interfaces, and none of the host's control groups.
        mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::MS_RDONLY, NONE)
            .at("mount", "/sys")?;
        make_devices(kvm)?;
        write_settings()
    };
    Ok(Sandbox {
        script: SCRIPT,
        arguments: vec![VIRTLOGD.real_path()?, LIBVIRTD.real_path()?],
        // libvirt makes folders in each of these, and does not start if it cannot reach one.
        unmounted: &["hugetlbfs"],
        covered: &["/dev", "/var/lib", "/var/log", "/var/cache"],
        makes_user_namespaces: false,
        shared: vec![(capabilities, "/var/cache/libvirt")],
        set_up: Box::new(set_up),
    })
}

/// Runs `work` on a thread whose programs see what a QEMU of `daemon` sees, and can gain no privilege.
pub(crate) fn beside_qemu<T: Send>(
    daemon: &Process,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    on_own_thread(|| {
        let namespaces =
            ["ns/ipc", "ns/net", "ns/pid", "ns/mnt"].map(|it| File::open(daemon.path(it)));
        let root = File::open(daemon.path("root"))?;
        unshare(CloneFlags::CLONE_FS)?;
        for namespace in namespaces {
            setns(namespace?, CloneFlags::empty())?;
        }
        // The daemon may run in a chroot, which entering its mounts has left.
        nix::unistd::fchdir(root)?;
        nix::unistd::chroot(".")?;
        nix::sys::prctl::set_no_new_privs()?;
        work()
    })
}

/// Only what QEMU needs. A `/dev/kvm` that it cannot use makes libvirt probe at every start.
fn make_devices(kvm: bool) -> Result<()> {
    let mut devices = vec![
        ("null", 1, 3, 0o666),
        ("zero", 1, 5, 0o666),
        ("random", 1, 8, 0o666),
        ("urandom", 1, 9, 0o666),
        ("net/tun", 10, 200, 0o600),
    ];
    if kvm {
        devices.push(("kvm", 10, 232, 0o666));
    }
    files::create_dir(Path::new("/dev/net"))?;
    for (name, major, minor, mode) in devices {
        let path = Path::new("/dev").join(name);
        mknod(&path, SFlag::S_IFCHR, Mode::empty(), makedev(major, minor)).at("create", &path)?;
        files::set_mode(&path, mode)?;
    }
    symlink("/proc/self/fd", "/dev/fd").at("create", "/dev/fd")
}

/// An `/etc` of links into the host's, but for our own settings and users.
fn write_settings() -> Result<()> {
    const HOST: &str = "/run/host-etc";
    files::create_dir(Path::new(HOST))?;
    mount(Some("/etc"), HOST, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE).at("mount", HOST)?;
    cover("/etc")?;
    for (path, text) in SETTINGS {
        Path::new(path).parent().map_or(Ok(()), files::create_dir)?;
        fs::write(path, text).at("write", path)?;
    }
    for entry in files::list(Path::new(HOST))? {
        let link = Path::new("/etc").join(entry.file_name().unwrap_or_default());
        if !link.exists() {
            symlink(fs::read_link(&entry).unwrap_or(entry), &link).at("create", &link)?;
        }
    }
    Ok(())
}
