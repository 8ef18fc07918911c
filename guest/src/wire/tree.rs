//! A file or a folder as a stream of bytes, for copying in either direction.
//!
//! The stream has no paths, only single names and the order of entering and leaving folders.
//! Unpacking goes from one open folder to the next and follows no link, so nothing in a stream
//! can write outside the destination.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use serde::{Deserialize, Serialize};

use super::Copied;
use super::room::{Reserve, SparseWriter};

const DEPTH_LIMIT: usize = 128;
const HEADER_LIMIT: u64 = 32 * 1024;
const SKIPPED_LIMIT: usize = 10_000;

/// One line of JSON. A file's bytes follow its line.
#[derive(Serialize, Deserialize)]
pub(crate) enum Entry {
    File { name: Vec<u8>, mode: u32, size: u64 },
    Enter { name: Vec<u8>, mode: u32 },
    Leave,
    Link { name: Vec<u8>, target: Vec<u8> },
    Special { name: Vec<u8> },
}

/// Who wrote a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sender {
    Host,
    /// Its set-id bits are dropped, its links that lead out of the copy are left out, and it cannot fill the disk.
    Guest,
}

/// Writes `source` to `stream`. A link is followed only if it is `source` itself.
pub fn pack(source: &Path, stream: &mut impl Write) -> io::Result<()> {
    let real = fs::canonicalize(source).map_err(|error| at(source, &error))?;
    pack_entry(&real, stream)?;
    stream.flush()
}

fn pack_entry(path: &Path, stream: &mut impl Write) -> io::Result<()> {
    let here = |error| at(path, &error);
    let name = path.file_name().unwrap_or_default().as_bytes().to_vec();
    let metadata = fs::symlink_metadata(path).map_err(here)?;
    let mode = metadata.mode() & 0o7777;
    if metadata.is_dir() {
        write_entry(&Entry::Enter { name, mode }, stream)?;
        for child in fs::read_dir(path).map_err(here)?.collect::<Vec<_>>() {
            pack_entry(&child.map_err(here)?.path(), stream)?;
        }
        write_entry(&Entry::Leave, stream)
    } else if metadata.is_symlink() {
        let target = fs::read_link(path).map_err(here)?.into_os_string().into_vec();
        write_entry(&Entry::Link { name, target }, stream)
    } else if metadata.is_file() {
        let flags = (OFlag::O_NONBLOCK | OFlag::O_NOFOLLOW).bits();
        let file = File::options().read(true).custom_flags(flags).open(path).map_err(here)?;
        pack_file(file, name, mode, metadata.len(), stream).map_err(here)
    } else {
        write_entry(&Entry::Special { name }, stream)
    }
}

fn pack_file(
    mut file: File,
    name: Vec<u8>,
    mode: u32,
    stated: u64,
    stream: &mut impl Write,
) -> io::Result<()> {
    // Files in /proc and /sys misstate their size, so the start of a file is measured by reading.
    const MEASURED: u64 = 1024 * 1024;
    let mut start = Vec::new();
    let read = (&mut file).take(MEASURED).read_to_end(&mut start)? as u64;
    if read == MEASURED && stated < MEASURED {
        return Err(io::Error::other("it is longer than its stated size"));
    }
    let size = if read < MEASURED { read } else { stated };
    write_entry(&Entry::File { name, mode, size }, stream)?;
    copy_exactly(&mut start.chain(file), size, stream)
}

pub(crate) fn write_entry(entry: &Entry, stream: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer(&mut *stream, entry)?;
    stream.write_all(b"\n")
}

fn copy_exactly(from: &mut impl Read, size: u64, to: &mut impl Write) -> io::Result<()> {
    if io::copy(&mut from.take(size), to)? == size {
        Ok(())
    } else {
        Err(io::Error::new(ErrorKind::UnexpectedEof, "the file ended early"))
    }
}

/// Where a copy of `source` lands: inside `destination` if that is a folder, else at it.
pub fn landing(source: &Path, destination: &Path) -> io::Result<PathBuf> {
    if !destination.is_dir() {
        if destination.as_os_str().as_bytes().ends_with(b"/") {
            return Err(at(destination, &io::Error::new(ErrorKind::NotFound, "no such folder")));
        }
        return Ok(destination.to_owned());
    }
    let folder = fs::canonicalize(destination)?;
    // As with cp, `folder/.` means what is in the folder.
    let contents = source.as_os_str().as_bytes().ends_with(b"/.");
    Ok(match source.file_name() {
        Some(name) if !contents => folder.join(name),
        _ => folder,
    })
}

/// Makes `destination` from `stream`. The stream's own name for its top entry is not used.
pub(crate) fn unpack(
    stream: &mut impl BufRead,
    destination: &Path,
    sender: Sender,
) -> io::Result<Copied> {
    let parent = destination.parent().unwrap_or(destination);
    let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
    let flags = OFlag::O_DIRECTORY.bits();
    let folder = File::options().read(true).custom_flags(flags).open(parent);
    let folder = folder.map_err(|error| at(parent, &error))?;
    let entry = read_entry(stream)?;
    if !matches!(entry, Entry::File { .. } | Entry::Enter { .. }) {
        return Err(io::Error::other("the source is neither a file nor a folder"));
    }
    let reserve = if sender == Sender::Guest { Reserve::of(&folder)? } else { Reserve::default() };
    let is_new = destination.symlink_metadata().is_err();
    let path = parent.into();
    let copied = Copied::default();
    let mut unpacker = Unpacker { stream, sender, reserve, path, copied };
    let placed = unpacker.place(&folder, destination.file_name().unwrap_or(".".as_ref()), entry, 0);
    if is_new && placed.as_ref().is_err_and(|error| error.kind() == ErrorKind::StorageFull) {
        // A lone file has been taken back already.
        let _ = fs::remove_dir_all(destination);
    }
    placed.map_err(|error| at(&unpacker.path, &error))?;
    Ok(unpacker.copied)
}

