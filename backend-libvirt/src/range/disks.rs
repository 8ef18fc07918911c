//! An instance's own disk, with whatever else lasts exactly as long: its seed, its UEFI variables or its kernel.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use plumbline_contracts::Digest;
use plumbline_guest::{MODULES_DISK_SERIAL, NEW_VOLUME_MODE, ROOT_DISK_SERIAL};
use plumbline_node::{Context, MachineFolder, Result, files, programs};
use plumbline_projection::Boot;
use serde::{Deserialize, Serialize};

use super::layers::{SAVED_LAYER, saved_layer};
use crate::appliance::Appliance;
use crate::domain::Disk;
use crate::file_system::file_system;
use crate::firmware::{Flash, Uefi};
use crate::images::{Firmware, Format, Image};
use crate::programs::QEMU_IMG;
use crate::seed;

const BASE_PREFIX: &str = "sha256-";
const MODULES: &str = "modules.img";
const KERNEL: &str = "vmlinuz";
const INITRAMFS: &str = "initramfs";
const SEED: &str = "seed.img";
const UEFI_CODE: &str = "uefi-code.fd";
const UNUSED: &str = "unused";
const UNANSWERED: &str = "unanswered";

/// The disk that a machine boots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RootDisk {
    /// Random, so that cloud-init takes each new disk for a new machine.
    id: String,
    /// The disk image that it is an overlay on.
    pub(crate) image: Option<Image>,
    /// Or else the SHA-256 of the container image. The appliance's disk has neither, and stands alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    container_image: Option<String>,
}

impl RootDisk {
    /// The name of the file that QEMU writes to.
    pub(super) const FILE: &str = "root.qcow2";

    /// Whether `file`, of a disk's folder, is only ever replaced and never written to, so that others can share it.
    pub(super) fn never_changes(file: &Path) -> bool {
        let names = [MODULES, KERNEL, INITRAMFS, SEED, UEFI_CODE, UNANSWERED];
        names.iter().any(|name| file.ends_with(name)) || image_digest(file).is_some()
    }

    /// A copy of the empty file system at `blank`, for an appliance.
    pub(crate) fn blank(machine: &impl MachineFolder, blank: &Path, uid: u32) -> Result<Self> {
        let disk = Self::create(machine, None, None)?;
        own_copy(blank, &disk.file(machine), uid)?;
        let unused = disk.folder(machine).join(UNUSED);
        fs::write(&unused, "").at("write", &unused)?;
        Ok(disk)
    }

    /// Whether it is an appliance's that no machine has been given yet.
    pub(crate) fn is_unused(&self, machine: &impl MachineFolder) -> bool {
        self.folder(machine).join(UNUSED).exists()
    }

    /// Makes it a copy of `source`, in one step.
    pub(crate) fn copy_from(
        &self,
        machine: &impl MachineFolder,
        source: &Path,
        uid: u32,
    ) -> Result<()> {
        let draft = self.folder(machine).join("draft");
        own_copy(source, &draft, uid)?;
        fs::rename(&draft, self.file(machine)).at("rename", &draft)
    }

    /// An overlay on the image whose file is `base`. The disk keeps a link of its own to that file.
    pub(crate) fn overlay(
        machine: &impl MachineFolder,
        image: &Image,
        base: &Path,
        uid: u32,
    ) -> Result<Self> {
        let disk = Self::create(machine, Some(image.clone()), None)?;
        disk.lay_over(machine, base, &image.sha256, image.disk_bytes, uid)?;
        if image.firmware == Firmware::Uefi {
            Uefi::find()?.variables.copy_raw(&disk.uefi_variables(machine))?;
            give_to_qemu(&disk.uefi_variables(machine), uid)?;
        }
        let unanswered = disk.folder(machine).join(UNANSWERED);
        fs::write(&unanswered, "").at("write", &unanswered)?;
        Ok(disk)
    }

    /// The same on the disk that was made of the container image with this digest.
    pub(crate) fn of_container_image(
        machine: &impl MachineFolder,
        sha256: &str,
        base: &Path,
        uid: u32,
    ) -> Result<Self> {
        let disk = Self::create(machine, None, Some(sha256.to_owned()))?;
        disk.lay_over(machine, base, sha256, base.metadata().at("inspect", base)?.len(), uid)?;
        Ok(disk)
    }

    fn lay_over(
        &self,
        machine: &impl MachineFolder,
        base: &Path,
        sha256: &str,
        bytes: u64,
        uid: u32,
    ) -> Result<()> {
        files::link_or_copy(base, &self.folder(machine).join(base_name(sha256)))?;
        let mut create = QEMU_IMG.command()?;
        create.args(["create", "-q", "-f", "qcow2", "-u", "-F", &self.base_format().to_string()]);
        create.args(["-b", &base_name(sha256), Self::FILE, &bytes.to_string()]);
        programs::run(create.current_dir(self.folder(machine)))?;
        give_to_qemu(&self.file(machine), uid)
    }

    fn base_format(&self) -> Format {
        self.image.as_ref().map_or(Format::Raw, |image| image.format)
    }

    pub(crate) fn is_of_a_container_image(&self) -> bool {
        self.container_image.is_some()
    }

    /// Gives it the modules of the kernel that it is about to boot. A checkpoint keeps them with that kernel's memory.
    pub(crate) fn link_modules(&self, machine: &impl MachineFolder, modules: &Path) -> Result<()> {
        relink(modules, &self.folder(machine).join(MODULES))
    }

    /// The same for that kernel itself, which its QEMU boots again when the guest reboots.
    pub(crate) fn link_kernel(&self, machine: &impl MachineFolder, of: &Appliance) -> Result<()> {
        relink(&of.initramfs, &self.initramfs(machine))?;
        relink(&of.kernel, &self.kernel(machine))
    }

