//! Finds an image's configuration and its layers in its archive.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::ImageSettings;
use crate::error::{Context, Error, Result};

/// The most that a manifest or a configuration may hold.
const MOST_JSON_BYTES: u64 = 8 << 20;
/// How many indexes may lead to a manifest.
const MOST_INDEXES: usize = 4;

/// An open archive of one image for linux/amd64.
#[derive(Debug)]
pub struct ImageArchive {
    /// How the image is to be run.
    pub settings: ImageSettings,
    file: File,
    layers: Vec<Extent>,
}

#[derive(Clone, Copy, Debug)]
struct Extent {
    start: u64,
    length: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerManifest {
    config: PathBuf,
    layers: Vec<PathBuf>,
}

/// An index has `manifests`, and a manifest the other two.
#[derive(Deserialize)]
struct OciDocument {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<ImageSettings>,
}

impl Platform {
    fn is_ours(&self) -> bool {
        self.os == "linux" && self.architecture == "amd64"
    }
}

impl Descriptor {
    fn path(&self) -> PathBuf {
        Path::new("blobs").join(self.digest.replace(':', "/"))
    }
}

impl ImageArchive {
    /// Opens the archive at `path`. One that is compressed is unpacked to a file with no name in `scratch`.
    pub fn open(path: &Path, format: ArchiveFormat, scratch: &Path) -> Result<Self> {
        if format == ArchiveFormat::Rootfs {
            let file = File::open(path).at("open", path)?;
            let length = file.metadata().at("inspect", path)?.len();
            let layers = vec![Extent { start: 0, length }];
            return Ok(Self { settings: ImageSettings::default(), file, layers });
        }
        let members = seekable(path, scratch).and_then(Members::of).at("read", path)?;
        let DockerManifest { config, layers } = match format {
            ArchiveFormat::Docker => only(members.json(Path::new("manifest.json"))?)?,
            _ => members.oci_manifest()?,
        };
        let Configuration { platform, config } = members.json(&config)?;
        if !platform.is_ours() {
            let problem = format!("its image is for {}/{}", platform.os, platform.architecture);
            return Err(Error::refused(problem, "add one for linux/amd64"));
        }
        let layers = layers.iter().map(|layer| members.find(layer)).collect::<Result<_>>()?;
        Ok(Self { settings: config.unwrap_or_default(), file: members.file, layers })
    }

    /// Has `unpack` read each layer as it is stored, the lowest first.
    pub fn each_layer(&self, mut unpack: impl FnMut(&mut dyn Read) -> Result<()>) -> Result<()> {
        for layer in &self.layers {
            unpack(&mut layer.reader(&self.file).doing("find a layer of the image")?)?;
        }
        Ok(())
    }
}

impl Extent {
    fn reader(self, mut file: &File) -> io::Result<impl Read> {
        file.seek(SeekFrom::Start(self.start))?;
        Ok(file.take(self.length))
    }
}

fn seekable(path: &Path, scratch: &Path) -> io::Result<File> {
    let (_, compression) = niffler::sniff(Box::new(File::open(path)?)).map_err(io::Error::other)?;
    if compression == niffler::Format::No {
        return File::open(path);
    }
    let mut plain = tempfile::tempfile_in(scratch)?;
    io::copy(&mut open_archive(path)?, &mut plain)?;
    plain.rewind()?;
    Ok(plain)
}

/// Where each file lies in a tar archive.
struct Members {
    file: File,
    extents: BTreeMap<PathBuf, Extent>,
}

impl Members {
    fn of(file: File) -> io::Result<Self> {
        let mut extents = BTreeMap::new();
        let mut links = Vec::new();
        for entry in tar::Archive::new(&file).entries_with_seek()? {
            let entry = entry?;
            let path = cleaned(&entry.path()?);
            let extent = Extent { start: entry.raw_file_position(), length: entry.size() };
            match entry.link_name()? {
                // Docker stores a layer that an image has twice as a link.
                Some(target) if entry.header().entry_type().is_symlink() => {
                    links.push((cleaned(&path.join("..").join(target)), path));
                }
                Some(target) => links.push((cleaned(&target), path)),
                None => _ = extents.insert(path, extent),
            }
        }
        for (target, path) in links {
            extents.extend(extents.get(&target).map(|extent| (path, *extent)));
        }
        Ok(Self { file, extents })
    }

    fn find(&self, name: &Path) -> Result<Extent> {
        let found = self.extents.get(&cleaned(name)).copied();
        found.ok_or_else(|| damaged(format!("lacks {name:?}")))
    }

    fn json<T: DeserializeOwned>(&self, name: &Path) -> Result<T> {
        let mut bytes = Vec::new();
        let member = self.find(name)?.reader(&self.file).at("read", name)?;
        member.take(MOST_JSON_BYTES).read_to_end(&mut bytes).at("read", name)?;
        let parsed = serde_json::from_slice(&bytes);
        parsed.map_err(|error| damaged(format!("has an unreadable {name:?} ({error})")))
    }

    fn oci_manifest(&self) -> Result<DockerManifest> {
        let mut document: OciDocument = self.json(Path::new("index.json"))?;
        for _ in 0..MOST_INDEXES {
            let Some(mut listed) = document.manifests else { break };
            listed.retain(|it| it.platform.as_ref().is_none_or(Platform::is_ours));
            // An archive may give its one image several names.
            listed.dedup_by(|one, other| one.digest == other.digest);
            document = self.json(&only(listed)?.path())?;
        }
        let config = document.config.ok_or_else(|| damaged("has no manifest".to_owned()))?;
        let layers = document.layers.iter().flatten().map(Descriptor::path).collect();
        Ok(DockerManifest { config: config.path(), layers })
    }
}

fn only<T>(images: Vec<T>) -> Result<T> {
    let [image] = <[T; 1]>::try_from(images).map_err(|images| {
        let problem = format!("the archive holds {} images for linux/amd64", images.len());
        Error::refused(problem, "save one image to each archive")
    })?;
    Ok(image)
}

fn damaged(fault: String) -> Error {
    Error::refused(format!("the image's archive {fault}"), "save the image again, and add that")
}

/// An entry's name as a path from the archive's root, which `..` does not leave.
pub fn cleaned(name: &Path) -> PathBuf {
    let mut path = PathBuf::from("/");
    for part in name.components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => _ = path.pop(),
            _ => {}
        }
    }
    path
}

/// What a tar archive holds. It may be compressed with gzip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ArchiveFormat {
    /// An image in the OCI layout.
    Oci,
    /// An image as `docker save` writes it.
    Docker,
    /// A root file system, which has no entry point.
    Rootfs,
}

/// The tar archive in a file, whether or not that is compressed.
pub fn open_archive(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    let (reader, _) = niffler::send::from_path(path).map_err(io::Error::other)?;
    Ok(reader)
}
