//! Writes a range's folders, and reads them back.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use plumbline_admission::AdmittedPlan;
use plumbline_contracts::observed::{FileFacts, FileKind};
use plumbline_contracts::{Digest, GuestPath};
use plumbline_projection::{Blueprint, Body, Placement};

/// Makes every node's folder anew, which is safe to repeat.
pub(crate) fn write(range: &Path, plan: &AdmittedPlan, blobs: &Path) -> io::Result<()> {
    sweep(range, &Blueprint::default())?;
    for instance in plan.blueprint().instances.values() {
        let node = range.join(instance.name.as_str());
        fs::create_dir_all(&node)?;
        for placement in &instance.node.placements {
            let Placement::File(file) = placement else { return Err(unsupported()) };
            let bytes = match &file.body {
                Body::Text(text) => text.as_bytes().to_vec(),
                Body::Secret(id) => plan.secrets()[id].expose().into(),
                Body::Blob(digest) => fs::read(blobs.join(digest.hex()))?,
                Body::Directory => return Err(unsupported()),
            };
            // A `GuestPath` holds no `..`, so this stays inside the node.
            let path = node.join(&file.path.as_str()[1..]);
            fs::create_dir_all(path.parent().unwrap_or(&node))?;
            fs::write(&path, bytes)?;
            fs::set_permissions(&path, Permissions::from_mode(file.mode))?;
        }
    }
    Ok(())
}

fn unsupported() -> io::Error {
    io::Error::other("this backend places nothing but files")
}

/// Removes the nodes that `kept` lacks, and with the last of them the range's folder.
pub(crate) fn sweep(range: &Path, kept: &Blueprint) -> io::Result<()> {
    for node in list(range)? {
        if !kept.instances.keys().any(|name| node.ends_with(name.as_str())) {
            fs::remove_dir_all(node)?;
        }
    }
    if kept.is_empty() && range.exists() { fs::remove_dir(range) } else { Ok(()) }
}

/// Every file in a node. Whoever runs the backend counts as the node's root.
pub(crate) fn read(node: &Path) -> io::Result<BTreeMap<GuestPath, Option<FileFacts>>> {
    let (mut found, mut waiting) = (BTreeMap::new(), list(node)?);
    while let Some(path) = waiting.pop() {
        let metadata = path.symlink_metadata()?;
        if metadata.is_dir() {
            waiting.extend(list(&path)?);
            continue;
        }
        let mut facts = FileFacts::default();
        if metadata.is_file() {
            facts.kind = FileKind::File(Digest::of(fs::read(&path)?));
        }
        (facts.mode, facts.owner) = (metadata.permissions().mode() & 0o7777, "root".to_owned());
        let inside = Path::new("/").join(path.strip_prefix(node).map_err(io::Error::other)?);
        let inside = GuestPath::new(inside.to_string_lossy()).map_err(io::Error::other)?;
        found.insert(inside, Some(facts));
    }
    Ok(found)
}

pub(crate) fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}
