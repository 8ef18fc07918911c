//! A disk bounds what containers can write. It is a sparse ext4 image, in a folder of its own.
//!
//! The image is mounted over that same folder, in the embedded podman's mount namespace. So the host sees one
//! file, whatever a guest has made in it, and removing the folder there also ends the mount. Everything here blocks.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use nix::mount::{MntFlags, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use plumbline_fabric::subprocess::{Program, on_own_thread};
use plumbline_node::files::{self, Lock};
use plumbline_node::{Context, Error, Result, effect, programs};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use super::config::OciConfig;
use super::engine::Engine;

const MKE2FS: Program = Program::new("mke2fs", "e2fsprogs");
const MOUNT: Program = Program::new("mount", "mount");

const IMAGE: &str = "disk.ext4";
/// As a virtual machine's volume.
const DEFAULT_MIB: u64 = 16 << 10;
/// The least that holds a journal and some files.
const SMALLEST_MIB: u64 = 16;
/// When the host's disk is full, the first write that fails turns the disk read-only, as it pauses a virtual
/// machine. A guest then cannot take the room that the store frees for a destroy.
const OPTIONS: &str = "loop,discard,noinit_itable,nodev,errors=remount-ro,data_err=abort";
const TO_LET_GO: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(super) struct Disk(pub(super) PathBuf);

/// The size of a new disk. Unless it is set, it is at most one of this many `parts` of the room that `folder` has now.
pub(super) fn size_mib(config: &OciConfig, folder: &Path, parts: u64) -> Result<u64> {
    let share = files::free_mib(folder)? / parts;
    Ok(config.disk_limit_mib.unwrap_or(share.min(DEFAULT_MIB)).max(SMALLEST_MIB))
}

/// Refuses a host that cannot make or mount a disk.
pub(super) fn require_tools() -> Result<()> {
    MKE2FS.path()?;
    MOUNT.path()?;
    if Path::new("/dev/loop-control").exists() {
        return Ok(());
    }
    let problem = "this host has no loop devices, with which containers' disks are bounded";
    Err(Error::refused(
        problem,
        "load the `loop` module, or set `disk-limit-mib` to 0 for no bound",
    ))
}

/// Runs `work` in a mount namespace. The calling thread stays where it is.
fn within<T: Send>(namespace: &Path, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    on_own_thread(|| {
        unshare(CloneFlags::CLONE_FS)?;
        setns(File::open(namespace)?, CloneFlags::CLONE_NEWNS)?;
        work()
    })
}

/// Mounts a `folder` of the embedded podman's at the new folder `place` of this process's.
pub(super) fn show(engine: &Engine, folder: &Path, place: &Path) -> Result<()> {
    let namespace = engine.mount_namespace().ok_or(io::ErrorKind::NotFound).at("reach", folder)?;
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = within(&namespace, || Ok(open_tree(CWD, folder, flags)?)).at("open", folder)?;
    files::create_dir(place)?;
    move_mount(tree, "", CWD, place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH).at("mount", place)
}

/// Newer kernels do not show a file system as read-only when an error has made it so.
fn takes_writes(root: &Path) -> bool {
    File::open(root).and_then(|root| root.set_modified(SystemTime::now())).is_ok()
}

impl Disk {
    pub(super) fn exists(&self) -> bool {
        self.0.join(IMAGE).exists()
    }

    /// Makes an empty one, in place of what the folder holds.
    pub(super) fn create(&self, size_mib: u64) -> Result<()> {
        require_tools()?;
        files::remove(&self.0)?;
        files::create_dir(&self.0)?;
        let draft = self.0.join("draft");
        let mut format = MKE2FS.command()?;
        format.args(["-q", "-t", "ext4", "-b", "4096", "-I", "256", "-m", "0"]);
        // The file is sparse, so all that is not written reads as zeros.
        format.args(["-O", "sparse_super2,^resize_inode", "-E"]);
        format.arg("lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0");
        effect("make a disk", || {
            programs::run(format.arg(&draft).arg(format!("{size_mib}M")))?;
            files::set_mode(&draft, 0o600)?;
            fs::rename(&draft, self.0.join(IMAGE)).at("rename", &draft)
        })
    }

    /// Mounts it, unless it is mounted and can be written.
    pub(super) fn mount(&self, engine: &Engine) -> Result<()> {
        let Some(namespace) = engine.mount_namespace().filter(|_| self.exists()) else {
            let problem = format!("{} is no disk that this engine can mount", self.0.display());
            return Err(Error::refused(problem, "use the embedded podman, or replace the machine"));
        };
        let _one_at_a_time = Lock::folder(&self.0)?;
        let folder = engine.view(&self.0);
        let deadline = Instant::now() + TO_LET_GO;
        loop {
            match self.root(engine)? {
                Some(root) if takes_writes(&root) => return Ok(()),
                Some(_) if Instant::now() >= deadline => {
                    let problem =
                        format!("{} is read-only, as after a full host disk", self.0.display());
                    let remedy =
                        "make room, power off every machine that has this disk, and apply again";
                    return Err(Error::refused(problem, remedy));
                }
                Some(_) => {
                    let unmount = || Ok(umount2(&folder, MntFlags::MNT_DETACH)?);
                    within(&namespace, unmount).at("unmount", &self.0)?;
                    // Until the kernel has freed the mounts of an ended container, a new one is as dead as those.
                    sleep(Duration::from_millis(200));
                }
                None => {}
            }
            let mut mount = MOUNT.command()?;
            mount.args([
                "--no-mtab",
                "--no-canonicalize",
                "--internal-only",
                "-t",
                "ext4",
                "-o",
                OPTIONS,
            ]);
            programs::run(mount.arg("--namespace").args([
                &namespace,
                &folder.join(IMAGE),
                &folder,
            ]))?;
        }
    }

    /// Writes all that it holds to its file, which may then be copied. Its containers must be paused.
    pub(super) fn flush(&self, engine: &Engine) -> Result<()> {
        self.root(engine)?.map_or(Ok(()), |root| files::flush(&root))
    }

    /// Writes out all that it holds, and unmounts it. No container that runs may have it.
    pub(super) fn unmount(&self, engine: &Engine) -> Result<()> {
        let (Some(namespace), Some(root)) = (engine.mount_namespace(), self.root(engine)?) else {
            return Ok(());
        };
        files::flush(&root)?;
        let folder = engine.view(&self.0);
        within(&namespace, || Ok(umount2(&folder, MntFlags::MNT_DETACH)?)).at("unmount", &self.0)
    }

    /// Where this process finds its files, if it is mounted.
    fn root(&self, engine: &Engine) -> Result<Option<PathBuf>> {
        let root = engine.through(&engine.view(&self.0));
        let device = |path: &Path| path.metadata().map(|it| it.dev()).at("inspect", path);
        Ok(if device(&root)? == device(&self.0)? { None } else { Some(root) })
    }
}
