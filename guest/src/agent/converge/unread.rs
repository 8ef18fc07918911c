//! The files that services have yet to read.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::SystemTime;

use crate::failure::{Context, Result};
use crate::state;

/// The paths that services have yet to read, each before a zero byte. It outlasts an operation that is cut short.
pub(super) const UNREAD: &str = "unread";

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
