//! One instance's folder, and the record of which disk is its own.

use std::fs;
use std::path::{Path, PathBuf};

use plumbline_contracts::InstanceName;
use plumbline_guest::Agent;
use plumbline_node::{Contents, Context, MachineFolder, Result, Volumes, files};
use plumbline_projection::{Boot, Instance, Mount};
use serde::{Deserialize, Serialize};

use super::disks::{RootDisk, give_to_qemu};
use super::layers::{SAVED_LAYER, saved_layer};
use crate::domain::Disk;
use crate::images::Format;

const EPISODE: &str = "episode";

/// One instance's folder.
#[derive(Clone, Debug)]
pub struct DomainFolder {
    folder: PathBuf,
}

/// An operation only rewrites this record. No disk is deleted until the operation is settled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MachineRecord {
    pub(crate) instance: InstanceName,
    /// The disk that it boots. It has none once it is deleted.
    pub(crate) disk: Option<RootDisk>,
    /// The disk that it had before the unsettled operation replaced or deleted it.
    pub(crate) set_aside: Option<RootDisk>,
    /// Whether the unsettled operation stopped it.
    #[serde(rename = "displaced")]
    pub(crate) was_stopped: bool,
}

/// Why a machine that is there cannot simply go on. It need not outlast the host, as no machine does.
/// It prints as the name of its file.
#[derive(Clone, Copy, Debug, derive_more::Display, PartialEq, Eq)]
pub(crate) enum Mark {
    /// It may be paused, behind the time, and without its retained volumes. Waking it fixes that.
    #[display("asleep")]
    Asleep,
    /// Its memory may not go with its disks or its identity. It must boot again.
    #[display("torn")]
    MustBoot,
}

impl MachineRecord {
    pub(crate) fn disks(&self) -> impl Iterator<Item = &RootDisk> {
        self.disk.iter().chain(&self.set_aside)
    }

    /// Goes on after an operation that was never settled: of two disks, the accepted one stays.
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
    fn roll_back(&mut self, accepted: Option<&Boot>) {
        let old = self.set_aside.take();
        let old = old.filter(|disk| accepted.is_some_and(|boot| disk.boots(boot)));
        self.disk = old.or(self.disk.take());
    }
}

impl MachineFolder for DomainFolder {
    fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    fn path(&self) -> &Path {
        &self.folder
    }

    fn contents(&self) -> Result<Option<Contents>> {
        Ok(self.record()?.map(|MachineRecord { instance, disk, was_stopped, .. }| Contents {
            instance,
            has_disk: disk.as_ref().is_some_and(|disk| disk.file(self).exists()),
            boots_slowly: disk.is_some_and(|disk| disk.digest().is_some()),
            is_set_aside: was_stopped,
        }))
    }

    /// Its image is only linked.
    fn written_mib(&self) -> u64 {
        let disk = self.record().ok().flatten().and_then(|record| record.disk);
        let all = disk.and_then(|disk| files::list(&disk.folder(self)).ok()).unwrap_or_default();
        let layers = all.iter().filter(|path| path.extension().is_some_and(|kind| kind == "qcow2"));
        layers.map(|path| files::used_mib(path)).sum()
    }

    fn agent(&self) -> Agent {
        Agent::over_ports(&self.folder).for_episode(self.folder.join(EPISODE))
    }

    fn mark_deleted(&self, name: &InstanceName, accepted: Option<&Boot>) -> Result<()> {
        self.update(name, |record| {
            record.resume_from(accepted);
            record.replace(None);
        })
    }

    fn roll_back(&self, accepted: &Instance) -> Result<()> {
        self.update(&accepted.name, |record| record.roll_back(Some(&accepted.node.boot)))
    }

    fn settle(&self, name: &InstanceName) -> Result<()> {
        self.update(name, |record| {
            record.set_aside = None;
            record.was_stopped = false;
        })?;
        self.sweep()
    }
}

impl DomainFolder {
    pub(crate) fn record(&self) -> Result<Option<MachineRecord>> {
        files::read_record(&self.folder.join("node.json"))
    }

    pub(crate) fn record_or_new(&self, instance: &InstanceName) -> Result<MachineRecord> {
        let instance = instance.clone();
        let new = MachineRecord { instance, disk: None, set_aside: None, was_stopped: false };
        Ok(self.record()?.unwrap_or(new))
    }

    /// Changes its record, and writes that only if it differs.
    pub(crate) fn update(
        &self,
        instance: &InstanceName,
        change: impl FnOnce(&mut MachineRecord),
    ) -> Result<()> {
        let before = self.record_or_new(instance)?;
        let mut record = before.clone();
        change(&mut record);
        if record != before {
            files::create_dir(&self.folder)?;
            files::write_record(&self.folder.join("node.json"), &record)?;
        }
        Ok(())
    }

