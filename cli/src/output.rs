//! Where a document goes: to stdout, or to the file that `--out` names.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use plumbline_service::request::folder_of;
use tempfile::NamedTempFile;

use crate::args::Out;
use crate::failure::{Failure, Result};
use crate::terminal;

impl Out {
    pub(crate) fn file(&self) -> Option<&Path> {
        self.out.as_deref().filter(|file| *file != Path::new("-"))
    }

    /// A file that is there stays whole until the new one is. A link, a pipe or a device is written through.
    pub(crate) fn write(&self, text: &str) -> Result<()> {
        let Some(file) = self.file() else {
            return terminal::write(|out| out.write_all(text.as_bytes()));
        };
        let written = match file.symlink_metadata() {
            Ok(there) if !there.is_file() => fs::write(file, text),
            there => {
                let mode = there.map_or(0o666, |there| there.permissions().mode());
                draft(file, text, mode).and_then(|draft| Ok(draft.persist(file).map(drop)?))
            }
        };
        written.map_err(|error| unwritable(file, &error))
    }
}

/// Writes a whole new file. Returns false if there is one already, which stays.
pub(crate) fn create(file: &Path, text: &str, mode: u32) -> Result<bool> {
    match draft(file, text, mode).and_then(|draft| Ok(draft.persist_noclobber(file)?)) {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(unwritable(file, &error)),
    }
}

/// `text` in a file of its own beside `file`, to be renamed to that.
fn draft(file: &Path, text: &str, mode: u32) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(mode));
    let mut draft = builder.tempfile_in(folder_of(file))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all().map(|()| draft)
}

pub(crate) fn unwritable(file: &Path, error: &io::Error) -> Failure {
    Failure::failed(format!("cannot write {}: {error}", file.display()))
}