fn read_entry(stream: &mut impl BufRead) -> io::Result<Entry> {
    let mut line = Vec::new();
    stream.take(HEADER_LIMIT).read_until(b'\n', &mut line)?;
    if line.is_empty() {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "the copy ended early"));
    }
    serde_json::from_slice(&line).map_err(|_| io::Error::other("the copy is malformed"))
}

struct Unpacker<'a, R> {
    stream: &'a mut R,
    sender: Sender,
    reserve: Reserve,
    /// The entry being placed, for messages only.
    path: PathBuf,
    copied: Copied,
}

impl<R: BufRead> Unpacker<'_, R> {
    fn place(&mut self, parent: &File, name: &OsStr, entry: Entry, depth: usize) -> io::Result<()> {
        self.path.push(name);
        self.reserve.allow(parent, 0)?;
        match entry {
            Entry::File { mode, size, .. } => self.file(parent, name, mode, size)?,
            Entry::Enter { mode, .. } => self.folder(parent, name, mode, depth + 1)?,
            Entry::Link { target, .. } => {
                let target = PathBuf::from(OsString::from_vec(target));
                if self.sender == Sender::Host || stays_inside(&target, depth) {
                    match unlinkat(parent, name, UnlinkatFlags::NoRemoveDir) {
                        Ok(()) | Err(Errno::ENOENT) => symlinkat(&target, parent, name)?,
                        Err(error) => return Err(error.into()),
                    }
                } else {
                    self.skip("a link that leads out of the copy")?;
                }
            }
            Entry::Special { .. } | Entry::Leave => self.skip("a device, socket or pipe")?,
        }
        self.path.pop();
        Ok(())
    }

    /// Writes beside the file and renames, so that a copy that breaks off spoils nothing.
    fn file(&mut self, parent: &File, name: &OsStr, mode: u32, size: u64) -> io::Result<()> {
        let draft = draft_name();
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = File::from(openat(parent, &*draft, flags, Mode::S_IRUSR)?);
        let copied = match self.sender {
            Sender::Host => copy_exactly(self.stream, size, &mut &file),
            Sender::Guest => {
                let mut sparse = SparseWriter { file: &file, reserve: self.reserve };
                copy_exactly(self.stream, size, &mut sparse).and_then(|()| file.set_len(size))
            }
        };
        let written = copied
            .and_then(|()| file.set_permissions(self.permissions(mode)))
            .and_then(|()| Ok(renameat(parent, &*draft, parent, name)?));
        if written.is_err() {
            let _ = unlinkat(parent, &*draft, UnlinkatFlags::NoRemoveDir);
        }
        self.copied.files += 1;
        self.copied.bytes = self.copied.bytes.saturating_add(size);
        written
    }

    fn folder(&mut self, parent: &File, name: &OsStr, mode: u32, depth: usize) -> io::Result<()> {
        if depth > DEPTH_LIMIT {
            return Err(io::Error::other("folders are nested too deeply"));
        }
        let is_new = match mkdirat(parent, name, Mode::S_IRWXU) {
            Ok(()) => true,
            Err(Errno::EEXIST) => false,
            Err(error) => return Err(error.into()),
        };
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let folder = File::from(openat(parent, name, flags, Mode::empty())?);
        loop {
            let entry = read_entry(self.stream)?;
            let name = match &entry {
                Entry::Leave => break,
                Entry::File { name, .. }
                | Entry::Enter { name, .. }
                | Entry::Link { name, .. }
                | Entry::Special { name } => single_name(name)?,
            };
            self.place(&folder, &name, entry, depth)?;
        }
        if is_new { folder.set_permissions(self.permissions(mode)) } else { Ok(()) }
    }

    fn permissions(&self, mode: u32) -> Permissions {
        Permissions::from_mode(mode & if self.sender == Sender::Host { 0o7777 } else { 0o1777 })
    }

    fn skip(&mut self, what: &str) -> io::Result<()> {
        if self.copied.skipped.len() >= SKIPPED_LIMIT {
            return Err(io::Error::other("too many entries cannot be copied"));
        }
        self.copied.skipped.push(format!("{:?} is {what}", self.path));
        Ok(())
    }
}

fn single_name(name: &[u8]) -> io::Result<OsString> {
    if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.len() > 255 {
        let name = OsStr::from_bytes(&name[..name.len().min(255)]);
        return Err(io::Error::other(format!("{name:?} is not a file's name")));
    }
    Ok(OsStr::from_bytes(name).to_owned())
}

/// Whether a link that lies `depth` folders into a copy points into the copy.
///
/// `..` may only lead: after a name, which may be another link, it could go anywhere.
fn stays_inside(target: &Path, depth: usize) -> bool {
    let parts = || target.components().filter(|part| *part != Component::CurDir);
    let climbs = parts().take_while(|part| *part == Component::ParentDir).count();
    climbs < depth && parts().skip(climbs).all(|part| matches!(part, Component::Normal(_)))
}

fn at(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// A name to write a file under until it is whole. `tempfile` would go by a path, which a link can redirect.
fn draft_name() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    format!(".plumbline-{now:x}-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}
