//! Starts a range's containers.

use std::collections::BTreeSet;
use std::os::unix::fs::{FileTypeExt, chown};
use std::sync::Arc;
use std::time::Duration;

use plumbline_node::{
    Context, Error, Machine, MachineFolder, Result, blocking, effect, files, programs,
};
use plumbline_projection::Instance;
use plumbline_runtime::Monitor;
use tokio::time::{Instant, sleep};

use super::config::OciConfig;
use super::container::Container;
use super::engine::Engine;
use super::loader::Loader;
use super::range::Range;
use super::{links, storage};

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
        if let Some(owner) = &instance.network_owner {
            return self.shares_with(container, owner).await;
        }
        let planned: BTreeSet<_> = instance.nics.iter().map(|nic| nic.mac).collect();
        let namespace = self.engine.network_namespace(container.pid);
        blocking(move || links::macs(&namespace)).await.is_ok_and(|macs| macs == planned)
    }

    /// Starts a container and plugs it in. Its agent does nothing until it is first called.
    pub(super) async fn start_and_plug_in(
        &self,
        container: &Container,
        instance: &Instance,
    ) -> Result<()> {
        let name = &container.name;
        let ids = container.ids;
        let folder = self.range.machine(&instance.name);
        self.open_files(container, instance).await?;
        folder.open_sockets(ids)?;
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
        let deadline = Instant::now() + self.boot_deadline;
        while !folder.has_socket() && process.exists() && Instant::now() < deadline {
            sleep(Duration::from_millis(2)).await;
        }
        folder.close_sockets()?;
        let instance = instance.clone();
        self.blocking(move |engine, range| {
            if let Some(disk) = storage::disk_of(range, &started) {
                storage::own_new_volumes(engine, &disk, &started)?;
            }
            if started.network_of.is_some() {
                return Ok(());
            }
            let namespace = engine.network_namespace(started.pid);
            effect("plug a container in", || {
                links::plug_in(&range.fabric(), &namespace, started.pid, ids, &instance)
            })
        })
        .await
    }

    /// Mounts the disks of a stopped container, and moves the owners of its files into its block of ids.
    async fn open_files(&self, container: &Container, instance: &Instance) -> Result<()> {
        let volumes: Vec<_> = instance.node.mounts().map(|it| it.volume.clone()).collect();
        let container = container.clone();
        self.blocking(move |engine, range| {
            let mut folders =
                storage::attach(engine, storage::disk_of(range, &container), &container)?;
            for volume in &volumes {
                folders.push(storage::open_volume(engine, range, volume)?);
            }
            folders.iter().try_for_each(|folder| container.ids.adopt(folder))
        })
        .await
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
        programs::last_lines(&log, LOG_LINES)
    }
}
