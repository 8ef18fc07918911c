//! Image files kept by digest and never written to, and the names given to them.

mod archive;
mod container;
mod fetch;
mod pack;
mod reference;
mod settings;
pub mod unpack;

use std::collections::BTreeMap;
use std::fs;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use plumbline_contracts::Fix;
use plumbline_runtime::NewImage;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

pub use self::archive::{ArchiveFormat, open_archive};
pub use self::archive::{ImageArchive, cleaned};
pub use self::container::{Built, ContainerImage};
pub use self::fetch::{ImageProgress, without_credentials};
pub use self::pack::{pack_folder, pack_image};
pub use self::reference::Reference;
pub use self::settings::ImageSettings;
use crate::error::{Context, Error, Result};
use crate::files::{self, Lock};

/// What a backend records of one image.
pub trait StoredImage: Clone + Serialize + DeserializeOwned {
    /// The name by which a node's `source` asks for it.
    fn name(&self) -> &str;
    /// Its file's SHA-256, in hexadecimal.
    fn sha256(&self) -> &str;
    /// Whether the two differ in nothing but where they came from.
    fn is_same(&self, other: &Self) -> bool;
    /// Whether `name` is a spelling of its name.
    fn answers_to(&self, name: &str) -> bool {
        self.name() == name
    }
}

/// The images in one folder. Every method blocks.
#[derive(Clone, Debug)]
pub struct ImageFiles<T> {
    folder: PathBuf,
    kind: PhantomData<T>,
}

type Index<T> = BTreeMap<String, T>;

const INDEX: &str = "index.json";
const INCOMING: &str = "incoming";

/// Takes out the image with this name, or else one with another spelling of it.
fn take<T: StoredImage>(index: &mut Index<T>, name: &str) -> Option<T> {
    index.remove(name).or_else(|| {
        let spelling = index.values().find(|image| image.answers_to(name))?.name().to_owned();
        index.remove(&spelling)
    })
}

