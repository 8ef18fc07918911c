//! A range's folder as it is found, when the store that named it may be gone.

use std::path::{Path, PathBuf};

use plumbline_contracts::RangeName;
use plumbline_fabric::Fabric;
use plumbline_node::names::id_at;

use super::{FIRST_UID, RECORD, RangeRecord, id_of, nodes_in};
use crate::domain::Owner;
use crate::error::Result;
use crate::files;

#[derive(Debug)]
pub(crate) struct Abandoned {
    pub(crate) id: String,
    pub(crate) folder: PathBuf,
    /// Unknown if the process died while it made the folder, or removed it.
    pub(crate) name: Option<RangeName>,
    pub(crate) connect: Option<String>,
}

impl Abandoned {
    /// The range at `folder`, which need not exist; `None` if no range's folder could have that name.
    pub(crate) fn at(folder: &Path) -> Result<Option<Self>> {
        let Some(id) = id_at(folder) else { return Ok(None) };
        let record = files::read_record::<RangeRecord>(&folder.join(RECORD))?;
        let (name, connect) = record.map_or((None, None), |it| (Some(it.name), it.connect));
        Ok(Some(Self { id: id.to_owned(), folder: folder.to_owned(), name, connect }))
    }

    pub(crate) fn folders(ranges: &Path) -> Result<Vec<Self>> {
        let folders = files::list(ranges)?.into_iter();
        let folders = folders.filter(|path| path.is_dir() && !path.is_symlink());
        folders.filter_map(|folder| Self::at(&folder).transpose()).collect()
    }

    /// The range of a domain of the embedded libvirt.
    pub(crate) fn owning(ranges: &Path, owner: &Owner) -> Self {
        let id = id_of(&owner.state, &owner.range);
        Self { folder: ranges.join(&id), id, name: owner.range.parse().ok(), connect: None }
    }

    /// Fit only for being destroyed, which needs no user of its own.
    pub(crate) fn fabric(&self) -> Fabric {
        Fabric::new(self.folder.join("fabric"), FIRST_UID)
    }

    /// What its folder holds, in plain words.
    pub(crate) fn parts(&self) -> Result<Vec<String>> {
        let mut parts = Vec::new();
        parts.extend(
            self.folder.join("fabric").exists().then(|| "network and its helpers".to_owned()),
        );
        for node in nodes_in(&self.folder)? {
            let record = node.record().ok().flatten();
            parts.push(
                record
                    .map_or("unfinished disk".to_owned(), |it| format!("disk of {}", it.instance)),
            );
        }
        parts.extend((parts.is_empty() && self.folder.exists()).then(|| "folder".to_owned()));
        Ok(parts)
    }
}
