//! Lists the part of `sources/` that a plan names, for a caller that must send it elsewhere, and writes it there.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use plumbline_contracts::{Address, Resource, SourceEntry, SourceTree};
use plumbline_projection::{Fault, Reading, Reference, Settings};

use crate::blobs::Origins;
use crate::sources;

/// A file under `sources/`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SourceFile {
    /// Where to read it.
    pub path: PathBuf,
    /// Whether it may be run.
    pub executable: bool,
    /// Whether other users cannot read it.
    pub private: bool,
}

/// Each of `resources` that names something under `sources/`, with that name. One that cannot be read names nothing.
pub fn source_names<'a>(
    resources: impl IntoIterator<Item = &'a Resource>,
) -> Vec<(Address, String)> {
    let Ok(reading) = Reading::of(resources) else { return Vec::new() };
    let settings = Settings::default();
    let sources = reading.references(&settings).into_iter().filter_map(|(address, it)| match it {
        Reference::Source(name) => Some((address.clone(), name.to_owned())),
        _ => None,
    });
    sources.collect()
}

/// The files behind each of `resources` that names a source in `folder`.
pub fn pinned_sources<'a>(
    resources: impl IntoIterator<Item = &'a Resource>,
    folder: &Path,
) -> Result<BTreeMap<Address, SourceTree>, Fault> {
    let mut pinned = BTreeMap::new();
    for (address, name) in source_names(resources) {
        let tree = sources::pin(Some(folder), &address, &name, &mut Origins::new())?;
        pinned.extend(tree.map(|tree| (address, tree)));
    }
    Ok(pinned)
}

/// The files and folders in `folder` that `resources` name, each by its path there. A folder is `None`.
pub fn named_sources<'a>(
    resources: impl IntoIterator<Item = &'a Resource>,
    folder: &Path,
) -> Result<BTreeMap<String, Option<SourceFile>>, Fault> {
    let mut named = BTreeMap::new();
    let mut origins = Origins::new();
    for (address, name) in source_names(resources) {
        let tree = sources::pin(Some(folder), &address, &name, &mut origins)?;
        for (below, entry) in tree.into_iter().flatten() {
            let path: PathBuf = Path::new("sources").join(&name).join(below).components().collect();
            let file = match entry {
                SourceEntry::File { digest, executable, private } => {
                    Some(SourceFile { path: origins[&digest].clone(), executable, private })
                }
                _ => None,
            };
            named.insert(path.to_string_lossy().into_owned(), file);
        }
    }
    Ok(named)
}

/// Writes the new file `name` in the private `folder`, so that it is pinned as it was where it came from.
pub fn write_source(
    folder: &Path,
    name: &str,
    bytes: &[u8],
    executable: bool,
    private: bool,
) -> io::Result<()> {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap_or(folder))?;
    // Whatever the umask is.
    for parent in path.ancestors().skip(1).take_while(|parent| *parent != folder) {
        fs::set_permissions(parent, Permissions::from_mode(0o755))?;
    }
    let mode = if executable { 0o755 } else { 0o644 };
    let mut file = File::create_new(path)?;
    file.set_permissions(Permissions::from_mode(if private { mode & 0o700 } else { mode }))?;
    file.write_all(bytes)
}
