//! Checkpoints of a range's files: each container's layer, and the volumes that are not retained.
//!
//! A layer is an image in the engine. The rest lies in `checkpoints/ID/` in the range's folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::join_all;
use plumbline_admission::AdmittedPlan;
use plumbline_contracts::InstanceName;
use plumbline_node::error::{Error, Result, effect};
use plumbline_node::programs::{self, Program};
use plumbline_node::{access, blocking, files};
use plumbline_projection::Blueprint;
use plumbline_runtime::{BackendError, Checkpoints, Context, Progress, async_trait};

use super::container::Container;
use super::engine::Engine;
use super::images::{self, Loader, Tag};
use super::range::Mark;
use super::{Oci, Range, apply, settle};

const CP: Program = Program::new("cp", "coreutils");
const RECORD: &str = "checkpoint.json";

/// The stored image that each instance's layer stands on.
type Bases = BTreeMap<InstanceName, String>;

/// One checkpoint of one range.
#[derive(Clone)]
pub(super) struct Checkpoint {
    range: Range,
    id: String,
    bases: Bases,
}

impl Checkpoint {
    fn folder(&self) -> PathBuf {
        self.range.checkpoints().join(&self.id)
    }

    /// The image that `instance` stands on, and the one that holds its files.
    pub(super) fn images_of(&self, instance: &InstanceName) -> Result<(Tag, String)> {
        let base = self.bases.get(instance).ok_or_else(lost)?;
        Ok((Tag(base.clone()), images::layer_name(&self.layer_tag(instance))))
    }

    fn layer_tag(&self, instance: &InstanceName) -> String {
        format!("{}-{}", self.range.container_name(instance, 0), self.id)
    }

    fn copy_of(&self, names: [&str; 2]) -> PathBuf {
        self.folder().join(files::hash_parts(names))
    }

    /// Each volume that is saved, with its copy.
    fn volumes(&self, blueprint: &Blueprint) -> Vec<(PathBuf, PathBuf)> {
        let ephemeral = blueprint.volumes.values().filter(|it| !it.retain).map(|it| &it.address);
        ephemeral
            .map(|it| (self.range.volumes.content(it), self.copy_of(["", it.as_str()])))
            .collect()
    }

    /// Each volume that the container has because its image asks for it, with its copy.
    fn image_volumes(&self, engine: &Engine, container: &Container) -> Vec<(PathBuf, PathBuf)> {
        let name = container.instance.as_ref().map_or("", InstanceName::as_str);
        let volumes = container.image_volumes.iter();
        volumes
            .map(|it| (engine.on_the_host(&it.source), self.copy_of([name, &it.place])))
            .collect()
    }

    /// Fills the image's volumes of a container that has not been started yet.
    pub(super) async fn fill(&self, engine: &Engine, container: &Container) -> Result<()> {
        bring_back(self.image_volumes(engine, container)).await
    }

    async fn save(
        &self,
        engine: &Engine,
        containers: &[Container],
        blueprint: &Blueprint,
    ) -> Result<()> {
        for container in containers {
            if let Some(name) = &container.instance {
                self.range.node(name).mark(Mark::Paused)?;
            }
            engine.pause(container).await?;
        }
        let layers = containers.iter().filter_map(|container| {
            let tag = self.layer_tag(container.instance.as_ref()?);
            Some(async move { images::save_layer(engine, container, &tag).await.map(drop) })
        });
        join_all(layers.collect::<Vec<_>>()).await.into_iter().collect::<Result<()>>()?;
        let mut volumes = self.volumes(blueprint);
        volumes.extend(containers.iter().flat_map(|it| self.image_volumes(engine, it)));
        blocking(move || volumes.iter().try_for_each(|(volume, saved)| copy(volume, saved))).await
    }
}

fn lost() -> Error {
    Error::refused("the checkpoint's files are lost", "delete it, and take it again")
}

/// Makes `to` hold just what the folder `from` does.
fn copy(from: &Path, to: &Path) -> Result<()> {
    files::remove(to)?;
    files::create_dir(to.parent().unwrap_or(to))?;
    effect("copy a volume", || {
        programs::run(CP.command()?.args(["--archive", "--reflink=auto", "--"]).args([from, to]))
    })
    .map(drop)
}

