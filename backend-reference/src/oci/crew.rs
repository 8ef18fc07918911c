//! A range's containers during one operation: each is observed, compared and only then acted on.

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use plumbline_contracts::observed::FabricFacts;
use plumbline_node::blocking;
use plumbline_node::error::{Error, Result, effect};
use plumbline_node::files;
use plumbline_projection::Instance;

use super::checkpoints::Checkpoint;
use super::container::{self, Container, Origin};
use super::engine::Engine;
use super::ids::IdBlock;
use super::images::{self, Loader};
use super::range::Mark;
use super::{Host, Range, links};

const LOG_LINES: usize = 20;

/// Where a new container's files come from.
#[derive(Clone, Copy)]
pub(super) enum Files<'a> {
    /// Its image.
    Fresh,
    /// A stopped container, which is left as it is: no engine can change the limits and mounts of one for good.
    Inherited(&'a Container),
    Saved(&'a Checkpoint),
}

pub(super) struct Crew<'a> {
    pub(super) host: &'a Host,
    pub(super) range: &'a Range,
    pub(super) engine: &'a Engine,
    pub(super) loader: &'a Loader<'a>,
    /// The network as it was before any container was touched.
    pub(super) fabric: Option<&'a FabricFacts>,
}

impl Crew<'_> {
    /// Whether `container` runs with the NICs of `instance`, each on its switch.
    pub(super) async fn is_wired(&self, container: &Container, instance: &Instance) -> bool {
        container.running
            && self.is_plugged(instance)
            && self.has_its_nics(container, instance).await
    }

    /// Whether `container` has its NICs, and one of them is not on its switch.
    pub(super) async fn lacks_its_port(&self, container: &Container, instance: &Instance) -> bool {
        !self.is_plugged(instance) && self.has_its_nics(container, instance).await
    }

    fn is_plugged(&self, instance: &Instance) -> bool {
        instance.nics.iter().all(|nic| {
            let facts = self.fabric.and_then(|fabric| fabric.networks.get(&nic.network));
            facts.is_some_and(|facts| facts.ports.contains(&instance.name))
        })
    }

    async fn has_its_nics(&self, container: &Container, instance: &Instance) -> bool {
        let planned: BTreeSet<_> = instance.nics.iter().map(|nic| nic.mac).collect();
        let namespace = self.engine.network_namespace(container.pid);
        blocking(move || links::macs(&namespace)).await.is_ok_and(|macs| macs == planned)
    }

    /// Stops a container in such a way that abandoning the operation starts it again.
    pub(super) async fn displace(&self, container: &Container, gently: bool) -> Result<()> {
        if !container.is_up() {
            return Ok(());
        }
        if let Some(name) = container.instance_in(self.range) {
            self.range.node(name).mark(Mark::Displaced)?;
        }
        self.engine.stop(container, gently).await
    }

    /// Makes a container for `instance`.
    pub(super) async fn create(
        &self,
        instance: &Instance,
        generation: u64,
        ids: IdBlock,
        files: Files<'_>,
    ) -> Result<Container> {
        let name = self.range.container_name(&instance.name, generation);
        let (base, image, volumes) = match files {
            Files::Fresh => {
                let base = self.loader.load(&instance.node.boot).await?;
                (base.clone(), base.reference(), &[][..])
            }
            Files::Inherited(old) => {
                self.range.node(&instance.name).mark(Mark::Displaced)?;
                let saved = images::save_layer(self.engine, old, &name).await?;
                (old.base.clone(), saved, &old.image_volumes[..])
            }
            Files::Saved(checkpoint) => {
                let (base, saved) = checkpoint.images_of(&instance.name)?;
                (base, saved, &[][..])
            }
        };
        let settings = self.loader.settings(&base).await?;
        let origin = Origin { base: &base, settings, image, volumes, ids };
        let spec =
            container::spec((self.host, self.engine, self.range), instance, generation, origin)?;
        self.engine.create(&name, spec).await?;
        let Some(made) = self.engine.inspect(&name).await? else {
            return Err(self.no_boot(&name, "its container has gone".to_owned()).await);
        };
        if let Files::Saved(checkpoint) = files {
            checkpoint.fill(self.engine, &made).await?;
        }
        Ok(made)
    }

    /// Starts a container and plugs it in. Its agent does nothing until it is first called.
    pub(super) async fn start(&self, container: &Container, instance: &Instance) -> Result<()> {
        let (name, ids) = (&container.name, container.ids);
        let mut folders = vec![self.range.node(&instance.name).sockets()];
        folders.extend(instance.node.mounts().map(|it| self.range.volumes.content(&it.volume)));
        folders
            .extend(container.image_volumes.iter().map(|it| self.engine.on_the_host(&it.source)));
        blocking(move || folders.iter().try_for_each(|folder| ids.adopt(folder))).await?;
        self.engine.start(name).await?;
        let Some(started) = self.engine.inspect(name).await?.filter(|it| it.running) else {
            return Err(self.no_boot(name, "its container stopped".to_owned()).await);
        };
        let process = self.engine.process(started.pid);
        ids.require_of(&process)?;
        // The pipes to its log belong to the host's root, and an image's programs open them as /dev/stdout.
        for stream in ["fd/1", "fd/2"].map(|it| process.join(it)) {
            if stream.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
                files::set_mode(&stream, 0o622)?;
            }
        }
        let (fabric, namespace) = (self.range.fabric(), self.engine.network_namespace(started.pid));
        let nics = instance.nics.clone();
        let plug_in = move || links::plug_in(&fabric, &namespace, started.pid, &nics);
        blocking(move || effect("plug a container in", plug_in)).await
    }

    /// Waits until the container's agent answers. A failure shows the end of its log.
    pub(super) async fn until_ready(&self, name: &str, instance: &Instance) -> Result<()> {
        let (agent, deadline) =
            (self.range.node(&instance.name).agent(), self.host.boot_deadline());
        let death = async {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                if !self.engine.inspect(name).await?.is_some_and(|it| it.running) {
                    return Ok::<_, Error>("its container stopped".to_owned());
                }
            }
        };
        let problem = tokio::select! {
            answer = agent.wait_ready(deadline) => match answer {
                Ok(_) => return Ok(()),
                Err(plumbline_guest::Error::Silent(_)) => format!(
                    "it did not answer within {} s (on a slow host, raise --boot-deadline-seconds)",
                    deadline.as_secs()
                ),
                Err(error) => error.to_string(),
            },
            death = death => death?,
        };
        Err(self.no_boot(name, problem).await)
    }

    async fn no_boot(&self, name: &str, problem: String) -> Error {
        let log = self.engine.logs(name, LOG_LINES).await.unwrap_or_default();
        Error::NoBoot { problem, console: files::last_lines(&log, LOG_LINES) }
    }
}
