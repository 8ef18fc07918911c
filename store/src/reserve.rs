//! Room that is kept for the day that the disk fills. Destroying a range makes room, but is journalled first.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::posix_fallocate;
use rusqlite::ffi::{SQLITE_FULL, SQLITE_IOERR_SHMSIZE};

use crate::error::Error;

const FILE: &str = "plumbline.reserve";
const BYTES: i32 = 2 << 20;

/// Sets the room aside, if there is that much. A store works without it.
pub(crate) fn keep(folder: &Path) {
    let path = folder.join(FILE);
    let made = File::options().write(true).create_new(true).mode(0o600).open(&path);
    if made.is_ok_and(|file| posix_fallocate(&file, 0, BYTES.into()).is_err()) {
        let _ = fs::remove_file(path);
    }
}

/// Gives the room up if `error` says that the disk is full. Returns words to add to the error.
pub(crate) fn release_if_full(folder: &Path, error: &Error) -> &'static str {
    let full = matches!(
        error.sqlite().map(|it| it.extended_code),
        Some(SQLITE_FULL | SQLITE_IOERR_SHMSIZE)
    ) || matches!(error, Error::Io(error) if error.kind() == ErrorKind::StorageFull);
    if !full {
        ""
    } else if fs::remove_file(folder.join(FILE)).is_ok() {
        " (the disk is full: the store has given up its reserve, so that `plumbline destroy` can run)"
    } else {
        " (the disk is full: make room, then try again)"
    }
}