async fn bring_back(volumes: Vec<(PathBuf, PathBuf)>) -> Result<()> {
    blocking(move || volumes.iter().try_for_each(|(volume, saved)| copy(saved, volume))).await
}

/// Lets go on the containers that a checkpoint has paused.
pub(super) async fn resume(engine: &Engine, range: &Range) -> Result<()> {
    if !range.nodes()?.iter().any(|node| node.is(Mark::Paused)) {
        return Ok(());
    }
    for container in engine.containers(Some(&range.id)).await? {
        if container.instance_in(range).is_some_and(|name| range.node(name).is(Mark::Paused)) {
            engine.resume(&container).await?;
        }
    }
    range.nodes()?.iter().try_for_each(|node| node.unmark(Mark::Paused))
}

#[async_trait]
impl Checkpoints for Oci {
    async fn save(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
        id: &str,
    ) -> Result<(), BackendError> {
        let (range, blueprint) = (self.range(context)?, plan.blueprint());
        let mut checkpoint =
            Checkpoint { range: range.clone(), id: id.to_owned(), bases: Bases::new() };
        if blueprint.is_empty() {
            return Ok(());
        }
        files::create_dir(&checkpoint.folder())?;
        if !blueprint.instances.is_empty() {
            let engine = self.host.engine().await?;
            let mut containers = engine.containers(Some(&range.id)).await?;
            containers.retain(|it| it.running && it.instance_in(&range).is_some());
            for name in blueprint.instances.keys() {
                let container = containers.iter().find(|it| it.instance.as_ref() == Some(name));
                let container = container.ok_or_else(|| access::not_running(&range.name, name))?;
                checkpoint.bases.insert(name.clone(), container.base.0.clone());
            }
            checkpoint.save(&engine, &containers, blueprint).await?;
            resume(&engine, &range).await?;
        }
        files::write_record(&checkpoint.folder().join(RECORD), &checkpoint.bases)?;
        let remark = "containers' files and volumes are saved; a reset starts their processes anew";
        context.monitor.report(Progress::Message(remark.to_owned()));
        Ok(())
    }

    async fn restore(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
        id: &str,
    ) -> Result<(), BackendError> {
        let (host, range, blueprint) = (&self.host, self.range(context)?, plan.blueprint());
        // With no container, nothing can have been written.
        if blueprint.instances.is_empty() {
            return apply::apply(host, &range, context, plan, None).await;
        }
        let bases =
            files::read_record(&range.checkpoints().join(id).join(RECORD))?.ok_or_else(lost)?;
        let checkpoint = Checkpoint { range: range.clone(), id: id.to_owned(), bases };
        let engine = host.engine().await?;
        // Nothing is lost to a reset that could not bring the checkpoint back.
        let loader = Loader::new(host, &engine);
        for name in blueprint.instances.keys() {
            let (base, layer) = checkpoint.images_of(name)?;
            loader.settings(&base).await?;
            loader.inspect(&layer).await?.ok_or_else(lost)?;
        }
        settle::wipe(Some(&engine), &range, &Arc::clone(blueprint)).await?;
        bring_back(checkpoint.volumes(blueprint)).await?;
        apply::apply(host, &range, context, plan, Some(&checkpoint)).await
    }

    async fn keep_only(&self, context: &Context, ids: &[&str]) -> Result<(), BackendError> {
        let range = self.range(context)?;
        let mut doomed = range.checkpoint_ids()?;
        doomed.retain(|id| !ids.contains(&id.as_str()));
        if doomed.is_empty() {
            return Ok(());
        }
        // The layers go first, since only a folder says that there may be any.
        if let Some(engine) = self.host.engine_holding(&range).await? {
            let containers = engine.containers(Some(&range.id)).await?;
            let kept: Vec<_> = ids.iter().map(ToString::to_string).collect();
            images::remove_layers(&engine, &range.id, &Vec::from_iter(&containers), &kept).await?;
        }
        let remove =
            move || doomed.iter().try_for_each(|id| files::remove(&range.checkpoints().join(id)));
        Ok(blocking(remove).await?)
    }
}
