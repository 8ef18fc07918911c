//! A range's folder, and the native names that follow from its owner.
//!
//! ```text
//! oci/ranges/ID/range.json
//!               episode          changes with each reset
//!               fabric/          the network's
//!               bin/agent        mounted read-only in each container
//!               checkpoints/ID/  copies of volumes
//!               nodes/ID/        the instance's name, its marks, and run/ with the agent's socket
//! oci/volumes/RANGE/SERIAL/data  outside, because a volume may outlive its range
//! ```
//!
//! Only root can enter any of them: a container may leave a set-id program there.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use plumbline_contracts::{InstanceName, RangeName, StateId};
use plumbline_fabric::Fabric;
use plumbline_guest::{AGENT, Agent};
use plumbline_node::error::{Context, Result, effect};
use plumbline_node::files::Lock;
use plumbline_node::{Medium, Volumes, access, files, names};
use plumbline_projection::Blueprint;
use serde::{Deserialize, Serialize};

use super::Host;
use super::ids::IdBlock;

const RECORD: &str = "range.json";
const EPISODE: &str = "episode";

/// The agent tells a volume by the last two parts of its path.
pub(super) const FOLDERS: Medium =
    Medium { folder: "oci/volumes", content: "data", make: files::create_dir };

#[derive(Clone, Debug)]
pub(super) struct Range {
    pub(super) name: RangeName,
    pub(super) state: StateId,
    pub(super) id: String,
    pub(super) folder: PathBuf,
    pub(super) volumes: Volumes,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) name: RangeName,
    /// The engine that holds its containers, if the embedded one does not.
    pub(super) socket: Option<PathBuf>,
    /// The digests of the images that its containers are made from.
    pub(super) images: BTreeSet<String>,
    /// The ids of its new containers.
    #[serde(default)]
    pub(super) ids: Option<IdBlock>,
}

impl Record {
    pub(super) fn of(folder: &Path) -> Result<Option<Self>> {
        files::read_record(&folder.join(RECORD))
    }
}

/// Whether the range in this folder needs the embedded podman. One that cannot say is taken to.
pub(super) fn is_embedded(folder: &Path) -> bool {
    Record::of(folder).ok().flatten().is_none_or(|record| record.socket.is_none())
}

/// The network of the range in `folder`.
pub(super) fn fabric_in(folder: &Path, id: &str) -> Fabric {
    Fabric::new(folder.join("fabric"), names::uid_of(id))
}

pub(super) fn nodes_in(folder: &Path) -> Result<Vec<Node>> {
    Ok(files::list(&folder.join("nodes"))?.into_iter().map(|folder| Node { folder }).collect())
}

impl Range {
    pub(super) fn new(host: &Host, state: &StateId, name: &RangeName) -> Self {
        let id = names::id_of(state.as_str(), name.as_str());
        Self {
            folder: host.service.ranges().join(&id),
            volumes: Volumes::new(&host.state, FOLDERS, name),
            state: state.clone(),
            name: name.clone(),
            id,
        }
    }

    /// Makes its folder, and records that it uses the images of these blueprints. Returns its block of ids.
    pub(super) fn record(&self, host: &Host, blueprints: &[&Blueprint]) -> Result<IdBlock> {
        files::create_dir(&self.folder)?;
        files::set_mode(&self.folder, 0o700)?;
        let instances = blueprints.iter().flat_map(|blueprint| blueprint.instances.values());
        let images = instances.filter_map(|it| Some(it.node.boot.digest()?.hex().to_owned()));
        let (name, socket) = (self.name.clone(), host.config.socket.clone());
        // Held until the block is on record.
        let _turn = Lock::folder(&host.state.join("oci/id-lock"))?;
        let before = Record::of(&self.folder)?;
        let ids = before.as_ref().and_then(|it| it.ids).map_or_else(|| self.free_ids(host), Ok)?;
        let record = Record { name, socket, images: images.collect(), ids: Some(ids) };
        if before.as_ref() != Some(&record) {
            files::write_record(&self.folder.join(RECORD), &record)?;
        }
        Ok(ids)
    }

