//! Packs a folder as a layer, or as a container image of one layer. Nothing may change the folder meanwhile.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{lgetxattr, llistxattr, major, minor};
use serde_json::json;
use tar::{Builder, EntryType, Header, HeaderMode};
use walkdir::WalkDir;

use super::unpack::{Budget, KEPT_ATTRIBUTES};
use super::{ImageSettings, fetch};
use crate::error::{Context, Result};
use crate::files;

/// The most that Linux holds in one extended attribute, or in the list of a file's.
const ATTRIBUTE_BYTES: usize = 64 << 10;

/// Writes the layer that holds `folder` at the path `place` to a file with no name in `scratch`.
pub fn pack_folder(
    folder: &Path,
    place: &Path,
    scratch: &Path,
    budget: &mut Budget,
) -> Result<File> {
    // A layer holds a sparse file's holes as zeros.
    for entry in WalkDir::new(folder) {
        let found = entry.and_then(|it| it.metadata()).doing("look through the machine's files")?;
        budget.spend(found.len()).doing("copy the machine's files")?;
    }
    let mut layer = tempfile::tempfile_in(scratch).at("write in", scratch)?;
    write_layer(folder, place, &layer)?;
    layer.rewind().at("read in", scratch)?;
    Ok(layer)
}

/// Writes an image of the files in `root` to `archive`, as `docker save` would. `root` is removed on the way.
pub fn pack_image(root: &Path, settings: &ImageSettings, archive: &Path) -> Result<()> {
    let draft = archive.with_extension("draft");
    write_layer(root, Path::new("/"), &File::create(&draft).at("create", &draft)?)?;
    files::remove(root)?;
    let layer = archive.with_extension("layer");
    let digest = fetch::fetch(&draft.to_string_lossy(), false, &layer, &|_| {})?;
    files::remove(&draft)?;
    let configuration = json!({
        "architecture": "amd64",
        "os": "linux",
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [], "Layers": ["layer.tar"]}]);
    let write = || -> io::Result<()> {
        let mut members = Builder::new(BufWriter::new(File::create(archive)?));
        for (name, document) in [("manifest.json", manifest), ("config.json", configuration)] {
            let text = document.to_string();
            members.append_data(&mut plain_header(text.len() as u64), name, text.as_bytes())?;
        }
        let mut header = plain_header(layer.metadata()?.len());
        members.append_data(&mut header, "layer.tar", File::open(&layer)?)?;
        members.into_inner()?.flush()
    };
    write().at("write", archive)?;
    files::remove(&layer)
}

fn plain_header(bytes: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_mode(0o644);
    header.set_size(bytes);
    header
}

fn write_layer(folder: &Path, place: &Path, target: &File) -> Result<()> {
    let mut layer = Layer { archive: Builder::new(BufWriter::new(target)), names: HashMap::new() };
    let top = place.strip_prefix("/").unwrap_or(place);
    for entry in WalkDir::new(folder).sort_by_file_name() {
        let entry = entry.doing("look through the machine's files")?;
        let name = top.join(entry.path().strip_prefix(folder).unwrap_or(entry.path()));
        let found = entry.metadata().at("inspect", entry.path())?;
        if !name.as_os_str().is_empty() && !found.file_type().is_socket() {
            layer.add(entry.path(), name, &found).at("pack", entry.path())?;
        }
    }
    layer.archive.into_inner().and_then(|mut file| file.flush()).doing("write a layer")
}

struct Layer<W: Write> {
    archive: Builder<W>,
    /// The first name of each file that has several.
    names: HashMap<(u64, u64), PathBuf>,
}

impl<W: Write> Layer<W> {
    fn add(&mut self, path: &Path, name: PathBuf, found: &Metadata) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_metadata_in_mode(found, HeaderMode::Complete);
        header.set_mode(found.mode() & 0o7777);
        if found.is_symlink() {
            return self.archive.append_link(&mut header, name, path.read_link()?);
        }
        if found.is_file() && found.nlink() > 1 {
            let first = self.names.entry((found.dev(), found.ino())).or_insert(name.clone());
            if *first != name {
                header.set_entry_type(EntryType::Link);
                header.set_size(0);
                return self.archive.append_link(&mut header, name, first);
            }
        }
        let attributes = attributes(path)?;
        let records = attributes.iter().map(|(key, value)| (key.as_str(), value.as_slice()));
        self.archive.append_pax_extensions(records)?;
        if found.is_file() {
            return self.archive.append_data(&mut header, name, File::open(path)?);
        }
        header.set_device_major(major(found.rdev()))?;
        header.set_device_minor(minor(found.rdev()))?;
        self.archive.append_data(&mut header, name, io::empty())
    }
}

/// The extended attributes that belong to the file, as records of an archive.
fn attributes(path: &Path) -> io::Result<Vec<(String, Vec<u8>)>> {
    // With no room given, it only says how much is needed.
    if llistxattr(path, &mut [0_u8; 0]).unwrap_or(0) == 0 {
        return Ok(Vec::new());
    }
    let mut names = vec![0; ATTRIBUTE_BYTES];
    let length = llistxattr(path, &mut names[..])?;
    let mut records = Vec::new();
    for name in String::from_utf8_lossy(&names[..length]).split('\0') {
        if KEPT_ATTRIBUTES.iter().any(|kind| name.starts_with(kind)) {
            let mut value = vec![0; ATTRIBUTE_BYTES];
            let length = lgetxattr(path, name, &mut value[..])?;
            value.truncate(length);
            records.push((format!("SCHILY.xattr.{name}"), value));
        }
    }
    Ok(records)
}
