//! A checkpoint's folder. Only root can write its files, and nothing in it depends on its range.
//!
//! ```text
//! MACHINE/           the disk's folder: saved.qcow2, an empty root.qcow2, and the image, kernel or seed
//! MACHINE.ram        the guest's RAM, sparse
//! MACHINE.devices    the rest of QEMU's state
//! VOLUME/            saved.qcow2 and an empty disk.qcow2
//! ```
//!
//! A checkpoint of release 0.1, or of a system libvirt, is a [`Form::Snapshot`] instead.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use plumbline_contracts::{Address, Digest, InstanceName};
use plumbline_fabric::subprocess::Process;
use plumbline_node::{Checkpoint, Context, Error, MachineFolder, Result, Volumes, files};
use plumbline_projection::{Blueprint, Instance, Mount};
use serde::{Deserialize, Serialize};

use super::disks::{RootDisk, give_to_qemu};
use super::folder::Mark;
use super::{Range, layers};

/// No firmware has this many bytes of variables.
const MOST_VARIABLES: u64 = 64 << 20;

/// What a checkpoint's record holds of one machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saved {
    #[serde(flatten)]
    pub(crate) disk: RootDisk,
    #[serde(default)]
    pub(crate) form: Form,
}

/// How a machine was saved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Form {
    /// As snapshots inside its own qcow2 files. The folder only has links to those, which keep them when the
    /// machine is replaced or a volume is wiped.
    #[default]
    Snapshot,
    /// As files, with its memory, which QEMU knows by the name `block`.
    Running { block: String, kvm: bool },
    /// As files, while it was off.
    Stopped,
}

pub(crate) fn ram_file(checkpoint: &Checkpoint, name: &InstanceName) -> PathBuf {
    files_folder(checkpoint, name).with_extension("ram")
}

pub(crate) fn devices_file(checkpoint: &Checkpoint, name: &InstanceName) -> PathBuf {
    files_folder(checkpoint, name).with_extension("devices")
}

impl Saved {
    /// Saves the disk of a machine that is paused or off. Without an `embedded` libvirt, QEMU has saved it inside itself.
    pub(crate) fn save_disk(
        &self,
        to: &Checkpoint,
        range: &Range,
        name: &InstanceName,
        embedded: Option<&Process>,
    ) -> Result<()> {
        let machine = range.machine(name);
        let folder = self.folder(to, range, name);
        files::create_dir(&folder)?;
        for source in files::list(&self.disk.folder(&machine))? {
            let target = folder.join(source.file_name().unwrap_or_default());
            if embedded.is_none() || RootDisk::never_changes(&source) {
                link(&source, &target)?;
            } else if source == self.disk.uefi_variables(&machine) {
                copy(&source, &target, MOST_VARIABLES)?;
                files::set_mode(&target, 0o444)?;
            }
        }
        let Some(daemon) = embedded else { return Ok(()) };
        layers::save(&self.disk.file(&machine), &folder, daemon, range.uid())
    }

    /// Fails unless the checkpoint still has the machine's files.
    pub(crate) fn require(
        &self,
        from: &Checkpoint,
        range: &Range,
        name: &InstanceName,
    ) -> Result<()> {
        let folder = self.folder(from, range, name);
        let mut needed = vec![folder.join(RootDisk::FILE)];
        if self.form != Form::Snapshot {
            needed.push(folder.join(layers::SAVED_LAYER));
        }
        if let Form::Running { .. } = self.form {
            needed.extend([ram_file(from, name), devices_file(from, name)]);
        }
        if needed.iter().all(|it| it.exists()) { Ok(()) } else { Err(Error::checkpoint_lost()) }
    }

    /// Makes the saved disk the own of a machine that is off.
    pub(crate) fn restore_disk(
        &self,
        from: &Checkpoint,
        range: &Range,
        name: &InstanceName,
    ) -> Result<()> {
        let machine = range.machine(name);
        let overlay = self.disk.file(&machine);
        let variables = self.disk.uefi_variables(&machine);
        let folder = self.disk.folder(&machine);
        let saved = self.folder(from, range, name);
        let restore = |source: &Path, target: &Path| {
            if self.form != Form::Snapshot && (target == overlay || target == variables) {
                own_copy(source, target, range.uid())
            } else {
                link(source, target)
            }
        };
        // The overlay goes first and comes last, so that it never lies on another's layer.
        files::unlink(&overlay)?;
        files::list(&folder)?.iter().try_for_each(|old| files::unlink(old))?;
        files::create_dir(&folder)?;
        for source in files::list(&saved)?.iter().filter(|it| !it.ends_with(RootDisk::FILE)) {
            restore(source, &folder.join(source.file_name().unwrap_or_default()))?;
        }
        restore(&saved.join(RootDisk::FILE), &overlay)?;
        machine.update(name, |record| {
            if record.disk.as_ref() != Some(&self.disk) {
                record.replace(Some(self.disk.clone()));
            }
        })
    }

