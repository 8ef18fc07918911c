//! One machine's part in a checkpoint or a reset. Everything here blocks.

use std::fs::File;

use plumbline_node::error::chain;
use plumbline_projection::{Blueprint, Instance, Mount};

use super::Shared;
use crate::domain::{DomainFacts, Qemu};
use crate::error::{Context, Error, Result, effect};
use crate::files;
use crate::range::{Checkpoint, Mark, RootDisk, START_OVER, is_retained};

impl Shared {
    pub(super) fn qemu(&self, instance: &Instance) -> Result<Qemu> {
        self.link.hypervisor.qemu(&self.range.domain_name(&instance.name))
    }

    pub(crate) fn pause(&self, instance: &Instance) -> Result<()> {
        effect("pause a domain", || self.qemu(instance)?.pause())
    }

    pub(crate) fn resume(&self, instance: &Instance) -> Result<()> {
        effect("resume a domain", || self.qemu(instance)?.resume())
    }

    /// Saves a paused machine, and returns the disk that it runs on.
    pub(crate) fn save(
        &self,
        instance: &Instance,
        wanted: &Blueprint,
        to: &Checkpoint,
    ) -> Result<RootDisk> {
        let disk = self.range.node(&instance.name).record()?.and_then(|record| record.disk);
        let disk = disk.ok_or_else(|| Error::refused("it has no disk", "apply its scenario"))?;
        let qemu = self.qemu(instance)?;
        let nodes = self.nodes(&qemu, instance, wanted, &disk)?;
        effect("save a domain", || qemu.save(&to.id, &nodes))?;
        Ok(disk)
    }

    /// Leaves the machine paused as it was at `checkpoint`, and marked as torn. Returns whether its QEMU is a
    /// new one, whose taps have yet to be plugged in.
    pub(crate) fn load(
        &self,
        instance: &Instance,
        wanted: &Blueprint,
        (checkpoint, disk): (&Checkpoint, &RootDisk),
        domain: Option<&DomainFacts>,
    ) -> Result<bool> {
        let node = self.range.node(&instance.name);
        let load = |qemu: &Qemu| {
            let nodes = self.nodes(qemu, instance, wanted, disk)?;
            effect("load a domain", || qemu.load(&checkpoint.id, &nodes))
        };
        let volumes = instance.node.mounts().filter(|mount| !is_retained(wanted, mount));
        let reusable = domain.is_some_and(|domain| self.fits(domain, instance, disk))
            && checkpoint.is_held_by(&node, disk, volumes);
        node.end_episode()?;
        node.mark(Some(Mark::Torn))?;
        let in_place = || {
            let qemu = self.qemu(instance)?;
            // Otherwise packets and input from before the reset would be waiting for it afterwards.
            qemu.set_links(instance.nics.len(), false)?;
            effect("pause a domain", || qemu.pause())?;
            qemu.hang_up()?;
            load(&qemu)
        };
        // A guest can leave its QEMU unfit for this, as by ejecting a device.
        let tried = reusable.then(in_place);
        if let Some(Err(error)) = &tried {
            self.say(instance, "gets a new QEMU", error);
        }
        let is_new = !matches!(tried, Some(Ok(())));
        if is_new {
            self.pull_the_plug(instance)?;
        }
        checkpoint.bring_back_disk(&node, &instance.name, disk)?;
        if is_new {
            self.create(instance, disk)?;
            load(&self.qemu(instance)?)
                .map_err(|error| Error::refused(chain(&error), START_OVER))?;
        }
        self.clear_console(instance).map(|()| is_new)
    }

    /// Lets a loaded machine run. Its guest has yet to be woken.
    pub(crate) fn release(&self, instance: &Instance) -> Result<()> {
        let qemu = self.qemu(instance)?;
        qemu.set_links(instance.nics.len(), true)?;
        self.range.node(&instance.name).mark(Some(Mark::Asleep))?;
        effect("resume a domain", || qemu.resume())
    }

    /// Stops the machine and gives it a new disk. The old one goes at once, unless a checkpoint holds it.
    pub(crate) fn wipe(&self, instance: &Instance) -> Result<()> {
        let node = self.range.node(&instance.name);
        node.end_episode()?;
        self.pull_the_plug(instance)?;
        self.choose_disk(instance, Some(&instance.node.boot), true)?;
        node.update(&instance.name, |record| {
            record.set_aside = None;
            Ok(())
        })?;
        node.sweep()?;
        self.clear_console(instance)
    }

    /// Deletes the domain's snapshots but for those named `kept`, and those that no checkpoint could have made.
    pub(crate) fn drop_snapshots(&self, domain: &DomainFacts, kept: &[String]) -> Result<()> {
        let hypervisor = &self.link.hypervisor;
        let drop_all = || {
            let qemu = hypervisor.qemu(&domain.name)?;
            for drive in qemu.drives()?.iter().filter(|drive| !drive.read_only) {
                let is_ours =
                    |tag: &&str| tag.len() == 32 && tag.bytes().all(|it| it.is_ascii_hexdigit());
                let mut doomed = drive
                    .snapshots()
                    .filter(is_ours)
                    .filter(|tag| !kept.iter().any(|id| id == tag));
                doomed.try_for_each(|tag| {
                    effect("delete a snapshot", || qemu.delete_snapshot(drive, tag))
                })?;
            }
            Ok(())
        };
        match drop_all() {
            // It has powered off meanwhile. Its snapshots go with the next checkpoint that does.
            Err(_) if hypervisor.is_running(&domain.name)?.is_none() => Ok(()),
            dropped => dropped,
        }
    }

    pub(super) fn pull_the_plug(&self, instance: &Instance) -> Result<()> {
        let name = self.range.domain_name(&instance.name);
        effect("stop a domain", || self.link.hypervisor.destroy(&name))
    }

    /// The log is cut and not removed, because virtlogd may have it open.
    fn clear_console(&self, instance: &Instance) -> Result<()> {
        let log = self.range.node(&instance.name).console_log();
        let cut = File::options().write(true).truncate(true).open(&log);
        files::optional(cut).at("clear", &log)?;
        let older = log.with_extension("log.0");
        files::optional(std::fs::remove_file(&older)).map(drop).at("remove", &older)
    }

    /// QEMU's names for the disks that a checkpoint takes in, the root disk first.
    fn nodes(
        &self,
        qemu: &Qemu,
        instance: &Instance,
        wanted: &Blueprint,
        disk: &RootDisk,
    ) -> Result<Vec<String>> {
        let (node, drives) = (self.range.node(&instance.name), qemu.drives()?);
        let changes = |mount: &&Mount| !mount.read_only && !is_retained(wanted, mount);
        let volumes = instance.node.mounts().filter(changes).map(|mount| node.volume_file(mount));
        let find = |path: std::path::PathBuf| {
            let drive = drives.iter().find(|drive| drive.is(&self.link.view(&path)));
            let found = drive.map(|drive| drive.node.clone());
            found.ok_or(std::io::ErrorKind::NotFound).at("find in QEMU the disk", path)
        };
        std::iter::once(disk.file(&node)).chain(volumes).map(find).collect()
    }
}
