//! Lists the part of `sources/` that a plan names, for a caller that must send it elsewhere, and writes it there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use plumbline_contracts::{Address, Resource, SourceEntry, SourceTree};
use plumbline_projection::{Fault, Reading, Settings};

use crate::blobs::Origins;
use crate::exercise_plans::is_in_an_exercise;
use crate::sources::{self, DEAD_END, Named, SourceRoots};

/// One member of a source, as it lies on this host.
#[derive(Clone, Debug)]
pub enum SourceMember {
    /// A folder.
    Directory {
        /// Whether every user may write to it.
        shared: bool,
    },
    /// A regular file.
    File {
        /// Where to read it.
        path: PathBuf,
        /// Whether it may be run.
        executable: bool,
        /// Whether other users cannot read it.
        private: bool,
        /// Whether every user may write to it.
        shared: bool,
    },
    /// A symbolic link, with its target.
    Link(String),
}

/// Gives `visit` each source that `resources`, of any domain, use. Those that cannot be read use none.
fn each_source<'a>(
    resources: impl IntoIterator<Item = &'a Resource>,
    mut visit: impl FnMut(&Address, Named<'_>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let (exercise, provisioning): (Vec<_>, Vec<_>) =
        resources.into_iter().partition(|it| is_in_an_exercise(&it.address));
    let reading = Reading::of(provisioning).unwrap_or_default();
    for (address, source) in sources::named(&reading, &Settings::default()) {
        visit(address, source)?;
    }
    let run = sources::run_by_exercise(exercise);
    run.iter().try_for_each(|(address, name)| visit(address, Named::plain(name)))
}

/// The names of the sources that `resources` use.
pub fn source_names<'a>(resources: impl IntoIterator<Item = &'a Resource>) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let listed = each_source(resources, |_, source| {
        names.insert(source.name.to_owned());
        Ok(())
    });
    listed.map(|()| names).unwrap_or_default()
}

/// The files behind each of `resources` that names a source.
pub fn pinned_sources<'a>(
    resources: impl IntoIterator<Item = &'a Resource>,
    roots: &SourceRoots,
) -> Result<BTreeMap<Address, SourceTree>, Fault> {
    let mut pinned = BTreeMap::new();
    each_source(resources, |address, source| {
        let tree = sources::pin(roots, address, source, &mut Origins::new())?;
        pinned.extend(tree.map(|tree| (address.clone(), tree)));
        Ok(())
    })?;
    Ok(pinned)
}

/// All members of the sources that `resources` name, each by the path that it would have beside a scenario.
pub fn named_sources<'a>(
    resources: impl IntoIterator<Item = &'a Resource>,
    roots: &SourceRoots,
) -> Result<BTreeMap<String, SourceMember>, Fault> {
    let mut named = BTreeMap::new();
    let mut origins = Origins::new();
    each_source(resources, |address, source| {
        let tree = sources::pin(roots, address, source, &mut origins)?;
        let top = Path::new("sources").join(source.name);
        for (below, entry) in tree.into_iter().flatten() {
            let path: PathBuf = top.join(below).components().collect();
            let member = match entry {
                SourceEntry::File { digest, executable, private, shared } => SourceMember::File {
                    path: origins[&digest].clone(),
                    executable,
                    private,
                    shared,
                },
                SourceEntry::Link { target } => SourceMember::Link(target),
                _ => SourceMember::Directory { shared: entry == SourceEntry::SharedDirectory },
            };
            named.insert(path.to_string_lossy().into_owned(), member);
        }
        Ok(())
    })?;
    Ok(named)
}

/// The place of the new member `name` in the private `folder`, with the folders above it made.
fn make_room(folder: &Path, name: &str) -> io::Result<PathBuf> {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap_or(folder))?;
    // Whatever the umask is.
    for parent in path.ancestors().skip(1).take_while(|parent| *parent != folder) {
        fs::set_permissions(parent, Permissions::from_mode(0o755))?;
    }
    Ok(path)
}

/// Makes the link `name` in the private `folder`, so that it is pinned with its `target` and leads nowhere here.
pub fn write_source_link(folder: &Path, name: &str, target: &str) -> io::Result<()> {
    symlink(format!("{DEAD_END}{target}"), make_room(folder, name)?)
}

/// Marks the member `name` of the private `folder` as one that every user may write to. Do so after all are written.
pub fn share_source(folder: &Path, name: &str) -> io::Result<()> {
    let path = folder.join(name);
    let mode = path.metadata()?.permissions().mode();
    fs::set_permissions(path, Permissions::from_mode(mode | 0o002))
}

/// Writes the new file `name` in the private `folder`, so that it is pinned as it was where it came from.
pub fn write_source(
    folder: &Path,
    name: &str,
    bytes: &[u8],
    executable: bool,
    private: bool,
) -> io::Result<()> {
    let mode = if executable { 0o755 } else { 0o644 };
    let mut file = File::create_new(make_room(folder, name)?)?;
    file.set_permissions(Permissions::from_mode(if private { mode & 0o700 } else { mode }))?;
    file.write_all(bytes)
}
