//! Private folders for files on their way in or out. Each is locked while it is in use, so one that a dead
//! process left can be told from the rest.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use plumbline_contracts::{RangeName, StateId};

use crate::holding::holdings_in;
use crate::{BackendError, Error, Holding, LeftoverFinder, Runtime, random};

/// No range's name starts with a dot.
const PREFIX: &str = ".scratch-";

/// A folder that only its owner can enter. It goes when this is dropped.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `None` if it is in use, or gone.
    fn lock(path: &Path) -> io::Result<Option<File>> {
        let folder = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        match folder.try_lock() {
            Ok(()) => Ok(path.try_exists()?.then_some(folder)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // One that stays is found by the next server, or by a prune.
        let _ = fs::remove_dir_all(&self.path);
    }
}

impl Runtime {
    /// A new, empty scratch folder.
    pub fn scratch(&self) -> Result<Scratch, Error> {
        let make = || loop {
            let path = self.folder.join(format!("{PREFIX}{}", hex::encode(random::bytes::<8>())));
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            // Until it is locked, it may be taken for a dead process's.
            if let Some(_lock) = Scratch::lock(&path)? {
                return Ok(Scratch { path, _lock });
            }
        };
        make().map_err(Error::file(&self.folder))
    }

    /// Removes the scratch folders that dead processes have left.
    pub async fn sweep_scratch(&self) -> Result<(), Error> {
        let finder = Abandoned(self.folder.clone());
        for holding in finder.holdings(self.store().state_id(), &[]).await? {
            finder.release(&holding).await?;
        }
        Ok(())
    }
}

/// The scratch folders in this one that nobody has locked.
pub(crate) struct Abandoned(pub(crate) PathBuf);

#[async_trait]
impl LeftoverFinder for Abandoned {
    async fn holdings(&self, _: &StateId, _: &[RangeName]) -> Result<Vec<Holding>, BackendError> {
        holdings_in(&self.0, |name, path| {
            if !name.starts_with(PREFIX) || Scratch::lock(&path)?.is_none() {
                return Ok(None);
            }
            Ok(Some(Holding::new(None, path, vec!["files of a request".to_owned()])))
        })
    }

    async fn release(&self, Holding { path, .. }: &Holding) -> Result<(), BackendError> {
        let removed = Scratch::lock(path)
            .and_then(|lock| lock.map_or(Ok(()), |_lock| fs::remove_dir_all(path)));
        removed.map_err(BackendError::file("remove", path))
    }
}
