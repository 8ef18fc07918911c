//! Writes files whose size a guest decides, and stops before they fill the disk.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};

use nix::sys::statvfs::fstatvfs;

const MOST_BYTES: u64 = 1 << 30;
const MOST_FILES: u64 = 10_000;

/// What must stay free on a file system.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reserve {
    bytes: u64,
    files: u64,
}

impl Reserve {
    /// A tenth of the file system that holds `folder`, within bounds, and no more than half of what is free now.
    pub(crate) fn of(folder: &File) -> io::Result<Self> {
        let found = fstatvfs(folder)?;
        let blocks = (found.blocks() / 10).min(found.blocks_available() / 2);
        Ok(Self {
            bytes: blocks.saturating_mul(found.fragment_size()).min(MOST_BYTES),
            files: (found.files() / 10).min(found.files_available() / 2).min(MOST_FILES),
        })
    }

    /// Fails if `bytes` more beside `file` would cut into it.
    pub(crate) fn allow(self, file: &File, bytes: u64) -> io::Result<()> {
        if self.bytes == 0 && self.files == 0 {
            return Ok(());
        }
        let found = fstatvfs(file)?;
        let free = found.blocks_available().saturating_mul(found.fragment_size());
        if free < self.bytes.saturating_add(bytes) || found.files_available() < self.files {
            let reason = "the copy would fill the disk; copy less, or to a disk with more room";
            return Err(io::Error::new(ErrorKind::StorageFull, reason));
        }
        Ok(())
    }
}

/// Leaves a hole for each piece that is all zeros, so the file's length must be set afterwards.
pub(crate) struct SparseWriter<'a> {
    pub(crate) file: &'a File,
    pub(crate) reserve: Reserve,
}

impl Write for SparseWriter<'_> {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        if piece.iter().all(|byte| *byte == 0) {
            self.file.seek(SeekFrom::Current(piece.len().try_into().map_err(io::Error::other)?))?;
            return Ok(piece.len());
        }
        self.reserve.allow(self.file, piece.len() as u64)?;
        self.file.write(piece)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
