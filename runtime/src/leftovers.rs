//! Finds what a state folder holds for no range, as after its database was lost or restored.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use async_trait::async_trait;
use plumbline_contracts::{RangeName, StateId};

use crate::holding::holdings_in;
use crate::scratch::Abandoned;
use crate::{BackendError, Error, Holding, LeftoverFinder, Lock, Runtime, blobs};

/// A holding that no range needs. No command can start on its range until this is dropped.
pub struct Leftover {
    holding: Holding,
    finder: Arc<dyn LeftoverFinder>,
    _lock: Option<Arc<Lock>>,
}

impl Leftover {
    /// What it is.
    pub fn holding(&self) -> &Holding {
        &self.holding
    }

    /// Removes it.
    pub async fn remove(&self) -> Result<(), Error> {
        Ok(self.finder.release(&self.holding).await?)
    }
}

impl Runtime {
    /// What `finders`, and then this runtime, hold for no live range. A range whose lock is held is passed over.
    pub async fn leftovers(
        &self,
        finders: &[Arc<dyn LeftoverFinder>],
    ) -> Result<Vec<Leftover>, Error> {
        self.leftovers_under(BTreeMap::new(), finders).await
    }

    /// Removes what is left of `range`, but for its retained volumes. Returns false if a command holds its lock.
    pub async fn remove_leftovers_of(
        &self,
        range: &RangeName,
        finders: &[Arc<dyn LeftoverFinder>],
    ) -> Result<bool, Error> {
        let Some(lock) = self.store().try_lock(range).await? else { return Ok(false) };
        let locks = BTreeMap::from([(range.clone(), Some(Arc::new(lock)))]);
        for leftover in self.leftovers_under(locks, finders).await? {
            let holding = leftover.holding();
            if holding.retained.is_none() && holding.range.as_ref() == Some(range) {
                self.abandon_run(range)?;
                leftover.remove().await?;
            }
        }
        Ok(true)
    }

    /// `locks` has each range's lock that was tried for, if it was had.
    async fn leftovers_under(
        &self,
        mut locks: BTreeMap<RangeName, Option<Arc<Lock>>>,
        finders: &[Arc<dyn LeftoverFinder>],
    ) -> Result<Vec<Leftover>, Error> {
        let store = self.store();
        let own: [Arc<dyn LeftoverFinder>; 2] =
            [Arc::new(Inputs(self.folder.clone())), Arc::new(Abandoned(self.folder.clone()))];
        let mut leftovers = Vec::new();
        for finder in finders.iter().chain(&own) {
            let live: Vec<_> = store.ranges().await?.into_iter().map(|range| range.name).collect();
            for holding in finder.holdings(store.state_id(), &live).await? {
                let mut _lock = None;
                if let Some(name) = &holding.range {
                    if !holding.disowned && live.contains(name) {
                        continue;
                    }
                    if let Entry::Vacant(untried) = locks.entry(name.clone()) {
                        untried.insert(store.try_lock(name).await?.map(Arc::new));
                    }
                    _lock = locks[name].clone();
                    // Asked again under the lock: the range may have been made since the list was read.
                    // Only this host's ranges are listed, so a name that is now another host's is free here.
                    if _lock.is_none()
                        || !holding.disowned
                            && store.ranges().await?.iter().any(|it| it.name == *name)
                    {
                        continue;
                    }
                }
                leftovers.push(Leftover { holding, finder: Arc::clone(finder), _lock });
            }
        }
        Ok(leftovers)
    }
}

/// The runtime's own folder, with each range's vault key and source files.
struct Inputs(PathBuf);

/// What a range's folder holds, unless there is anything in it that the runtime would not have put there.
fn parts_of(folder: &Path) -> io::Result<Option<Vec<String>>> {
    let mut parts = Vec::new();
    for entry in fs::read_dir(folder)? {
        parts.push(match entry?.file_name().to_str() {
            Some("vault.key" | "vault.part") => "vault key".to_owned(),
            Some("blobs") => "source files".to_owned(),
            _ => return Ok(None),
        });
    }
    parts.sort();
    parts.dedup();
    Ok(Some(if parts.is_empty() { vec!["empty folder".to_owned()] } else { parts }))
}

#[async_trait]
impl LeftoverFinder for Inputs {
    async fn holdings(&self, _: &StateId, _: &[RangeName]) -> Result<Vec<Holding>, BackendError> {
        holdings_in(&self.0, |name, path| {
            let Ok(range) = name.parse() else { return Ok(None) };
            Ok(parts_of(&path)?.map(|parts| Holding::new(Some(range), path, parts)))
        })
    }

    async fn release(&self, Holding { path, .. }: &Holding) -> Result<(), BackendError> {
        blobs::unless_missing(fs::remove_dir_all(path)).map_err(BackendError::file("remove", path))
    }
}
