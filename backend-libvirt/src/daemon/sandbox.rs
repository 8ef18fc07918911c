//! The namespaces that the embedded libvirt lives in, and their first process.
//!
//! libvirt's folders are fixed at build time, so each is covered by a private one. The process
//! namespace makes clean-up one act: when its first process ends, the kernel ends all the rest.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::libc;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, SFlag, makedev, mknod, umask};

use crate::error::{Context, Result};
use crate::files;
use crate::programs::{self, LIBVIRTD, VIRTLOGD};

/// Where the ranges' folders are inside: a short path that any user may walk.
pub(crate) const RANGES: &str = "/run/plumbline";

const NONE: Option<&str> = None;

/// It starts nothing until told that it has been recorded. A daemon that crashes is started again
/// and finds its guests; one that keeps crashing ends everything.
const SUPERVISOR: &str = r#"
read -r recorded || exit
exec </dev/null
trap exit TERM
keep() { for try in 1 2 3 4 5 6 7 8 9 10; do "$@"; done; kill 1; }
keep "$1" --config /run/virtlogd.conf &
keep "$2" --config /run/libvirtd.conf &
wait
"#;

const LIBVIRTD_CONF: &str = r#"auth_unix_rw = "none"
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

/// The host's files that the daemon may use.
pub(super) struct Sandbox {
    pub(super) ranges: PathBuf,
    pub(super) capabilities: PathBuf,
    pub(super) log: File,
    pub(super) kvm: bool,
}

impl Sandbox {
    /// Starts the first process. The calling thread enters the namespaces for good.
    pub(super) fn enter_and_spawn(self) -> Result<Child> {
        let mut command = self.supervisor()?;
        let spaces = CloneFlags::CLONE_NEWNS
            | CloneFlags::CLONE_NEWNET
            | CloneFlags::CLONE_NEWIPC
            | CloneFlags::CLONE_NEWPID;
        unshare(spaces).doing("make namespaces for libvirt (it needs root with CAP_SYS_ADMIN)")?;
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE).at("detach", "/")?;
        umask(Mode::from_bits_truncate(0o022));
        self.mount_folders()?;
        make_devices(self.kvm)?;
        write_settings()?;
        command.spawn().doing("start the embedded libvirt")
    }

    fn supervisor(&self) -> Result<Command> {
        let path = programs::search_path().into_iter().filter_map(|dir| dir.canonicalize().ok());
        let log = || self.log.try_clone().doing("open the daemon's log");
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", SUPERVISOR, "plumbline-libvirt"])
            .args([VIRTLOGD.find()?, LIBVIRTD.find()?])
            .env_clear()
            .env("PATH", std::env::join_paths(path).unwrap_or_default())
            .env("TMPDIR", "/run")
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(log()?)
            .stderr(log()?);
        // SAFETY: between fork and exec the closure only makes system calls, on constant strings.
        unsafe { command.pre_exec(detach) };
        Ok(command)
    }

    fn mount_folders(&self) -> Result<()> {
        // Opened first, because they may lie in a folder that is about to be covered.
        let open = |path: &Path| File::open(path).at("open", path);
        let shared =
            [(open(&self.ranges)?, RANGES), (open(&self.capabilities)?, "/var/cache/libvirt")];
        // A fresh sysfs shows this namespace's interfaces, and none of the host's control groups.
        mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::empty(), NONE).at("mount", "/sys")?;
        let private = ["/run", "/dev", "/var/lib", "/var/log", "/var/cache"];
        private.into_iter().filter(|folder| Path::new(folder).is_dir()).try_for_each(cover)?;
        for (source, target) in shared {
            files::create_dir(Path::new(target))?;
            let source = format!("/proc/self/fd/{}", source.as_raw_fd());
            mount(Some(&*source), target, NONE, MsFlags::MS_BIND, NONE).at("mount", target)?;
        }
        Ok(())
    }
}

fn cover(folder: &str) -> Result<()> {
    mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::MS_NOSUID, Some("mode=755"))
        .at("cover", folder)
}

/// Leaves the caller's terminal and descriptors behind, and shows the new process namespace.
fn detach() -> std::io::Result<()> {
    nix::unistd::setsid()?;
    mount(Some(c"proc"), c"/proc", Some(c"proc"), MsFlags::empty(), NONE)?;
    // SAFETY: close_range takes no pointer, and with this flag closes nothing before exec.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    Ok(())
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
    devices.extend(kvm.then_some(("kvm", 10, 232, 0o666)));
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