impl<T: StoredImage> ImageFiles<T> {
    /// The images in `folder`. Nothing is read or written yet.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, kind: PhantomData }
    }

    /// Every image, in order of name.
    pub fn list(&self) -> Result<Vec<T>> {
        Ok(self.index()?.into_values().collect())
    }

    /// The image that a `source` means: `NAME@VERSION` if there is one, and otherwise `NAME`.
    pub fn resolve(&self, name: &str, version: Option<&str>) -> Result<Option<T>> {
        // An earlier release left it open. Whoever may not change that cannot have added to it either.
        let _ = self.keep_private();
        let mut index = self.index()?;
        let versioned = version.and_then(|version| index.remove(&format!("{name}@{version}")));
        Ok(versioned.or_else(|| take(&mut index, name)))
    }

    /// The read-only file with this digest.
    pub fn path(&self, sha256: &str) -> PathBuf {
        self.folder.join("sha256").join(sha256)
    }

    /// The folder for what is made from the file with this digest. It goes when that file does.
    pub fn derived(&self, sha256: &str) -> PathBuf {
        self.folder.join("derived").join(sha256)
    }

    /// Refuses a name that is taken, before long work is done for nothing.
    pub fn require_free(&self, name: &str) -> Result<()> {
        if take(&mut self.index()?, name).is_some() { Err(name_taken(name)) } else { Ok(()) }
    }

    /// A scratch folder for a new image, unless its name is taken and may not be.
    pub fn begin(&self, image: &NewImage) -> Result<ScratchFolder> {
        let work = self.scratch_folder(&image.name)?;
        if !image.replace {
            self.require_free(&image.name)?;
        }
        Ok(work)
    }

    /// Takes in `file` as `image`.
    pub fn publish(&self, image: T, file: &Path, replace: bool) -> Result<T> {
        let _lock = Lock::folder(&self.folder)?;
        let mut index = self.index()?;
        let old = take(&mut index, image.name());
        if !replace && old.is_some_and(|old| !old.is_same(&image)) {
            return Err(name_taken(image.name()));
        }
        files::create_dir(&self.folder.join("sha256"))?;
        files::set_mode(file, 0o444)?;
        files::link_or_copy(file, &self.path(image.sha256()))?;
        index.insert(image.name().to_owned(), image.clone());
        self.commit(&index)?;
        Ok(image)
    }

    /// Removes an image, unless `users` names a range that uses it.
    pub fn remove(&self, name: &str, users: impl FnOnce(&T) -> Result<Vec<String>>) -> Result<T> {
        let _lock = Lock::folder(&self.folder)?;
        let mut index = self.index()?;
        let image = take(&mut index, name).ok_or_else(|| {
            let problem = format!("there is no image named `{name}`");
            Error::refused(problem, "look up the images' names").fixed_by(Fix::ListImages)
        })?;
        let users = users(&image)?;
        if !users.is_empty() {
            return Err(Error::refused(
                format!("image `{name}` is in use by range {}", users.join(", ")),
                "destroy the range, or give its nodes another image, first",
            ));
        }
        self.commit(&index)?;
        Ok(image)
    }

    /// Removes each image that is `unwanted`.
    pub fn remove_where(&self, unwanted: impl Fn(&T) -> Result<bool>) -> Result<()> {
        let _lock = Lock::folder(&self.folder)?;
        let mut index = Index::new();
        for (name, image) in self.index()? {
            if !unwanted(&image)? {
                index.insert(name, image);
            }
        }
        self.commit(&index)
    }

    /// An image may hold a challenge's answer. A range reads it through a link of its own.
    fn keep_private(&self) -> Result<()> {
        files::set_mode(&self.folder, 0o700)
    }

    fn index(&self) -> Result<Index<T>> {
        Ok(files::read_record(&self.folder.join(INDEX))?.unwrap_or_default())
    }

    /// Records the index, and deletes the files that no name is left for. A range keeps its own
    /// link to each file that it uses. The caller holds the lock.
    fn commit(&self, index: &Index<T>) -> Result<()> {
        files::write_record(&self.folder.join(INDEX), index)?;
        let mut unnamed = files::list(&self.folder.join("sha256"))?;
        unnamed.extend(files::list(&self.folder.join("derived"))?);
        unnamed.retain(|path| !index.values().any(|image| path.ends_with(image.sha256())));
        unnamed.iter().try_for_each(|path| files::remove(path))
    }

    /// Removes the scratch folders of imports that were killed.
    pub fn sweep(&self) -> Result<()> {
        let _lock = Lock::folder(&self.folder)?;
        self.keep_private()?;
        for old in files::list(&self.folder.join(INCOMING))? {
            if fs::File::open(&old).is_ok_and(|folder| folder.try_lock().is_ok()) {
                files::remove(&old)?;
            }
        }
        Ok(())
    }

    /// A new scratch folder for the image `name`. It sweeps up first.
    pub fn scratch_folder(&self, name: &str) -> Result<ScratchFolder> {
        check_name(name)?;
        self.sweep()?;
        let _lock = Lock::folder(&self.folder)?;
        let all = self.folder.join(INCOMING);
        files::create_dir(&all)?;
        let folder = tempfile::tempdir_in(&all).at("write in", &all)?;
        files::set_mode(folder.path(), 0o700)?;
        Ok(ScratchFolder { _lock: Lock::folder(folder.path())?, folder })
    }
}

/// The folder of a state folder's disk images.
pub fn folder_of_disks(state: &Path) -> PathBuf {
    state.join("images")
}

/// Their names.
pub fn names_of_disks(state: &Path) -> Result<Vec<String>> {
    let index: Option<Index<IgnoredAny>> = files::read_record(&folder_of_disks(state).join(INDEX))?;
    Ok(index.unwrap_or_default().into_keys().collect())
}

/// A scratch folder, locked for as long as it is in use.
pub struct ScratchFolder {
    folder: tempfile::TempDir,
    _lock: Lock,
}

impl ScratchFolder {
    /// Where it is.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Copies the file or URL `source`, which the user knows as `origin`, to `target`. Returns its
/// SHA-256, which must be the `expected` one.
pub fn obtain(
    source: &str,
    origin: &str,
    expected: Option<&str>,
    target: &Path,
    progress: &dyn Fn(ImageProgress<'_>),
) -> Result<String> {
    let expected = expected.map(parse_sha256).transpose()?;
    let sha256 = fetch::fetch(source, expected.is_some(), target, progress)?;
    match expected.filter(|expected| *expected != sha256) {
        None => Ok(sha256),
        Some(expected) => Err(Error::refused(
            format!("{origin} has SHA-256 {sha256}, not {expected}"),
            "nothing was added: check the digest and the source",
        )),
    }
}

fn name_taken(name: &str) -> Error {
    let remedy = "choose another name, or ask for it to be replaced";
    Error::refused(format!("another image is already named `{name}`"), remedy)
        .fixed_by(Fix::ReplaceImage)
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
