//! The built-in appliance: the distribution's kernel, busybox and the agent, cached by content.

mod compression;
mod kernel;
mod modules;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use plumbline_node::files::{self, cached};
use plumbline_node::{Context, Result};

pub(crate) use self::kernel::Kernel;
use self::kernel::Module;
use crate::file_system::blank_file_system;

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
    /// What the cache knows its kernel by.
    pub(crate) kernel_key: String,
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
            kernel_key,
        })
    }

    /// The disk from which a container image's machine loads the modules of its `kernel`.
    pub(crate) fn modules_disk(&self, cache: &Path, kernel: &Kernel) -> Result<PathBuf> {
        let name = format!("modules-{}", self.kernel_key);
        cached(&cache.join("appliance"), &name, |path| modules::write_disk(kernel, path))
    }
}

impl Kernel {
    /// Its release and its path, once it is known to have every driver that the appliance needs.
    pub(crate) fn describe(&self) -> Result<String> {
        self.modules(&DRIVERS, &OPTIONAL_DRIVERS)?;
        Ok(format!("{} at {}", self.version, self.path.display()))
    }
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
    #[test]
    fn refuses_a_busybox_that_needs_libraries() {
        let fault = plumbline_node::programs::read_busybox(Some(&std::env::current_exe().unwrap()))
            .unwrap_err();
        assert!(fault.to_string().contains("install busybox-static"), "{fault}");
    }
}
