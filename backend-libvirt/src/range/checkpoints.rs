//! A checkpoint's folder. Memory and disk contents are snapshots inside the qcow2 files themselves, so the
//! folder holds a link to each file, which keeps it when its instance is replaced or its volume is wiped.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use plumbline_contracts::InstanceName;
use plumbline_fabric::Traffic;
use plumbline_projection::{Blueprint, Mount};
use serde::{Deserialize, Serialize};

use super::{Node, Range, RootDisk};
use crate::error::{Context, Error, Result};
use crate::files;

const RECORD: &str = "checkpoint.json";
pub(crate) const START_OVER: &str =
    "if that cannot be mended, delete the checkpoint and run `reset` to rebuild the range";

#[derive(Clone, Debug)]
pub(crate) struct Checkpoint {
    /// Also the name of its snapshots.
    pub(crate) id: String,
    folder: PathBuf,
}

/// Written last, so a checkpoint that has one is whole.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CheckpointRecord {
    pub(crate) disks: BTreeMap<InstanceName, RootDisk>,
    pub(crate) traffic: Traffic,
}

impl Range {
    pub(crate) fn checkpoint(&self, id: &str) -> Checkpoint {
        Checkpoint { id: id.to_owned(), folder: self.folder.join("checkpoints").join(id) }
    }

    /// Every checkpoint's folder, whole or not.
    pub(crate) fn checkpoints(&self) -> Result<Vec<Checkpoint>> {
        let folders = files::list(&self.folder.join("checkpoints"))?;
        Ok(folders
            .iter()
            .filter_map(|it| Some(self.checkpoint(it.file_name()?.to_str()?)))
            .collect())
    }
}

impl Checkpoint {
    /// Comes before the first snapshot, so that one is never left with no folder to show it.
    pub(crate) fn create(&self) -> Result<()> {
        files::create_dir(&self.folder)?;
        files::set_mode(&self.folder, 0o700)
    }

    pub(crate) fn remove(&self) -> Result<()> {
        files::remove(&self.folder)
    }

    pub(crate) fn record(&self) -> Result<CheckpointRecord> {
        files::read_record(&self.folder.join(RECORD))?.ok_or_else(lost)
    }

    /// Links the disks of `record` and the volumes that a reset takes back, and writes the record.
    pub(crate) fn finish(
        &self,
        range: &Range,
        wanted: &Blueprint,
        record: &CheckpointRecord,
    ) -> Result<()> {
        for (name, disk) in &record.disks {
            let node = range.node(name);
            link_all(&disk.folder(&node), &self.disk_folder(&node))?;
        }
        for mount in unretained(wanted) {
            relink(&range.volumes.content(&mount.volume), &self.volume(mount))?;
        }
        files::write_record(&self.folder.join(RECORD), record)
    }

    /// Makes each volume that is not retained the file that it was.
    pub(crate) fn bring_back_volumes(&self, range: &Range, wanted: &Blueprint) -> Result<()> {
        unretained(wanted)
            .try_for_each(|it| relink(&self.volume(it), &range.volumes.content(&it.volume)))
    }

    /// Makes `disk` the node's own again, if it was replaced or lost.
    pub(crate) fn bring_back_disk(
        &self,
        node: &Node,
        name: &InstanceName,
        disk: &RootDisk,
    ) -> Result<()> {
        link_all(&self.disk_folder(node), &disk.folder(node))?;
        node.update(name, |record| {
            if record.disk.as_ref() != Some(disk) {
                record.replace(Some(disk.clone()));
            }
            Ok(())
        })
    }

    /// Whether the files that the node's QEMU was last given are those that hold this checkpoint.
    pub(crate) fn is_held_by<'a>(
        &self,
        node: &Node,
        disk: &RootDisk,
        mut volumes: impl Iterator<Item = &'a Mount>,
    ) -> bool {
        let root = disk.file(node);
        is_same_file(&root, &self.disk_folder(node).join(root.file_name().unwrap_or_default()))
            && volumes.all(|mount| is_same_file(&node.volume_file(mount), &self.volume(mount)))
    }

    fn disk_folder(&self, node: &Node) -> PathBuf {
        self.folder.join(node.folder.file_name().unwrap_or_default())
    }

    fn volume(&self, mount: &Mount) -> PathBuf {
        self.folder.join(mount.serial())
    }
}

pub(crate) fn lost() -> Error {
    Error::refused("the checkpoint's files are not all on this host", START_OVER)
}

pub(crate) fn is_retained(wanted: &Blueprint, mount: &Mount) -> bool {
    wanted.volumes.get(&mount.volume).is_some_and(|volume| volume.retain)
}

fn unretained(wanted: &Blueprint) -> impl Iterator<Item = &Mount> {
    let mounts = wanted.instances.values().flat_map(|instance| instance.node.mounts());
    mounts.filter(|mount| !is_retained(wanted, mount))
}

fn link_all(from: &Path, to: &Path) -> Result<()> {
    let sources = files::list(from)?;
    if sources.is_empty() {
        return Err(lost());
    }
    files::create_dir(to)?;
    sources.iter().try_for_each(|it| relink(it, &to.join(it.file_name().unwrap_or_default())))
}

fn relink(source: &Path, target: &Path) -> Result<()> {
    if is_same_file(source, target) {
        return Ok(());
    }
    if !source.exists() {
        return Err(lost());
    }
    files::optional(fs::remove_file(target)).at("remove", target)?;
    fs::hard_link(source, target).at("link", source)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    identity(one).is_some_and(|it| Some(it) == identity(other))
}
