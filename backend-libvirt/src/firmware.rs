//! Finds the host's UEFI firmware, by the descriptors that distributions install for QEMU.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::error::{Error, Result};
use crate::files;
use crate::programs::QEMU;

/// The firmware's code, and the template of which each instance gets its own variables.
#[derive(Debug)]
pub(crate) struct Uefi {
    pub(crate) code: PathBuf,
    pub(crate) variables: PathBuf,
}

impl Uefi {
    pub(crate) fn find() -> Result<Self> {
        let qemu = QEMU.find()?;
        let beside_qemu = qemu.ancestors().nth(2).map(|prefix| prefix.join("share/qemu/firmware"));
        let usual = ["/etc/qemu/firmware", "/usr/share/qemu/firmware"].map(PathBuf::from);
        for folder in usual.into_iter().chain(beside_qemu) {
            if let Some(found) = files::list(&folder)?.iter().find_map(|path| Self::read(path)) {
                return Ok(found);
            }
        }
        Err(Error::refused("no UEFI firmware is installed", "install it (Debian and Ubuntu: ovmf)"))
    }

    /// The firmware that a descriptor names, if it fits our machine type and has no Secure Boot.
    fn read(path: &Path) -> Option<Self> {
        let descriptor: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        let has = |list: &Value, item: &str| {
            list.as_array().is_some_and(|all| all.contains(&item.into()))
        };
        let ours = |target: &Value| {
            target["architecture"] == "x86_64" && has(&target["machines"], "pc-i440fx-*")
        };
        let file = |part: &str| {
            let part = &descriptor["mapping"][part];
            let path = PathBuf::from(part["filename"].as_str()?);
            (part["format"] == "raw" && path.is_file()).then_some(path)
        };
        let fits = has(&descriptor["interface-types"], "uefi")
            && !has(&descriptor["features"], "secure-boot")
            && descriptor["targets"].as_array()?.iter().any(ours);
        fits.then_some(Self { code: file("executable")?, variables: file("nvram-template")? })
    }
}
