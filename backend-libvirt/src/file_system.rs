//! Makes qcow2 files that hold a new ext4.

use std::path::Path;

use plumbline_node::{Result, files, programs};

use crate::programs::{DEBUGFS, MKE2FS, QEMU_IMG};

/// Writes a qcow2 file that holds an empty ext4 of this many GiB. It takes a few MiB on the host.
pub(crate) fn blank_file_system(path: &Path, gib: u32) -> Result<()> {
    file_system(path, gib, &[])
}

/// `edits` are commands of debugfs.
pub(crate) fn file_system(path: &Path, gib: u32, edits: &[&str]) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut mke2fs = MKE2FS.command()?;
    // Tables are written now, or every guest would write its own in the background.
    mke2fs.args(["-q", "-F", "-t", "ext4", "-E", "lazy_itable_init=0", "blank.raw"]);
    programs::run(mke2fs.arg(format!("{gib}G")).current_dir(folder))?;
    for edit in edits {
        programs::run(
            DEBUGFS.command()?.args(["-w", "-R", edit, "blank.raw"]).current_dir(folder),
        )?;
    }
    let mut convert = QEMU_IMG.command()?;
    convert.args(["convert", "-f", "raw", "-O", "qcow2", "blank.raw"]).arg(path);
    programs::run(convert.current_dir(folder))?;
    files::remove(&folder.join("blank.raw"))
}
