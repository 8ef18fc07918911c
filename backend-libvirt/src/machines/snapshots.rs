//! Checkpoints as snapshots inside a machine's qcow2 files. Everything here blocks.
//!
//! Release 0.1 took them so. A system libvirt still does, since its AppArmor or SELinux lets QEMU open only the
//! files that libvirt knows of, and no file of RAM.

use plumbline_node::{Checkpoint, Context, Result, effect};
use plumbline_projection::{Blueprint, Instance};

use super::Session;
use crate::domain::Qemu;
use crate::range::{RootDisk, checkpoints};

impl Session {
    pub(super) fn saves_snapshots(&self) -> bool {
        self.connection.embedded.is_none()
    }

    pub(super) fn save_snapshot(
        &self,
        instance: &Instance,
        to: &Checkpoint,
        disk: &RootDisk,
    ) -> Result<()> {
        let qemu = self.qemu(instance)?;
        qemu.save(&to.id, &self.block_nodes(&qemu, instance, &to.blueprint, disk)?)
    }

    pub(super) fn load_snapshot(
        &self,
        instance: &Instance,
        from: &Checkpoint,
        disk: &RootDisk,
    ) -> Result<()> {
        let qemu = self.qemu(instance)?;
        qemu.load(&from.id, &self.block_nodes(&qemu, instance, &from.blueprint, disk)?)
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
