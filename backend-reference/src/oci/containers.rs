//! Makes and starts a range's containers.

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::time::Duration;

use plumbline_node::error::{Error, Result, effect};
use plumbline_node::{Checkpoint, MachineFolder, blocking, files};
use plumbline_projection::Instance;
use plumbline_runtime::Monitor;

use super::config::OciConfig;
use super::container::{self, Container};
use super::engine::Engine;
use super::ids::IdBlock;
use super::loader::{self, Loader};
use super::range::{Mark, Range};
use super::spec::{Origin, spec};
use super::tag::Tag;
use super::{checkpoints, links};

const LOG_LINES: usize = 20;

/// Where a new container's files come from.
#[derive(Clone, Copy)]
pub(super) enum Files<'a> {
    /// Its image.
    Fresh,
    /// A stopped container, which is left as it is.
    Inherited(&'a Container),
    /// The layer that a checkpoint has saved on top of this stored image.
    Saved(&'a Checkpoint, &'a Tag),
}

/// A range's containers during one call.
pub struct Containers {
    pub(super) config: Arc<OciConfig>,
    pub(super) boot_deadline: Duration,
    pub(super) range: Range,
    pub(super) engine: Engine,
    pub(super) loader: Loader,
    pub(super) monitor: Monitor,
}

impl Containers {
    pub(super) async fn has_its_nics(&self, container: &Container, instance: &Instance) -> bool {
        let planned: BTreeSet<_> = instance.nics.iter().map(|nic| nic.mac).collect();
        let namespace = self.engine.network_namespace(container.pid);
        blocking(move || links::macs(&namespace)).await.is_ok_and(|macs| macs == planned)
    }

    /// Makes a container for `instance`.
    pub(super) async fn create(
        &self,
        instance: &Instance,
        generation: u64,
        ids: IdBlock,
        files: Files<'_>,
    ) -> Result<Container> {
        let name = container::name(&self.range.id, &instance.name, generation);
        let (base, image, volumes) = match files {
            Files::Fresh => {
                let base = self.loader.load(&instance.node.boot).await?;
                (base.clone(), base.reference(), &[][..])
            }
            Files::Inherited(old) => {
                self.range.machine(&instance.name).mark(Mark::SetAside)?;
                let saved = loader::save_layer(&self.engine, old, &name).await?;
                (old.base.clone(), saved, &old.image_volumes[..])
            }
            Files::Saved(checkpoint, base) => {
                let tag = checkpoints::layer_tag(&self.range, checkpoint, &instance.name);
                (base.clone(), loader::layer_name(&tag), &[][..])
            }
        };
        let settings = self.loader.settings(&base).await?;
        let origin = Origin { base: &base, settings, image, volumes, ids };
        let spec = spec(&self.config, &self.engine, &self.range, instance, generation, origin)?;
        self.engine.create(&name, spec).await?;
        let Some(made) = self.engine.inspect(&name).await? else {
            return Err(Error::no_boot("its container has gone", self.log_tail(&name).await));
        };
        if let Files::Saved(checkpoint, _) = files {
            checkpoints::restore(checkpoints::image_volumes(&self.engine, &made, checkpoint))
                .await?;
        }
        Ok(made)
    }

    /// Starts a container and plugs it in. Its agent does nothing until it is first called.
    pub(super) async fn start_and_plug_in(
        &self,
        container: &Container,
        instance: &Instance,
    ) -> Result<()> {
        let name = &container.name;
        let ids = container.ids;
        let mut folders = vec![self.range.machine(&instance.name).sockets()];
        folders.extend(instance.node.mounts().map(|it| self.range.volumes.content(&it.volume)));
        folders
            .extend(container.image_volumes.iter().map(|it| self.engine.on_the_host(&it.source)));
        blocking(move || folders.iter().try_for_each(|folder| ids.adopt(folder))).await?;
        self.engine.start(name).await?;
        let Some(started) = self.engine.inspect(name).await?.filter(Container::is_running) else {
            return Err(Error::no_boot("its container stopped", self.log_tail(name).await));
        };
        let process = self.engine.process(started.pid);
        ids.require_of(&process)?;
        // The pipes to its log belong to the host's root, and an image's programs open them as /dev/stdout.
        for stream in ["fd/1", "fd/2"].map(|it| process.join(it)) {
            if stream.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
                files::set_mode(&stream, 0o622)?;
            }
        }
        let fabric = self.range.fabric();
        let namespace = self.engine.network_namespace(started.pid);
        let nics = instance.nics.clone();
        let plug_in = move || links::plug_in(&fabric, &namespace, started.pid, &nics);
        blocking(move || effect("plug a container in", plug_in)).await
    }

    /// Waits until the container's agent answers. A failure shows the end of its log.
    pub(super) async fn until_answering(
        &self,
        container: &Container,
        instance: &Instance,
    ) -> Result<()> {
        let name = &container.name;
        let agent = self.range.machine(&instance.name).agent();
        let stopped = async {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                if !self.engine.inspect(name).await?.is_some_and(|it| it.is_running()) {
                    return Ok::<_, Error>(());
                }
            }
        };
        tokio::select! {
            answer = agent.wait_ready(self.boot_deadline) => match answer {
                Ok(_) => Ok(()),
                Err(error) => Err(Error::no_answer(error, self.log_tail(name).await)),
            },
            stopped = stopped => {
                stopped?;
                Err(Error::no_boot("its container stopped", self.log_tail(name).await))
            }
        }
    }

    async fn log_tail(&self, name: &str) -> String {
        let log = self.engine.logs(name, LOG_LINES).await.unwrap_or_default();
        files::last_lines(&log, LOG_LINES)
    }
}
