//! A file that gets its name only once it is whole. `tempfile` would go by a path, which a link can redirect.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, openat, renameat, unlinkat};
use rustix::io::Errno;

pub(super) struct Draft<'a> {
    folder: &'a File,
    pub(super) file: File,
    /// None where the file system allows that, so that nothing stays if the process is killed.
    name: Option<String>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(folder: &'a File) -> io::Result<Self> {
        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        let mode = Mode::RUSR | Mode::WUSR;
        if let Ok(file) = openat(folder, ".", flags | OFlags::TMPFILE, mode) {
            return Ok(Self { folder, file: file.into(), name: None });
        }
        let name = partial_name();
        let file = openat(folder, &name, flags | OFlags::CREATE | OFlags::EXCL, mode)?;
        Ok(Self { folder, file: file.into(), name: Some(name) })
    }

    /// Puts it at `name`, in place of what is there.
    pub(super) fn publish(&mut self, name: &OsStr) -> io::Result<()> {
        let partial = match self.name.clone() {
            Some(partial) => partial,
            None => {
                match self.link(name) {
                    Err(Errno::EXIST) => {}
                    linked => return Ok(linked?),
                }
                let partial = partial_name();
                self.link(partial.as_ref())?;
                self.name.insert(partial).clone()
            }
        };
        renameat(self.folder, partial, self.folder, name)?;
        self.name = None;
        Ok(())
    }

    fn link(&self, name: &OsStr) -> Result<(), Errno> {
        let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        linkat(CWD, own, self.folder, name, AtFlags::SYMLINK_FOLLOW)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = unlinkat(self.folder, name, AtFlags::empty());
        }
    }
}

/// A new name for what is not whole yet. It is not hidden, since a process that is killed leaves it behind.
pub(super) fn partial_name() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    format!("plumbline-partial-{now:x}-{}-{count}", std::process::id())
}
