//! The image store: disk images kept by digest and never written to, and the names given to them.

mod debian;
mod fetch;
mod format;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::debian::DebianRecipe;
pub use self::format::{Firmware, Format};
use crate::error::{Context, Error, Result};
use crate::files::{self, Lock};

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

/// How far an image has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ImageProgress<'a> {
    /// Bytes were copied.
    Copied {
        /// The bytes so far.
        done: u64,
        /// All bytes, if known.
        total: Option<u64>,
    },
    /// A step of a build began.
    Step(&'a str),
}

/// The images of one state folder. Every method blocks: call it outside an async task.
#[derive(Clone, Debug)]
pub struct ImageStore {
    state: PathBuf,
    folder: PathBuf,
}

type Index = BTreeMap<String, Image>;

impl ImageStore {
    /// The store of a state folder. Nothing is read or written yet.
    pub fn new(state: &Path) -> Self {
        Self { state: state.to_owned(), folder: state.join("images") }
    }

    /// Every image, in order of name.
    pub fn list(&self) -> Result<Vec<Image>> {
        Ok(self.index()?.into_values().collect())
    }

    /// The image of that name. If there is none, the error gives the command that adds it.
    pub fn get(&self, name: &str) -> Result<Image> {
        self.index()?.remove(name).ok_or_else(|| {
            Error::refused(
                format!("there is no image named `{name}`"),
                format!("add one with `plumbline image add {name} FILE|URL`"),
            )
        })
    }

