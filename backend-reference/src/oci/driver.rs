//! The driver: its container engine and its images.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use plumbline_admission::AdmittedPlan;
use plumbline_contracts::{Fix, InstanceName};
use plumbline_fabric::subprocess::Process;
use plumbline_guest::AGENT;
use plumbline_node::daemon::{Daemon, Endpoint};
use plumbline_node::{
    Context, Driver, Error, Finding, Host, Layout, Machine, Result, Room, Settings, blocking,
    effect, files,
};
use plumbline_projection::{Blueprint, Instance};
use plumbline_runtime::{Monitor, Streams, async_trait};

use super::config::OciConfig;
use super::container::Container;
use super::containers::Containers;
use super::embedded::EmbeddedPodman;
use super::engine::Engine;
use super::images::ContainerImages;
use super::loader::{self, Loader};
use super::range::{self, ContainerFolder, LAYOUT, Range, Record};
use super::{envelope, preflight, privileges};

const LOG_LINES: usize = 10_000;
/// What a new container's layer is expected to grow to at first.
const LAYER_MIB: u64 = 8;
/// How long a container that runs may be silent. It has no boot to get through.
const TO_ANSWER: Duration = Duration::from_secs(20);

/// The driver that runs each instance of a range as a container, through podman or Docker.
#[derive(Clone, Debug)]
pub struct Oci {
    settings: Settings,
    config: Arc<OciConfig>,
    images: ContainerImages,
    embedded: EmbeddedPodman,
}

impl Oci {
    /// The backend that keeps its files in the folder `state`. Making it needs no root, no daemon
    /// and no folder.
    pub fn new(state: &Path, config: OciConfig) -> Result<Host<Self>> {
        let envelope = envelope::seal(&config).map_err(Error::invalid_envelope)?;
        let state = std::path::absolute(state).at("find", state)?;
        let deadline = Settings::deadline(config.boot_deadline_seconds, 60);
        let twice_the_cpus = || 2 * std::thread::available_parallelism().map_or(1, NonZero::get);
        let driver = Self {
            images: ContainerImages::new(&state),
            embedded: EmbeddedPodman::new(&state),
            settings: Settings {
                state,
                address: config.socket.as_ref().map(|socket| socket.to_string_lossy().into_owned()),
                egress: config.egress,
                egress_policy: config.egress_policy.clone(),
                overcommit: config.overcommit,
                parallel_boots: config.parallel_boots.map_or_else(twice_the_cpus, NonZero::get),
                appliance_deadline: deadline,
                image_deadline: deadline,
                observe_deadline: deadline.min(TO_ANSWER),
                listen_deadline: deadline,
            },
            config: Arc::new(config),
        };
        Ok(Host::new(driver, envelope))
    }

    /// Only a start asks the engine, which takes time. It also finds what a restart of the host has stopped.
    async fn machines_that_are_off(
        &self,
        range: &Range,
        plan: &AdmittedPlan,
    ) -> Result<BTreeSet<InstanceName>> {
        if !plan.is_a_start() {
            return Ok(plan.baseline().stopped().machines().clone());
        }
        let found = self.find(self.settings.address.as_deref(), Some(&range.id)).await?;
        let containers = found.map(|(_, containers)| containers).unwrap_or_default();
        let is_up = |name| containers.iter().any(|it| it.is_up() && it.instance() == Some(name));
        Ok(plan.blueprint().instances.keys().filter(|name| !is_up(*name)).cloned().collect())
    }
}

async fn newest(engine: &Engine, range: &Range, name: &InstanceName) -> Result<Option<Container>> {
    let containers = engine.containers(Some(&range.id)).await?;
    Ok(containers.into_iter().rfind(|container| container.instance.as_ref() == Some(name)))
}

#[async_trait]
impl Driver for Oci {
    type Connection = Engine;
    type Machine = Container;
    type Folder = ContainerFolder;
    type Machines = Containers;

    const NAME: &'static str = "the oci backend";
    const FILES_OF: &'static str = "container";
    const LAYOUT: Layout = LAYOUT;
    const KEEPS_STOPPED_MACHINES: bool = true;
    const SHARES_NETWORK_STACKS: bool = true;

    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn image(&self, name: &str, version: Option<&str>) -> Result<Option<String>> {
        Ok(self.images.files.resolve(name, version)?.map(|image| image.sha256))
    }

    fn refuse_unusable_image(&self, name: &str) -> Result<()> {
        if !self.images.is_a_disk_image(name)? {
            return Ok(());
        }
        let problem = format!("`{name}` is a disk image, which a container cannot boot");
        let remedy = "run the range as virtual machines, or add a container image with that name";
        Err(Error::refused(problem, remedy).fixed_by(Fix::UseVirtualMachines))
    }

    fn is_container_image(&self, _: &str) -> Result<bool> {
        Ok(true)
    }

    fn refusal(&self, instance: &Instance) -> Option<String> {
        preflight::misplaced(instance).or_else(|| preflight::beyond_a_container(instance))
    }

