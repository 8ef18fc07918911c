//! Makes a disk of a container image: its layers as one ext4 file system, and how to run it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use plumbline_guest::{LAUNCH_FILE, Launch};
use plumbline_node::images::unpack::{self, Budget, clear};
use plumbline_node::images::{ArchiveFormat, ImageArchive, ImageSettings};
use plumbline_node::{Context, Result, files, programs};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_string, fsmount,
    fsopen,
};
use tokio::sync::Semaphore;

use crate::programs::MKE2FS;

/// Its number is raised whenever the same image would make another disk.
const DISK: &str = "disk-1.ext4";
/// What a machine can write beside its image. The file is sparse.
const ROOM_BYTES: u64 = 16 << 30;
/// The most that an image may take while it is unpacked in memory.
const SHARE_OF_RAM: &str = "12%";
/// How many images may be in memory at once.
static IN_MEMORY: Semaphore = Semaphore::const_new(3);
/// What the machine mounts on.
const MOUNT_POINTS: [&str; 4] = ["/dev", "/proc", "/sys", "/.plumbline"];
/// An engine hides the image's own, which are those of the host that built it.
const HIDDEN: [&str; 3] = ["/etc/hostname", "/etc/hosts", "/etc/resolv.conf"];

/// The disk of the image in `archive`, which is made in `folder` unless it is there. `announce` is called before that.
pub(crate) fn disk(
    archive: &Path,
    format: ArchiveFormat,
    folder: &Path,
    announce: impl FnOnce(),
) -> Result<PathBuf> {
    files::cached(folder, DISK, |draft| {
        announce();
        let work = draft.parent().unwrap_or(folder);
        let image = ImageArchive::open(archive, format, work)?;
        // Much quicker, but the image may not fit, and before Linux 6.6 a tmpfs holds no `user.` attributes.
        if let Ok(_turn) = IN_MEMORY.try_acquire()
            && let Ok((_mount, root)) = folder_in_memory()
            && make(&image, &root, work, draft).is_ok()
        {
            return Ok(());
        }
        let root = work.join("root");
        files::create_dir(&root)?;
        make(&image, &root, work, draft)
    })
}

/// A tmpfs that is mounted nowhere, and a path to it. It goes when its descriptor is closed.
fn folder_in_memory() -> io::Result<(OwnedFd, PathBuf)> {
    let tmpfs = fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&tmpfs, "size", SHARE_OF_RAM)?;
    fsconfig_set_string(&tmpfs, "mode", "755")?;
    fsconfig_create(&tmpfs)?;
    let mount = fsmount(&tmpfs, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NODEV)?;
    let path = fs::canonicalize("/proc/self")?.join(format!("fd/{}/.", mount.as_raw_fd()));
    Ok((mount, path))
}

/// Unpacks the image into the empty folder `root`, and writes that to `disk`, which lies in `work`.
fn make(image: &ImageArchive, root: &Path, work: &Path, disk: &Path) -> Result<()> {
    // The files may be on the host twice: unpacked, and on the disk.
    let mut budget = Budget::new(files::free_mib(work)? / 2);
    unpack(image, root, &mut budget)?;
    let size = ROOM_BYTES + budget.spent().next_multiple_of(1 << 30);
    File::create(disk).and_then(|file| file.set_len(size)).at("create", disk)?;
    let mut mke2fs = MKE2FS.command()?;
    mke2fs.args(["-q", "-F", "-t", "ext4", "-m", "0", "-d"]).arg(root);
    // The holes of a new file read as zeroes.
    mke2fs.args(["-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1"]);
    // By a relative name, so that one which outlives a killed run cannot write to the next run's.
    mke2fs.arg(disk.file_name().unwrap_or_default()).current_dir(work);
    programs::run(&mut mke2fs).map(drop)
}

fn unpack(image: &ImageArchive, root: &Path, budget: &mut Budget) -> Result<()> {
    let launch =
        serde_json::to_vec(&launch(&image.settings)?).doing("encode the image's settings")?;
    unpack::within(root, || {
        image.each_layer(|stored| unpack::apply(stored, budget))?;
        furnish(&launch).doing("prepare the image's files")
    })
}

fn launch(settings: &ImageSettings) -> Result<Launch> {
    let mut variables = settings.env.clone().unwrap_or_default();
    variables.extend(settings.agent_variables()?);
    let folder = settings.working_dir.clone().unwrap_or_default();
    Ok(Launch { words: settings.words(), variables, folder })
}

/// Does to the root what an engine does before it starts a container.
fn furnish(launch: &[u8]) -> io::Result<()> {
    for folder in MOUNT_POINTS {
        clear(Path::new(folder))?;
        fs::create_dir(folder)?;
    }
    fs::create_dir_all("/etc")?;
    HIDDEN.iter().try_for_each(|file| clear(Path::new(file)))?;
    clear(Path::new("/etc/mtab"))?;
    symlink("/proc/mounts", "/etc/mtab")?;
    fs::write(LAUNCH_FILE, launch)
}
