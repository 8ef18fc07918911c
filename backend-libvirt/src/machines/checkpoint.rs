//! One machine's part in a checkpoint or a reset. Everything here blocks.

use std::fs::File;

use plumbline_node::{Checkpoint, Context, Error, Result, effect, files};
use plumbline_projection::{Blueprint, Instance};
use plumbline_runtime::causes;

use super::Session;
use crate::domain::{Qemu, domain_name};
use crate::range::{Mark, RootDisk, checkpoints};

impl Session {
    pub(super) fn qemu(&self, instance: &Instance) -> Result<Qemu> {
        self.connection.hypervisor.qemu(&domain_name(&self.range.id, &instance.name))
    }

    /// Saves a paused machine, and returns the disk that it runs on.
    pub(super) fn save_domain(&self, instance: &Instance, to: &Checkpoint) -> Result<RootDisk> {
        let machine = self.range.machine(&instance.name);
        let disk = machine.record()?.and_then(|record| record.disk);
        let disk = disk.ok_or_else(|| Error::refused("it has no disk", "apply its scenario"))?;
        let qemu = self.qemu(instance)?;
        let nodes = self.block_nodes(&qemu, instance, &to.blueprint, &disk)?;
        effect("save a domain", || qemu.save(&to.id, &nodes))?;
        checkpoints::link_disk(to, &machine, &disk)?;
        Ok(disk)
    }

    /// Leaves the machine paused as it was at `checkpoint`, and marked as having to boot. Returns whether its
    /// QEMU is a new one, as it must be unless the one that runs `fits` the instance.
    pub(super) fn load_domain(
        &self,
        instance: &Instance,
        checkpoint: &Checkpoint,
        disk: &RootDisk,
        fits: bool,
    ) -> Result<bool> {
        let machine = self.range.machine(&instance.name);
        let wanted = &checkpoint.blueprint;
        let load = |qemu: &Qemu| {
            let nodes = self.block_nodes(qemu, instance, wanted, disk)?;
            effect("load a domain", || qemu.load(&checkpoint.id, &nodes))
        };
        let volumes = checkpoints::unretained(wanted, instance);
        let mut is_new = !fits || !checkpoints::is_held_by(checkpoint, &machine, disk, volumes);
        machine.end_episode()?;
        machine.mark(Some(Mark::MustBoot))?;
        let in_place = || {
            let qemu = self.qemu(instance)?;
            // Otherwise packets and input from before the reset would be waiting for it afterwards.
            qemu.set_links(instance.nics.len(), false)?;
            qemu.pause()?;
            qemu.hang_up()?;
            load(&qemu)
        };
        // A guest can leave its QEMU unfit for this, as by ejecting a device.
        if !is_new && let Err(error) = in_place() {
            self.say(instance, "gets a new QEMU", &error);
            is_new = true;
        }
        if is_new {
            self.connection.hypervisor.destroy(&domain_name(&self.range.id, &instance.name))?;
        }
        checkpoints::restore_disk(checkpoint, &machine, &instance.name, disk)?;
        if is_new {
            self.create(instance, disk)?;
            load(&self.qemu(instance)?)
                .map_err(|error| Error::checkpoint_unusable(causes(&error)))?;
        }
        self.clear_console(instance).map(|()| is_new)
    }

    /// Lets a loaded machine run. Its guest has yet to be woken.
    pub(super) fn run_loaded(&self, instance: &Instance) -> Result<()> {
        let qemu = self.qemu(instance)?;
        qemu.set_links(instance.nics.len(), true)?;
        self.range.machine(&instance.name).mark(Some(Mark::Asleep))?;
        qemu.resume()
    }

    /// Stops the machine and gives it a new disk. The old one goes at once, unless a checkpoint holds it.
    pub(super) fn wipe_domain(&self, instance: &Instance) -> Result<()> {
        let machine = self.range.machine(&instance.name);
        machine.end_episode()?;
        self.connection.hypervisor.destroy(&domain_name(&self.range.id, &instance.name))?;
        self.own_or_new_disk(instance, Some(&instance.node.boot), true)?;
        machine.update(&instance.name, |record| record.set_aside = None)?;
        machine.sweep()?;
        self.clear_console(instance)
    }

    /// Deletes the domain's snapshots but for those named `kept`, and those that no checkpoint could have made.
    pub(super) fn delete_qcow2_snapshots(&self, domain: &str, kept: &[String]) -> Result<()> {
        let hypervisor = &self.connection.hypervisor;
        let drop_all = || {
            let qemu = hypervisor.qemu(domain)?;
            for drive in qemu.drives()?.iter().filter(|drive| !drive.read_only) {
                for tag in drive.snapshots() {
                    let is_ours = tag.len() == 32 && tag.bytes().all(|it| it.is_ascii_hexdigit());
                    if is_ours && !kept.iter().any(|id| id == tag) {
                        effect("delete a snapshot", || qemu.delete_snapshot(drive, tag))?;
                    }
                }
            }
            Ok(())
        };
        match drop_all() {
            // It has powered off meanwhile. Its snapshots go with the next checkpoint that does.
            Err(_) if hypervisor.is_running(domain)?.is_none() => Ok(()),
            dropped => dropped,
        }
    }

    /// The log is cut and not removed, because virtlogd may have it open.
    fn clear_console(&self, instance: &Instance) -> Result<()> {
        let machine = self.range.machine(&instance.name);
        let log = machine.console_log();
        let cut = File::options().write(true).truncate(true).open(&log);
        files::optional(cut).at("clear", &log)?;
        let older = machine.older_console_log();
        files::optional(std::fs::remove_file(&older)).map(drop).at("remove", &older)
    }

    /// QEMU's names for the disks that a checkpoint takes in, the root disk first.
    fn block_nodes(
        &self,
        qemu: &Qemu,
        instance: &Instance,
        wanted: &Blueprint,
        disk: &RootDisk,
    ) -> Result<Vec<String>> {
        let machine = self.range.machine(&instance.name);
        let drives = qemu.drives()?;
        let written = checkpoints::unretained(wanted, instance).filter(|mount| !mount.read_only);
        let volumes = written.map(|mount| machine.volume_file(mount));
        let find = |path: std::path::PathBuf| {
            let drive = drives.iter().find(|drive| drive.is(&self.connection.view(&path)));
            let found = drive.map(|drive| drive.node.clone());
            found.ok_or(std::io::ErrorKind::NotFound).at("find in QEMU the disk", path)
        };
        std::iter::once(disk.file(&machine)).chain(volumes).map(find).collect()
    }
}
