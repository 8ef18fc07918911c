//! A range's volumes. They are found by the range's name, so a retained one waits for its next life.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, umount2};
use plumbline_admission::AdmittedPlan;
use plumbline_contracts::observed::VolumeFacts;
use plumbline_contracts::{Address, Digest, Fix, RangeName};
use plumbline_projection::{Blueprint, Mount};
use plumbline_runtime::{Ending, Holding};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result, effect};
use crate::files::{self, Lock};
use crate::layout::Layout;

const RECORD: &str = "volume.json";
const VIEW: &str = "files";

/// The volumes of one range.
#[derive(Clone, Debug)]
pub struct Volumes {
    layout: Layout,
    folder: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Record {
    address: Address,
    /// Whether the accepted state retains it. Until an operation is committed, nothing does.
    retained: bool,
    /// What the unsettled operation makes of it.
    pending: Option<Pending>,
    /// Whether it was left behind by a range that nobody had been let into.
    #[serde(default)]
    untouched: bool,
    /// Whether it is the copy that a fork was given, and the fork has not been committed.
    #[serde(default)]
    provisional: bool,
}

impl Record {
    fn new(address: &Address) -> Self {
        let address = address.clone();
        Self { address, retained: false, pending: None, untouched: false, provisional: false }
    }

    fn outlives_its_range(&self) -> bool {
        self.retained && !self.provisional
    }

    /// The scenario's name for it.
    fn name(&self) -> &str {
        self.address.as_str().trim_start_matches("provision.persistent-volume.")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Pending {
    Retain,
    DoNotRetain,
    Delete,
}

impl Volumes {
    /// The volumes of the range `name`, whether or not it has any.
    pub(crate) fn new(state_folder: &Path, layout: Layout, name: &RangeName) -> Self {
        Self { folder: layout.volumes(state_folder).join(name.as_str()), layout }
    }

    /// The file or folder that holds a volume's data.
    pub fn content(&self, address: &Address) -> PathBuf {
        self.folder_of(address).join(self.layout.volume_content)
    }

    /// Where a driver may mount a volume's files for the host to see. It is unmounted when the range lets go of them.
    pub fn view(&self, address: &Address) -> PathBuf {
        self.folder_of(address).join(VIEW)
    }

    /// Unmounts and removes a volume's [`Self::view`], if it has one.
    pub fn close_view(&self, address: &Address) -> Result<()> {
        close_view(&self.folder_of(address))
    }

    /// Whether the volume of `mount` outlives a reset of the range `wanted`.
    pub fn is_retained(wanted: &Blueprint, mount: &Mount) -> bool {
        wanted.volumes.get(&mount.volume).is_some_and(|volume| volume.retain)
    }

    /// The volumes of `wanted` that outlive a reset.
    pub(crate) fn retained(wanted: &Blueprint) -> Vec<Address> {
        wanted.volumes.values().filter(|it| it.retain).map(|it| it.address.clone()).collect()
    }

    /// The volumes of `wanted` that a checkpoint holds.
    pub fn unretained(wanted: &Blueprint) -> Vec<Address> {
        wanted.volumes.values().filter(|it| !it.retain).map(|it| it.address.clone()).collect()
    }

    /// Refuses to make the fork `name` where an earlier range of that name has left a retained volume.
    pub(crate) fn require_none_retained(&self, name: &RangeName) -> Result<()> {
        let records = self.records()?;
        let Some((_, left)) = records.iter().find(|(_, it)| it.outlives_its_range()) else {
            return Ok(());
        };
        let problem =
            format!("an earlier range named {name} has left the retained volume {}", left.name());
        let remedy = "choose another name for the fork, or remove that volume";
        Err(Error::refused(problem, remedy).fixed_by(Fix::Prune))
    }

    /// Keeps every other fork from copying them.
    pub(crate) fn lock(&self) -> Result<Lock> {
        Lock::folder(&self.folder)
    }

    /// Copies these volumes of `parent`, to which nothing may write. They go again unless the fork is committed.
    pub(crate) fn inherit(&self, parent: &Self, volumes: &[Address]) -> Result<()> {
        for address in volumes {
            let record = Record { provisional: true, ..Record::new(address) };
            if !parent.content(address).exists() {
                let problem = format!("the retained volume {} is lost", record.name());
                return Err(Error::refused(problem, "apply the range, which makes it anew"));
            }
            let folder = self.folder_of(address);
            self.make_folder(address)?;
            files::write_record(&folder.join(RECORD), &record)?;
            for entry in files::list(&parent.folder_of(address))? {
                let name = entry.file_name().unwrap_or_default();
                if name != RECORD && name != VIEW {
                    files::copy_tree(&entry, &folder.join(name))?;
                }
            }
        }
        files::flush(&self.folder)
    }

    /// The disk space that these volumes take.
    pub(crate) fn used_mib(&self, volumes: &[Address]) -> u64 {
        volumes.iter().map(|address| files::used_mib(&self.folder_of(address))).sum()
    }

    /// Makes the folder of a volume, with nothing in it if it is new.
    pub(crate) fn make_folder(&self, address: &Address) -> Result<()> {
        let folder = self.folder_of(address);
        files::create_dir(&folder)?;
        files::set_mode(&folder, 0o700)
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
                None if record.retained => None,
                None => Some(Pending::Delete),
            };
        })
    }

