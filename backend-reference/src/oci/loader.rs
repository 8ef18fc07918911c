//! The engine's copies of images: loaded from the store when first needed, and tagged with their digests.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use bollard::models::{ContainerConfig, ImageConfig, ImageInspect};
use bollard::query_parameters::{
    CommitContainerOptions, CreateImageOptions, ImportImageOptions, ListImagesOptions,
    RemoveImageOptions, TagImageOptions,
};
use bollard::{body_full, body_try_stream};
use futures_util::{Stream, TryStreamExt, stream};
use plumbline_contracts::{Digest, Fix};
use plumbline_node::files::{self, Lock};
use plumbline_node::images::{ArchiveFormat, ImageSettings, open_archive};
use plumbline_node::programs::{self, busybox_path, read_busybox};
use plumbline_node::{Context, Error, Result, blocking};
use plumbline_projection::Boot;
use plumbline_runtime::fault::around_async;
use tokio::sync::{Mutex, OnceCell};
use walkdir::WalkDir;

use super::config::OciConfig;
use super::container::Container;
use super::engine::{Engine, GONE, IN_USE, failed, unless};
use super::ids::IdBlock;
use super::images::{ContainerImages, STORED, Tag, appliance_archive};

const LAYERS: &str = "localhost/plumbline-layer";
const APPLIANCE: &str = "busybox-";
const LOAD_OCI_ARCHIVE: &str =
    "load the OCI archive (Docker's classic image store takes only what `docker save` writes)";

/// An engine's images during one call. It asks about each only once.
pub(super) struct Loader {
    engine: Engine,
    pub(super) store: ContainerImages,
    config: Arc<OciConfig>,
    /// The folder that is locked while an image is loaded.
    lock: PathBuf,
    known: Mutex<BTreeMap<String, ImageInspect>>,
    busybox: OnceCell<(Tag, Vec<u8>)>,
    loading: Mutex<()>,
}

impl Loader {
    pub(super) fn new(
        engine: &Engine,
        store: &ContainerImages,
        config: &Arc<OciConfig>,
        lock: &Path,
    ) -> Self {
        Self {
            engine: engine.clone(),
            store: store.clone(),
            config: Arc::clone(config),
            lock: lock.to_owned(),
            known: Mutex::default(),
            busybox: OnceCell::new(),
            loading: Mutex::default(),
        }
    }

    pub(super) async fn inspect(&self, name: &str) -> Result<Option<ImageInspect>> {
        let mut known = self.known.lock().await;
        if !known.contains_key(name) {
            let answer = self.engine.with_images(self.engine.api.inspect_image(name)).await?;
            let image = unless(&[GONE], answer).map_err(failed("inspect an image"))?;
            known.extend(image.map(|it| (name.to_owned(), it)));
        }
        Ok(known.get(name).cloned())
    }

    /// How an image that the engine has is to be run. Its archive is asked first, since podman leaves the health
    /// check out.
    pub(super) async fn settings(&self, tag: &Tag) -> Result<ImageSettings> {
        let loaded = self.require(tag).await?;
        let store = self.store.files.clone();
        let sha256 = tag.0.clone();
        if let Some(stored) = blocking(move || store.settings(&sha256)).await? {
            return Ok(stored);
        }
        let converted = serde_json::to_value(loaded).and_then(serde_json::from_value);
        converted.doing("read the image's settings")
    }

    /// Fails unless the engine has the image, and can run it.
    pub(super) async fn require(&self, tag: &Tag) -> Result<ImageConfig> {
        let image = self.inspect(&tag.reference()).await?.ok_or_else(|| {
            let problem = format!("the engine has lost the image {}", tag.reference());
            Error::refused(problem, "replace the machine, which makes it anew")
                .fixed_by(Fix::Replace)
        })?;
        match (image.os.as_deref(), image.architecture.as_deref()) {
            (Some("linux"), Some("amd64")) => Ok(image.config.unwrap_or_default()),
            (os, architecture) => Err(Error::refused(
                format!("its image is for {}/{}", os.unwrap_or("?"), architecture.unwrap_or("?")),
                "add one for linux/amd64",
            )),
        }
    }

