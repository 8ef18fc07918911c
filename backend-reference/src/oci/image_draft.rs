//! An image of a container. Its files are unpacked on the host, changed there, and packed as one layer, so that
//! nothing that was deleted stays in a lower one.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use futures_util::TryStreamExt;
use plumbline_guest::Agent;
use plumbline_node::images::unpack::{self, Budget};
use plumbline_node::images::{ScratchFolder, pack_folder, pack_image};
use plumbline_node::{Context, ImageDraft, Machine, Result, blocking, files, programs};
use plumbline_runtime::{NewImage, async_trait};

use super::container::Container;
use super::containers::Containers;
use super::engine::{Engine, failed};
use super::ids::IdBlock;
use super::range::{self, Range};
use super::storage;

pub(super) struct Draft<'a> {
    pub(super) containers: &'a Containers,
    pub(super) container: &'a Container,
    pub(super) image: &'a NewImage,
    pub(super) work: ScratchFolder,
}

impl Draft<'_> {
    fn root(&self) -> PathBuf {
        self.work.path().join("root")
    }

    /// The container's files, without what is mounted in it, in a file with no name.
    async fn export(&self, mut budget: Budget) -> Result<File> {
        let work = self.work.path();
        let mut file = tempfile::tempfile_in(work).at("write in", work)?;
        let mut chunks = self.containers.engine.api.export_container(&self.container.name);
        while let Some(chunk) = chunks.try_next().await.map_err(failed("export the container"))? {
            budget.spend(chunk.len() as u64).doing("copy the machine's files")?;
            file = blocking(move || file.write_all(&chunk).map(|()| file))
                .await
                .at("write in", work)?;
        }
        file.rewind().at("read in", work)?;
        Ok(file)
    }
}

/// A layer for each volume that the container has because its image asks for it. Its disk is mounted on the way.
fn image_volumes(
    engine: &Engine,
    range: &Range,
    container: &Container,
    work: &Path,
    budget: &mut Budget,
) -> Result<Vec<File>> {
    let folders = storage::attach(engine, storage::disk_of(range, container), container)?;
    let volumes = container.image_volumes.iter().rev().zip(folders.iter().rev());
    volumes
        .map(|(volume, folder)| pack_folder(folder, Path::new(&volume.place), work, budget))
        .collect()
}

#[async_trait]
impl ImageDraft for Draft<'_> {
    async fn copy(&self) -> Result<()> {
        let container = self.container.clone();
        let work = self.work.path().to_owned();
        let pack = move |engine: &_, range: &_| {
            let mut budget = Budget::new(files::free_mib(&work)? / 2);
            Ok((image_volumes(engine, range, &container, &work, &mut budget)?, budget))
        };
        let (volumes, budget) = self.containers.blocking(pack).await?;
        let exported = self.export(budget).await?;
        if let Some(disk) = storage::disk_of(&self.containers.range, self.container)
            && !self.container.is_up()
        {
            self.containers.blocking(move |engine, _| disk.unmount(engine)).await?;
        }
        let root = self.root();
        blocking(move || {
            files::create_dir(&root)?;
            let mut budget = Budget::new(files::free_mib(&root)? / 2);
            let mut layers = [exported].into_iter().chain(volumes);
            unpack::within(&root, || {
                layers.try_for_each(|mut it| unpack::apply(&mut it, &mut budget))
            })
        })
        .await
    }

    async fn generalize(&self, secrets: &[String]) -> Result<()> {
        let root = self.root();
        let agent = range::programs(&self.containers.range).join("agent");
        let mut command = Agent::generalize_folder(&agent, &root, secrets);
        blocking(move || {
            IdBlock::HOSTS_OWN.adopt_contents(&root)?;
            programs::run(&mut command).map(drop)
        })
        .await
    }

    async fn publish(&self, origin: String) -> Result<String> {
        let loader = &self.containers.loader;
        let settings = loader.settings(&self.container.base).await?;
        let store = loader.store.clone();
        let image = self.image.clone();
        let root = self.root();
        blocking(move || {
            let archive = root.with_file_name("image.tar");
            pack_image(&root, &settings, &archive)?;
            Ok(store.add_saved(&image, &archive, origin)?.sha256)
        })
        .await
    }
}
