//! Stops a copy whose size somebody else decides before it fills the disk.

use std::fs::File;
use std::io::{self, ErrorKind};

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
