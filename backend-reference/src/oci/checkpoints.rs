//! What a checkpoint holds: copies of disks and volumes, and as an image in the engine each layer that is on no disk.

use std::path::{Path, PathBuf};

use plumbline_contracts::{Address, InstanceName};
use plumbline_node::{Checkpoint, Result, Volumes, blocking, files};

use super::container::{self, Container, ImageVolume};
use super::disk::Disk;
use super::engine::Engine;
use super::range::Range;
use super::storage;

/// A folder, and its copy in a checkpoint. If one of them is missing, copying it removes the other.
pub(super) struct Saved {
    live: PathBuf,
    copy: PathBuf,
}

fn copy_in(checkpoint: &Checkpoint, name: [&str; 2]) -> PathBuf {
    checkpoint.folder.join(files::hash_parts(name))
}

fn layer_copy(checkpoint: &Checkpoint, instance: &InstanceName) -> PathBuf {
    copy_in(checkpoint, [instance.as_str(), ""])
}

fn volume_copy(checkpoint: &Checkpoint, volume: &Address) -> PathBuf {
    copy_in(checkpoint, ["", volume.as_str()])
}

pub(super) fn layer_tag(
    range_id: &str,
    checkpoint: &Checkpoint,
    instance: &InstanceName,
) -> String {
    format!("{}-{}", container::name(range_id, instance, 0), checkpoint.id)
}

/// The disk with the instance's own files.
pub(super) fn layer(disk: &Disk, checkpoint: &Checkpoint, instance: &InstanceName) -> Saved {
    Saved { live: disk.0.clone(), copy: layer_copy(checkpoint, instance) }
}

/// Whether the checkpoint has such a disk. If not, it has a layer under [`layer_tag`].
pub(super) fn has_layer(checkpoint: &Checkpoint, instance: &InstanceName) -> bool {
    layer_copy(checkpoint, instance).exists()
}

/// The folder and the disk of each of these volumes.
pub(super) fn volumes(range: &Range, checkpoint: &Checkpoint, volumes: &[Address]) -> Vec<Saved> {
    let volumes = volumes.iter().flat_map(|address| {
        let disk = storage::volume_disk(range, address);
        [
            Saved { live: range.volumes.content(address), copy: volume_copy(checkpoint, address) },
            Saved { live: disk.0, copy: copy_in(checkpoint, [address.as_str(), "disk"]) },
        ]
    });
    volumes.collect()
}

/// Whether the checkpoint has a copy of each volume that it should.
pub(super) fn has_volumes(checkpoint: &Checkpoint) -> bool {
    Volumes::unretained(&checkpoint.blueprint)
        .iter()
        .all(|address| volume_copy(checkpoint, address).exists())
}

/// Each volume that the container has because its image asks for it.
pub(super) fn image_volumes(
    engine: &Engine,
    container: &Container,
    checkpoint: &Checkpoint,
) -> Vec<Saved> {
    let name = container.instance.as_ref().map_or("", InstanceName::as_str);
    let saved = |volume: &ImageVolume| Saved {
        live: engine.through(&volume.source),
        copy: copy_in(checkpoint, [name, &volume.place]),
    };
    container.image_volumes.iter().map(saved).collect()
}

pub(super) async fn save(folders: Vec<Saved>) -> Result<()> {
    blocking(move || folders.iter().try_for_each(|it| copy(&it.live, &it.copy))).await
}

pub(super) async fn restore(folders: Vec<Saved>) -> Result<()> {
    blocking(move || folders.iter().try_for_each(|it| copy(&it.copy, &it.live))).await
}

/// Makes `to` hold just what the folder `from` does.
fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.exists() { files::copy_tree(from, to) } else { files::remove(to) }
}
