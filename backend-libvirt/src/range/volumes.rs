//! A range's volumes. They are found by the range's name, so a retained one waits for its next life.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use plumbline_contracts::observed::VolumeFacts;
use plumbline_contracts::{Address, Digest};
use plumbline_projection::{Blueprint, Mount};
use plumbline_runtime::Holding;
use serde::{Deserialize, Serialize};

use super::Node;
use super::disks::{blank_file_system, hand_over};
use crate::domain::Disk;
use crate::error::{Context, Result, effect};
use crate::files;
use crate::images::Format;

/// Where each range has a folder of volumes, in the state folder.
pub(super) const FOLDER: &str = "libvirt/volumes";
const SIZE_GIB: u32 = 16;
const RECORD: &str = "volume.json";
const DISK: &str = "disk.qcow2";

#[derive(Clone, Debug)]
pub(crate) struct Volumes {
    folder: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Record {
    address: Address,
    /// Whether the accepted state retains it. Until an operation is committed, nothing does.
    retained: bool,
    /// What the unsettled operation makes of it.
    pending: Option<Pending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Pending {
    Retain,
    DoNotRetain,
    Delete,
}

impl Volumes {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    /// Makes the volumes that `wanted` has and the host lacks, and marks those that it lacks.
    pub(crate) fn converge(&self, wanted: &Blueprint, accepted: &Blueprint) -> Result<()> {
        for volume in wanted.volumes.values() {
            self.create(&volume.address)?;
        }
        self.rewrite(accepted, |record| {
            record.pending = match wanted.volumes.get(&record.address) {
                Some(volume) if volume.retain == record.retained => None,
                Some(volume) if volume.retain => Some(Pending::Retain),
                Some(_) => Some(Pending::DoNotRetain),
                None => (!record.retained).then_some(Pending::Delete),
            };
        })
    }

    /// Deletes every volume that `accepted` lacks and that was not retained.
    pub(crate) fn settle(&self, accepted: &Blueprint) -> Result<()> {
        self.rewrite(accepted, |record| record.pending = None)?;
        for folder in files::list(&self.folder)? {
            let kept =
                |record: Record| record.retained || accepted.volumes.contains_key(&record.address);
            if !files::read_record(&folder.join(RECORD))?.is_some_and(kept) {
                files::remove(&folder)?;
            }
        }
        if files::list(&self.folder)?.is_empty() {
            files::remove(&self.folder)?;
        }
        Ok(())
    }

    /// Every volume of every range in a state folder.
    pub(crate) fn holdings(state_folder: &Path) -> Result<Vec<Holding>> {
        let mut holdings = Vec::new();
        for range in files::list(&state_folder.join(FOLDER))? {
            let name = range.file_name().and_then(|name| name.to_str()?.parse().ok());
            if name.is_none() || !range.is_dir() {
                continue;
            }
            for folder in files::list(&range)?.into_iter().filter(|folder| is_volume(folder)) {
                let record = files::read_record::<Record>(&folder.join(RECORD))?;
                // With the store lost, nothing says whether an unsettled operation was committed.
                let retained =
                    record.filter(|it| it.retained || it.pending == Some(Pending::Retain));
                let mut holding = Holding::new(name.clone(), folder, vec!["volume".to_owned()]);
                holding.retained = retained.map(|Record { address, .. }| {
                    address.as_str().trim_start_matches("provision.persistent-volume.").to_owned()
                });
                holdings.push(holding);
            }
        }
        Ok(holdings)
    }

    /// Deletes one of [`Self::holdings`], and with the last of a range's their folder.
    pub(crate) fn release(state_folder: &Path, volume: &Path) -> Result<()> {
        let range =
            volume.parent().filter(|range| range.parent() == Some(&state_folder.join(FOLDER)));
        let range = range.ok_or(std::io::ErrorKind::InvalidInput).at("find a volume at", volume)?;
        files::remove(volume)?;
        if files::list(range)?.is_empty() { files::remove(range) } else { Ok(()) }
    }

    pub(crate) fn observe(&self) -> Result<BTreeMap<Address, VolumeFacts>> {
        let mut found = BTreeMap::new();
        for (folder, record) in self.records()? {
            let mut facts = VolumeFacts::default();
            facts.retained = record.pending.map_or(record.retained, |to| to == Pending::Retain);
            if record.pending != Some(Pending::Delete) && folder.join(DISK).exists() {
                found.insert(record.address, facts);
            }
        }
        Ok(found)
    }

    /// Links exactly these volumes into a node's folder, where its QEMU can reach them.
    pub(crate) fn lend<'a>(
        &self,
        node: &Node,
        mounts: impl Iterator<Item = &'a Mount>,
        uid: u32,
    ) -> Result<Vec<Disk>> {
        Self::take_back(node)?;
        let lend = |mount: &Mount| {
            let source = self.folder_of(&mount.volume).join(DISK);
            let path = node.folder.join(mount.serial()).with_extension("qcow2");
            hand_over(&source, uid)?;
            fs::hard_link(&source, &path).at("link", &source)?;
            let (serial, read_only) = (mount.serial(), mount.read_only);
            Ok(Disk { path, format: Format::Qcow2, backing: None, serial, read_only })
        };
        mounts.map(lend).collect()
    }

    fn take_back(node: &Node) -> Result<()> {
        let is_volume = |path: &&PathBuf| path.extension().is_some_and(|kind| kind == "qcow2");
        files::list(&node.folder)?.iter().filter(is_volume).try_for_each(|path| files::remove(path))
    }

    fn folder_of(&self, address: &Address) -> PathBuf {
        self.folder.join(&Digest::of(address.as_str()).hex()[..16])
    }

    fn create(&self, address: &Address) -> Result<()> {
        let folder = self.folder_of(address);
        if !folder.join(DISK).exists() {
            files::create_dir(&folder)?;
            files::set_mode(&folder, 0o700)?;
            // Formatted here, because a guest that may only read it could not.
            let draft = folder.join("draft");
            effect("make a volume", || blank_file_system(&draft, SIZE_GIB))?;
            fs::rename(&draft, folder.join(DISK)).at("rename", &draft)?;
        }
        if !folder.join(RECORD).exists() {
            let record = Record { address: address.clone(), retained: false, pending: None };
            files::write_record(&folder.join(RECORD), &record)?;
        }
        Ok(())
    }

    fn records(&self) -> Result<Vec<(PathBuf, Record)>> {
        let read = |folder: &Path| files::read_record::<Record>(&folder.join(RECORD)).transpose();
        let with_record = |folder: PathBuf| Some(read(&folder)?.map(|record| (folder, record)));
        files::list(&self.folder)?.into_iter().filter_map(with_record).collect()
    }

    /// Brings each record up to the accepted state, which a crash may have left ahead, and changes it.
    fn rewrite(&self, accepted: &Blueprint, change: impl Fn(&mut Record)) -> Result<()> {
        for (folder, before) in self.records()? {
            let mut record = before.clone();
            if let Some(volume) = accepted.volumes.get(&record.address) {
                record.retained = volume.retain;
            }
            change(&mut record);
            if record != before {
                files::write_record(&folder.join(RECORD), &record)?;
            }
        }
        Ok(())
    }
}

/// Whether `folder` has a name that [`Volumes::folder_of`] could have given it.
fn is_volume(folder: &Path) -> bool {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    folder.is_dir() && name.len() == 16 && name.bytes().all(|digit| digit.is_ascii_hexdigit())
}