    /// Copies a qcow2 or raw image into the store, from a path or a URL.
    pub fn add(
        &self,
        name: &str,
        origin: &str,
        options: &ImageOptions,
        progress: &(dyn Fn(ImageProgress<'_>) + Sync),
    ) -> Result<Image> {
        check_name(name)?;
        let work = self.work_folder()?;
        self.import(name, origin, &fetch::public(origin), work.path(), options, progress)
    }

    /// Builds a cloud image from Debian's packages and adds it. It needs root and a package mirror.
    pub fn build_debian(
        &self,
        name: &str,
        recipe: &DebianRecipe,
        options: &ImageOptions,
        progress: &(dyn Fn(ImageProgress<'_>) + Sync),
    ) -> Result<Image> {
        check_name(name)?;
        if !options.replace && self.index()?.contains_key(name) {
            return Err(name_taken(name));
        }
        let work = self.work_folder()?;
        let built = debian::build(recipe, work.path(), progress)?;
        let origin = format!("built from Debian {}", recipe.suite);
        self.import(name, &built.to_string_lossy(), &origin, work.path(), options, progress)
    }

    /// Removes an image, unless a range uses it.
    pub fn remove(&self, name: &str) -> Result<Image> {
        let _lock = Lock::folder(&self.folder)?;
        let mut index = self.index()?;
        let image = index.remove(name).ok_or_else(|| {
            let remedy = "`plumbline image list` shows the names";
            Error::refused(format!("there is no image named `{name}`"), remedy)
        })?;
        let users = self.users(&image)?;
        if !users.is_empty() {
            return Err(Error::refused(
                format!("image `{name}` is in use by range {}", users.join(", ")),
                "destroy the range, or give its nodes another image, first",
            ));
        }
        self.commit(&index)?;
        Ok(image)
    }

    /// The ranges that have a node on this image.
    pub fn users(&self, image: &Image) -> Result<Vec<String>> {
        crate::range::users_of(&self.state, image)
    }

    /// The image that a `source` means: `NAME@VERSION` if there is one, and otherwise `NAME`.
    pub(crate) fn resolve(&self, name: &str, version: Option<&str>) -> Result<Option<Image>> {
        let mut index = self.index()?;
        let versioned = version.and_then(|version| index.remove(&format!("{name}@{version}")));
        Ok(versioned.or_else(|| index.remove(name)))
    }

    /// The image's read-only file.
    pub fn path(&self, image: &Image) -> PathBuf {
        self.folder.join("sha256").join(&image.sha256)
    }

    fn index(&self) -> Result<Index> {
        Ok(files::read_record(&self.folder.join("index.json"))?.unwrap_or_default())
    }

    /// Records the index, and deletes the files that no name is left for. A range keeps its own
    /// link to each file that it uses. The caller holds the lock.
    fn commit(&self, index: &Index) -> Result<()> {
        files::write_record(&self.folder.join("index.json"), index)?;
        let stored = files::list(&self.folder.join("sha256"))?;
        let unnamed = |file: &&PathBuf| !index.values().any(|image| self.path(image) == **file);
        stored.iter().filter(unnamed).try_for_each(|file| files::remove(file))
    }

    /// A new scratch folder. Those of imports that were killed are swept up here.
    fn work_folder(&self) -> Result<Work> {
        let _lock = Lock::folder(&self.folder)?;
        let all = self.folder.join("incoming");
        files::create_dir(&all)?;
        for old in files::list(&all)? {
            if fs::File::open(&old).is_ok_and(|folder| folder.try_lock().is_ok()) {
                files::remove(&old)?;
            }
        }
        let folder = tempfile::tempdir_in(&all).at("write in", &all)?;
        files::set_mode(folder.path(), 0o700)?;
        Ok(Work { _lock: Lock::folder(folder.path())?, folder })
    }

    fn import(
        &self,
        name: &str,
        source: &str,
        origin: &str,
        work: &Path,
        options: &ImageOptions,
        progress: &dyn Fn(ImageProgress<'_>),
    ) -> Result<Image> {
        let expected = options.sha256.as_deref().map(parse_sha256).transpose()?;
        let file = work.join("image");
        let sha256 = fetch::fetch(source, expected.is_some(), &file, progress)?;
        if let Some(expected) = expected.filter(|expected| *expected != sha256) {
            return Err(Error::refused(
                format!("{origin} has SHA-256 {sha256}, not {expected}"),
                "nothing was added: check the digest and the source",
            ));
        }
        let found = format::inspect(&file, origin)?;
        let image = Image {
            name: name.to_owned(),
            sha256,
            format: found.format,
            firmware: options.firmware.unwrap_or(found.firmware),
            file_bytes: file.metadata().at("inspect", &file)?.len(),
            disk_bytes: disk_bytes(found.virtual_bytes, options.disk_bytes)?,
            origin: origin.to_owned(),
        };
        self.publish(image, &file, options.replace)
    }

    fn publish(&self, image: Image, file: &Path, replace: bool) -> Result<Image> {
        let _lock = Lock::folder(&self.folder)?;
        let mut index = self.index()?;
        let same = |old: &Image| Image { origin: image.origin.clone(), ..old.clone() } == image;
        if !replace && index.get(&image.name).is_some_and(|old| !same(old)) {
            return Err(name_taken(&image.name));
        }
        files::create_dir(&self.folder.join("sha256"))?;
        files::set_mode(file, 0o444)?;
        files::link_or_copy(file, &self.path(&image))?;
        index.insert(image.name.clone(), image.clone());
        self.commit(&index)?;
        Ok(image)
    }
}

/// A scratch folder, locked for as long as it is in use.
struct Work {
    folder: tempfile::TempDir,
    _lock: Lock,
}

impl Work {
    fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn name_taken(name: &str) -> Error {
    let remedy = "choose another name, or pass --replace";
    Error::refused(format!("another image is already named `{name}`"), remedy)
}

fn check_name(name: &str) -> Result<()> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-+:/@".contains(c);
    if name.len() <= 200
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(plain)
    {
        return Ok(());
    }
    Err(Error::refused(
        format!("{name:?} cannot name an image"),
        "use up to 200 letters, digits and `._-+:/@`, starting with a letter or a digit",
    ))
}

fn parse_sha256(text: &str) -> Result<String> {
    let digits = text.strip_prefix("sha256:").unwrap_or(text).to_ascii_lowercase();
    if digits.len() == 64 && digits.chars().all(|c| c.is_ascii_hexdigit()) {
        return Ok(digits);
    }
    Err(Error::refused(format!("`{text}` is not a SHA-256"), "give 64 hexadecimal digits"))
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
