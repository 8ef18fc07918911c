//! A network namespace, kept alive by a bind mount on a file.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::statfs::{NSFS_MAGIC, fstatfs};

use crate::error::{Context, Result, if_present};
use crate::subprocess::{in_network, new_network, on_own_thread};

pub(crate) struct Namespace(File);

impl Namespace {
    /// `None` if there is no namespace at `path`. A host restart leaves a plain empty file there.
    pub(crate) fn open(path: &Path) -> Result<Option<Self>> {
        let Some(file) = if_present(File::open(path)).on("open", path)? else { return Ok(None) };
        let kind = fstatfs(&file).on("examine", path)?.filesystem_type();
        Ok(if kind == NSFS_MAGIC { Some(Self(file)) } else { None })
    }

    /// Makes a new, empty namespace and mounts it at `path`.
    pub(crate) fn create(path: &Path) -> Result<Self> {
        on_own_thread(|| {
            new_network().doing("make a network namespace")?;
            Self::keep(Path::new("/proc/thread-self/ns/net"), path)
        })
    }

    /// Mounts the namespace that `source` stands for at `path`.
    pub(crate) fn keep(source: &Path, path: &Path) -> Result<Self> {
        File::create(path).on("create", path)?;
        mount(Some(source), path, None::<&str>, MsFlags::MS_BIND, None::<&str>)
            .on("mount the network namespace at", path)?;
        File::open(path).map(Self).on("open", path)
    }

    /// Lets go of the namespace at `path`. The kernel then removes its links and rules.
    pub(crate) fn remove(path: &Path) -> Result<()> {
        loop {
            match umount2(path, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW) {
                Ok(()) => {}
                Err(Errno::EINVAL | Errno::ENOENT) => break,
                Err(error) => return Err(error).on("unmount", path),
            }
        }
        // Unlinking also detaches the copies of the mount that other mount namespaces hold.
        if_present(fs::remove_file(path)).map(drop).on("remove", path)
    }

    pub(crate) fn is(&self, other: &Self) -> Result<bool> {
        let inode =
            |it: &Self| it.0.metadata().map(|it| it.ino()).doing("inspect a network namespace");
        Ok(inode(self)? == inode(other)?)
    }

    /// Runs `work` inside the namespace. The calling thread stays where it is.
    pub(crate) fn within<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        in_network(&self.0, work).doing("enter a network namespace")?
    }

    /// A descriptor to hand to a child, which then needs no access to the path.
    pub(crate) fn descriptor(&self) -> Result<File> {
        self.0.try_clone().doing("duplicate a network namespace's descriptor")
    }
}
