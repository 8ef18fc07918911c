//! The formats of disk images, and the firmware that boots them.

use plumbline_node::error::{Error, Result};
use serde::{Deserialize, Serialize};

/// How a disk is laid out in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Format {
    /// QEMU's copy-on-write format.
    Qcow2,
    /// The disk's bytes as they are.
    Raw,
}

impl Format {
    /// The name that QEMU and libvirt use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Qcow2 => "qcow2",
            Self::Raw => "raw",
        }
    }
}

/// The firmware that boots an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Firmware {
    /// SeaBIOS.
    Bios,
    /// OVMF, without Secure Boot.
    Uefi,
}

impl Firmware {
    /// `bios` or `uefi`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Bios => "bios",
            Self::Uefi => "uefi",
        }
    }
}

impl std::str::FromStr for Firmware {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = [Self::Bios, Self::Uefi].into_iter().find(|known| known.as_str() == text);
        known.ok_or_else(|| Error::refused(format!("`{text}` is no firmware"), "use bios or uefi"))
    }
}
