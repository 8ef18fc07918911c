//! A range's folder, and the native names that follow from its owner.

use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plumbline_contracts::{InstanceName, RangeName, StateId};
use plumbline_fabric::Fabric;
use plumbline_guest::Agent;
use plumbline_projection::{Blueprint, Boot, Instance};

use crate::error::{Context, Result};
use crate::files;
use crate::layout::Layout;
use crate::volumes::Volumes;

/// User ids are taken from here up. No distribution gives these to people or to containers.
const FIRST_UID: u32 = 0x7000_0000;
const ID_DIGITS: usize = 12;
const IDLE: &str = "idle";

/// One range on this host, whether or not it exists yet. `F` is the driver's [`MachineFolder`].
#[derive(Clone, Debug)]
pub struct Range<F> {
    /// The store that owns it.
    pub state: StateId,
    /// Its name in that store.
    pub name: RangeName,
    /// Its [`range_id`].
    pub id: String,
    /// Its folder.
    pub folder: PathBuf,
    /// Its volumes.
    pub volumes: Volumes,
    machine_folder: PhantomData<F>,
}

/// What a driver keeps on disk for one machine. Every method blocks.
///
/// An operation deletes no disk. It only notes what it has replaced, stopped or deleted, so that settling can
/// finish that or undo it, even after a crash.
pub trait MachineFolder: Clone + Send + Sync + 'static {
    /// The folder at `path`, whether or not it exists.
    fn at(path: PathBuf) -> Self;

    /// Where it is.
    fn path(&self) -> &Path;

    /// What it holds. `None` if it is missing, or was only partly made or removed.
    fn contents(&self) -> Result<Option<Contents>>;

    /// The disk space of what the machine has written, which a checkpoint copies.
    fn written_mib(&self) -> u64 {
        files::used_mib(self.path())
    }

    /// The machine's agent.
    fn agent(&self) -> Agent;

    /// Notes that the machine is deleted. The accepted state has it booting `accepted`, if it has it at all.
    fn mark_deleted(&self, name: &InstanceName, accepted: Option<&Boot>) -> Result<()>;

    /// Gives the machine back the disk that an abandoned operation took from it.
    fn roll_back(&self, _accepted: &Instance) -> Result<()> {
        Ok(())
    }

    /// Drops the last operation's notes, and the disks that it replaced.
    fn settle(&self, name: &InstanceName) -> Result<()>;
}

/// What a [`MachineFolder`] holds.
#[derive(Clone, Debug)]
pub struct Contents {
    /// Whose it is.
    pub instance: InstanceName,
    /// Whether the machine has files to start from. It has none once it is marked as deleted.
    pub has_disk: bool,
    /// Whether it gets the longer [`Settings::image_deadline`](crate::Settings::image_deadline).
    pub boots_slowly: bool,
    /// Whether the unsettled operation has set it aside.
    pub is_set_aside: bool,
}

/// One checkpoint of a range, whole or not.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    /// The id that the runtime gave it.
    pub id: String,
    /// Its folder, which only root can enter.
    pub folder: PathBuf,
    /// The range that it is of.
    pub blueprint: Arc<Blueprint>,
}

impl<F: MachineFolder> Range<F> {
    /// The range `name` of the store `state`.
    pub fn new(layout: Layout, state_folder: &Path, state: &StateId, name: &RangeName) -> Self {
        let id = range_id(state.as_str(), name.as_str());
        Self {
            folder: layout.ranges(state_folder).join(&id),
            volumes: Volumes::new(state_folder, layout, name),
            state: state.clone(),
            name: name.clone(),
            id,
            machine_folder: PhantomData,
        }
    }

    /// The user of its helper processes.
    pub fn uid(&self) -> u32 {
        uid_of(&self.id)
    }

    /// Its network.
    pub fn fabric(&self) -> Fabric {
        fabric_in(&self.folder, &self.id)
    }

    /// The folder of one of its machines.
    pub fn machine(&self, instance: &InstanceName) -> F {
        F::at(self.folder.join("nodes").join(native_name(&self.id, instance.as_str())))
    }

    /// Every machine's folder, planned or not.
    pub fn machines(&self) -> Result<Vec<F>> {
        Self::machines_in(&self.folder)
    }

    /// The same for the range whose folder is `range`.
    pub fn machines_in(range: &Path) -> Result<Vec<F>> {
        Ok(files::list(&range.join("nodes"))?.into_iter().map(F::at).collect())
    }

    /// Notes whether it is stopped as a whole, with nothing left to settle, and so needs no daemon.
    pub(crate) fn set_idle(&self, is_idle: bool) -> Result<()> {
        let mark = self.folder.join(IDLE);
        if is_idle { std::fs::write(&mark, "").at("write", &mark) } else { files::unlink(&mark) }
    }

    /// The disk space that a checkpoint's copy of its machines' files would take.
    pub(crate) fn machines_mib(&self) -> u64 {
        self.machines().iter().flatten().map(F::written_mib).sum()
    }

    pub(crate) fn checkpoint(&self, id: &str, blueprint: &Arc<Blueprint>) -> Checkpoint {
        let folder = self.checkpoint_folder(id);
        Checkpoint { id: id.to_owned(), folder, blueprint: Arc::clone(blueprint) }
    }

    pub(crate) fn checkpoint_folder(&self, id: &str) -> PathBuf {
        self.folder.join("checkpoints").join(id)
    }

    /// The id of each checkpoint that has a folder, whole or not.
    pub(crate) fn checkpoint_ids(&self) -> Result<Vec<String>> {
        let folders = files::list(&self.folder.join("checkpoints"))?.into_iter();
        Ok(folders.filter_map(|it| Some(it.file_name()?.to_str()?.to_owned())).collect())
    }
}

/// What names the folder and the machines of the range `name` of the store `state`.
pub fn range_id(state: &str, name: &str) -> String {
    files::hash_parts([state, name])[..ID_DIGITS].to_owned()
}

/// Twelve hexadecimal digits that stand for `name` in one range, for names that the host limits in length.
pub fn native_name(range_id: &str, name: &str) -> String {
    files::hash_parts([range_id, name])[..ID_DIGITS].to_owned()
}

/// The id of the range at `folder`; `None` if no range's folder could have that name.
pub(crate) fn id_at(folder: &Path) -> Option<&str> {
    let name = folder.file_name()?.to_str()?;
    let is_id = name.len() == ID_DIGITS && name.bytes().all(|it| it.is_ascii_hexdigit());
    if is_id { Some(name) } else { None }
}

/// Whether the range at `folder` needs no daemon.
pub(crate) fn is_idle(folder: &Path) -> bool {
    folder.join(IDLE).exists()
}

pub(crate) fn fabric_folder(range: &Path) -> PathBuf {
    range.join("fabric")
}

pub(crate) fn fabric_in(range: &Path, id: &str) -> Fabric {
    Fabric::new(fabric_folder(range), uid_of(id))
}

/// State folders cannot consult each other, so it comes from the range's id: two ranges share one with a
/// chance of 1 in 2^27.
fn uid_of(id: &str) -> u32 {
    let hash = id.chars().filter_map(|digit| digit.to_digit(16)).take(7);
    FIRST_UID + (hash.fold(0, |sum, digit| sum << 4 | digit) >> 1)
}