    /// Its disk, if it has one that is on the host and boots what `instance` should.
    pub(crate) fn usable_disk(
        &self,
        record: &MachineRecord,
        instance: &Instance,
    ) -> Option<RootDisk> {
        let usable = |disk: &RootDisk| disk.boots(&instance.node.boot) && disk.file(self).exists();
        record.disk.clone().filter(usable)
    }

    /// Deletes each disk that its record no longer names.
    pub(crate) fn sweep(&self) -> Result<()> {
        let record = self.record()?;
        let kept: Vec<_> = record.iter().flat_map(MachineRecord::disks).collect();
        let mut unwanted = files::list(&self.folder)?;
        unwanted
            .retain(|path| path.is_dir() || [self.memory_file(), self.ram_link()].contains(path));
        unwanted.retain(|path| !kept.iter().any(|disk| disk.folder(self) == *path));
        unwanted.iter().try_for_each(|path| files::remove(path))
    }

    pub(crate) fn boots_a_container_image(&self) -> Result<bool> {
        let disk = self.record()?.and_then(|record| record.disk);
        Ok(disk.is_some_and(|disk| disk.is_of_a_container_image()))
    }

    /// Notes that an agent has answered from its disk.
    pub(crate) fn set_answered(&self) -> Result<()> {
        let disk = self.record()?.and_then(|record| record.disk);
        disk.map_or(Ok(()), |disk| disk.set_answered(self))
    }

    pub(crate) fn is_marked(&self, mark: Mark) -> bool {
        self.folder.join(mark.to_string()).exists()
    }

    /// Gives it this mark and no other.
    pub(crate) fn mark(&self, mark: Option<Mark>) -> Result<()> {
        let path = |mark: Mark| self.folder.join(mark.to_string());
        mark.into_iter().try_for_each(|it| fs::write(path(it), "").at("write", path(it)))?;
        let mut others = [Mark::Asleep, Mark::MustBoot].into_iter().filter(|it| Some(*it) != mark);
        others.try_for_each(|it| files::unlink(&path(it)))
    }

    /// Links exactly these volumes into its folder, where its QEMU can reach them.
    pub(crate) fn link_volumes<'a>(
        &self,
        volumes: &Volumes,
        mounts: impl Iterator<Item = &'a Mount>,
        uid: u32,
    ) -> Result<Vec<Disk>> {
        let mut old = files::list(&self.folder)?;
        old.retain(|path| path.extension().is_some_and(|kind| kind == "qcow2"));
        old.iter().try_for_each(|path| files::remove(path))?;
        let link = |mount: &Mount| {
            let source = volumes.content(&mount.volume);
            let path = self.volume_file(mount);
            give_to_qemu(&source, uid)?;
            fs::hard_link(&source, &path).at("link", &source)?;
            let mut backing = Vec::new();
            if let Some(layer) = saved_layer(&source) {
                let link = path.with_extension(SAVED_LAYER);
                fs::hard_link(&layer, &link).at("link", &layer)?;
                backing.push((link, Format::Qcow2));
            }
            let serial = mount.serial();
            let read_only = mount.read_only;
            Ok(Disk { path, format: Format::Qcow2, backing, serial, read_only })
        };
        mounts.map(link).collect()
    }

    /// The link by which its QEMU knows a volume.
    pub(crate) fn volume_file(&self, mount: &Mount) -> PathBuf {
        self.folder.join(mount.serial()).with_extension("qcow2")
    }

    /// Where a template's memory lies while its QEMU saves or loads it.
    pub(crate) fn memory_file(&self) -> PathBuf {
        self.folder.join("memory")
    }

    /// Where a checkpoint's RAM is linked until its QEMU has opened it.
    pub(crate) fn ram_link(&self) -> PathBuf {
        self.folder.join("ram")
    }

    /// Where the socket lies through which its state is saved or loaded.
    pub(crate) fn migration_folder(&self) -> PathBuf {
        self.folder.join("migration")
    }

    /// Turns away whoever has been waiting for its agent until now.
    pub(crate) fn end_episode(&self) -> Result<()> {
        files::end_episode(&self.folder.join(EPISODE))
    }

    pub(crate) fn console_log(&self) -> PathBuf {
        self.folder.join("console.log")
    }

    /// virtlogd moves a full log here.
    pub(crate) fn older_console_log(&self) -> PathBuf {
        self.folder.join("console.log.0")
    }

    pub(crate) fn console_socket(&self) -> PathBuf {
        self.folder.join("console.sock")
    }
}
