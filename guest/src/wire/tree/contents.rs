//! Reads and writes a file's bytes, and keeps its holes.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::room::Reserve;

const PIECE: usize = 256 * 1024;

pub(super) enum Piece<'a> {
    Data(&'a [u8]),
    Hole(u64),
}

pub(super) fn has_holes(mut file: &File, found: &Metadata) -> io::Result<bool> {
    if found.blocks().saturating_mul(512) >= found.len() {
        return Ok(false);
    }
    let first = seek(file, SeekFrom::Hole(0));
    if first.is_ok() {
        file.rewind()?;
    }
    Ok(first.is_ok_and(|first| first < found.len()))
}

/// Passes on `file` as data and holes, up to `end` or its own end. Returns how far it came.
pub(super) fn read_sparse(
    mut file: &File,
    end: u64,
    mut pass_on: impl FnMut(Piece<'_>) -> io::Result<()>,
) -> io::Result<u64> {
    let mut done = 0;
    while done < end {
        let start = match seek(file, SeekFrom::Data(done)) {
            Err(Errno::NXIO) => file.metadata()?.len(),
            start => start?,
        };
        let start = start.clamp(done, end);
        if start > done {
            pass_on(Piece::Hole(start - done))?;
        }
        let stop = match seek(file, SeekFrom::Hole(start)) {
            Err(Errno::NXIO) => return Ok(start),
            stop => stop?.clamp(start, end),
        };
        file.seek(io::SeekFrom::Start(start))?;
        let reached = start + read_dense(file.take(stop - start), &mut pass_on)?;
        if reached == done {
            break;
        }
        done = reached;
    }
    Ok(done)
}

/// Passes on all of `from` as data, and returns how much that was.
pub(super) fn read_dense(
    mut from: impl Read,
    mut pass_on: impl FnMut(Piece<'_>) -> io::Result<()>,
) -> io::Result<u64> {
    let mut piece = Vec::new();
    let mut done = 0;
    while (&mut from).take(PIECE as u64).read_to_end(&mut piece)? > 0 {
        pass_on(Piece::Data(&piece))?;
        done += piece.len() as u64;
        piece.clear();
    }
    Ok(done)
}

/// What becomes of zeros.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holes {
    /// They are all written, for what cannot seek.
    Filled,
    Kept,
    /// Data that is all zeros becomes a hole too.
    Made,
}

/// Writes an empty file from its start.
pub(super) struct Writer<'a> {
    file: &'a File,
    holes: Holes,
    reserve: Reserve,
    length: u64,
}

impl<'a> Writer<'a> {
    pub(super) fn new(file: &'a File, holes: Holes, reserve: Reserve) -> Self {
        Self { file, holes, reserve, length: 0 }
    }

    pub(super) fn fills_holes(&self) -> bool {
        self.holes == Holes::Filled
    }

    pub(super) fn write(&mut self, piece: Piece<'_>) -> io::Result<()> {
        let length = match piece {
            Piece::Hole(length) if self.holes == Holes::Filled => {
                return read_dense(io::repeat(0).take(length), |zeros| self.write(zeros)).map(drop);
            }
            Piece::Hole(length) => length,
            Piece::Data(bytes) => {
                self.write_data(bytes)?;
                bytes.len() as u64
            }
        };
        self.length = self.length.checked_add(length).ok_or(ErrorKind::FileTooLarge)?;
        Ok(())
    }

    fn write_data(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.holes == Holes::Made && bytes.iter().all(|byte| *byte == 0) {
            return Ok(());
        }
        self.reserve.allow(self.file, bytes.len() as u64)?;
        match self.holes {
            Holes::Filled => self.file.write_all(bytes),
            Holes::Kept | Holes::Made => self.file.write_all_at(bytes, self.length),
        }
    }

    /// Returns the file's length.
    pub(super) fn finish(self) -> io::Result<u64> {
        if self.holes != Holes::Filled {
            self.file.set_len(self.length)?;
        }
        Ok(self.length)
    }
}
