//! The driver: its libvirt, its appliance and its images.

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use plumbline_admission::AdmittedPlan;
use plumbline_contracts::{Fix, InstanceName};
use plumbline_fabric::subprocess::Process;
use plumbline_node::daemon::{Daemon, Endpoint};
use plumbline_node::{
    Context, Driver, Error, Finding, Host, Layout, Result, Room, Settings, blocking,
};
use plumbline_projection::{Blueprint, Instance};
use plumbline_runtime::{Monitor, Streams, async_trait};

use crate::config::Config;
use crate::connection::{self, Connection};
use crate::domain::{DomainFacts, domain_name};
use crate::installation::Installation;
use crate::machines::{Domains, remove_templates};
use crate::range::{self, DomainFolder, LAYOUT, Range};
use crate::{acceleration, console, envelope, preflight, sandbox};

/// How long an image's services get to start after its agent has.
const TO_LISTEN: Duration = Duration::from_secs(180);
/// A guest that is rebooting while it is observed gets this long to come back.
const TO_COME_BACK: Duration = Duration::from_secs(60);

/// The driver that runs each instance of a range as a QEMU guest.
#[derive(Clone, Debug)]
pub struct Libvirt {
    installation: Arc<Installation>,
    daemon: Daemon,
}

impl Libvirt {
    /// The backend that keeps its files in the folder `state`. Making it needs no root, no daemon
    /// and no folder.
    pub fn new(state: &Path, config: Config) -> Result<Host<Self>> {
        let envelope = envelope::seal(&config).map_err(Error::invalid_envelope)?;
        let state = std::path::absolute(state).at("find", state)?;
        let daemon = Daemon::new("libvirt", LAYOUT, &state, connection::is_ready);
        let image_deadline = Settings::deadline(config.boot_deadline_seconds, 20 * 60);
        let cpus_and_one = || std::thread::available_parallelism().map_or(1, NonZero::get) + 1;
        let settings = Settings {
            state,
            address: config.connect.clone(),
            egress: config.egress,
            egress_policy: config.egress_policy.clone(),
            overcommit: config.overcommit,
            parallel_boots: config.parallel_boots.map_or_else(cpus_and_one, NonZero::get),
            appliance_deadline: Settings::deadline(config.boot_deadline_seconds, 5 * 60),
            image_deadline,
            observe_deadline: TO_COME_BACK.min(image_deadline),
            listen_deadline: TO_LISTEN.min(image_deadline),
        };
        let installation = Arc::new(Installation::new(settings, config)?);
        Ok(Host::new(Self { installation, daemon }, envelope))
    }
}

#[async_trait]
impl Driver for Libvirt {
    type Connection = Arc<Connection>;
    type Machine = DomainFacts;
    type Folder = DomainFolder;
    type Machines = Domains;

    const NAME: &'static str = "the libvirt backend";
    const FILES_OF: &'static str = "disk of";
    const LAYOUT: Layout = LAYOUT;
    // A transient domain ends with its guest.
    const KEEPS_STOPPED_MACHINES: bool = false;

    fn settings(&self) -> &Settings {
        &self.installation.settings
    }

    fn image(&self, name: &str, version: Option<&str>) -> Result<Option<String>> {
        if let Some(disk) = self.installation.images.files.resolve(name, version)? {
            return Ok(Some(disk.sha256));
        }
        Ok(self.installation.container_images.resolve(name, version)?.map(|image| image.sha256))
    }

    fn is_container_image(&self, sha256: &str) -> Result<bool> {
        Ok(self.installation.container_images.archive(sha256)?.is_some())
    }

    fn refusal(&self, instance: &Instance) -> Option<String> {
        preflight::too_many_devices(instance)
    }

    fn examine(&self) -> Vec<Finding> {
        preflight::examine(&self.installation)
    }

    fn require_tools(&self, range: &Range, wanted: &Blueprint) -> Result<()> {
        preflight::require_tools(&self.installation, range, wanted)
    }

    fn require_forks(&self) -> Result<()> {
        if self.installation.system.is_none() {
            return Ok(());
        }
        let problem =
            "a system libvirt cannot fork a range, since its QEMU may not map saved memory";
        let remedy = "apply the scenario on the embedded libvirt, and fork that range";
        Err(Error::refused(problem, remedy).fixed_by(Fix::SetLibvirt))
    }

    async fn room_needed(&self, range: &Range, plan: &AdmittedPlan) -> Result<Room> {
        let found = self.find(self.settings().address.as_deref(), Some(&range.id)).await?;
        let domains = found.map(|(_, domains)| domains).unwrap_or_default();
        let range = range.clone();
        let all = plan.blueprint().instances.values();
        let wanted: Vec<_> = all.filter(|it| plan.brings_up(it)).cloned().collect();
        blocking(move || preflight::room_needed(&range, &wanted, &domains)).await
    }

    fn record_range(&self, range: &Range, _: &[&Blueprint]) -> Result<()> {
        range::create(range, self.settings().address.clone(), self.installation.group(range))
    }

    fn prepare(&self, range: &Range) -> Result<()> {
        remove_templates(range)
    }

    fn daemon(&self) -> &Daemon {
        &self.daemon
    }

    fn start_daemon(&self) -> Result<Process> {
        let has_kvm = acceleration::obstacle().is_none();
        self.daemon.ensure(|| sandbox::for_libvirt(&self.installation.cache, has_kvm))
    }

    async fn connect(&self, endpoint: &Endpoint) -> Result<Arc<Connection>> {
        let endpoint = endpoint.clone();
        let ranges = self.daemon.ranges().to_owned();
        blocking(move || Connection::open(&endpoint, ranges).map(Arc::new)).await
    }

    async fn list(
        &self,
        connection: &Arc<Connection>,
        range_id: Option<&str>,
    ) -> Result<Vec<DomainFacts>> {
        let connection = Arc::clone(connection);
        let range_id = range_id.map(str::to_owned);
        blocking(move || connection.hypervisor.domains(range_id.as_deref())).await
    }

    async fn is_running(
        &self,
        connection: &Arc<Connection>,
        range: &Range,
        instance: &InstanceName,
    ) -> Result<bool> {
        let connection = Arc::clone(connection);
        let name = domain_name(&range.id, instance);
        Ok(blocking(move || connection.hypervisor.is_running(&name)).await? == Some(true))
    }

    async fn purge(
        &self,
        connection: &Arc<Connection>,
        _: &str,
        domains: &[DomainFacts],
    ) -> Result<()> {
        for domain in domains {
            let connection = Arc::clone(connection);
            let name = domain.name.clone();
            blocking(move || connection.hypervisor.destroy(&name)).await?;
        }
        Ok(())
    }

    fn machines(&self, connection: Arc<Connection>, range: &Range, monitor: &Monitor) -> Domains {
        Domains::new(&self.installation, range, connection, monitor)
    }

    async fn logs(&self, range: &Range, instance: &InstanceName) -> Result<Vec<u8>> {
        let folder = range.machine(instance);
        blocking(move || console::log(&folder)).await
    }

    async fn console(
        &self,
        range: &Range,
        instance: &InstanceName,
        streams: Streams<'_>,
    ) -> Result<()> {
        console::attach(&range.machine(instance), instance, streams).await
    }
}