    /// Makes sure that the engine has what `boot` names.
    pub(super) async fn load(&self, boot: &Boot) -> Result<Tag> {
        let tag = match boot {
            Boot::Appliance => self.busybox().await?.0.clone(),
            Boot::Image { digest, .. } => Tag(digest.hex().to_owned()),
        };
        let _loading = self.loading.lock().await;
        if self.inspect(&tag.reference()).await?.is_none() {
            // Two imports of one root file system would make two images.
            let folder = self.lock.clone();
            let _lock = blocking(move || Lock::folder(&folder)).await?;
            if self.inspect(&tag.reference()).await?.is_none() {
                let load = around_async("load an image", self.send(boot, &tag));
                self.engine.with_images(load).await??;
                self.remove_superseded().await?;
            }
        }
        self.require(&tag).await.map(|_| tag)
    }

    /// Removes the embedded podman's copies of images that have left the store and that no range uses.
    async fn remove_superseded(&self) -> Result<()> {
        if !self.engine.is_embedded() {
            return Ok(());
        }
        let prefix = format!("{STORED}:");
        for name in listed(&self.engine).await?.into_iter().flat_map(|(_, names)| names) {
            let tag = name.strip_prefix(&prefix).map(|tag| Tag(tag.to_owned()));
            let Some(digest) = tag.and_then(|tag| tag.digest()) else { continue };
            let is_stored = self.store.files.archive(digest.hex())?.is_some();
            if !is_stored && self.store.ranges_using(digest.hex())?.is_empty() {
                let remove = self.engine.api.remove_image(&name, None::<RemoveImageOptions>, None);
                let removed = self.engine.with_images(remove).await?;
                unless(&[GONE, IN_USE], removed).map_err(failed("remove a superseded image"))?;
            }
        }
        Ok(())
    }

    async fn busybox(&self) -> Result<&(Tag, Vec<u8>)> {
        let read = || async {
            let bytes = read_busybox(self.config.busybox.as_deref())?;
            Ok((Tag(format!("{APPLIANCE}{}", &Digest::of(&bytes).hex()[..16])), bytes))
        };
        self.busybox.get_or_try_init(read).await
    }

    async fn send(&self, boot: &Boot, tag: &Tag) -> Result<()> {
        let api = &self.engine.api;
        let (body, format) = match boot {
            Boot::Appliance => {
                let busybox = busybox_path(self.config.busybox.as_deref())?;
                let applets = programs::run(Command::new(busybox).arg0("busybox").arg("--list"))?;
                let root =
                    appliance_archive(&self.busybox().await?.1, &String::from_utf8_lossy(&applets));
                let root = root.doing("pack the appliance")?;
                (body_full(root.into()), ArchiveFormat::Rootfs)
            }
            Boot::Image { name, digest } => {
                let archive = self.store.files.archive(&tag.0)?;
                let (path, format) = archive.ok_or_else(|| Error::image_lost(name, digest))?;
                (body_try_stream(unpacked(path).map_ok(Into::into)), format)
            }
        };
        if format == ArchiveFormat::Rootfs {
            let options = CreateImageOptions {
                from_src: Some("-".to_owned()),
                repo: Some(tag.reference()),
                ..Default::default()
            };
            let answers = api.create_image(Some(options), Some(body), None).try_collect::<Vec<_>>();
            return answers.await.map(drop).map_err(failed("import the image"));
        }
        let options = ImportImageOptions { quiet: true, ..Default::default() };
        let answers = api.import_image(options, body, None).try_collect::<Vec<_>>().await;
        let action = match format {
            ArchiveFormat::Oci if self.config.socket.is_some() => LOAD_OCI_ARCHIVE,
            _ => "load the image",
        };
        let said: String =
            answers.map_err(failed(action))?.into_iter().filter_map(|it| it.stream).collect();
        // An archive may give its one image several names.
        let mut ids = Vec::new();
        for name in loaded_names(&said) {
            ids.extend(api.inspect_image(name).await.map_err(failed("inspect the image"))?.id);
        }
        ids.dedup();
        let [id] = &ids[..] else {
            let problem = format!("the archive holds {} images", ids.len());
            return Err(Error::refused(problem, "save one image to each archive"));
        };
        let options = TagImageOptions { repo: Some(STORED.to_owned()), tag: Some(tag.0.clone()) };
        api.tag_image(id, Some(options)).await.map_err(failed("name the image"))
    }
}

