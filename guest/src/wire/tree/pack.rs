//! Turns a file or a folder into a stream. It goes from one open folder to the next, so neither a long path nor a
//! link that is swapped in meanwhile leads it astray.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, open, openat, readlinkat, statat};
use rustix::io::Errno;

use super::contents::{Piece, has_holes, read_dense, read_sparse};
use super::{DEPTH_LIMIT, Entry, Format, at, too_deep};

/// Files in /proc and /sys misstate their size, so the start of a file is measured by reading.
const MEASURED: u64 = 1024 * 1024;
const READING: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// Writes `source` to `stream`. A link is followed only if it is `source` itself.
pub(crate) fn pack(source: &Path, format: Format, stream: &mut impl Write) -> io::Result<()> {
    let top = open_source(source).map_err(|error| at(source, &error))?;
    let name = source.file_name().unwrap_or_default().as_bytes().to_vec();
    let mut packer = Packer { stream, format, path: source.into() };
    let packed = packer.opened(top, name, 0).map_err(|error| at(&packer.path, &error));
    if let Err(error) = &packed
        && format == Format::Pieces
    {
        // The stream may be what has failed.
        let _ = Entry::Failed(error.to_string()).write(stream);
    }
    packed.and(stream.flush())
}

fn open_source(source: &Path) -> io::Result<File> {
    let found = fs::metadata(source)?;
    if !found.is_file() && !found.is_dir() {
        return Err(io::Error::other("it is a device, socket or pipe; pass it through a command"));
    }
    Ok(open(source, READING, Mode::empty())?.into())
}

enum Found {
    Opened(File),
    Link(Vec<u8>),
    Special,
}

fn look_at(folder: BorrowedFd<'_>, name: &OsStr) -> Result<Found, Errno> {
    let found = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(match FileType::from_raw_mode(found.st_mode) {
        FileType::RegularFile | FileType::Directory => {
            Found::Opened(openat(folder, name, READING | OFlags::NOFOLLOW, Mode::empty())?.into())
        }
        FileType::Symlink => Found::Link(readlinkat(folder, name, Vec::new())?.into_bytes()),
        _ => Found::Special,
    })
}

struct Packer<'a, W> {
    stream: &'a mut W,
    format: Format,
    /// The entry being read, for messages only.
    path: PathBuf,
}

impl<W: Write> Packer<'_, W> {
    fn opened(&mut self, file: File, name: Vec<u8>, depth: usize) -> io::Result<()> {
        let found = file.metadata()?;
        if found.is_dir() {
            Entry::Enter { name, mode: found.mode() & 0o7777 }.write(self.stream)?;
            self.members(Dir::new(file)?, depth + 1)?;
            Entry::Leave.write(self.stream)
        } else if found.is_file() {
            self.file(&file, &found, name)
        } else {
            Entry::Special { name, has_vanished: false }.write(self.stream)
        }
    }

    fn members(&mut self, mut folder: Dir, depth: usize) -> io::Result<()> {
        if depth > DEPTH_LIMIT {
            return Err(too_deep());
        }
        while let Some(member) = folder.read() {
            let name = member?.file_name().to_bytes().to_vec();
            if name == b"." || name == b".." {
                continue;
            }
            self.path.push(OsStr::from_bytes(&name));
            match look_at(folder.fd()?, OsStr::from_bytes(&name)) {
                Ok(Found::Opened(file)) => self.opened(file, name, depth)?,
                Ok(Found::Link(target)) => Entry::Link { name, target }.write(self.stream)?,
                Ok(Found::Special) => {
                    Entry::Special { name, has_vanished: false }.write(self.stream)?
                }
                // It has gone, or made way for something else.
                Err(Errno::NOENT | Errno::SRCH | Errno::STALE | Errno::LOOP) => {
                    Entry::Special { name, has_vanished: true }.write(self.stream)?;
                }
                Err(error) => return Err(error.into()),
            }
            self.path.pop();
        }
        Ok(())
    }

    /// A file that grows is sent up to the size that it had, so that the copy ends.
    fn file(&mut self, file: &File, found: &Metadata, name: Vec<u8>) -> io::Result<()> {
        let mode = found.mode() & 0o7777;
        if self.format == Format::Pieces && has_holes(file, found)? {
            Entry::Pieces { name, mode }.write(self.stream)?;
            let sent = read_sparse(file, found.len(), |piece| self.piece(piece))?;
            return self.end(file, sent, found.len());
        }
        let mut start = Vec::new();
        let size = file.take(MEASURED).read_to_end(&mut start)? as u64;
        if size < MEASURED {
            Entry::File { name, mode, size }.write(self.stream)?;
            return self.stream.write_all(&start);
        }
        let size = file.metadata()?.len();
        let whole = start.chain(file);
        if self.format == Format::Pieces {
            Entry::Pieces { name, mode }.write(self.stream)?;
            let most = if size < MEASURED { u64::MAX } else { size };
            let sent = read_dense(whole.take(most), |piece| self.piece(piece))?;
            return self.end(file, sent, size);
        }
        if size < MEASURED {
            return Err(io::Error::other("it is longer than its stated size"));
        }
        Entry::File { name, mode, size }.write(self.stream)?;
        if io::copy(&mut whole.take(size), self.stream)? < size {
            return Err(io::Error::other("it shrank while it was read; copy it again"));
        }
        Ok(())
    }

    fn piece(&mut self, piece: Piece<'_>) -> io::Result<()> {
        match piece {
            Piece::Hole(length) => Entry::Hole(length).write(self.stream),
            Piece::Data(bytes) => {
                Entry::Data(bytes.len() as u64).write(self.stream)?;
                self.stream.write_all(bytes)
            }
        }
    }

    fn end(&mut self, file: &File, sent: u64, stated: u64) -> io::Result<()> {
        let has_changed = sent < stated || file.metadata()?.len() != stated;
        Entry::End { has_changed }.write(self.stream)
    }
}