    /// Notes, of each volume that `plan` takes up or leaves behind, whether a participant may have written to it.
    pub(crate) fn note_entry(&self, plan: &AdmittedPlan, entered: bool) -> Result<()> {
        self.rewrite(plan.previous(), |record| {
            if plan.blueprint().volumes.contains_key(&record.address) {
                record.untouched = false;
            } else if plan.previous().volumes.contains_key(&record.address) {
                record.untouched = !entered;
            }
        })
    }

    /// Whether `plan` takes up a retained volume that a participant may have written to.
    pub(crate) fn inherits_entered(&self, plan: &AdmittedPlan) -> Result<bool> {
        let is_taken_up = |address| {
            plan.blueprint().volumes.contains_key(address)
                && !plan.previous().volumes.contains_key(address)
        };
        let records = self.records()?;
        Ok(records.iter().any(|(_, it)| it.retained && !it.untouched && is_taken_up(&it.address)))
    }

    /// Deletes every volume that `accepted` lacks and that was not retained.
    pub(crate) fn settle(&self, accepted: &Blueprint, ending: Ending) -> Result<()> {
        self.rewrite(accepted, |record| {
            record.pending = None;
            if ending == Ending::Committed && accepted.volumes.contains_key(&record.address) {
                record.provisional = false;
            }
        })?;
        for folder in files::list(&self.folder)? {
            let record = files::read_record::<Record>(&folder.join(RECORD))?;
            if record.as_ref().is_some_and(|it| accepted.volumes.contains_key(&it.address)) {
                continue;
            }
            close_view(&folder)?;
            if !record.is_some_and(|it| it.outlives_its_range()) {
                files::remove(&folder)?;
            }
        }
        if files::list(&self.folder)?.is_empty() {
            files::remove(&self.folder)?;
        }
        Ok(())
    }

    /// Empties these volumes.
    pub(crate) fn wipe(&self, volumes: &[Address]) -> Result<()> {
        for address in volumes {
            self.close_view(address)?;
            let mut entries = files::list(&self.folder_of(address))?;
            entries.retain(|entry| !entry.ends_with(RECORD));
            entries.iter().try_for_each(|entry| files::remove(entry))?;
        }
        Ok(())
    }

    /// Every volume of every range, from the folder `all` that holds them.
    pub(crate) fn holdings(all: &Path) -> Result<Vec<Holding>> {
        let mut holdings = Vec::new();
        for range in files::list(all)? {
            let name = range.file_name().and_then(|name| name.to_str()?.parse().ok());
            if name.is_none() || !range.is_dir() {
                continue;
            }
            for folder in files::list(&range)?.into_iter().filter(|folder| is_volume(folder)) {
                let record = files::read_record::<Record>(&folder.join(RECORD))?;
                // With the store lost, nothing says whether an unsettled operation was committed.
                let retained = record
                    .filter(|it| it.outlives_its_range() || it.pending == Some(Pending::Retain));
                let mut holding = Holding::new(name.clone(), folder, vec!["volume".to_owned()]);
                holding.retained = retained.map(|record| record.name().to_owned());
                holdings.push(holding);
            }
        }
        Ok(holdings)
    }

    /// Deletes one of [`Self::holdings`], and with the last of a range's their folder.
    pub(crate) fn release(all: &Path, volume: &Path) -> Result<()> {
        let range = volume.parent().filter(|range| range.parent() == Some(all));
        let range = range.ok_or(std::io::ErrorKind::InvalidInput).at("find a volume at", volume)?;
        close_view(volume)?;
        files::remove(volume)?;
        if files::list(range)?.is_empty() { files::remove(range) } else { Ok(()) }
    }

    /// Those that are on the host, but for the ones that an unsettled operation deletes.
    pub(crate) fn observe(&self) -> Result<BTreeMap<Address, VolumeFacts>> {
        let mut found = BTreeMap::new();
        for (folder, record) in self.records()? {
            let mut facts = VolumeFacts::default();
            facts.retained = record.pending.map_or(record.retained, |to| to == Pending::Retain);
            if record.pending != Some(Pending::Delete)
                && folder.join(self.layout.volume_content).exists()
            {
                found.insert(record.address, facts);
            }
        }
        Ok(found)
    }

    fn folder_of(&self, address: &Address) -> PathBuf {
        self.folder.join(&Digest::of(address.as_str()).hex()[..16])
    }

    fn create(&self, address: &Address) -> Result<()> {
        let folder = self.folder_of(address);
        if !folder.join(self.layout.volume_content).exists() {
            self.make_folder(address)?;
            let draft = folder.join("draft");
            effect("make a volume", || (self.layout.make_volume)(&draft))?;
            fs::rename(&draft, folder.join(self.layout.volume_content)).at("rename", &draft)?;
        }
        if !folder.join(RECORD).exists() {
            files::write_record(&folder.join(RECORD), &Record::new(address))?;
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

fn close_view(volume: &Path) -> Result<()> {
    let view = volume.join(VIEW);
    while umount2(&view, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW).is_ok() {}
    // This also detaches the copies of the mount that other mount namespaces hold.
    if view.exists() { fs::remove_dir(&view).at("remove", &view) } else { Ok(()) }
}

/// Whether `folder` has a name that [`Volumes::folder_of`] could have given it.
fn is_volume(folder: &Path) -> bool {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    folder.is_dir() && name.len() == 16 && name.bytes().all(|digit| digit.is_ascii_hexdigit())
}
