//! Notes each file before it is changed: that services have yet to read it, and what it was.

use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use super::undo::Undo;
use super::unread::UNREAD;
use crate::failure::{Context, Result};
use crate::state;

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
