//! Which of a container's folders lie on [disks](Disk): its layer with its image's volumes, and the range's volumes.
//! Everything here blocks.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};

use plumbline_contracts::{Address, InstanceName};
use plumbline_guest::NEW_VOLUME_MODE;
use plumbline_node::files::{self, Lock};
use plumbline_node::{Context, MachineFolder, Result};

use super::container::Container;
use super::disk::{self, Disk};
use super::engine::Engine;
use super::range::Range;

const LAYER: &str = "disk-";
/// Ends the name of a file that says that the folder beside it has not been started with yet.
const NEW: &str = "new";

/// The disk that the instance's container of this generation was made with. Later ones may take it over.
pub(super) fn layer_disk(range: &Range, instance: &InstanceName, generation: u64) -> Disk {
    Disk(range.machine(instance).path().join(format!("{LAYER}{generation}")))
}

/// The disk that holds the container's files, unless the engine's own storage does.
pub(super) fn disk_of(range: &Range, container: &Container) -> Option<Disk> {
    Some(layer_disk(range, container.instance.as_ref()?, container.disk?))
}

/// Removes every disk that holds the files of none of these containers.
pub(super) fn remove_other_layers(range: &Range, kept: &[Container]) -> Result<()> {
    let kept: Vec<_> = kept.iter().filter_map(|it| Some(disk_of(range, it)?.0)).collect();
    for machine in range.machines()? {
        for entry in files::list(machine.path())? {
            let name = entry.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with(LAYER) && !kept.contains(&entry) {
                files::remove(&entry)?;
            }
        }
    }
    Ok(())
}

/// Mounts the container's `disk`, and has podman's folders for its layer and for its image's volumes lead there.
/// Returns those that hold its files, as this process finds them.
pub(super) fn attach(
    engine: &Engine,
    disk: Option<Disk>,
    container: &Container,
) -> Result<Vec<PathBuf>> {
    let Some(disk) = disk else {
        return Ok(container.image_volumes.iter().map(|it| engine.through(&it.source)).collect());
    };
    disk.mount(engine)?;
    let root = engine.view(&disk.0);
    let upper = container.upper.as_deref().ok_or(ErrorKind::NotFound);
    let upper = upper.doing("find the container's layer")?;
    redirect(engine, &upper.with_file_name("work"), &root.join("work"))?;
    let mut folders = vec![(upper, root.join("upper"))];
    for volume in &container.image_volumes {
        folders.push((&volume.source, root.join(volume.folder_name())));
    }
    folders.iter().try_for_each(|(folder, target)| redirect(engine, folder, target))?;
    Ok(folders.iter().map(|(_, target)| engine.through(target)).collect())
}

/// Gives each new volume of a started container's image its owner, which podman has given to the link instead.
pub(super) fn own_new_volumes(engine: &Engine, disk: &Disk, container: &Container) -> Result<()> {
    for volume in &container.image_volumes {
        let folder = engine.through(&engine.view(&disk.0)).join(volume.folder_name());
        let mark = folder.with_extension(NEW);
        if mark.exists() {
            let link = engine.through(&volume.source);
            let owner = link.symlink_metadata().at("inspect", &link)?;
            let [user, group] = [owner.uid(), owner.gid()].map(|id| container.ids.moved(id));
            chown(&folder, Some(user), Some(group)).at("set the owner of", &folder)?;
            fs::remove_file(&mark).at("remove", &mark)?;
        }
    }
    Ok(())
}

/// Makes the engine's empty `folder` a link to `target`, which takes its owner and mode if it is new.
fn redirect(engine: &Engine, folder: &Path, target: &Path) -> Result<()> {
    let link = engine.through(folder);
    if link.is_symlink() {
        return Ok(());
    }
    let home = engine.through(target);
    if !home.exists() {
        let old = link.metadata().at("inspect", &link)?;
        let draft = home.with_extension("draft");
        files::create_dir(&draft)?;
        chown(&draft, Some(old.uid()), Some(old.gid())).at("set the owner of", &draft)?;
        files::set_mode(&draft, old.mode())?;
        File::create(home.with_extension(NEW)).at("write beside", &home)?;
        fs::rename(&draft, &home).at("rename", &draft)?;
    }
    files::optional(fs::remove_dir_all(&link)).at("remove", &link)?;
    symlink(target, &link).at("link", &link)
}

/// The disk of one of the range's volumes. It has none if it was made where disks are not used.
pub(super) fn volume_disk(range: &Range, volume: &Address) -> Disk {
    Disk(range.volumes.content(volume).with_file_name("disk"))
}

/// The folder that holds the volume's files, in its disk if it has one.
pub(super) fn volume_folder(range: &Range, volume: &Address) -> PathBuf {
    let content = range.volumes.content(volume);
    let disk = volume_disk(range, volume);
    if !disk.exists() {
        return content;
    }
    // The agent tells a volume by the last two parts of its path.
    disk.0.join(content.iter().skip(content.iter().count() - 2).collect::<PathBuf>())
}

/// Gives a volume a disk, if it is new. No container may have it yet.
pub(super) fn bound_volume(range: &Range, volume: &Address, size_mib: u64) -> Result<()> {
    let content = range.volumes.content(volume);
    let _one_at_a_time = Lock::folder(&content)?;
    let disk = volume_disk(range, volume);
    if is_new(&content) && !disk.exists() { disk.create(size_mib) } else { Ok(()) }
}

/// Mounts the volume's disk if it has one, and shows its files on the host. Returns where this process finds them.
pub(super) fn open_volume(engine: &Engine, range: &Range, volume: &Address) -> Result<PathBuf> {
    let content = range.volumes.content(volume);
    let disk = volume_disk(range, volume);
    if !disk.exists() {
        return Ok(content);
    }
    let _one_at_a_time = Lock::folder(&content)?;
    // It would keep a disk that has failed from being mounted anew.
    range.volumes.close_view(volume)?;
    disk.mount(engine)?;
    let inside = engine.view(&volume_folder(range, volume));
    let folder = engine.through(&inside);
    if !folder.exists() {
        make_volume(&folder)?;
    }
    disk::show(engine, &inside, &range.volumes.view(volume))?;
    Ok(folder)
}

/// Makes a volume's folder, marked as new.
pub(super) fn make_volume(folder: &Path) -> Result<()> {
    files::create_dir(folder)?;
    files::set_mode(folder, NEW_VOLUME_MODE)
}

pub(super) fn is_new(folder: &Path) -> bool {
    folder.metadata().is_ok_and(|found| found.mode() & 0o7777 == NEW_VOLUME_MODE)
}