    fn withheld_privilege(&self, instance: &Instance) -> Option<String> {
        privileges::beyond_a_container(instance)
    }

    fn examine(&self) -> Vec<Finding> {
        preflight::examine(&self.settings.state, &self.config)
    }

    fn require_tools(&self, _: &Range, wanted: &Blueprint) -> Result<()> {
        preflight::require_tools(&self.settings.state, &self.config, wanted)
    }

    async fn room_needed(&self, range: &Range, plan: &AdmittedPlan) -> Result<Room> {
        // A fork has its parent's accepted state, and none of its containers.
        let none = Blueprint::default();
        let before = if range.folder.exists() { plan.previous() } else { &none };
        let off = self.machines_that_are_off(range, plan).await?;
        let mut room = Room::default();
        for instance in plan.blueprint().instances.values().filter(|it| plan.brings_up(it)) {
            let mut more_mib = instance.node.memory_mib;
            match before.instances.get(&instance.name) {
                Some(_) if off.contains(&instance.name) => {}
                Some(old) => more_mib = more_mib.saturating_sub(old.node.memory_mib),
                None => room.disk_mib += LAYER_MIB,
            }
            room.memory_mib = room.memory_mib.saturating_add(more_mib);
        }
        Ok(room)
    }

    fn record_range(&self, range: &Range, blueprints: &[&Blueprint]) -> Result<()> {
        Record::write(&self.settings.state, range, self.config.socket.clone(), blueprints)
    }

    /// Puts this release's agent there. A running container keeps the one that it started with.
    fn prepare(&self, range: &Range) -> Result<()> {
        let folder = range::programs(range);
        let path = folder.join("agent");
        if std::fs::read(&path).is_ok_and(|found| found == AGENT) {
            return Ok(());
        }
        files::create_dir(&folder)?;
        effect("write the agent", || files::publish(&path, AGENT, 0o755))
    }

    fn daemon(&self) -> &Daemon {
        &self.embedded.daemon
    }

    fn start_daemon(&self) -> Result<Process> {
        self.embedded.ensure()
    }

    /// With no range the storage is only a cache, so if anything in it is stale, all of it goes.
    async fn stop_daemon(&self) -> Result<()> {
        let ask = |endpoint| async move {
            loader::holds_only_a_cache(&self.connect(&endpoint).await?, &self.images).await
        };
        let keep_storage = match self.daemon().ask(None, ask).await {
            Ok(Some(is_only_a_cache)) => is_only_a_cache,
            // One that is recorded and does not run has died, and may have left anything.
            Ok(None) => !self.daemon().is_recorded(),
            Err(_) => false,
        };
        let embedded = self.embedded.clone();
        blocking(move || embedded.stop_if_unused(keep_storage)).await
    }

    async fn connect(&self, endpoint: &Endpoint) -> Result<Engine> {
        Engine::open(&self.settings.state, endpoint).await
    }

    async fn list(&self, engine: &Engine, range_id: Option<&str>) -> Result<Vec<Container>> {
        engine.containers(range_id).await
    }

    async fn is_running(
        &self,
        engine: &Engine,
        range: &Range,
        name: &InstanceName,
    ) -> Result<bool> {
        Ok(newest(engine, range, name).await?.is_some_and(|it| it.is_running()))
    }

    async fn purge(&self, engine: &Engine, range_id: &str, containers: &[Container]) -> Result<()> {
        let removals: Vec<_> =
            containers.iter().map(|container| engine.remove(container)).collect();
        join_all(removals).await.into_iter().collect::<Result<()>>()?;
        loader::remove_layers(engine, range_id, &[], &[]).await
    }

    fn machines(&self, engine: Engine, range: &Range, monitor: &Monitor) -> Containers {
        let config = Arc::clone(&self.config);
        Containers {
            loader: Loader::new(&engine, &self.images, &config, self.daemon().ranges()),
            engine,
            config,
            boot_deadline: self.settings.image_deadline,
            answer_deadline: self.settings.observe_deadline,
            range: range.clone(),
            monitor: monitor.clone(),
        }
    }

    async fn logs(&self, range: &Range, name: &InstanceName) -> Result<Vec<u8>> {
        let ask = |endpoint| async move {
            let engine = self.connect(&endpoint).await?;
            let container = newest(&engine, range, name).await?;
            let container = container.ok_or_else(|| Error::no_machine(&range.name, name))?;
            engine.logs(&container.name, LOG_LINES).await
        };
        let log = self.daemon().ask(self.settings.address.as_deref(), ask).await?;
        log.ok_or_else(|| Error::not_running(&range.name, name))
    }

    async fn console(&self, _: &Range, _: &InstanceName, _: Streams<'_>) -> Result<()> {
        let remedy = "run a shell in it, such as `sh -i`";
        Err(Error::refused("a container has no console", remedy).fixed_by(Fix::Exec))
    }
}
