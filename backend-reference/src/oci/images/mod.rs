//! Container images: archives kept by digest, and the names given to them.

mod archive;

use std::path::{Path, PathBuf};

use plumbline_contracts::Digest;
use plumbline_node::images::{self, ContainerImage, ImageFiles};
use plumbline_node::{Context, ImageProgress, Result};
use plumbline_runtime::NewImage;
use serde::{Deserialize, Serialize};

pub(super) use self::archive::appliance_archive;
use super::embedded::EmbeddedPodman;
use super::range::{LAYOUT, Record};

pub(super) const STORED: &str = "localhost/plumbline";

/// What an image is called in the engine: its archive's digest, or the appliance's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tag(pub(super) String);

impl Tag {
    /// `None` for the appliance.
    pub(super) fn digest(&self) -> Option<Digest> {
        Digest::new(format!("sha256:{}", self.0)).ok()
    }

    pub(super) fn reference(&self) -> String {
        format!("{STORED}:{}", self.0)
    }
}

/// How a container image is added.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ContainerImageOptions {
    /// The SHA-256 that the archive must have, with or without `sha256:`.
    pub sha256: Option<String>,
    /// Whether the name may be taken from another image.
    pub replace: bool,
}

/// The container images of one state folder. Every method blocks: call it outside an async task.
#[derive(Clone, Debug)]
pub struct ContainerImages {
    state: PathBuf,
    pub(super) files: ImageFiles<ContainerImage>,
}

impl ContainerImages {
    /// The store of a state folder. Nothing is read or written yet.
    pub fn new(state: &Path) -> Self {
        Self { state: state.to_owned(), files: ImageFiles::of_containers(state) }
    }

    /// Whether `origin` names a file that starts as a tar archive does.
    pub fn recognizes(origin: &str) -> bool {
        archive::is_tar(Path::new(origin))
    }

    /// Every image, in order of name.
    pub fn list(&self) -> Result<Vec<ContainerImage>> {
        self.files.list()
    }

    /// Copies an archive into the store from a path or a URL.
    pub fn add(
        &self,
        name: &str,
        source: &str,
        options: &ContainerImageOptions,
        progress: &(dyn Fn(ImageProgress<'_>) + Sync),
    ) -> Result<ContainerImage> {
        self.import(name, source, images::without_credentials(source), options, progress)
    }

    /// The same for an archive that was made of a container.
    pub(super) fn add_saved(
        &self,
        image: &NewImage,
        archive: &Path,
        origin: String,
    ) -> Result<ContainerImage> {
        let options = ContainerImageOptions { sha256: None, replace: image.replace };
        self.import(&image.name, &archive.to_string_lossy(), origin, &options, &|_| {})
    }

    /// Whether the state folder has a disk image with this name, which only a virtual machine can boot.
    pub(super) fn is_a_disk_image(&self, name: &str) -> Result<bool> {
        Ok(images::names_of_disks(&self.state)?.iter().any(|it| it.split('@').next() == Some(name)))
    }

    fn import(
        &self,
        name: &str,
        source: &str,
        origin: String,
        options: &ContainerImageOptions,
        progress: &(dyn Fn(ImageProgress<'_>) + Sync),
    ) -> Result<ContainerImage> {
        let work = self.files.scratch_folder(name)?;
        let file = work.path().join("image");
        let sha256 = images::obtain(source, &origin, options.sha256.as_deref(), &file, progress)?;
        let format = archive::inspect(&file, &origin)?;
        let file_bytes = file.metadata().at("inspect", &file)?.len();
        let image = ContainerImage {
            name: name.to_owned(),
            sha256,
            format,
            file_bytes,
            origin,
            built: None,
        };
        self.files.publish(image, &file, options.replace)
    }

    /// The ranges of containers that use the archive with this digest.
    pub fn ranges_using(&self, sha256: &str) -> Result<Vec<String>> {
        LAYOUT.ranges_where(&self.state, |range| {
            Ok(Record::of(range)?.is_some_and(|record| record.images.contains(sha256)))
        })
    }

    /// Removes an image, unless a range uses it. `other_users` names the other backends' ranges that use a digest.
    pub fn remove(
        &self,
        name: &str,
        other_users: impl FnOnce(&str) -> Result<Vec<String>>,
    ) -> Result<ContainerImage> {
        let users = |ContainerImage { sha256, .. }: &ContainerImage| {
            Ok([self.ranges_using(sha256)?, other_users(sha256)?].concat())
        };
        let image = self.files.remove(name, users)?;
        // While podman runs, the unpacked copy stays until the last range goes.
        let podman = EmbeddedPodman::new(&self.state);
        if podman.storage().exists() && !podman.daemon.is_recorded() {
            podman.stop_if_unused(false)?;
        }
        Ok(image)
    }
}
