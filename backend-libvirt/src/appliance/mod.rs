//! The built-in appliance: the distribution's kernel, busybox and the agent, cached by content.

mod compression;
mod kernel;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use plumbline_node::files::{self, Lock};
use plumbline_node::{Context, Result};

pub(crate) use self::kernel::Kernel;
use self::kernel::Module;
use crate::range::blank_file_system;

/// Raised whenever the same ingredients would be put together differently.
const RECIPE: &str = "1";
const DRIVERS: [&str; 5] = ["virtio_pci", "virtio_console", "virtio_blk", "virtio_net", "ext4"];
const OPTIONAL_DRIVERS: [&str; 2] = ["crc32c_generic", "virtio_rng"];
const DISK_GIB: u32 = 2;

pub(crate) const COMMAND_LINE: &str =
    "console=ttyS0 panic=-1 quiet cryptomgr.notests no_timer_check";

/// The appliance's files in the cache. They are read-only, and named by what they were made from.
#[derive(Clone, Debug)]
pub(crate) struct Appliance {
    pub(crate) kernel: PathBuf,
    pub(crate) initramfs: PathBuf,
    /// An empty file system, of which each instance gets a copy.
    pub(crate) blank_disk: PathBuf,
}

impl Appliance {
    /// Builds whatever the cache lacks.
    pub(crate) fn obtain(
        cache: &Path,
        kernel: &Kernel,
        busybox: &[u8],
        agent: &[u8],
    ) -> Result<Self> {
        let cache = cache.join("appliance");
        let vmlinuz = fs::read(&kernel.path).at("read", &kernel.path)?;
        let kernel_key = files::hash_parts([RECIPE.as_bytes(), &vmlinuz]);
        let initramfs_key = files::hash_parts([kernel_key.as_bytes(), busybox, agent]);
        let write = |path: &Path, bytes: Vec<u8>| fs::write(path, bytes).at("write", path);
        Ok(Self {
            initramfs: cached(&cache, &format!("initramfs-{initramfs_key}"), |path| {
                let modules = kernel.modules(&DRIVERS, &OPTIONAL_DRIVERS)?;
                write(path, initramfs(agent, busybox, &modules).doing("pack the initramfs")?)
            })?,
            // Left packed, though it starts later so: it is its unpacker that moves it to a random address.
            kernel: cached(&cache, &format!("vmlinuz-{kernel_key}"), |path| write(path, vmlinuz))?,
            blank_disk: cached(&cache, &format!("blank-{RECIPE}.qcow2"), |path| {
                blank_file_system(path, DISK_GIB)
            })?,
        })
    }
}

impl Kernel {
    /// Its release and its path, once it is known to have every driver that the appliance needs.
    pub(crate) fn describe(&self) -> Result<String> {
        self.modules(&DRIVERS, &OPTIONAL_DRIVERS)?;
        Ok(format!("{} at {}", self.version, self.path.display()))
    }
}

/// The cache's file of that name. One process builds it, and the others wait and use it.
fn cached(cache: &Path, name: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let path = cache.join(name);
    if path.exists() {
        return Ok(path);
    }
    let _lock = Lock::folder(cache)?;
    if !path.exists() {
        let work = cache.join("work");
        files::remove(&work)?;
        files::create_dir(&work)?;
        let draft = work.join("draft");
        build(&draft)?;
        fs::File::open(&draft).and_then(|file| file.sync_all()).at("write", &draft)?;
        files::set_mode(&draft, 0o444)?;
        fs::rename(&draft, &path).at("publish", &path)?;
        files::remove(&work)?;
    }
    Ok(path)
}

/// Left uncompressed: unpacking costs an emulated guest more than reading does.
fn initramfs(agent: &[u8], busybox: &[u8], modules: &[Module]) -> io::Result<Vec<u8>> {
    const FOLDER: u32 = 0o040_755;
    const PROGRAM: u32 = 0o100_755;
    let entry = |name: &str, mode| cpio::NewcBuilder::new(name).mode(mode);
    let mut entries: Vec<(_, &[u8])> = vec![
        (entry("bin", FOLDER), &[]),
        (entry("dev", FOLDER), &[]),
        (entry("modules", FOLDER), &[]),
        (entry("dev/console", 0o020_600).rdev_major(5).rdev_minor(1), &[]),
        (entry("init", PROGRAM), agent),
        (entry("bin/busybox", PROGRAM), busybox),
    ];
    entries.extend(modules.iter().enumerate().map(|(place, module)| {
        (entry(&format!("modules/{place:02}-{}.ko", module.name), 0o100_644), &module.bytes[..])
    }));
    let mut archive = Vec::new();
    for ((entry, bytes), inode) in entries.into_iter().zip(1..) {
        let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
        let mut writer = entry.ino(inode).write(&mut archive, length);
        writer.write_all(bytes)?;
        writer.finish()?;
    }
    cpio::newc::trailer(archive)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[test]
    fn eight_first_uses_build_once_and_a_failed_build_leaves_no_entry() {
        let cache = tempfile::tempdir().unwrap();
        let failed = cached(cache.path(), "entry", |path| {
            fs::write(path, "half").unwrap();
            Err(plumbline_node::Error::refused("no", "never"))
        });
        assert!(failed.is_err());
        let builds = AtomicU32::new(0);
        let first_use = || {
            let path = cached(cache.path(), "entry", |path| {
                builds.fetch_add(1, Ordering::Relaxed);
                fs::write(path, "whole").at("write", path)
            });
            assert_eq!(fs::read(path.unwrap()).unwrap(), b"whole");
        };
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(first_use))));
        assert_eq!(builds.into_inner(), 1);
    }

    #[test]
    fn refuses_a_busybox_that_needs_libraries() {
        let fault = plumbline_node::programs::read_busybox(Some(&std::env::current_exe().unwrap()))
            .unwrap_err();
        assert!(fault.to_string().contains("install busybox-static"), "{fault}");
    }
}
