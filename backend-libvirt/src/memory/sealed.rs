//! Saved RAM for a QEMU before 8.2, which maps only what it can open for writing. It gets a sealed memfd.
//!
//! All machines that start from one file share one memfd, which lasts as long as any of their QEMUs.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, Stdio};

use nix::sched::{CloneFlags, setns, unshare};
use plumbline_fabric::subprocess::{Process, on_own_thread};
use plumbline_node::{Context, Result, files};
use rustix::fs::{MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::Errno;

const SEALS: SealFlags =
    SealFlags::WRITE.union(SealFlags::GROW).union(SealFlags::SHRINK).union(SealFlags::SEAL);

/// Leaves a child of the daemon's first process, which has the memfd as its stderr until its input ends.
const HOLDER: &str = "exec 3<&0; { read -r line <&3; } >&- & echo $!";

/// A memfd that one range's QEMU can open until this is dropped.
pub(crate) struct SealedMemory {
    /// As the daemon sees it.
    pub(crate) path: PathBuf,
    _holder: Option<ChildStdin>,
}

impl SealedMemory {
    /// Offers the content of `file` to the user `uid` of the embedded `daemon`. `name` stands for that content
    /// alone, and must be on QEMU's command line.
    pub(crate) fn offer(file: &Path, name: &str, daemon: &Process, uid: u32) -> Result<Self> {
        // Every range that has the file has the same inode, so only one of them fills a memfd.
        let saved = File::open(file).at("open", file)?;
        saved.lock().at("lock", file)?;
        let memfd = match find(daemon, name)? {
            Some(shared) => Ok(shared),
            None => fill(&saved, name),
        };
        let offered = memfd.and_then(|memfd| on_own_thread(|| hold(memfd, name, daemon, uid)));
        saved.unlock().and(offered).at("give QEMU a sealed copy of", file)
    }
}

/// The memfd, if one of the daemon's processes has it.
fn find(daemon: &Process, name: &str) -> Result<Option<File>> {
    for process in files::list(&daemon.path("root/proc"))? {
        let command = fs::read(process.join("cmdline")).unwrap_or_default();
        if String::from_utf8_lossy(&command).contains(name) {
            let open = files::list(&process.join("fd")).unwrap_or_default();
            if let Some(memfd) = open.iter().find_map(|link| open_if_genuine(link, name).ok()?) {
                return Ok(Some(memfd));
            }
        }
    }
    Ok(None)
}

/// A QEMU can make a memfd of any name and swap its descriptors at any time, but cannot make one that root owns.
fn open_if_genuine(link: &Path, name: &str) -> io::Result<Option<File>> {
    let pinned = rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let path = PathBuf::from(format!("/proc/self/fd/{}", pinned.as_raw_fd()));
    if fs::read_link(&path)? != Path::new(&format!("/memfd:{name} (deleted)")) {
        return Ok(None);
    }
    if path.metadata()?.uid() != 0 {
        return Ok(None);
    }
    let memfd = File::open(&path)?;
    Ok(if rustix::fs::fcntl_get_seals(&memfd)?.contains(SEALS) { Some(memfd) } else { None })
}

/// The file's holes stay holes.
fn fill(mut saved: &File, name: &str) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut memfd = File::from(rustix::fs::memfd_create(name, flags)?);
    memfd.set_len(saved.metadata()?.len())?;
    let mut end = 0;
    loop {
        let start = match rustix::fs::seek(saved, rustix::fs::SeekFrom::Data(end)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        end = rustix::fs::seek(saved, rustix::fs::SeekFrom::Hole(start))?;
        saved.seek(SeekFrom::Start(start))?;
        memfd.seek(SeekFrom::Start(start))?;
        io::copy(&mut saved.take(end - start), &mut memfd)?;
    }
    rustix::fs::fcntl_add_seals(&memfd, SEALS)?;
    Ok(memfd)
}

/// Only a process of QEMU's own user can show it a memfd. That user may trace the process, so it gets the
/// daemon's namespaces, which the calling thread enters for good.
fn hold(memfd: File, name: &str, daemon: &Process, uid: u32) -> io::Result<SealedMemory> {
    let namespaces = ["ns/ipc", "ns/net", "ns/pid", "ns/mnt"].map(|it| File::open(daemon.path(it)));
    let root = File::open(daemon.path("root"))?;
    unshare(CloneFlags::CLONE_FS)?;
    for namespace in namespaces {
        setns(namespace?, CloneFlags::empty())?;
    }
    // The daemon may run in a chroot, which entering its mounts has left.
    nix::unistd::fchdir(root)?;
    nix::unistd::chroot(".")?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", HOLDER, name]).env_clear().uid(uid).gid(uid).process_group(0);
    let mut shell = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(memfd).spawn()?;
    let holder = shell.stdin.take();
    let said = shell.wait_with_output()?.stdout;
    let pid: u32 = String::from_utf8_lossy(&said).trim().parse().map_err(io::Error::other)?;
    Ok(SealedMemory { path: format!("/proc/{pid}/fd/2").into(), _holder: holder })
}
