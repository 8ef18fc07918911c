//! The record of a checkpoint, in its folder.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_contracts::InstanceName;
use plumbline_fabric::Traffic;
use serde::{Deserialize, Serialize};

use crate::driver::Machines;
use crate::error::{Error, Result};
use crate::files;
use crate::range::Checkpoint;

/// Written last, so a checkpoint that has one is whole.
const RECORD: &str = "checkpoint.json";
/// Lists the machines that were off, if any was.
const STOPPED: &str = "stopped.json";

/// The record of a checkpoint with memory. One without is just what was saved of each machine.
#[derive(Serialize, Deserialize)]
struct WithMemory<S> {
    disks: BTreeMap<InstanceName, S>,
    traffic: Traffic,
}

/// What a checkpoint holds.
pub(super) struct Saved<M: Machines> {
    pub(super) checkpoint: Checkpoint,
    pub(super) machines: BTreeMap<InstanceName, M::Saved>,
    /// The machines that were off.
    pub(super) stopped: BTreeSet<InstanceName>,
    pub(super) traffic: Traffic,
}

impl<M: Machines> Saved<M> {
    /// Fails unless the checkpoint is whole.
    pub(super) fn require(checkpoint: &Checkpoint) -> Result<()> {
        if checkpoint.folder.join(RECORD).exists() { Ok(()) } else { Err(Error::checkpoint_lost()) }
    }

    pub(super) fn read(checkpoint: Checkpoint, machines: &M) -> Result<Self> {
        let path = checkpoint.folder.join(RECORD);
        let record = match machines.memory() {
            Some(_) => files::read_record(&path)?,
            None => files::read_record(&path)?
                .map(|disks| WithMemory { disks, traffic: Traffic::default() }),
        };
        let WithMemory { disks, traffic } = record.ok_or_else(Error::checkpoint_lost)?;
        if checkpoint.blueprint.instances.keys().any(|name| !disks.contains_key(name)) {
            return Err(Error::checkpoint_lost());
        }
        let stopped = files::read_record(&checkpoint.folder.join(STOPPED))?.unwrap_or_default();
        Ok(Self { checkpoint, machines: disks, stopped, traffic })
    }

    /// Makes the checkpoint whole. It blocks.
    pub(super) fn write(self, has_memory: bool) -> Result<()> {
        let Self { checkpoint: Checkpoint { folder, .. }, machines, stopped, traffic } = self;
        files::flush(&folder)?;
        if !stopped.is_empty() {
            files::write_record(&folder.join(STOPPED), &stopped)?;
        }
        if has_memory {
            return files::write_record(
                &folder.join(RECORD),
                &WithMemory { disks: machines, traffic },
            );
        }
        files::write_record(&folder.join(RECORD), &machines)
    }
}
