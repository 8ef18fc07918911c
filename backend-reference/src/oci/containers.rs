//! Makes and starts a range's containers.

use std::collections::BTreeSet;
use std::os::unix::fs::{FileTypeExt, chown};
use std::sync::Arc;
use std::time::Duration;

use plumbline_node::{
    Context, Error, Machine, MachineFolder, Result, Startup, blocking, effect, files,
};
use plumbline_projection::Instance;
use plumbline_runtime::{Monitor, Progress};
use tokio::time::{Instant, sleep};

use super::config::OciConfig;
use super::container::{self, Container};
use super::engine::Engine;
use super::first_contents::is_lost;
use super::ids::IdBlock;
use super::loader::{self, Loader};
use super::range::{Mark, Range, Record, SOCKET};
use super::spec::{Origin, has_volume, spec};
use super::{checkpoints, disk, links, storage};

const LOG_LINES: usize = 20;

/// A range's containers during one call.
pub struct Containers {
    pub(super) config: Arc<OciConfig>,
    pub(super) boot_deadline: Duration,
    /// How long one that runs already may take to answer.
    pub(super) answer_deadline: Duration,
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
        let takes_disks = self.config.disk_limit_mib != Some(0) && self.engine.takes_disks()?;
        let own_disk = storage::layer_disk(&self.range, &instance.name, generation);
        let size_mib =
            disk::size_mib(&self.config, &self.range.folder, instance.node.mounts().count())?;
        let mut volumes = &[][..];
        // Files that are on no disk come as a layer that the engine has saved.
        let (base, disk, layer) = if let Some((checkpoint, base)) = startup.saved {
            if checkpoints::has_layer(checkpoint, &instance.name) {
                let saved = checkpoints::layer(&own_disk, checkpoint, &instance.name);
                checkpoints::restore(vec![saved]).await?;
                (base.clone(), Some(generation), None)
            } else {
                let tag = checkpoints::layer_tag(&self.range, checkpoint, &instance.name);
                (base.clone(), None, Some(loader::layer_name(&tag)))
            }
        } else if let Some(old) = inherited {
            self.range.machine(&instance.name).mark(Mark::SetAside)?;
            volumes = &old.image_volumes;
            let layer = match old.disk {
                Some(_) => None,
                None => Some(loader::save_layer(&self.engine, old, &name).await?),
            };
            (old.base.clone(), old.disk, layer)
        } else if takes_disks {
            let create = blocking(move || own_disk.create(size_mib));
            let (base, created) = tokio::join!(self.loader.load(&instance.node.boot), create);
            created?;
            (base?, Some(generation), None)
        } else {
            (self.loader.load(&instance.node.boot).await?, None, None)
        };
        let image = layer.unwrap_or_else(|| base.reference());
        for volume in instance.node.mounts().map(|mount| mount.volume.clone()) {
            let is_new = is_lost(startup.plan, &volume)
                || !startup.found.iter().any(|it| has_volume(it, &self.range, &volume));
            self.blocking(move |engine, range| {
                if takes_disks && is_new {
                    storage::bound_volume(range, &volume, size_mib)?;
                }
                storage::open_volume(engine, range, &volume)
            })
            .await?;
        }
        let settings = self.loader.settings(&base).await?;
        let origin = Origin { base: &base, settings, image, volumes, ids, disk };
        let spec = spec(&self.config, &self.engine, &self.range, instance, generation, origin)?;
        let files = disk.map(|made| storage::layer_disk(&self.range, &instance.name, made));
        self.fill_new_volumes(startup, &name, &spec, ids, files).await?;
        self.engine.create(&name, spec).await?;
        let Some(made) = self.engine.inspect(&name).await? else {
            return Err(Error::no_boot("its container has gone", self.log_tail(&name).await));
        };
        if let Some((checkpoint, _)) = startup.saved
            && disk.is_none()
        {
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
        let shares_a_volume = |other: &Container| {
            instance.node.mounts().any(|mount| has_volume(other, &self.range, &mount.volume))
        };
        let reason = if !self.engine.maps_ids().await? {
            "only podman gives a container a user namespace of its own"
        } else if others.any(|it| it.ids != ids && shares_a_volume(it)) {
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
        let sockets = self.range.machine(&instance.name).sockets();
        let volumes: Vec<_> = instance.node.mounts().map(|it| it.volume.clone()).collect();
        let stopped = container.clone();
        self.blocking(move |engine, range| {
            let mut folders = storage::attach(engine, storage::disk_of(range, &stopped), &stopped)?;
            for volume in &volumes {
                folders.push(storage::open_volume(engine, range, volume)?);
            }
            folders.iter().try_for_each(|folder| ids.adopt(folder))
        })
        .await?;
        self.range.machine(&instance.name).open_sockets(ids)?;
        self.engine.start(name).await?;
        let Some(started) = self.engine.inspect(name).await?.filter(Container::is_running) else {
            return Err(Error::no_boot("its container stopped", self.log_tail(name).await));
        };
        let process = self.engine.process(started.pid);
        ids.require_of(&process)?;
        // The pipes to its log belong to the host's root, and an image's programs open them as /dev/stdout.
        for stream in ["fd/1", "fd/2"].map(|it| process.join(it)) {
            if stream.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
                chown(&stream, Some(ids.0), Some(ids.0)).at("set the owner of", &stream)?;
                files::set_mode(&stream, 0o622)?;
            }
        }
        let nics = instance.nics.clone();
        self.blocking(move |engine, range| {
            if let Some(disk) = storage::disk_of(range, &started) {
                storage::own_new_volumes(engine, &disk, &started)?;
            }
            let namespace = engine.network_namespace(started.pid);
            effect("plug a container in", || {
                links::plug_in(&range.fabric(), &namespace, started.pid, ids, &nics)
            })
        })
        .await?;
        // From now on it cannot write to the host's disk through this folder, nor remove its socket.
        let deadline = Instant::now() + self.boot_deadline;
        while !sockets.join(SOCKET).exists() && process.exists() && Instant::now() < deadline {
            sleep(Duration::from_millis(2)).await;
        }
        chown(&sockets, Some(0), Some(0)).at("set the owner of", &sockets)
    }

    /// Waits until the container's agent answers, for at most `patience`.
    pub(super) async fn until_answering(
        &self,
        instance: &Instance,
        name: &str,
        patience: Duration,
    ) -> Result<Result<(), plumbline_guest::Error>> {
        let agent = self.range.machine(&instance.name).agent();
        let stopped = async {
            loop {
                sleep(Duration::from_secs(1)).await;
                if !self.engine.inspect(name).await?.is_some_and(|it| it.is_running()) {
                    return Ok::<_, Error>(());
                }
            }
        };
        tokio::select! {
            answer = agent.wait_ready(patience) => Ok(answer.map(drop)),
            stopped = stopped => {
                stopped?;
                Err(Error::no_boot("its container stopped", self.log_tail(name).await))
            }
        }
    }

    /// Waits for the agent of a container that has just been started.
    pub(super) async fn until_booted(&self, instance: &Instance, name: &str) -> Result<()> {
        match self.until_answering(instance, name, self.boot_deadline).await? {
            Ok(()) => Ok(()),
            Err(error) => Err(Error::no_answer(error, self.log_tail(name).await)),
        }
    }

    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine, &Range) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let engine = self.engine.clone();
        let range = self.range.clone();
        blocking(move || work(&engine, &range)).await
    }

    pub(super) async fn log_tail(&self, name: &str) -> String {
        let log = self.engine.logs(name, LOG_LINES).await.unwrap_or_default();
        files::last_lines(&log, LOG_LINES)
    }
}
