//! The namespaces that an embedded daemon lives in, and their first process.
//!
//! Its network namespace has no link to the host. The process namespace makes clean-up one act:
//! when its first process ends, the kernel ends all the rest, and their mounts go with them.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::libc;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, umask};
use plumbline_fabric::subprocess;

use crate::error::{Context, Result};
use crate::files;

/// Where the ranges' folders are inside: a short path that any user may walk.
pub const RANGES: &str = "/run/plumbline";

/// Gives each container a table of TCP connections of its own. The host's takes milliseconds to list, even when empty.
const CHILD_TCP_TABLE: &str = "/proc/sys/net/ipv4/tcp_child_ehash_entries";
const NONE: Option<&str> = None;
/// How the kernel writes these in the table of mounts.
const ESCAPES: [(&str, &str); 4] =
    [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];

/// It starts nothing until told that it has been recorded. A daemon that crashes is started again;
/// one that keeps crashing ends everything.
const SUPERVISOR: &str = r#"
read -r recorded || exit
exec </dev/null
trap exit TERM
keep() { for try in 1 2 3 4 5 6 7 8 9 10; do "$@"; done; kill 1; }
"#;

/// What runs in the namespaces, and what it sees of the host.
pub struct Sandbox {
    /// Lines of shell, each of which starts a daemon as `keep PROGRAM ARGUMENTS &`.
    pub script: &'static str,
    /// The script's arguments.
    pub arguments: Vec<PathBuf>,
    /// The kinds of file system that are not mounted inside.
    pub unmounted: &'static [&'static str],
    /// The folders that are hidden under empty ones, as `/run` always is.
    pub covered: &'static [&'static str],
    /// Whether it starts processes in user namespaces.
    pub makes_user_namespaces: bool,
    /// Folders of the host, each with the place where it is seen. They are made if they are missing.
    pub shared: Vec<(PathBuf, &'static str)>,
    /// Runs inside, when all of that is mounted.
    pub set_up: Box<dyn FnOnce() -> Result<()> + Send>,
}

impl Sandbox {
    /// Starts the first process. The calling thread enters the namespaces for good.
    pub(super) fn enter_and_spawn(
        mut self,
        name: &str,
        ranges: PathBuf,
        log: &File,
    ) -> Result<Child> {
        let mut command = self.supervisor(name, log)?;
        let action = &format!("make namespaces for {name} (it needs root with CAP_SYS_ADMIN)");
        subprocess::new_network().doing(action)?;
        // Kernels before 6.1 lack this, and their containers share the host's table.
        let _ = std::fs::write(CHILD_TCP_TABLE, "8192");
        unshare(CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWPID).doing(action)?;
        subprocess::confine().doing(action)?;
        umask(Mode::from_bits_truncate(0o022));
        self.shared.push((ranges, RANGES));
        self.mount_folders()?;
        (self.set_up)()?;
        command.spawn().doing(format!("start the embedded {name}"))
    }

    fn supervisor(&self, name: &str, log: &File) -> Result<Command> {
        let path = subprocess::search_path().into_iter().filter_map(|dir| dir.canonicalize().ok());
        let log = || log.try_clone().doing("open the daemon's log");
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", &format!("{SUPERVISOR}{}wait", self.script), &format!("plumbline-{name}")])
            .args(&self.arguments)
            .env_clear()
            .env("PATH", std::env::join_paths(path).unwrap_or_default())
            .env("TMPDIR", "/run")
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(log()?)
            .stderr(log()?);
        let whole_proc = self.makes_user_namespaces;
        // SAFETY: between fork and exec the closure only makes system calls, on constant strings.
        unsafe { command.pre_exec(move || detach(whole_proc)) };
        Ok(command)
    }

    fn mount_folders(&self) -> Result<()> {
        // Opened first, because they may lie in a folder that is about to be covered.
        let mut shared = Vec::new();
        for (source, target) in &self.shared {
            files::create_dir(source)?;
            shared.push((File::open(source).at("open", source)?, *target));
        }
        unmount(self.unmounted)?;
        let private = ["/run"].iter().chain(self.covered).copied();
        private.filter(|folder| Path::new(folder).is_dir()).try_for_each(cover)?;
        for (source, target) in shared {
            files::create_dir(Path::new(target))?;
            let source = format!("/proc/self/fd/{}", source.as_raw_fd());
            mount(Some(&*source), target, NONE, MsFlags::MS_BIND, NONE).at("mount", target)?;
        }
        Ok(())
    }
}

/// Covering a folder is not enough: what is mounted below it stays in the table of mounts.
fn unmount(kinds: &[&str]) -> Result<()> {
    const TABLE: &str = "/proc/thread-self/mounts";
    let table = std::fs::read(TABLE).at("read", TABLE)?;
    // The last first, since it may lie on an earlier one.
    for line in String::from_utf8_lossy(&table).lines().rev() {
        let fields: Vec<&str> = line.split(' ').collect();
        if let [_, path, kind, ..] = fields[..]
            && kinds.contains(&kind)
        {
            let path =
                ESCAPES.iter().fold(path.to_owned(), |it, (code, plain)| it.replace(code, plain));
            umount2(&*path, MntFlags::MNT_DETACH).at("unmount, for the daemon alone,", path)?;
        }
    }
    Ok(())
}

/// Hides a folder under an empty one. It is for [`Sandbox::set_up`] alone.
pub fn cover(folder: &str) -> Result<()> {
    mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::MS_NOSUID, Some("mode=755"))
        .at("cover", folder)
}

/// Leaves the caller's terminal and descriptors behind, and shows the new process namespace.
fn detach(whole_proc: bool) -> std::io::Result<()> {
    nix::unistd::setsid()?;
    mount(Some(c"proc"), c"/proc", Some(c"proc"), MsFlags::empty(), NONE)?;
    subprocess::protect_settings()?;
    if whole_proc {
        // The kernel lets a user namespace mount /proc only where there is one of which nothing is covered.
        nix::unistd::mkdir(c"/run/whole-proc", Mode::S_IRWXU)?;
        mount(Some(c"proc"), c"/run/whole-proc", Some(c"proc"), MsFlags::empty(), NONE)?;
    }
    // SAFETY: close_range takes no pointer, and with this flag closes nothing before exec.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    Ok(())
}
