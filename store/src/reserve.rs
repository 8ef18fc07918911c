//! Room that is kept for the day that the disk fills. Destroying a range makes room, but is journalled first.

use std::fs::{self, File};

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::posix_fallocate;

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

/// Gives the room up, and returns whether there was any.
pub(crate) fn release(folder: &Path) -> bool {
    fs::remove_file(folder.join(FILE)).is_ok()
}
