//! An instance's own disk, with whatever else lasts exactly as long: its seed and its UEFI variables.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use plumbline_contracts::Digest;
use plumbline_guest::{NEW_VOLUME_MODE, ROOT_DISK_SERIAL};
use plumbline_node::{Context, MachineFolder, Result, files, programs};
use plumbline_projection::Boot;
use serde::{Deserialize, Serialize};

use crate::domain::Disk;
use crate::firmware::{Flash, Uefi};
use crate::images::{Firmware, Format, Image};
use crate::programs::{DEBUGFS, MKE2FS, QEMU_IMG};
use crate::seed;

const BASE_PREFIX: &str = "sha256-";
const UNUSED: &str = "unused";
const UNANSWERED: &str = "unanswered";

/// The disk that a machine boots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RootDisk {
    /// Random, so that cloud-init takes each new disk for a new machine.
    id: String,
    /// What it is an overlay on. The appliance's disk stands alone.
    pub(crate) image: Option<Image>,
}

impl RootDisk {
    /// A copy of the empty file system at `blank`, for an appliance.
    pub(crate) fn blank(machine: &impl MachineFolder, blank: &Path, uid: u32) -> Result<Self> {
        let disk = Self::create(machine, None)?;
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
        let disk = Self::create(machine, Some(image.clone()))?;
        files::link_or_copy(base, &disk.folder(machine).join(base_name(image)))?;
        let mut create = QEMU_IMG.command()?;
        create.args(["create", "-q", "-f", "qcow2", "-u", "-F", &image.format.to_string(), "-b"]);
        create.args([&base_name(image), "root.qcow2", &image.disk_bytes.to_string()]);
        programs::run(create.current_dir(disk.folder(machine)))?;
        give_to_qemu(&disk.file(machine), uid)?;
        if image.firmware == Firmware::Uefi {
            Uefi::find()?.variables.copy_raw(&disk.uefi_variables(machine))?;
            give_to_qemu(&disk.uefi_variables(machine), uid)?;
        }
        let unanswered = disk.folder(machine).join(UNANSWERED);
        fs::write(&unanswered, "").at("write", &unanswered)?;
        Ok(disk)
    }

    /// Whether it is an image's from which no agent has answered yet.
    pub(crate) fn is_unanswered(&self, machine: &impl MachineFolder) -> bool {
        self.folder(machine).join(UNANSWERED).exists()
    }

    pub(super) fn set_answered(&self, machine: &impl MachineFolder) -> Result<()> {
        files::remove(&self.folder(machine).join(UNANSWERED))
    }

    fn create(machine: &impl MachineFolder, image: Option<Image>) -> Result<Self> {
        let disk = Self { id: files::random_name()?, image };
        files::create_dir(&disk.folder(machine))?;
        Ok(disk)
    }

    pub(crate) fn digest(&self) -> Option<&str> {
        self.image.as_ref().map(|image| image.sha256.as_str())
    }

    pub(crate) fn boots(&self, boot: &Boot) -> bool {
        self.digest() == boot.digest().map(Digest::hex)
    }

    pub(super) fn folder(&self, machine: &impl MachineFolder) -> PathBuf {
        machine.path().join(format!("disk-{}", self.id))
    }

    pub(crate) fn file(&self, machine: &impl MachineFolder) -> PathBuf {
        self.folder(machine).join("root.qcow2")
    }

    /// Its link to the image's file.
    pub(crate) fn base(&self, machine: &impl MachineFolder) -> Option<PathBuf> {
        self.image.as_ref().map(|image| self.folder(machine).join(base_name(image)))
    }

    pub(crate) fn uefi_variables(&self, machine: &impl MachineFolder) -> PathBuf {
        self.folder(machine).join("uefi-variables.fd")
    }

    /// The firmware's code as a raw file: the host's own, or a copy of it that goes with this disk.
    pub(crate) fn uefi_code(&self, machine: &impl MachineFolder, code: Flash) -> Result<PathBuf> {
        if code.format == Format::Raw {
            return Ok(code.path);
        }
        let copy = self.folder(machine).join("uefi-code.fd");
        code.copy_raw(&copy)?;
        files::set_mode(&copy, 0o644).map(|()| copy)
    }

    /// The disk itself, then an image's seed. That is written anew, so it holds today's agent.
    /// From now on the disk counts as used.
    pub(crate) fn devices(&self, machine: &impl MachineFolder) -> Result<Vec<Disk>> {
        let unused = self.folder(machine).join(UNUSED);
        files::optional(fs::remove_file(&unused)).at("remove", &unused)?;
        let mut devices = vec![Disk {
            path: self.file(machine),
            format: Format::Qcow2,
            backing: self.base(machine).zip(self.image.as_ref().map(|image| image.format)),
            serial: ROOT_DISK_SERIAL.to_owned(),
            read_only: false,
        }];
        if self.image.is_some() {
            let path = self.folder(machine).join("seed.img");
            let contents = plumbline_guest::seed_files(&format!("plumbline-{}", self.id));
            files::publish(&path, &seed::disk(&contents).doing("make the seed")?, 0o444)?;
            let format = Format::Raw;
            let serial = seed::SERIAL.to_owned();
            devices.push(Disk { path, format, backing: None, serial, read_only: true });
        }
        Ok(devices)
    }
}

fn base_name(image: &Image) -> String {
    format!("{BASE_PREFIX}{}", image.sha256)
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

/// Writes a qcow2 file that holds an empty ext4 of this many GiB. It takes a few MiB on the host.
pub(crate) fn blank_file_system(path: &Path, gib: u32) -> Result<()> {
    file_system(path, gib, &[])
}

/// The same for a volume, which is marked as new. It has no `lost+found`, which a database would refuse.
pub(crate) fn new_volume(path: &Path, gib: u32) -> Result<()> {
    let mark = format!("set_inode_field / mode 04{NEW_VOLUME_MODE:o}");
    file_system(path, gib, &["rmdir lost+found", &mark])
}

/// `edits` are commands of debugfs.
fn file_system(path: &Path, gib: u32, edits: &[&str]) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut mke2fs = MKE2FS.command()?;
    // Tables are written now, or every guest would write its own in the background.
    mke2fs.args(["-q", "-F", "-t", "ext4", "-E", "lazy_itable_init=0", "blank.raw"]);
    programs::run(mke2fs.arg(format!("{gib}G")).current_dir(folder))?;
    for edit in edits {
        programs::run(
            DEBUGFS.command()?.args(["-w", "-R", edit, "blank.raw"]).current_dir(folder),
        )?;
    }
    let mut convert = QEMU_IMG.command()?;
    convert.args(["convert", "-f", "raw", "-O", "qcow2", "blank.raw"]).arg(path);
    programs::run(convert.current_dir(folder))?;
    files::remove(&folder.join("blank.raw"))
}
