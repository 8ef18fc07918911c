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
        // Under one name, so that what a crash has left does not pile up.
        let draft = TempPath::try_from_path(path.with_extension("part"))?;
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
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
    for (digest, origin) in origins.iter().filter(|(digest, _)| !folder.join(digest.hex()).exists())
    {
        publish(&folder.join(digest.hex()), |file| match hash(origin, file)? {
            copied if copied == *digest => Ok(()),
            _ => Err(io::Error::other(format!(
                "{} changed after it was planned; apply again",
                origin.display()
            ))),
        })?;
    }
    Ok(())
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
