//! What a backend holds on a host, as it finds that with no help from the store.

use std::path::{Path, PathBuf};
use std::{fs, io};

use async_trait::async_trait;
use plumbline_contracts::{RangeName, StateId};
use serde::Serialize;

use crate::{BackendError, blobs};

/// Something that keeps things on a host, and can find them with no help from the store.
#[async_trait]
pub trait LeftoverFinder: Send + Sync {
    /// All that it holds for this state folder, in the order in which it can be removed. It changes nothing.
    ///
    /// It may leave out what belongs to the ranges `live` of the store `state`, and must leave out what it
    /// cannot show to be its own.
    async fn holdings(
        &self,
        state: &StateId,
        live: &[RangeName],
    ) -> Result<Vec<Holding>, BackendError>;

    /// Removes one of those. What is already gone counts as removed.
    async fn release(&self, holding: &Holding) -> Result<(), BackendError>;
}

/// Things that are removed together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Holding {
    /// The range that it was made for, if that can be told.
    pub range: Option<RangeName>,
    /// Where it is kept.
    pub path: PathBuf,
    /// What it consists of, in plain words.
    pub parts: Vec<String>,
    /// The name of the retained volume that it is. Such a one was meant to outlive its range.
    pub retained: Option<String>,
    /// Whether a machine of it is running, so that somebody may be using it.
    pub running: bool,
    /// Whether a live range of the same name has no use for it, as when another store made it.
    #[serde(skip)]
    pub disowned: bool,
}

impl Holding {
    /// A holding that is not retained, running or disowned.
    pub fn new(range: Option<RangeName>, path: PathBuf, parts: Vec<String>) -> Self {
        Self { range, path, parts, retained: None, running: false, disowned: false }
    }
}

/// What `examine` finds in each folder inside `parent`, by path. A folder that is gone holds nothing.
pub(crate) fn holdings_in(
    parent: &Path,
    examine: impl Fn(&str, PathBuf) -> io::Result<Option<Holding>>,
) -> Result<Vec<Holding>, BackendError> {
    let mut holdings = Vec::new();
    let mut list = || {
        for entry in fs::read_dir(parent)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                let found = examine(&entry.file_name().to_string_lossy(), entry.path());
                blobs::unless_missing(found.map(|found| holdings.extend(found)))?;
            }
        }
        Ok(())
    };
    blobs::unless_missing(list()).map_err(BackendError::file("list", parent))?;
    holdings.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(holdings)
}