    pub(crate) fn kernel(&self, machine: &impl MachineFolder) -> PathBuf {
        self.folder(machine).join(KERNEL)
    }

    pub(crate) fn initramfs(&self, machine: &impl MachineFolder) -> PathBuf {
        self.folder(machine).join(INITRAMFS)
    }

    /// Whether it is an image's from which no agent has answered yet.
    pub(crate) fn is_unanswered(&self, machine: &impl MachineFolder) -> bool {
        self.folder(machine).join(UNANSWERED).exists()
    }

    pub(super) fn set_answered(&self, machine: &impl MachineFolder) -> Result<()> {
        files::remove(&self.folder(machine).join(UNANSWERED))
    }

    fn create(
        machine: &impl MachineFolder,
        image: Option<Image>,
        container_image: Option<String>,
    ) -> Result<Self> {
        let disk = Self { id: files::random_name()?, image, container_image };
        files::create_dir(&disk.folder(machine))?;
        Ok(disk)
    }

    pub(crate) fn digest(&self) -> Option<&str> {
        self.image.as_ref().map(|image| image.sha256.as_str()).or(self.container_image.as_deref())
    }

    pub(crate) fn boots(&self, boot: &Boot) -> bool {
        self.digest() == boot.digest().map(Digest::hex)
    }

    pub(super) fn folder(&self, machine: &impl MachineFolder) -> PathBuf {
        machine.path().join(format!("disk-{}", self.id))
    }

    pub(crate) fn file(&self, machine: &impl MachineFolder) -> PathBuf {
        self.folder(machine).join(Self::FILE)
    }

    /// Its link to the image's file.
    pub(crate) fn base(&self, machine: &impl MachineFolder) -> Option<PathBuf> {
        self.digest().map(|sha256| self.folder(machine).join(base_name(sha256)))
    }

    pub(crate) fn uefi_variables(&self, machine: &impl MachineFolder) -> PathBuf {
        self.folder(machine).join("uefi-variables.fd")
    }

    /// The firmware's code as a raw file: the host's own, or a copy of it that goes with this disk.
    pub(crate) fn uefi_code(&self, machine: &impl MachineFolder, code: Flash) -> Result<PathBuf> {
        if code.format == Format::Raw {
            return Ok(code.path);
        }
        let copy = self.folder(machine).join(UEFI_CODE);
        if !copy.exists() {
            let draft = self.folder(machine).join("draft");
            code.copy_raw(&draft)?;
            files::set_mode(&draft, 0o444)?;
            fs::rename(&draft, &copy).at("rename", &draft)?;
        }
        Ok(copy)
    }

    /// Writes a disk image's seed anew, so that it holds today's agent. From now on the disk counts as used.
    pub(crate) fn prepare_to_boot(&self, machine: &impl MachineFolder) -> Result<()> {
        files::unlink(&self.folder(machine).join(UNUSED))?;
        if self.image.is_none() {
            return Ok(());
        }
        let contents = plumbline_guest::seed_files(&format!("plumbline-{}", self.id));
        let seed = seed::disk(&contents).doing("make the seed")?;
        files::publish(&self.folder(machine).join(SEED), &seed, 0o444)
    }

    /// The disk itself, then a container image's modules or a disk image's seed.
    pub(crate) fn devices(&self, machine: &impl MachineFolder) -> Vec<Disk> {
        let layer = saved_layer(&self.file(machine)).map(|layer| (layer, Format::Qcow2));
        let base = self.base(machine).map(|base| (base, self.base_format()));
        let mut devices = vec![Disk {
            path: self.file(machine),
            format: Format::Qcow2,
            backing: layer.into_iter().chain(base).collect(),
            serial: ROOT_DISK_SERIAL.to_owned(),
            read_only: false,
        }];
        let read_only = |path, serial: &str| Disk {
            path,
            format: Format::Raw,
            backing: Vec::new(),
            serial: serial.to_owned(),
            read_only: true,
        };
        if self.is_of_a_container_image() {
            devices.push(read_only(self.folder(machine).join(MODULES), MODULES_DISK_SERIAL));
        }
        if self.image.is_some() {
            devices.push(read_only(self.folder(machine).join(SEED), seed::SERIAL));
        }
        devices
    }
}

fn relink(source: &Path, link: &Path) -> Result<()> {
    files::unlink(link)?;
    files::link_or_copy(source, link)
}

fn base_name(sha256: &str) -> String {
    format!("{BASE_PREFIX}{sha256}")
}

/// The digest under which the backing file at `path` was stored.
pub(crate) fn image_digest(path: &Path) -> Option<Digest> {
    let digits = path.file_name()?.to_str()?.strip_prefix(BASE_PREFIX)?;
    Digest::new(format!("sha256:{digits}")).ok()
}

fn own_copy(source: &Path, target: &Path, uid: u32) -> Result<()> {
    fs::copy(source, target).at("copy", source)?;
    give_to_qemu(target, uid)
}

/// Makes a file QEMU's to write, and nobody else's to read.
pub(crate) fn give_to_qemu(path: &Path, uid: u32) -> Result<()> {
    files::set_mode(path, 0o600)?;
    chown(path, Some(uid), Some(uid)).at("set the owner of", path)
}

/// Writes a qcow2 file that holds a volume of this many GiB, which is marked as new. It has no `lost+found`, which a database would refuse.
pub(crate) fn new_volume(path: &Path, gib: u32) -> Result<()> {
    // A reset that was killed may have left the layer of the volume that this replaces.
    files::unlink(&path.with_file_name(SAVED_LAYER))?;
    let mark = format!("set_inode_field / mode 04{NEW_VOLUME_MODE:o}");
    file_system(path, gib, &["rmdir lost+found", &mark])
}
