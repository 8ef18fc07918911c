//! A range's volumes, each of which is a disk.

use std::fs;
use std::path::PathBuf;

use plumbline_node::{MachineFolder, Volumes};
use plumbline_projection::Mount;

use super::DomainFolder;
use super::disks::give_to_qemu;
use crate::domain::Disk;
use crate::images::Format;
use plumbline_node::error::{Context, Result};
use plumbline_node::files;

impl DomainFolder {
    /// Links exactly these volumes into its folder, where its QEMU can reach them.
    pub(crate) fn link_volumes<'a>(
        &self,
        volumes: &Volumes,
        mounts: impl Iterator<Item = &'a Mount>,
        uid: u32,
    ) -> Result<Vec<Disk>> {
        self.unlink_volumes()?;
        let link = |mount: &Mount| {
            let source = volumes.content(&mount.volume);
            let path = self.volume_file(mount);
            give_to_qemu(&source, uid)?;
            fs::hard_link(&source, &path).at("link", &source)?;
            let serial = mount.serial();
            let read_only = mount.read_only;
            Ok(Disk { path, format: Format::Qcow2, backing: None, serial, read_only })
        };
        mounts.map(link).collect()
    }

    /// The link by which its QEMU knows a volume.
    pub(crate) fn volume_file(&self, mount: &Mount) -> PathBuf {
        self.path().join(mount.serial()).with_extension("qcow2")
    }

    fn unlink_volumes(&self) -> Result<()> {
        let is_volume = |path: &&PathBuf| path.extension().is_some_and(|kind| kind == "qcow2");
        files::list(self.path())?.iter().filter(is_volume).try_for_each(|path| files::remove(path))
    }
}
