//! Finds the host's UEFI firmware, by the descriptors that distributions install for QEMU.

use std::fs;
use std::path::{Path, PathBuf};

use plumbline_node::{Context, Error, Result, files, programs};
use serde::Deserialize;
use serde_json::Value;

use crate::images::Format;
use crate::programs::{QEMU, QEMU_IMG};

/// The firmware's code, and the template of which each instance gets its own variables.
#[derive(Debug)]
pub(crate) struct Uefi {
    pub(crate) code: Flash,
    pub(crate) variables: Flash,
    /// RHEL builds it for this chipset alone.
    pub(crate) needs_q35: bool,
}

/// One of the firmware's files.
#[derive(Debug, Deserialize)]
pub(crate) struct Flash {
    #[serde(rename = "filename")]
    pub(crate) path: PathBuf,
    pub(crate) format: Format,
}

impl Flash {
    /// Writes its content to `target` in the raw format, which every libvirt takes.
    pub(crate) fn copy_raw(&self, target: &Path) -> Result<()> {
        if self.format == Format::Raw {
            return fs::copy(&self.path, target).map(drop).at("copy", &self.path);
        }
        let mut convert = QEMU_IMG.command()?;
        convert.args(["convert", "-f", &self.format.to_string(), "-O", "raw"]);
        programs::run(convert.arg(&self.path).arg(target)).map(drop)
    }
}

impl Uefi {
    /// The first that fits. A raw one for the usual chipset goes before any other, so that a machine
    /// keeps the firmware that its variables were made for when another is installed beside it.
    pub(crate) fn find() -> Result<Self> {
        let qemu = QEMU.real_path()?;
        let beside_qemu = qemu.ancestors().nth(2).map(|prefix| prefix.join("share/qemu/firmware"));
        let usual = ["/etc/qemu/firmware", "/usr/share/qemu/firmware"].map(PathBuf::from);
        let mut found = Vec::new();
        for folder in usual.into_iter().chain(beside_qemu) {
            found.extend(files::list(&folder)?.iter().filter_map(|path| Self::read(path)));
        }
        let best = found.into_iter().min_by_key(|it| (it.needs_q35, it.code.format != Format::Raw));
        best.ok_or_else(|| {
            Error::refused("no UEFI firmware is installed", "install it (Debian and Ubuntu: ovmf)")
        })
    }

    /// The firmware that a descriptor names, if it is for x86-64 and has no Secure Boot.
    fn read(path: &Path) -> Option<Self> {
        let descriptor: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        let has = |list: &Value, item: &str| {
            list.as_array().is_some_and(|all| all.contains(&item.into()))
        };
        let mut targets = descriptor["targets"].as_array()?.iter();
        let machines = &targets.find(|target| target["architecture"] == "x86_64")?["machines"];
        let needs_q35 = !has(machines, "pc-i440fx-*");
        let file = |part: &str| {
            let flash = Flash::deserialize(&descriptor["mapping"][part]).ok()?;
            if flash.path.is_file() { Some(flash) } else { None }
        };
        let fits = has(&descriptor["interface-types"], "uefi")
            && !has(&descriptor["features"], "secure-boot")
            && (!needs_q35 || has(machines, "pc-q35-*"));
        if !fits {
            return None;
        }
        Some(Self { code: file("executable")?, variables: file("nvram-template")?, needs_q35 })
    }
}
