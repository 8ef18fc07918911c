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

use plumbline_fabric::subprocess::Process;
use plumbline_node::files::{self, Lock};
use plumbline_node::{Context, Result};
use rustix::fs::{MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::Errno;

use crate::sandbox::beside_qemu;

const SEALS: SealFlags =
    SealFlags::WRITE.union(SealFlags::GROW).union(SealFlags::SHRINK).union(SealFlags::SEAL);

/// Leaves a child of the daemon's first process, which has the memfd as its stderr until its input ends.
const HOLDER: &str = "exec 3<&0; { read -r line <&3; } >&- & echo $!";

/// The sealed copy of one file. Others who want it wait until it is offered, and so can be found.
pub(crate) struct SealedMemory<'a> {
    memfd: File,
    name: &'a str,
    daemon: &'a Process,
    _lock: Lock,
}

/// A memfd that one range's QEMU can open until this is dropped.
pub(crate) struct Offer {
    /// As the daemon sees it.
    pub(crate) path: PathBuf,
    _holder: Option<ChildStdin>,
}

impl<'a> SealedMemory<'a> {
    /// `name` stands for the content of `file` alone, and must be on QEMU's command line.
    pub(crate) fn obtain(file: &Path, name: &'a str, daemon: &'a Process) -> Result<Self> {
        // Every range that has the file has the same inode, so only one of them fills a memfd.
        let lock = Lock::file(file)?;
        let memfd = match find(daemon, name)? {
            Some(shared) => shared,
            None => fill(file, name).at("make a sealed copy of", file)?,
        };
        Ok(Self { memfd, name, daemon, _lock: lock })
    }

    /// Only a process of QEMU's own user `uid` can show it a memfd.
    pub(crate) fn offer(self, uid: u32) -> Result<Offer> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", HOLDER, self.name]).env_clear().uid(uid).gid(uid).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(self.memfd);
        let offered = beside_qemu(self.daemon, || {
            let mut shell = command.spawn()?;
            let holder = shell.stdin.take();
            let said = shell.wait_with_output()?.stdout;
            let pid: u32 =
                String::from_utf8_lossy(&said).trim().parse().map_err(io::Error::other)?;
            Ok(Offer { path: format!("/proc/{pid}/fd/2").into(), _holder: holder })
        });
        offered.doing("show QEMU the saved memory")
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
fn fill(file: &Path, name: &str) -> io::Result<File> {
    let mut saved = &File::open(file)?;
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
