//! What a checkpoint holds: each container's layer as an image in the engine, and copies of volumes.

use std::path::{Path, PathBuf};

use plumbline_contracts::InstanceName;
use plumbline_fabric::subprocess::Program;
use plumbline_node::{Checkpoint, Result, blocking, effect, files, programs};

use super::container::{self, Container};
use super::engine::Engine;
use super::range::Range;

const CP: Program = Program::new("cp", "coreutils");

/// A volume's folder, and its copy in a checkpoint.
pub(super) struct SavedVolume {
    live: PathBuf,
    saved: PathBuf,
}

pub(super) fn layer_tag(range: &Range, checkpoint: &Checkpoint, instance: &InstanceName) -> String {
    format!("{}-{}", container::name(&range.id, instance, 0), checkpoint.id)
}

/// Each of the range's volumes that is not retained.
pub(super) fn volumes(range: &Range, checkpoint: &Checkpoint) -> Vec<SavedVolume> {
    let addresses =
        checkpoint.blueprint.volumes.values().filter(|it| !it.retain).map(|it| &it.address);
    let volumes = addresses.map(|address| SavedVolume {
        live: range.volumes.content(address),
        saved: checkpoint.folder.join(files::hash_parts(["", address.as_str()])),
    });
    volumes.collect()
}

/// Each volume that the container has because its image asks for it.
pub(super) fn image_volumes(
    engine: &Engine,
    container: &Container,
    checkpoint: &Checkpoint,
) -> Vec<SavedVolume> {
    let name = container.instance.as_ref().map_or("", InstanceName::as_str);
    let volumes = container.image_volumes.iter().map(|volume| SavedVolume {
        live: engine.on_the_host(&volume.source),
        saved: checkpoint.folder.join(files::hash_parts([name, &volume.place])),
    });
    volumes.collect()
}

pub(super) async fn save(volumes: Vec<SavedVolume>) -> Result<()> {
    blocking(move || volumes.iter().try_for_each(|it| copy(&it.live, &it.saved))).await
}

pub(super) async fn restore(volumes: Vec<SavedVolume>) -> Result<()> {
    blocking(move || volumes.iter().try_for_each(|it| copy(&it.saved, &it.live))).await
}

/// Makes `to` hold just what the folder `from` does.
fn copy(from: &Path, to: &Path) -> Result<()> {
    files::remove(to)?;
    files::create_dir(to.parent().unwrap_or(to))?;
    effect("copy a volume", || {
        programs::run(CP.command()?.args(["--archive", "--reflink=auto", "--"]).args([from, to]))
    })
    .map(drop)
}
