//! One instance's folder, and the record of which disk is its own.

use std::fs;
use std::path::PathBuf;

use plumbline_contracts::InstanceName;
use plumbline_guest::Agent;
use plumbline_projection::{Boot, Instance};
use serde::{Deserialize, Serialize};

use super::RootDisk;
use crate::error::{Context, Result};
use crate::files;

const EPISODE: &str = "episode";

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) folder: PathBuf,
}

/// An operation only rewrites this record. No disk is deleted until the operation is settled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeRecord {
    pub(crate) instance: InstanceName,
    /// The disk that it boots. It has none once it is deleted.
    pub(crate) disk: Option<RootDisk>,
    /// The disk that it had before the unsettled operation replaced or deleted it.
    pub(crate) set_aside: Option<RootDisk>,
    /// Whether the unsettled operation stopped it.
    pub(crate) displaced: bool,
}

/// Why a machine that is there cannot simply go on. It need not outlast the host, as no machine does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    /// It may be paused, behind the time, and without its retained volumes. Waking it mends that.
    Asleep,
    /// Its memory may not go with its disks or its identity. It must boot again.
    Torn,
}

impl Mark {
    fn name(self) -> &'static str {
        match self {
            Self::Asleep => "asleep",
            Self::Torn => "torn",
        }
    }
}

impl NodeRecord {
    pub(crate) fn new(instance: &InstanceName) -> Self {
        Self { instance: instance.clone(), disk: None, set_aside: None, displaced: false }
    }

    pub(crate) fn disks(&self) -> impl Iterator<Item = &RootDisk> {
        self.disk.iter().chain(&self.set_aside)
    }

    /// Takes up after an operation that was never settled: of two disks, the accepted one stays.
    pub(crate) fn resume_from(&mut self, accepted: Option<&Boot>) {
        if accepted.is_some_and(|boot| !self.disk.as_ref().is_some_and(|disk| disk.boots(boot))) {
            self.roll_back(accepted);
        }
        self.set_aside = None;
    }

    /// Gives it this disk, or none, and keeps the one that it had.
    pub(crate) fn replace(&mut self, disk: Option<RootDisk>) {
        self.set_aside = std::mem::replace(&mut self.disk, disk).or(self.set_aside.take());
    }

    /// Brings back the disk that was set aside, if that is one of the accepted kind.
    pub(crate) fn roll_back(&mut self, accepted: Option<&Boot>) {
        let old = self.set_aside.take();
        let old = old.filter(|disk| accepted.is_some_and(|boot| disk.boots(boot)));
        self.disk = old.or(self.disk.take());
    }
}

impl Node {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub(crate) fn record(&self) -> Result<Option<NodeRecord>> {
        files::read_record(&self.folder.join("node.json"))
    }

    /// Changes its record, and writes that only if it differs.
    pub(crate) fn update<T>(
        &self,
        instance: &InstanceName,
        change: impl FnOnce(&mut NodeRecord) -> Result<T>,
    ) -> Result<T> {
        let before = self.record()?.unwrap_or_else(|| NodeRecord::new(instance));
        let mut record = before.clone();
        let result = change(&mut record)?;
        if record != before {
            files::create_dir(&self.folder)?;
            files::write_record(&self.folder.join("node.json"), &record)?;
        }
        Ok(result)
    }

    /// Its disk, if it has one that is on the host and boots what `instance` should.
    pub(crate) fn usable_disk(&self, record: &NodeRecord, instance: &Instance) -> Option<RootDisk> {
        let usable = |disk: &RootDisk| disk.boots(&instance.node.boot) && disk.file(self).exists();
        record.disk.clone().filter(usable)
    }

    /// Deletes each disk that its record no longer names.
    pub(crate) fn sweep(&self) -> Result<()> {
        let record = self.record()?;
        let kept: Vec<_> = record.iter().flat_map(NodeRecord::disks).collect();
        let unnamed = |path: &&PathBuf| !kept.iter().any(|disk| disk.folder(self) == **path);
        let entries = files::list(&self.folder)?;
        entries
            .iter()
            .filter(|path| path.is_dir() || **path == self.memory_file())
            .filter(unnamed)
            .try_for_each(|p| files::remove(p))
    }

    /// Notes that an agent has answered from its disk.
    pub(crate) fn set_answered(&self) -> Result<()> {
        let disk = self.record()?.and_then(|record| record.disk);
        disk.map_or(Ok(()), |disk| disk.set_answered(self))
    }

    pub(crate) fn is_marked(&self, mark: Mark) -> bool {
        self.folder.join(mark.name()).exists()
    }

    /// Gives it this mark and no other.
    pub(crate) fn mark(&self, mark: Option<Mark>) -> Result<()> {
        let path = |mark: Mark| self.folder.join(mark.name());
        mark.into_iter().try_for_each(|it| fs::write(path(it), "").at("write", path(it)))?;
        let mut others = [Mark::Asleep, Mark::Torn].into_iter().filter(|it| Some(*it) != mark);
        others.try_for_each(|it| {
            files::optional(fs::remove_file(path(it))).map(drop).at("remove", path(it))
        })
    }

    /// Where a template's memory lies while its QEMU saves or loads it.
    pub(crate) fn memory_file(&self) -> PathBuf {
        self.folder.join("memory")
    }

    pub(crate) fn agent(&self) -> Agent {
        Agent::over_ports(&self.folder).for_episode(self.folder.join(EPISODE))
    }

    /// Turns away whoever has been waiting for its agent until now.
    pub(crate) fn end_episode(&self) -> Result<()> {
        plumbline_node::access::end_episode(&self.folder.join(EPISODE))
    }

    pub(crate) fn console_log(&self) -> PathBuf {
        self.folder.join("console.log")
    }

    pub(crate) fn console_socket(&self) -> PathBuf {
        self.folder.join("console.sock")
    }
}
