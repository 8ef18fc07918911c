//! Applies one layer to `/`, as the OCI image specification says. The caller has made that the image's root.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, makedev, mknod, utimensat};
use nix::sys::time::TimeSpec;
use rustix::fs::{XattrFlags, lsetxattr};
use tar::EntryType;

use super::entries::{self, Entry};
use super::stream;
use crate::error::{Context, Result};
use crate::files::optional;
use crate::images::cleaned;

/// Before a name, this deletes what has that name in the lower layers.
const WHITEOUT: &[u8] = b".wh.";
/// This deletes all that they have in its folder.
const OPAQUE: &str = ".wh..wh..opq";
/// The extended attributes that belong to a file, and not to the file system or the security module that held it.
pub(in crate::images) const KEPT_ATTRIBUTES: [&str; 3] =
    ["user.", "security.capability", "system.posix_acl_"];
/// An entry counts as at least this, which is the share of a disk that mke2fs gives one inode.
const LEAST_BYTES: u64 = 16 << 10;
const MOST_LEVELS: usize = 256;

/// How much an image may write to the host.
pub struct Budget {
    limit_mib: u64,
    spent: u64,
}

impl Budget {
    /// One of this many MiB, which are half of the free disk.
    pub fn new(limit_mib: u64) -> Self {
        Self { limit_mib, spent: 0 }
    }

    /// How many bytes have been written.
    pub fn spent(&self) -> u64 {
        self.spent
    }

    /// Fails once the limit is reached.
    pub fn spend(&mut self, bytes: u64) -> io::Result<()> {
        self.spent = self.spent.saturating_add(bytes.max(LEAST_BYTES));
        if self.spent >> 20 < self.limit_mib {
            return Ok(());
        }
        let limit = self.limit_mib;
        Err(io::Error::other(format!(
            "the image needs more than {limit} MiB, which is half of the host's free disk; make room"
        )))
    }
}

/// Applies a layer as it is stored. It is for [`within`](super::within) alone.
pub fn apply(stored: &mut dyn Read, budget: &mut Budget) -> Result<()> {
    let mut layer = Layer { budget, paths: HashSet::new(), folders: Vec::new() };
    let applied = stream::unpacked(stored)
        .and_then(|stream| entries::each(stream, |entry, content| layer.take(entry, content)));
    applied.doing("unpack a layer of the image")?;
    // Last, because filling a folder changes its time. One may have been replaced since.
    for (folder, seconds) in layer.folders {
        let _ = set_time(&folder, seconds);
    }
    Ok(())
}

struct Layer<'a> {
    budget: &'a mut Budget,
    /// What it has written, and the folders above that. Its own whiteouts spare these.
    paths: HashSet<PathBuf>,
    folders: Vec<(PathBuf, u64)>,
}

