//! A range's volumes, each of which is a disk.

use std::fs;
use std::path::PathBuf;

use plumbline_node::{Medium, Volumes};
use plumbline_projection::Mount;

use super::Node;
use super::disks::{blank_file_system, hand_over};
use crate::domain::Disk;
use crate::error::{Context, Result};
use crate::files;
use crate::images::Format;

const SIZE_GIB: u32 = 16;

pub(crate) const DISKS: Medium = Medium {
    folder: "libvirt/volumes",
    content: "disk.qcow2",
    // Formatted here, because a guest that may only read it could not.
    make: |path| blank_file_system(path, SIZE_GIB),
};

impl Node {
    /// Links exactly these volumes into its folder, where its QEMU can reach them.
    pub(crate) fn borrow<'a>(
        &self,
        volumes: &Volumes,
        mounts: impl Iterator<Item = &'a Mount>,
        uid: u32,
    ) -> Result<Vec<Disk>> {
        self.give_back()?;
        let lend = |mount: &Mount| {
            let source = volumes.content(&mount.volume);
            let path = self.volume_file(mount);
            hand_over(&source, uid)?;
            fs::hard_link(&source, &path).at("link", &source)?;
            let (serial, read_only) = (mount.serial(), mount.read_only);
            Ok(Disk { path, format: Format::Qcow2, backing: None, serial, read_only })
        };
        mounts.map(lend).collect()
    }

    /// The link by which its QEMU knows a volume.
    pub(crate) fn volume_file(&self, mount: &Mount) -> std::path::PathBuf {
        self.folder.join(mount.serial()).with_extension("qcow2")
    }

    fn give_back(&self) -> Result<()> {
        let is_volume = |path: &&PathBuf| path.extension().is_some_and(|kind| kind == "qcow2");
        files::list(&self.folder)?.iter().filter(is_volume).try_for_each(|path| files::remove(path))
    }
}
