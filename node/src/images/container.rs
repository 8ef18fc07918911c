//! What the store records of a container image. Every driver reads these, from one folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::archive::ArchiveFormat;
use super::{ImageArchive, ImageFiles, ImageSettings, Reference, StoredImage};
use crate::error::Result;
use crate::files;

/// A container image in the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerImage {
    /// The name by which a node's `source` asks for it.
    pub name: String,
    /// The archive's SHA-256, in hexadecimal.
    pub sha256: String,
    /// The archive's format, as detected.
    pub format: ArchiveFormat,
    /// The archive's length.
    pub file_bytes: u64,
    /// Where it came from.
    pub origin: String,
    /// What it was built from, if it was built here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built: Option<Built>,
}

/// What the store remembers of a build.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Built {
    /// What it was for.
    pub label: String,
    /// The name and the SHA-256 of each image that it took files from.
    pub bases: BTreeMap<String, String>,
}

impl StoredImage for ContainerImage {
    fn name(&self) -> &str {
        &self.name
    }

    fn sha256(&self) -> &str {
        &self.sha256
    }

    fn is_same(&self, other: &Self) -> bool {
        self.sha256 == other.sha256
    }

    fn answers_to(&self, name: &str) -> bool {
        match (Reference::parse(&self.name), Reference::parse(name)) {
            (Ok(own), Ok(other)) => own == other,
            _ => self.name == name,
        }
    }
}

impl ImageFiles<ContainerImage> {
    /// The container images of a state folder. Nothing is read or written yet.
    pub fn of_containers(state: &Path) -> Self {
        Self::new(state.join("oci/images"))
    }

    /// The archive with this digest, under whichever name.
    pub fn archive(&self, sha256: &str) -> Result<Option<(PathBuf, ArchiveFormat)>> {
        let image = self.list()?.into_iter().find(|image| image.sha256 == sha256);
        Ok(image.map(|image| (self.path(sha256), image.format)))
    }

    /// How the image with this digest is to be run, if the store has it.
    pub fn settings(&self, sha256: &str) -> Result<Option<ImageSettings>> {
        let Some((archive, format)) = self.archive(sha256)? else { return Ok(None) };
        let folder = self.derived(sha256);
        // Kept, because an archive that is compressed must be unpacked to tell.
        let record = files::cached(&folder, "settings-1.json", |draft| {
            files::write_record(draft, &ImageArchive::open(&archive, format, &folder)?.settings)
        })?;
        files::read_record(&record)
    }
}

impl ArchiveFormat {
    /// Its name in listings.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Oci => "oci",
            Self::Docker => "docker",
            Self::Rootfs => "rootfs",
        }
    }
}