impl Layer<'_> {
    fn take(&mut self, entry: &Entry, content: &mut dyn Read) -> io::Result<()> {
        let path = cleaned(&entry.path());
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        self.budget.spend(entry.header.size()?)?;
        self.make_folders(folder)?;
        if name == OPAQUE {
            return self.clear_lower(fs::read_dir(folder)?);
        }
        match name.as_bytes().strip_prefix(WHITEOUT) {
            Some(b"" | b"." | b"..") => Err(io::Error::other("this whiteout names no file")),
            Some(hidden) => {
                let hidden = folder.join(OsStr::from_bytes(hidden));
                if self.paths.contains(&hidden) { Ok(()) } else { clear(&hidden) }
            }
            None => {
                self.write(entry, content, &path)?;
                self.paths.insert(path);
                Ok(())
            }
        }
    }

    /// A layer need not have entries for the folders above its files.
    fn make_folders(&mut self, folder: &Path) -> io::Result<()> {
        if folder.ancestors().nth(MOST_LEVELS + 1).is_some() {
            return Err(io::Error::other(format!("it lies more than {MOST_LEVELS} folders deep")));
        }
        let unseen: Vec<_> =
            folder.ancestors().take_while(|it| !self.paths.contains(*it)).collect();
        for folder in unseen.into_iter().rev() {
            self.budget.spend(0)?;
            fs::create_dir_all(folder)?;
            self.paths.insert(folder.to_owned());
        }
        Ok(())
    }

    fn clear_lower(&self, folder: fs::ReadDir) -> io::Result<()> {
        for found in folder {
            let found = found?;
            if !self.paths.contains(&found.path()) {
                clear(&found.path())?;
            } else if found.file_type()?.is_dir() {
                self.clear_lower(fs::read_dir(found.path())?)?;
            }
        }
        Ok(())
    }

    /// Nothing that is there is ever opened: it might be a device.
    fn write(&mut self, entry: &Entry, content: &mut dyn Read, path: &Path) -> io::Result<()> {
        let header = &entry.header;
        let kind = header.entry_type();
        let found = optional(path.symlink_metadata())?;
        let is_merged = kind.is_dir() && found.as_ref().is_some_and(fs::Metadata::is_dir);
        if found.is_some() && !is_merged {
            clear(path)?;
        }
        let device = |kind| -> io::Result<()> {
            let number = |part: Option<u32>| u64::from(part.unwrap_or_default());
            let id = makedev(number(header.device_major()?), number(header.device_minor()?));
            Ok(mknod(path, kind, Mode::empty(), id)?)
        };
        match kind {
            EntryType::Directory if is_merged => {}
            EntryType::Directory => fs::create_dir(path)?,
            EntryType::Regular | EntryType::Continuous => {
                write_file(path, content, header.size()?)?
            }
            EntryType::Link => return fs::hard_link(cleaned(&entry.target()), path),
            EntryType::Symlink => symlink(entry.target(), path)?,
            EntryType::Char => device(SFlag::S_IFCHR)?,
            EntryType::Block => device(SFlag::S_IFBLK)?,
            EntryType::Fifo => mknod(path, SFlag::S_IFIFO, Mode::empty(), 0)?,
            other => return Err(io::Error::other(format!("its kind, {other:?}, is unknown"))),
        }
        let (uid, gid) = entry.owner()?;
        lchown(path, Some(uid), Some(gid))?;
        // After the owner, a change of which clears set-id bits and capabilities.
        if !kind.is_symlink() {
            fs::set_permissions(path, Permissions::from_mode(header.mode()? & 0o7777))?;
            set_attributes(entry, path)?;
        }
        let seconds = header.mtime().unwrap_or_default();
        if kind.is_dir() {
            self.folders.push((path.to_owned(), seconds));
        }
        set_time(path, seconds)
    }
}

fn write_file(path: &Path, content: &mut dyn Read, length: u64) -> io::Result<()> {
    let buffer_bytes = usize::try_from(length.min(1 << 18)).unwrap_or_default();
    let mut content = BufReader::with_capacity(buffer_bytes, content);
    let written = io::copy(&mut content, &mut File::create_new(path)?)?;
    if written == length { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

fn set_attributes(entry: &Entry, path: &Path) -> io::Result<()> {
    for (name, value) in entry.attributes() {
        if KEPT_ATTRIBUTES.iter().any(|kind| name.starts_with(kind)) {
            lsetxattr(path, name, value, XattrFlags::empty()).map_err(|error| {
                io::Error::other(format!(
                    "the state folder cannot hold its attribute {name:?}: {error}"
                ))
            })?;
        }
    }
    Ok(())
}

fn set_time(path: &Path, seconds: u64) -> io::Result<()> {
    let time = TimeSpec::new(seconds.try_into().unwrap_or_default(), 0);
    Ok(utimensat(AT_FDCWD, path, &time, &time, UtimensatFlags::NoFollowSymlink)?)
}

/// Removes whatever is at `path`.
pub fn clear(path: &Path) -> io::Result<()> {
    match optional(path.symlink_metadata())? {
        Some(found) if found.is_dir() => fs::remove_dir_all(path),
        Some(_) => fs::remove_file(path),
        None => Ok(()),
    }
}