/// The names or ids in what an engine says after a load.
fn loaded_names(said: &str) -> impl Iterator<Item = &str> {
    let lists = said.lines().filter_map(|line| line.strip_prefix("Loaded image")?.split_once(": "));
    lists.flat_map(|(_, names)| names.split(',')).map(str::trim)
}

/// The tar archive in the file at `path`. podman 4 cannot load one of Docker's that is compressed.
fn unpacked(path: PathBuf) -> impl Stream<Item = io::Result<Vec<u8>>> {
    stream::try_unfold(None, move |archive| {
        let path = path.clone();
        blocking(move || {
            let mut archive = archive.map_or_else(|| open_archive(&path), Ok)?;
            let mut chunk = Vec::new();
            archive.by_ref().take(1 << 20).read_to_end(&mut chunk)?;
            Ok(if chunk.is_empty() { None } else { Some((chunk, Some(archive))) })
        })
    })
}

/// Refuses a layer that an engine's archive would not hold as it is, or that would not fit once its holes are filled.
fn require_savable(layer: &Path) -> Result<()> {
    let mut bytes = 0_u64;
    for entry in WalkDir::new(layer) {
        let entry = entry.doing("look through the container's files")?;
        if entry.file_name().as_encoded_bytes().starts_with(b".wh.") {
            let path = Path::new("/").join(entry.path().strip_prefix(layer).unwrap_or(layer));
            let problem = format!("the engine would take the name {path:?} for a deletion");
            return Err(Error::refused(problem, "rename or remove that file"));
        }
        bytes = bytes.saturating_add(entry.metadata().at("inspect", entry.path())?.len());
    }
    // The engine writes an archive, and then unpacks it.
    let needed = (bytes >> 20) * 2;
    let free = files::free_mib(layer)?;
    if needed <= free {
        return Ok(());
    }
    let problem = format!(
        "the engine needs {needed} MiB to save its files, sparse ones in full, and has {free} MiB"
    );
    Err(Error::refused(problem, "make room, or remove large files from the container"))
}

/// The name of the image that [`save_layer`] makes under `tag`.
pub(super) fn layer_name(tag: &str) -> String {
    format!("{LAYERS}:{tag}")
}

/// Saves the files of a stopped or paused container as an image, and returns its name.
pub(super) async fn save_layer(engine: &Engine, old: &Container, tag: &str) -> Result<String> {
    if let Some(layer) = old.upper.as_deref().map(|upper| engine.through(upper)) {
        blocking(move || require_savable(&layer)).await?;
    }
    let options = CommitContainerOptions {
        container: Some(old.name.clone()),
        repo: Some(LAYERS.to_owned()),
        tag: Some(tag.to_owned()),
        pause: false,
        ..Default::default()
    };
    let name = around_async("save a container's files", async {
        let commit = engine.api.commit_container(options, ContainerConfig::default());
        let saved = engine.with_images(commit).await?;
        saved.map(|_| layer_name(tag)).map_err(failed("save the container's files"))
    })
    .await?;
    // Where the kernel maps an image's owners as it mounts it, podman saves the ids that the files have on the host.
    let image = engine.with_images(engine.api.inspect_image(&name)).await?;
    let image = image.map_err(failed("inspect the saved files"))?;
    let layer = image.graph_driver.and_then(|mut driver| driver.data.remove("UpperDir"));
    if let Some(layer) = layer
        && old.ids != IdBlock::HOSTS_OWN
    {
        let layer = engine.through(Path::new(&layer));
        blocking(move || IdBlock::HOSTS_OWN.adopt_contents(&layer)).await?;
    }
    Ok(name)
}

