//! A disk bounds what containers can write. It is a sparse ext4 image, in a folder of its own.
//!
//! The image is mounted over that same folder, in the embedded podman's mount namespace alone. So the host sees one
//! file, whatever a guest has made in it, and removing the folder there also ends the mount. Everything here blocks.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use plumbline_fabric::subprocess::Program;
use plumbline_node::files::{self, Lock};
use plumbline_node::{Context, Error, Result, effect, programs};

use super::config::OciConfig;
use super::engine::Engine;

const MKE2FS: Program = Program::new("mke2fs", "e2fsprogs");
const MOUNT: Program = Program::new("mount", "mount");
const UMOUNT: Program = Program::new("umount", "mount");

const IMAGE: &str = "disk.ext4";
/// As a virtual machine's volume.
const DEFAULT_MIB: u64 = 16 << 10;
/// The least that holds a journal and some files.
const SMALLEST_MIB: u64 = 16;
/// When the host's disk is full, the first write that fails turns the disk read-only, as it pauses a virtual
/// machine. A guest then cannot take the room that the store frees for a destroy.
const OPTIONS: &str = "loop,discard,noinit_itable,nodev,errors=remount-ro,data_err=abort";

#[derive(Clone, Debug)]
pub(super) struct Disk(pub(super) PathBuf);

/// The size of each new disk of a container that has this many volumes.
///
/// Unless it is set, one container's disks together cannot take more than half of the room that `folder` has now.
pub(super) fn size_mib(config: &OciConfig, folder: &Path, volumes: usize) -> Result<u64> {
    let share = files::free_mib(folder)? / 2 / (1 + volumes.max(1) as u64);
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
    Err(Error::refused(problem, "load the `loop` module, or set the disk limit to 0 for no bound"))
}

impl Disk {
    pub(super) fn exists(&self) -> bool {
        self.0.join(IMAGE).exists()
    }

    /// Makes an empty one, in place of what the folder holds.
    pub(super) fn create(&self, size_mib: u64) -> Result<()> {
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

    /// Mounts it, unless it is mounted and can be written. Returns where this process finds its files.
    pub(super) fn mount(&self, engine: &Engine) -> Result<PathBuf> {
        let Some(namespace) = engine.mount_namespace().filter(|_| self.exists()) else {
            let problem = format!("{} is no disk that this engine can mount", self.0.display());
            return Err(Error::refused(problem, "use the embedded podman, or replace the machine"));
        };
        let _one_at_a_time = Lock::folder(&self.0)?;
        let folder = engine.view(&self.0);
        let run = |program: Program, arguments: &[&Path]| {
            let mut command = program.command()?;
            command.args(["--no-mtab", "--no-canonicalize", "--internal-only", "--namespace"]);
            programs::run(command.arg(&namespace).args(arguments))
        };
        if let Some(root) = self.root(engine)? {
            if !statvfs(&root).at("examine", &root)?.flags().contains(FsFlags::ST_RDONLY) {
                return Ok(root);
            }
            run(UMOUNT, &["--lazy".as_ref(), &folder])?;
        }
        let options = ["-t", "ext4", "-o", OPTIONS].map(Path::new);
        run(MOUNT, &[&options[..], &[&folder.join(IMAGE), &folder]].concat())?;
        Ok(engine.through(&folder))
    }

    /// Writes all that it holds to its file, which may then be copied. Its containers must be paused.
    pub(super) fn flush(&self, engine: &Engine) -> Result<()> {
        let Some(root) = self.root(engine)? else { return Ok(()) };
        nix::unistd::syncfs(File::open(&root).at("open", &root)?).at("write out", &self.0)
    }

    /// Where this process finds its files, if it is mounted.
    fn root(&self, engine: &Engine) -> Result<Option<PathBuf>> {
        let root = engine.through(&engine.view(&self.0));
        let device = |path: &Path| path.metadata().map(|it| it.dev()).at("inspect", path);
        Ok(if device(&root)? == device(&self.0)? { None } else { Some(root) })
    }
}
