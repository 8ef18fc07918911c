//! A range's containers during one operation: each is observed, compared and only then acted on.

use std::collections::BTreeSet;
use std::time::Duration;

use plumbline_contracts::observed::FabricFacts;
use plumbline_node::blocking;
use plumbline_node::error::{Error, Result, effect};
use plumbline_node::files;
use plumbline_projection::Instance;

use super::container::{self, Container, Origin};
use super::engine::Engine;
use super::images::{self, Loader};
use super::range::Mark;
use super::{Host, Range, links};

const LOG_LINES: usize = 20;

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
        let is_plugged = |network| {
            let facts = self.fabric.and_then(|fabric| fabric.networks.get(network));
            facts.is_some_and(|facts| facts.ports.contains(&instance.name))
        };
        if !container.running || !instance.nics.iter().all(|nic| is_plugged(&nic.network)) {
            return false;
        }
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

    /// Makes a container for `instance`, and returns its name. It takes over the files of `heir_to`,
    /// which is left as it is: no engine can change the limits and mounts of a container for good.
    pub(super) async fn create(
        &self,
        instance: &Instance,
        generation: u64,
        heir_to: Option<&Container>,
    ) -> Result<String> {
        let name = self.range.container_name(&instance.name, generation);
        let (base, settings, inherited) = match heir_to {
            None => {
                let (base, settings) = self.loader.load(&instance.node.boot).await?;
                (base, settings, None)
            }
            Some(old) => {
                self.range.node(&instance.name).mark(Mark::Displaced)?;
                let settings = self.loader.settings(&old.base).await?;
                let saved = images::save_layer(self.engine, old, &name).await?;
                (old.base.clone(), settings, Some((old, saved)))
            }
        };
        let origin = Origin { base: &base, settings, inherited };
        let spec =
            container::spec((self.host, self.engine, self.range), instance, generation, origin)?;
        self.engine.create(&name, spec).await.map(|()| name)
    }

    /// Starts a container and plugs it in. Its agent does nothing until it is first called.
    pub(super) async fn start(&self, name: &str, instance: &Instance) -> Result<()> {
        self.engine.start(name).await?;
        let Some(started) = self.engine.inspect(name).await?.filter(|it| it.running) else {
            return Err(self.no_boot(name, "its container stopped".to_owned()).await);
        };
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
