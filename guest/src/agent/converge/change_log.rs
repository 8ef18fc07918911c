//! Notes each file before it is changed: that services have yet to read it, and what it was.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::undo::Undo;
use crate::failure::{Context, Result};
use crate::state;

/// The paths that services have yet to read, each before a zero byte. It outlasts an operation that is cut short.
const UNREAD: &str = "unread";

/// The change log of one pass. The default keeps no former version.
#[derive(Default)]
pub(crate) struct ChangeLog {
    unread: Option<File>,
    undo: Option<Undo>,
}

impl ChangeLog {
    /// For a disk whose files an abandoned operation may want back.
    pub(super) fn with_undo() -> Result<Self> {
        Ok(Self { unread: None, undo: Some(Undo::begin()?) })
    }

    /// Comes before a planned path is written or removed.
    pub(crate) fn note(&mut self, path: &Path) -> Result {
        let list = match &mut self.unread {
            Some(list) => list,
            none => {
                state::make_folder()?;
                none.insert(File::options().create(true).append(true).open(state::file(UNREAD))?)
            }
        };
        let entry = [path.as_os_str().as_bytes(), b"\0"].concat();
        list.write_all(&entry).context(format_args!("note the change of {}", path.display()))?;
        self.keep(path);
        Ok(())
    }

    /// The same for a file of the agent's own, which no service reads.
    pub(crate) fn keep(&mut self, path: &Path) {
        if let Some(undo) = &mut self.undo {
            undo.keep(path);
        }
    }

    /// A workload that starts after this has read all that was noted.
    pub(super) fn close(self) -> Result {
        if let Some(list) = self.unread {
            list.set_modified(SystemTime::now())?;
        }
        self.undo.map_or(Ok(()), Undo::save)
    }
}

/// The files that have changed since services were last restarted.
pub(super) struct Unread {
    pub(super) paths: BTreeSet<PathBuf>,
    /// When the last of them changed.
    pub(super) since: SystemTime,
}

impl Unread {
    pub(super) fn load() -> Result<Option<Self>> {
        let list = state::file(UNREAD);
        let bytes = match fs::read(&list) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.context(list.display())?,
        };
        let paths = bytes.split(|byte| *byte == 0).filter(|path| !path.is_empty());
        let paths = paths.map(|path| OsStr::from_bytes(path).into()).collect();
        Ok(Some(Self { paths, since: fs::metadata(list)?.modified()? }))
    }

    pub(super) fn clear() -> Result {
        match fs::remove_file(state::file(UNREAD)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => Ok(removed?),
        }
    }
}
