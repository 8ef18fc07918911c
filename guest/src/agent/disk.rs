//! Reads that cannot hang, and writes that are whole or not at all.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use nix::libc;
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::container;
use crate::failure::{Context, Result};

const TEXT_LIMIT: u64 = 16 * 1024 * 1024;

/// A file's owner, group and mode.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Access {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) mode: u32,
}

impl Access {
    pub(crate) fn root(mode: u32) -> Self {
        Self { uid: 0, gid: 0, mode }
    }

    pub(crate) fn of(metadata: &Metadata) -> Self {
        Self { uid: metadata.uid(), gid: metadata.gid(), mode: metadata.mode() & 0o7777 }
    }

    pub(crate) fn apply(self, file: &File) -> io::Result<()> {
        // In this order, because a change of owner clears the set-id bits.
        fchown(file, Some(self.uid), Some(self.gid))?;
        file.set_permissions(Permissions::from_mode(self.mode))
    }
}

pub(crate) fn set_mode(path: &Path, mode: u32) -> Result {
    fs::set_permissions(path, Permissions::from_mode(mode)).context(path.display())
}

/// What is at `path` itself, if anything is.
pub(crate) fn inspect(path: &Path) -> Result<Option<Metadata>> {
    match fs::symlink_metadata(path) {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if is_absence(&error) => Ok(None),
        Err(error) => Err(error).context(path.display()),
    }
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP))
}

/// Opens a regular file. Opening a pipe would wait for a writer, and a device may act on it.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// Opens a folder, but not through a link that stands in its place.
pub(crate) fn open_folder(path: &Path) -> Result<File> {
    let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
    File::options().read(true).custom_flags(flags).open(path).context(path.display())
}

/// The bytes of a small file; `None` when it is not there.
pub(crate) fn read(path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
    let path = path.as_ref();
    let read = open_regular(path).and_then(|file| {
        let mut bytes = Vec::with_capacity(4096);
        let whole = (file.take(TEXT_LIMIT).read_to_end(&mut bytes)? as u64) < TEXT_LIMIT;
        if whole { Ok(bytes) } else { Err(ErrorKind::FileTooLarge.into()) }
    });
    match read {
        Err(error) if is_absence(&error) => Ok(None),
        read => read.map(Some).context(path.display()),
    }
}

/// The text of a small file; empty when it is not there.
pub(crate) fn text(path: impl AsRef<Path>) -> Result<String> {
    Ok(String::from_utf8_lossy(&read(path)?.unwrap_or_default()).into_owned())
}

/// Copies to the end, and returns the SHA-256 and the size of what passed.
pub(crate) fn copy_hashing(mut from: impl Read, mut to: impl Write) -> io::Result<(String, u64)> {
    let mut hasher = Sha256::new();
    let mut size = 0;
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let count = from.read(&mut buffer)?;
        if count == 0 {
            let digest = hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
            return Ok((digest, size));
        }
        hasher.update(&buffer[..count]);
        to.write_all(&buffer[..count])?;
        size += count as u64;
    }
}

/// The SHA-256 of a regular file, unless it is longer than `limit` or cannot be read.
pub(crate) fn digest(path: &Path, limit: u64) -> Option<String> {
    let file = open_regular(path).ok()?;
    if file.metadata().ok()?.len() > limit {
        return None;
    }
    let (digest, size) = copy_hashing(file.take(limit.saturating_add(1)), io::sink()).ok()?;
    if size <= limit { Some(digest) } else { None }
}

/// Puts what `fill` writes at `path`. A link there is replaced, not followed.
pub(crate) fn replace<T>(
    path: &Path,
    access: Access,
    fill: impl FnOnce(&mut File) -> Result<T>,
) -> Result<T> {
    let write = || -> Result<T> {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let mut draft = NamedTempFile::with_prefix_in(".plumbline-", folder)?;
        let filled = fill(draft.as_file_mut())?;
        access.apply(draft.as_file())?;
        match draft.persist(path) {
            Ok(_) => {}
            // A container's engine mounts a few files, such as /etc/hosts, which cannot be replaced.
            Err(failed)
                if failed.error.kind() == ErrorKind::ResourceBusy && container::is_inside() =>
            {
                let mut mounted = File::create(path)?;
                access.apply(&mounted)?;
                io::copy(&mut failed.file.reopen()?, &mut mounted)?;
            }
            Err(failed) => return Err(failed.error.into()),
        }
        Ok(filled)
    };
    write().context(path.display())
}

/// Makes `path` hold `bytes`, and says whether it had to.
pub(crate) fn ensure(path: &Path, bytes: &[u8], access: Access) -> Result<bool> {
    let is_file = inspect(path)?.is_some_and(|metadata| metadata.is_file());
    if is_file && read(path).ok().flatten().as_deref() == Some(bytes) {
        return Ok(false);
    }
    replace(path, access, |file| {
        file.write_all(bytes)?;
        Ok(if container::is_inside() { Ok(()) } else { file.sync_data() }?)
    })?;
    Ok(true)
}

/// Writes out the file system that holds `file`, since the host may cut the power at any time. A
/// container's is the host's own, which outlives it.
pub(crate) fn flush_all(file: &File) -> Result {
    if container::is_inside() { Ok(()) } else { Ok(nix::unistd::syncfs(file)?) }
}

/// Whether each start makes it anew: it lies in memory, or a container engine mounts a file of its own there.
pub(crate) fn is_volatile(path: &Path) -> bool {
    let mut kinds = path.ancestors().filter_map(|it| Some(statfs(it).ok()?.filesystem_type()));
    let own = kinds.next();
    let above = kinds.next();
    own == Some(TMPFS_MAGIC) || own != above && path.is_file() && !path.is_symlink()
}