/// Gives the layer that was saved under the tag `old` a second tag. The engine keeps it until both are removed.
pub(super) async fn tag_layer(engine: &Engine, old: &str, new: &str) -> Result<()> {
    let options = TagImageOptions { repo: Some(LAYERS.to_owned()), tag: Some(new.to_owned()) };
    let tagged = engine.with_images(engine.api.tag_image(&layer_name(old), Some(options))).await?;
    let tagged = unless(&[GONE], tagged).map_err(failed("name a saved layer"))?;
    tagged.ok_or_else(Error::checkpoint_lost)
}

/// Each image's id and tags, the newest first.
async fn listed(engine: &Engine) -> Result<Vec<(String, Vec<String>)>> {
    let images = engine.with_images(engine.api.list_images(None::<ListImagesOptions>)).await?;
    let mut images = images.map_err(failed("list the images"))?;
    images.sort_by_key(|image| std::cmp::Reverse(image.created));
    Ok(images.into_iter().map(|image| (image.id, image.repo_tags)).collect())
}

/// Removes the layers that were saved for the range with this id, but for those of the `kept` containers
/// and of the `checkpoints` with these ids.
pub(super) async fn remove_layers(
    engine: &Engine,
    range: &str,
    kept: &[Container],
    checkpoints: &[String],
) -> Result<()> {
    let prefix = format!("{LAYERS}:plumbline-{range}-");
    for (id, tags) in listed(engine).await? {
        let unused = kept.iter().all(|container| container.image != id);
        let is_saved = |tag: &String| checkpoints.iter().any(|id| tag.ends_with(id));
        for tag in
            tags.into_iter().filter(|tag| unused && tag.starts_with(&prefix) && !is_saved(tag))
        {
            around_async("remove a saved layer", async {
                let remove = engine.api.remove_image(&tag, None::<RemoveImageOptions>, None);
                let removed = engine.with_images(remove).await?;
                // One that a later layer stands on goes with that.
                unless(&[GONE, IN_USE], removed).map_err(failed("remove a saved layer"))
            })
            .await?;
        }
    }
    Ok(())
}

/// Whether the engine holds nothing but one appliance and images that are still in the store.
pub(super) async fn holds_only_a_cache(engine: &Engine, store: &ContainerImages) -> Result<bool> {
    let stored: Vec<_> = store.list()?.into_iter().map(|it| Tag(it.sha256).reference()).collect();
    let mut others = listed(engine).await?;
    others.retain(|(_, tags)| !tags.iter().any(|tag| stored.contains(tag)));
    let appliance = Tag(APPLIANCE.to_owned()).reference();
    let volumes =
        engine.api.list_volumes(None::<bollard::query_parameters::ListVolumesOptions>).await;
    Ok(others.len() <= 1
        && others.iter().all(|(_, tags)| tags.iter().any(|tag| tag.starts_with(&appliance)))
        && volumes.map_err(failed("list the volumes"))?.volumes.unwrap_or_default().is_empty()
        && engine.containers(None).await?.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_podman_and_docker_say_after_a_load() {
        let names = |said| loaded_names(said).collect::<Vec<_>>();
        assert_eq!(
            names("Loaded image: localhost/a:1,localhost/b:2"),
            ["localhost/a:1", "localhost/b:2"]
        );
        assert_eq!(names("Loaded image: a:1\nLoaded image ID: sha256:ab\n"), ["a:1", "sha256:ab"]);
        assert!(names("no space left\n").is_empty());
    }
}
