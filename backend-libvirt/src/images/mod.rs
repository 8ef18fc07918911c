//! The image store: disk images kept by digest and never written to, and the names given to them.

mod architecture;
mod debian;
mod image;
mod inspect;

use std::path::{Path, PathBuf};

use plumbline_node::images::{self, ImageFiles};
use plumbline_node::{Context, Error, ImageProgress, Result};

pub use self::debian::DebianRecipe;
pub use self::image::{Firmware, Format, Image};
use crate::range::{LAYOUT, uses_image};

/// How an image is added.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImageOptions {
    /// The SHA-256 that the file must have, with or without `sha256:`.
    pub sha256: Option<String>,
    /// The firmware, in place of the one detected.
    pub firmware: Option<Firmware>,
    /// The size of each instance's disk; the image's own if `None`. It cannot be smaller.
    pub disk_bytes: Option<u64>,
    /// Whether the name may be taken from another image.
    pub replace: bool,
}

/// The images of one state folder. Every method blocks: call it outside an async task.
#[derive(Clone, Debug)]
pub struct ImageStore {
    state: PathBuf,
    pub(crate) files: ImageFiles<Image>,
}

impl ImageStore {
    /// The store of a state folder. Nothing is read or written yet.
    pub fn new(state: &Path) -> Self {
        Self { state: state.to_owned(), files: ImageFiles::new(images::folder_of_disks(state)) }
    }

    /// Every image, in order of name.
    pub fn list(&self) -> Result<Vec<Image>> {
        self.files.list()
    }

    /// Copies a qcow2 or raw image into the store, from a path or a URL.
    pub fn add(
        &self,
        name: &str,
        origin: &str,
        options: &ImageOptions,
        progress: &(dyn Fn(ImageProgress<'_>) + Sync),
    ) -> Result<Image> {
        let work = self.files.scratch_folder(name)?;
        let shown = images::without_credentials(origin);
        self.import(name, origin, &shown, work.path(), options, progress)
    }

    /// Builds a cloud image from Debian's packages and adds it. It needs root and a package mirror.
    pub fn build_debian(
        &self,
        name: &str,
        recipe: &DebianRecipe,
        options: &ImageOptions,
        progress: &(dyn Fn(ImageProgress<'_>) + Sync),
    ) -> Result<Image> {
        let work = self.files.scratch_folder(name)?;
        if !options.replace {
            self.files.require_free(name)?;
        }
        let built = debian::build(recipe, work.path(), progress)?;
        let origin = format!("built from Debian {}", recipe.suite);
        self.import(name, &built.to_string_lossy(), &origin, work.path(), options, progress)
    }

    /// Removes an image, unless a range uses it.
    pub fn remove(&self, name: &str) -> Result<Image> {
        self.files.remove(name, |image| self.ranges_using(&image.sha256))
    }

    /// The ranges with a virtual machine that was made from this disk image or container image.
    pub fn ranges_using(&self, sha256: &str) -> Result<Vec<String>> {
        LAYOUT.ranges_where(&self.state, |range| uses_image(range, sha256))
    }

    /// The image's read-only file.
    pub fn path(&self, image: &Image) -> PathBuf {
        self.files.path(&image.sha256)
    }

    /// What `image` was given that its file does not say. Another image under its name keeps that.
    fn told_of(&self, image: &Image) -> Result<ImageOptions> {
        let own = inspect::inspect(&self.path(image), &image.origin)?;
        let mut told = ImageOptions::default();
        if image.firmware != own.firmware {
            told.firmware = Some(image.firmware);
        }
        if image.disk_bytes > disk_bytes(own.virtual_bytes, None)? {
            told.disk_bytes = Some(image.disk_bytes);
        }
        Ok(told)
    }

    pub(crate) fn import(
        &self,
        name: &str,
        source: &str,
        origin: &str,
        work: &Path,
        options: &ImageOptions,
        progress: &dyn Fn(ImageProgress<'_>),
    ) -> Result<Image> {
        let file = work.join("image");
        let sha256 = images::obtain(source, origin, options.sha256.as_deref(), &file, progress)?;
        let found = inspect::inspect(&file, origin)?;
        let old = self.list()?.into_iter().find(|old| old.name == name);
        // An old file that is lost or damaged must not keep a new one out.
        let told = old.and_then(|old| self.told_of(&old).ok()).unwrap_or_default();
        let larger = told.disk_bytes.filter(|bytes| *bytes > found.virtual_bytes);
        let image = Image {
            name: name.to_owned(),
            sha256,
            format: found.format,
            firmware: options.firmware.or(told.firmware).unwrap_or(found.firmware),
            file_bytes: file.metadata().at("inspect", &file)?.len(),
            disk_bytes: disk_bytes(found.virtual_bytes, options.disk_bytes.or(larger))?,
            origin: origin.to_owned(),
        };
        self.files.publish(image, &file, options.replace)
    }
}

fn disk_bytes(own: u64, asked: Option<u64>) -> Result<u64> {
    const LARGEST: u64 = 64 << 40;
    match asked.unwrap_or(own) {
        bytes if bytes < own => Err(Error::refused(
            format!("a disk of {} MiB cannot hold this image of {} MiB", bytes >> 20, own >> 20),
            "ask for at least the image's own size",
        )),
        bytes if bytes > LARGEST => {
            Err(Error::refused("a disk cannot be larger than 64 TiB", "ask for less"))
        }
        bytes => Ok(bytes.next_multiple_of(512)),
    }
}
