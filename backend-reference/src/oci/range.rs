//! What the driver adds to a range's folder.
//!
//! ```text
//! oci/ranges/ID/episodes/ID      changes with each reset of that machine
//!               bin/agent        mounted read-only in each container
//!               checkpoints/ID/  copies of disks and volumes
//!               nodes/ID/        the instance's name, its marks, its disk, and run/ with the agent's socket
//! ```
//!
//! Only root can enter any of them: a container may leave a set-id program there.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use plumbline_contracts::{InstanceName, RangeName};
use plumbline_guest::Agent;
use plumbline_node::files::{self, Lock};
use plumbline_node::{Contents, Context, Layout, MachineFolder, RANGE_RECORD, Result, effect};
use plumbline_projection::{Blueprint, Boot};
use serde::{Deserialize, Serialize};

use super::ids::IdBlock;

pub(super) const LAYOUT: Layout = Layout {
    folder: "oci",
    // The agent tells a volume by the last two parts of its path.
    volume_content: "data",
    make_volume: super::storage::make_volume,
    volumes_are_disks: false,
};

const SOCKET: &str = "agent.sock";

pub(super) type Range = plumbline_node::Range<ContainerFolder>;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    name: RangeName,
    /// The engine that holds its containers, if the embedded one does not.
    socket: Option<PathBuf>,
    /// The digests of the images that its containers are made from.
    pub(super) images: BTreeSet<String>,
    /// The ids of its new containers.
    #[serde(default)]
    ids: Option<IdBlock>,
}

impl Record {
    pub(super) fn of(folder: &Path) -> Result<Option<Self>> {
        files::read_record(&folder.join(RANGE_RECORD))
    }

    pub(super) fn ids_of(range: &Range) -> Result<IdBlock> {
        let ids = Self::of(&range.folder)?.and_then(|record| record.ids);
        ids.ok_or(ErrorKind::NotFound).at("find the range's user ids in", &range.folder)
    }

    /// Makes the range's folder, gives it a block of ids, and records that it uses the images of `blueprints`.
    pub(super) fn write(
        state: &Path,
        range: &Range,
        socket: Option<PathBuf>,
        blueprints: &[&Blueprint],
    ) -> Result<()> {
        files::create_dir(&range.folder)?;
        files::set_mode(&range.folder, 0o700)?;
        let instances = blueprints.iter().flat_map(|blueprint| blueprint.instances.values());
        let images = instances.filter_map(|it| Some(it.node.boot.digest()?.hex().to_owned()));
        // Held until the block is on record.
        let _lock = Lock::folder(&state.join("oci/id-lock"))?;
        let before = Self::of(&range.folder)?;
        let ids = match before.as_ref().and_then(|record| record.ids) {
            Some(ids) => ids,
            None => {
                let others = files::list(&LAYOUT.ranges(state))?.into_iter();
                let taken = others.filter_map(|folder| Self::of(&folder).ok()??.ids).collect();
                IdBlock::free(range.uid(), &taken)?
            }
        };
        let record =
            Self { name: range.name.clone(), socket, images: images.collect(), ids: Some(ids) };
        if before.as_ref() != Some(&record) {
            files::write_record(&range.folder.join(RANGE_RECORD), &record)?;
        }
        Ok(())
    }
}

/// The folder that holds the agent.
pub(super) fn programs(range: &Range) -> PathBuf {
    range.folder.join("bin")
}

/// What the unsettled operation has done to an instance.
#[derive(Clone, Copy)]
pub(super) enum Mark {
    /// It stopped the instance, which comes back if the operation is abandoned.
    SetAside,
    /// It deleted the instance, whose container is kept until the operation is committed.
    Deleted,
    /// It paused the instance for a checkpoint.
    Paused,
}

/// One instance's folder.
#[derive(Clone, Debug)]
pub struct ContainerFolder {
    folder: PathBuf,
}

impl MachineFolder for ContainerFolder {
    fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    fn path(&self) -> &Path {
        &self.folder
    }

    fn contents(&self) -> Result<Option<Contents>> {
        Ok(self.instance().map(|instance| Contents {
            instance,
            has_disk: !self.is(Mark::Deleted),
            boots_slowly: false,
            is_set_aside: self.is(Mark::SetAside),
        }))
    }

    fn agent(&self) -> Agent {
        Agent::over_socket(self.sockets().join(SOCKET)).for_episode(self.episode())
    }

    fn mark_deleted(&self, _: &InstanceName, _: Option<&Boot>) -> Result<()> {
        self.mark(Mark::Deleted)
    }

    fn settle(&self, _: &InstanceName) -> Result<()> {
        self.unmark(Mark::Deleted)?;
        self.unmark(Mark::SetAside)
    }
}

impl ContainerFolder {
    pub(super) fn create(&self, instance: &InstanceName) -> Result<()> {
        if self.instance().is_some() && self.sockets().is_dir() {
            return Ok(());
        }
        files::create_dir(&self.sockets())?;
        fs::write(self.folder.join("instance"), instance.as_str()).at("write in", &self.folder)
    }

    /// Unknown if the process died while it made the folder, or removed it.
    fn instance(&self) -> Option<InstanceName> {
        fs::read_to_string(self.folder.join("instance")).ok()?.parse().ok()
    }

    /// Empties the folder of the agent's socket, and lets the container with these ids write there.
    pub(super) fn open_sockets(&self, ids: IdBlock) -> Result<()> {
        let folder = self.sockets();
        files::list(&folder)?.iter().try_for_each(|entry| files::remove(entry))?;
        chown(&folder, Some(ids.0), Some(ids.0)).at("set the owner of", &folder)?;
        files::set_mode(&folder, 0o755)
    }

    pub(super) fn has_socket(&self) -> bool {
        self.sockets().join(SOCKET).exists()
    }

    /// From now on a container with a user namespace can neither write to the host's disk there, nor remove its socket.
    pub(super) fn close_sockets(&self) -> Result<()> {
        chown(self.sockets(), Some(0), Some(0)).at("set the owner of", self.sockets())
    }

    pub(super) fn sockets(&self) -> PathBuf {
        self.folder.join("run")
    }

    /// Turns away whoever has been waiting for its agent until now.
    pub(super) fn end_episode(&self) -> Result<()> {
        files::end_episode(&self.episode())
    }

    /// It lies in the range's own folder, because a reset removes this one.
    fn episode(&self) -> PathBuf {
        let range = self.folder.ancestors().nth(2).unwrap_or(&self.folder);
        range.join("episodes").join(self.folder.file_name().unwrap_or_default())
    }

    pub(super) fn is(&self, mark: Mark) -> bool {
        self.file_of(mark).exists()
    }

    pub(super) fn mark(&self, mark: Mark) -> Result<()> {
        files::create_dir(&self.folder)?;
        effect("mark a node", || fs::write(self.file_of(mark), "").at("write in", &self.folder))
    }

    pub(super) fn unmark(&self, mark: Mark) -> Result<()> {
        if self.is(mark) { files::remove(&self.file_of(mark)) } else { Ok(()) }
    }

    fn file_of(&self, mark: Mark) -> PathBuf {
        self.folder.join(match mark {
            Mark::SetAside => "displaced",
            Mark::Deleted => "deleted",
            Mark::Paused => "paused",
        })
    }
}
