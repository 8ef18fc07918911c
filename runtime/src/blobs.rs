//! A range's copies of its source files, named by digest, so that a repair needs no scenario folder.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use digest_io::HashWriter;
use plumbline_contracts::{Digest, Inputs, SourceEntry};
use sha2::Sha256;
use tempfile::TempPath;

use crate::{Error, fault};

/// Beyond this many files, it is quicker to wait once for all that the file system has to write.
const SYNCED_SINGLY: usize = 64;

/// Where each pinned file was found.
pub(crate) type Origins = BTreeMap<Digest, PathBuf>;

/// Copies `from` to `to`, and returns the digest of what passed.
pub(crate) fn hash(from: &Path, to: &mut impl Write) -> io::Result<Digest> {
    let mut file = BufReader::with_capacity(1 << 16, File::open(from)?);
    let mut hashed = HashWriter::<Sha256, _>::new(to);
    io::copy(&mut file, &mut hashed)?;
    Ok(<[u8; 32]>::from(hashed.finalize()).into())
}

/// Writes a file that only its owner can read, and that is whole or absent after a crash.
pub(crate) fn publish(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), Error> {
    let folder = path.parent().unwrap_or(path);
    let made = folder.ancestors().take_while(|folder| !folder.exists()).count();
    let attempt = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let (draft, mut file) = draft_of(path)?;
        write(&mut file)?;
        file.sync_all()?;
        fault::point("during", "write a private file")?;
        draft.persist(path)?;
        // A new folder lasts only once the one above it is written too.
        let mut changed = folder.ancestors().take(made + 1).filter(|it| !it.as_os_str().is_empty());
        changed.try_for_each(|folder| File::open(folder)?.sync_all())
    };
    fault::around("write a private file", attempt).map_err(Error::file(path))
}

pub(crate) fn import(folder: &Path, origins: &Origins) -> Result<(), Error> {
    let mut new = origins.iter().filter(|(digest, _)| !folder.join(digest.hex()).exists());
    for (digest, origin) in new.by_ref().take(SYNCED_SINGLY) {
        publish(&folder.join(digest.hex()), |file| copy(origin, digest, file))?;
    }
    let rest: Vec<_> = new.collect();
    if rest.is_empty() {
        return Ok(());
    }
    let attempt = || {
        let mut drafts = Vec::new();
        for (digest, origin) in rest {
            let path = folder.join(digest.hex());
            let (draft, mut file) = draft_of(&path)?;
            copy(origin, digest, &mut file)?;
            drafts.push((draft, path));
        }
        let folder = File::open(folder)?;
        rustix::fs::syncfs(&folder)?;
        drafts.into_iter().try_for_each(|(draft, path)| draft.persist(path))?;
        folder.sync_all()
    };
    attempt().map_err(Error::file(folder))
}

/// Gives the folder `to` each file of `from`. They never change, so a second name for each is enough.
pub(crate) fn link_all(from: &Path, to: &Path) -> Result<(), Error> {
    if !from.exists() {
        return Ok(());
    }
    let attempt = || {
        unless_missing(fs::remove_dir_all(to))?;
        DirBuilder::new().recursive(true).mode(0o700).create(to)?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            fs::hard_link(entry.path(), to.join(entry.file_name()))?;
        }
        to.ancestors().take(3).try_for_each(|folder| File::open(folder)?.sync_all())
    };
    fault::around("link the source files", attempt).map_err(Error::file(to))
}

fn copy(origin: &Path, digest: &Digest, to: &mut File) -> io::Result<()> {
    if hash(origin, to)? == *digest {
        return Ok(());
    }
    Err(io::Error::other(format!("{} changed after it was planned; apply again", origin.display())))
}

/// It is always under one name, so that what a crash has left does not pile up.
fn draft_of(path: &Path) -> io::Result<(TempPath, File)> {
    let draft = TempPath::try_from_path(path.with_extension("part"))?;
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    Ok((draft, file))
}

/// Removes the copies that `inputs` does not name.
pub(crate) fn prune(folder: &Path, inputs: &Inputs) -> Result<(), Error> {
    let entries = inputs.sources.values().flat_map(|tree| tree.values());
    let named = entries.filter_map(|entry| {
        if let SourceEntry::File { digest, .. } = entry { Some(digest.hex()) } else { None }
    });
    let named: HashSet<_> = named.collect();
    let attempt = || {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if !entry.file_name().to_str().is_some_and(|name| named.contains(name)) {
                fault::around("remove a source file", || fs::remove_file(entry.path()))?;
            }
        }
        Ok(())
    };
    unless_missing(attempt()).map_err(Error::file(folder))
}

/// What is already gone counts as removed.
pub(crate) fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
