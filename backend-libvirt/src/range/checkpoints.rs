//! A checkpoint's folder. Memory and disk contents are snapshots inside the qcow2 files themselves, so the
//! folder holds a link to each file, which keeps it when its instance is replaced or its volume is wiped.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use plumbline_contracts::{Address, InstanceName};
use plumbline_node::{Checkpoint, Context, Error, MachineFolder, Result, Volumes, files};
use plumbline_projection::{Blueprint, Instance, Mount};

use super::disks::RootDisk;
use super::folder::DomainFolder;

pub(crate) fn link_disk(to: &Checkpoint, machine: &DomainFolder, disk: &RootDisk) -> Result<()> {
    link_all(&disk.folder(machine), &disk_folder(to, machine))
}

/// Makes `disk` the machine's own again, if it was replaced or lost.
pub(crate) fn restore_disk(
    from: &Checkpoint,
    machine: &DomainFolder,
    name: &InstanceName,
    disk: &RootDisk,
) -> Result<()> {
    link_all(&disk_folder(from, machine), &disk.folder(machine))?;
    machine.update(name, |record| {
        if record.disk.as_ref() != Some(disk) {
            record.replace(Some(disk.clone()));
        }
    })
}

pub(crate) fn link_volumes(to: &Checkpoint, volumes: &Volumes) -> Result<()> {
    saved_mounts(to).try_for_each(|it| relink(&volumes.content(&it.volume), &volume(to, it)))
}

/// Makes each volume that is not retained the file that it was.
pub(crate) fn restore_volumes(
    from: &Checkpoint,
    volumes: &Volumes,
    only: &[Address],
) -> Result<()> {
    saved_mounts(from)
        .filter(|it| only.contains(&it.volume))
        .try_for_each(|it| relink(&volume(from, it), &volumes.content(&it.volume)))
}

/// Whether the files that the machine's QEMU was last given are those that hold `checkpoint`.
pub(crate) fn is_held_by<'a>(
    checkpoint: &Checkpoint,
    machine: &DomainFolder,
    disk: &RootDisk,
    mut volumes: impl Iterator<Item = &'a Mount>,
) -> bool {
    let root = disk.file(machine);
    let saved_root = disk_folder(checkpoint, machine).join(root.file_name().unwrap_or_default());
    is_same_file(&root, &saved_root)
        && volumes.all(|it| is_same_file(&machine.volume_file(it), &volume(checkpoint, it)))
}

/// The instance's volumes that a reset takes back.
pub(crate) fn unretained<'a>(
    wanted: &'a Blueprint,
    instance: &'a Instance,
) -> impl Iterator<Item = &'a Mount> {
    instance.node.mounts().filter(|mount| !Volumes::is_retained(wanted, mount))
}

fn saved_mounts(Checkpoint { blueprint, .. }: &Checkpoint) -> impl Iterator<Item = &Mount> {
    blueprint.instances.values().flat_map(|instance| unretained(blueprint, instance))
}

fn disk_folder(checkpoint: &Checkpoint, machine: &DomainFolder) -> PathBuf {
    checkpoint.folder.join(machine.path().file_name().unwrap_or_default())
}

fn volume(checkpoint: &Checkpoint, mount: &Mount) -> PathBuf {
    checkpoint.folder.join(mount.serial())
}

fn link_all(from: &Path, to: &Path) -> Result<()> {
    let sources = files::list(from)?;
    if sources.is_empty() {
        return Err(Error::checkpoint_lost());
    }
    files::create_dir(to)?;
    sources.iter().try_for_each(|it| relink(it, &to.join(it.file_name().unwrap_or_default())))
}

fn relink(source: &Path, target: &Path) -> Result<()> {
    if is_same_file(source, target) {
        return Ok(());
    }
    if !source.exists() {
        return Err(Error::checkpoint_lost());
    }
    files::optional(fs::remove_file(target)).at("remove", target)?;
    fs::hard_link(source, target).at("link", source)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    identity(one).is_some_and(|it| Some(it) == identity(other))
}