    fn folder(&self, checkpoint: &Checkpoint, range: &Range, name: &InstanceName) -> PathBuf {
        if self.form != Form::Snapshot {
            return files_folder(checkpoint, name);
        }
        checkpoint.folder.join(range.machine(name).path().file_name().unwrap_or_default())
    }
}

/// Saves the volumes that are not retained. Without an `embedded` libvirt, QEMU has done so inside them.
pub(crate) fn save_volumes(
    to: &Checkpoint,
    range: &Range,
    embedded: Option<&Process>,
) -> Result<()> {
    for (_, mount) in saved_mounts(to) {
        let content = range.volumes.content(&mount.volume);
        let saved = volume(to, mount);
        // Another machine mounts it too.
        if saved.exists() {
            continue;
        }
        if let Some(daemon) = embedded {
            files::create_dir(&saved)?;
            give_to_qemu(&content, range.uid())?;
            layers::save(&content, &saved, daemon, range.uid())?;
        } else {
            link(&content, &saved)?;
        }
    }
    Ok(())
}

/// Makes each of `volumes` what it was. A machine that runs has the old file open, and must not go on.
pub(crate) fn restore_volumes(from: &Checkpoint, range: &Range, volumes: &[Address]) -> Result<()> {
    for (instance, mount) in saved_mounts(from).filter(|(_, it)| volumes.contains(&it.volume)) {
        let saved = volume(from, mount);
        if !saved.exists() {
            return Err(Error::checkpoint_lost());
        }
        let machine = range.machine(&instance.name);
        if machine.path().exists() {
            machine.mark(Some(Mark::MustBoot))?;
        }
        let content = range.volumes.content(&mount.volume);
        let layer = content.with_file_name(layers::SAVED_LAYER);
        files::unlink(&content)?;
        files::unlink(&layer)?;
        if saved.is_dir() {
            link(&saved.join(layers::SAVED_LAYER), &layer)?;
            own_copy(&saved.join(content.file_name().unwrap_or_default()), &content, range.uid())?;
        } else {
            link(&saved, &content)?;
        }
    }
    Ok(())
}

/// The instance's volumes that a reset takes back.
pub(crate) fn unretained<'a>(
    wanted: &'a Blueprint,
    instance: &'a Instance,
) -> impl Iterator<Item = &'a Mount> {
    instance.node.mounts().filter(|mount| !Volumes::is_retained(wanted, mount))
}

fn saved_mounts(checkpoint: &Checkpoint) -> impl Iterator<Item = (&Instance, &Mount)> {
    let wanted = &checkpoint.blueprint;
    wanted.instances.values().flat_map(|it| unretained(wanted, it).map(move |mount| (it, mount)))
}

fn files_folder(checkpoint: &Checkpoint, name: &InstanceName) -> PathBuf {
    checkpoint.folder.join(format!("machine-{}", &Digest::of(name.as_str()).hex()[..16]))
}

fn volume(checkpoint: &Checkpoint, mount: &Mount) -> PathBuf {
    checkpoint.folder.join(mount.serial())
}

fn link(source: &Path, target: &Path) -> Result<()> {
    fs::hard_link(source, target).at("link", source)
}

/// Leaves the source's mode behind, which QEMU may have chosen.
fn copy(source: &Path, target: &Path, most_bytes: u64) -> Result<()> {
    let mut content = File::open(source).at("open", source)?.take(most_bytes);
    let mut copy = File::create(target).at("create", target)?;
    io::copy(&mut content, &mut copy).map(drop).at("copy", source)
}

/// Makes `target` a copy that QEMU can write, in one step.
fn own_copy(source: &Path, target: &Path, uid: u32) -> Result<()> {
    let draft = target.with_file_name("draft");
    copy(source, &draft, u64::MAX)?;
    give_to_qemu(&draft, uid)?;
    fs::rename(&draft, target).at("rename", &draft)
}