    fn free_ids(&self, host: &Host) -> Result<IdBlock> {
        let others = files::list(&host.service.ranges())?.into_iter();
        let taken = others.filter_map(|folder| Record::of(&folder).ok()??.ids).collect();
        IdBlock::free(names::uid_of(&self.id), &taken)
    }

    pub(super) fn checkpoints(&self) -> PathBuf {
        self.folder.join("checkpoints")
    }

    /// The id of each checkpoint that has a folder, whole or not.
    pub(super) fn checkpoint_ids(&self) -> Result<Vec<String>> {
        let folders = files::list(&self.checkpoints())?.into_iter();
        Ok(folders.filter_map(|it| Some(it.file_name()?.to_str()?.to_owned())).collect())
    }

    pub(super) fn programs(&self) -> PathBuf {
        self.folder.join("bin")
    }

    /// Puts this release's agent there. A running container keeps the one that it started with.
    pub(super) fn supply_agent(&self) -> Result<()> {
        let path = self.programs().join("agent");
        if fs::read(&path).is_ok_and(|found| found == AGENT) {
            return Ok(());
        }
        files::create_dir(&self.programs())?;
        effect("write the agent", || files::publish(&path, AGENT, 0o755))
    }

    pub(super) fn fabric(&self) -> Fabric {
        fabric_in(&self.folder, &self.id)
    }

    pub(super) fn node(&self, instance: &InstanceName) -> Node {
        Node { folder: self.folder.join("nodes").join(self.hash(instance)) }
    }

    /// Turns away whoever has been waiting for an agent until now.
    pub(super) fn end_episode(&self) -> Result<()> {
        access::end_episode(&self.folder.join(EPISODE))
    }

    /// Every node's folder, planned or not.
    pub(super) fn nodes(&self) -> Result<Vec<Node>> {
        nodes_in(&self.folder)
    }

    /// A container that takes another's place has the next `generation`.
    pub(super) fn container_name(&self, instance: &InstanceName, generation: u64) -> String {
        format!("plumbline-{}-{}-{generation}", self.id, self.hash(instance))
    }

    fn hash(&self, instance: &InstanceName) -> String {
        files::hash_parts([&self.id, instance.as_str()])[..12].to_owned()
    }
}

/// What the unsettled operation has done to an instance.
#[derive(Clone, Copy)]
pub(super) enum Mark {
    /// It stopped the instance, which comes back if the operation is abandoned.
    Displaced,
    /// It deleted the instance, whose container is kept until the operation is committed.
    Deleted,
    /// It paused the instance for a checkpoint.
    Paused,
}

/// One instance's folder.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) folder: PathBuf,
}

impl Node {
    pub(super) fn create(&self, instance: &InstanceName) -> Result<()> {
        if self.instance().is_some() && self.sockets().is_dir() {
            return Ok(());
        }
        files::create_dir(&self.sockets())?;
        files::set_mode(&self.sockets(), 0o700)?;
        fs::write(self.folder.join("instance"), instance.as_str()).at("write in", &self.folder)
    }

    /// Unknown if the process died while it made the folder, or removed it.
    pub(super) fn instance(&self) -> Option<InstanceName> {
        fs::read_to_string(self.folder.join("instance")).ok()?.parse().ok()
    }

    /// The one folder of the range's that a container can write to.
    pub(super) fn sockets(&self) -> PathBuf {
        self.folder.join("run")
    }

    pub(super) fn agent(&self) -> Agent {
        // Beside the nodes' folders, which a reset removes.
        let episode = self.folder.ancestors().nth(2).unwrap_or(&self.folder).join(EPISODE);
        Agent::over_socket(self.sockets().join("agent.sock")).for_episode(episode)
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
            Mark::Displaced => "displaced",
            Mark::Deleted => "deleted",
            Mark::Paused => "paused",
        })
    }
}
