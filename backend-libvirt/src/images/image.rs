//! What the store records of a disk image.

use derive_more::Display;
use plumbline_node::images::StoredImage;
use serde::{Deserialize, Serialize};

/// An image in the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Image {
    /// The name by which a node's `source` asks for it.
    pub name: String,
    /// The file's SHA-256, in hexadecimal.
    pub sha256: String,
    /// The file's format, as detected.
    pub format: Format,
    /// The firmware that boots it.
    pub firmware: Firmware,
    /// The file's length.
    pub file_bytes: u64,
    /// The size of the disk that a new instance gets.
    pub disk_bytes: u64,
    /// Where it came from.
    pub origin: String,
}

impl StoredImage for Image {
    fn name(&self) -> &str {
        &self.name
    }

    fn sha256(&self) -> &str {
        &self.sha256
    }

    fn is_same(&self, other: &Self) -> bool {
        *self == Self { origin: self.origin.clone(), ..other.clone() }
    }
}

/// How a disk is laid out in its file. It prints as the name that QEMU and libvirt use.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display(rename_all = "lowercase")]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Format {
    /// QEMU's copy-on-write format.
    Qcow2,
    /// The disk's bytes as they are.
    Raw,
}

/// The firmware that boots an image. It prints as `bios` or `uefi`.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display(rename_all = "lowercase")]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Firmware {
    /// SeaBIOS.
    Bios,
    /// OVMF, without Secure Boot.
    Uefi,
}
