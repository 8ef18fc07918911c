//! Makes and starts a range's containers.

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::time::Duration;

use plumbline_node::{Error, Machine, Result, Startup, blocking, effect, files};
use plumbline_projection::Instance;
use plumbline_runtime::{Monitor, Progress};

use super::config::OciConfig;
use super::container::{self, Container};
use super::engine::Engine;
use super::ids::IdBlock;
use super::loader::{self, Loader};
use super::range::{Mark, Range, Record};
use super::spec::{Origin, shares_a_volume, spec};
use super::{checkpoints, links};

const LOG_LINES: usize = 20;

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

    /// Makes the instance's container of the next generation. Its files are those of the checkpoint that is
    /// being restored, or else those of the stopped container `inherited`, or else its image's.
    pub(super) async fn create(
        &self,
        startup: &Startup<'_, Self>,
        inherited: Option<&Container>,
    ) -> Result<Container> {
        let instance = startup.instance;
        let ids = self.ids_for(startup).await?;
        let newest = startup.machine_of(&instance.name);
        let generation = newest.map_or(1, |it| it.generation.saturating_add(1));
        let name = container::name(&self.range.id, &instance.name, generation);
        let (base, image, volumes) = if let Some((checkpoint, base)) = startup.saved {
            let tag = checkpoints::layer_tag(&self.range, checkpoint, &instance.name);
            (base.clone(), loader::layer_name(&tag), &[][..])
        } else if let Some(old) = inherited {
            self.range.machine(&instance.name).mark(Mark::SetAside)?;
            let saved = loader::save_layer(&self.engine, old, &name).await?;
            (old.base.clone(), saved, &old.image_volumes[..])
        } else {
            let base = self.loader.load(&instance.node.boot).await?;
            (base.clone(), base.reference(), &[][..])
        };
        let settings = self.loader.settings(&base).await?;
        let origin = Origin { base: &base, settings, image, volumes, ids };
        let spec = spec(&self.config, &self.engine, &self.range, instance, generation, origin)?;
        self.fill_new_volumes(startup, &name, &spec, ids).await?;
        self.engine.create(&name, spec).await?;
        let Some(made) = self.engine.inspect(&name).await? else {
            return Err(Error::no_boot("its container has gone", self.log_tail(&name).await));
        };
        if let Some((checkpoint, _)) = startup.saved {
            checkpoints::restore(checkpoints::image_volumes(&self.engine, &made, checkpoint))
                .await?;
        }
        Ok(made)
    }

    /// The range's block of ids, unless the instance's new container cannot have it. That is then said.
    async fn ids_for(&self, startup: &Startup<'_, Self>) -> Result<IdBlock> {
        let instance = startup.instance;
        let ids = Record::ids_of(&self.range)?;
        let others = startup.plan.blueprint().instances.keys().filter(|it| **it != instance.name);
        let mut others = others.filter_map(|name| startup.machine_of(name));
        let reason = if !self.engine.maps_ids().await? {
            "only podman gives a container a user namespace of its own"
        } else if others.any(|it| it.ids != ids && shares_a_volume(it, &self.range, instance)) {
            "it shares a volume with a container that an earlier release made; a reset gives both a user namespace"
        } else {
            return Ok(ids);
        };
        let warning = format!("root in {} is the host's root: {reason}", instance.name);
        self.monitor.report(Progress::Message(warning));
        Ok(IdBlock::HOSTS_OWN)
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

    pub(super) async fn log_tail(&self, name: &str) -> String {
        let log = self.engine.logs(name, LOG_LINES).await.unwrap_or_default();
        files::last_lines(&log, LOG_LINES)
    }
}
