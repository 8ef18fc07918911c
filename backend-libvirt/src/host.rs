//! This host under one configuration: its libvirt, its accelerator, its appliance and its images.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use plumbline_contracts::InstanceName;
use plumbline_guest::Agent;
use plumbline_node::access;
pub(crate) use plumbline_node::blocking;

use crate::acceleration;
use crate::appliance::{self, Appliance, Kernel};
use crate::config::{Acceleration, Config};
use crate::daemon::{self, Daemon, Running};
use crate::domain::{DomainFacts, Hypervisor};
use crate::error::{Context, Error, Result, effect};
use crate::images::ImageStore;
use crate::range::{self, Range};
use crate::system::System;

#[derive(Debug)]
pub(crate) struct Host {
    pub(crate) state: PathBuf,
    pub(crate) config: Config,
    pub(crate) system: Option<System>,
    pub(crate) images: ImageStore,
    pub(crate) cache: PathBuf,
    daemon: Daemon,
}

/// A libvirt that has answered, and how things of ours look to it.
#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) hypervisor: Hypervisor,
    /// Where it makes taps.
    pub(crate) network_namespace: PathBuf,
    /// The folder that the embedded libvirt sees under another name.
    moved: Option<PathBuf>,
}

impl Link {
    /// The name by which the daemon knows a file of a range's.
    pub(crate) fn view(&self, path: &Path) -> PathBuf {
        let inside = self.moved.as_ref().and_then(|ranges| path.strip_prefix(ranges).ok());
        inside.map_or_else(|| path.to_owned(), |rest| Path::new(daemon::RANGES).join(rest))
    }

    pub(crate) fn domains_of(&self, range: &Range) -> Result<Vec<DomainFacts>> {
        let mut domains = self.hypervisor.domains()?;
        domains.retain(|domain| range.owns(&domain.owner));
        Ok(domains)
    }
}

impl Host {
    pub(crate) fn new(state: &Path, config: Config) -> Result<Self> {
        let absolute = |path: &Path| std::path::absolute(path).at("find", path);
        let state = absolute(state)?;
        Ok(Self {
            system: config.connect.as_deref().map(System::parse).transpose()?,
            cache: config.cache.as_deref().map_or_else(|| Ok(state.join("cache")), absolute)?,
            images: ImageStore::new(&state),
            daemon: Daemon::new(&state),
            state,
            config,
        })
    }

    /// The libvirt, started if need be. The range must have its folder already.
    pub(crate) fn link(&self) -> Result<Link> {
        match &self.system {
            Some(system) => link_to_system(system),
            None => {
                let kvm = acceleration::obstacle().is_none();
                self.link_to_embedded(&self.daemon.ensure(&self.cache, kvm)?)
            }
        }
    }

    /// The range's domains and the libvirt that holds them. It starts nothing: where the embedded
    /// libvirt does not run, there are none.
    pub(crate) fn survey(&self, range: &Range) -> Result<Option<(Link, Vec<DomainFacts>)>> {
        let ask = |link: Link| link.domains_of(range).map(|domains| Some((link, domains)));
        if let Some(system) = &self.system {
            return ask(link_to_system(system)?);
        }
        let attempt = || match self.daemon.running()? {
            Some(running) => ask(self.link_to_embedded(&running)?),
            None => Ok(None),
        };
        // Another range's end may have stopped the daemon between the two steps.
        attempt().or_else(|_| attempt())
    }

    pub(crate) fn domains_of(&self, range: &Range) -> Result<Vec<DomainFacts>> {
        Ok(self.survey(range)?.map(|(_, domains)| domains).unwrap_or_default())
    }

    /// Every domain that carries an owner's tag, whoever that is. It starts nothing.
    pub(crate) fn tagged_domains(&self) -> Result<Vec<DomainFacts>> {
        self.hypervisor()?.map_or(Ok(Vec::new()), |hypervisor| hypervisor.domains())
    }

    pub(crate) fn pull_the_plug(&self, domain: &DomainFacts) -> Result<()> {
        let Some(hypervisor) = self.hypervisor()? else { return Ok(()) };
        effect("stop a domain", || hypervisor.destroy(&domain.name))
    }

    fn hypervisor(&self) -> Result<Option<Hypervisor>> {
        match &self.system {
            Some(system) => Hypervisor::open(&system.uri).map(Some),
            None => self.daemon.running()?.map(|it| Hypervisor::open(&it.uri())).transpose(),
        }
    }

    fn is_running(&self, domain: &str) -> Result<bool> {
        let Some(hypervisor) = self.hypervisor()? else { return Ok(false) };
        Ok(hypervisor.is_running(domain)? == Some(true))
    }

    /// A guest's agent, once it answers: an order sent during a reboot would be lost. The wait ends
    /// early if the machine stops.
    pub(crate) async fn answering(
        self: &Arc<Self>,
        range: &Range,
        instance: &InstanceName,
        patience: Duration,
    ) -> Result<Agent> {
        let running = || self.require_running(range, instance);
        access::answering(range.node(instance).agent(), patience, running).await
    }

    pub(crate) async fn require_running(
        self: &Arc<Self>,
        range: &Range,
        instance: &InstanceName,
    ) -> Result<()> {
        let (host, domain) = (Arc::clone(self), range.domain_name(instance));
        if blocking(move || host.is_running(&domain)).await? {
            return Ok(());
        }
        Err(access::not_running(&range.name, instance))
    }

    fn link_to_embedded(&self, running: &Running) -> Result<Link> {
        Ok(Link {
            hypervisor: Hypervisor::open(&running.uri())?,
            network_namespace: running.network_namespace(),
            moved: Some(self.daemon.ranges()),
        })
    }

    pub(crate) fn stop_daemon_if_unused(&self) -> Result<()> {
        self.daemon.stop_unless(range::is_embedded)
    }

    /// The group of a range's QEMU processes.
    pub(crate) fn group(&self, range: &Range) -> u32 {
        self.system.as_ref().and_then(|_| System::kvm_group()).unwrap_or(range.uid())
    }

    /// Why guests are emulated, or `None` if they use KVM.
    pub(crate) fn emulation(&self) -> Result<Option<String>> {
        if self.config.acceleration == Acceleration::Emulation {
            return Ok(Some("the settings ask for it".to_owned()));
        }
        // The appliance's is unpacked, and so boots sooner. A host that runs only images may have no appliance.
        let kernel = || match self.appliance() {
            Ok(appliance) => Some(appliance.kernel),
            Err(_) => Some(self.kernel().ok()?.path),
        };
        let fault = acceleration::fault(&self.cache, kernel)?;
        self.allow_emulation(fault)
    }

    pub(crate) fn allow_emulation(&self, fault: Option<String>) -> Result<Option<String>> {
        match fault {
            Some(fault) if self.config.acceleration == Acceleration::Kvm => Err(Error::refused(
                format!("KVM does not work here: {fault}"),
                "set the acceleration to `auto`, and guests are emulated",
            )),
            fault => Ok(fault),
        }
    }

    pub(crate) fn kernel(&self) -> Result<Kernel> {
        Kernel::find(self.config.kernel.as_deref())
    }

    pub(crate) fn busybox(&self) -> Result<Vec<u8>> {
        appliance::read_busybox(self.config.busybox.as_deref())
    }

    pub(crate) fn appliance(&self) -> Result<Appliance> {
        Appliance::obtain(&self.cache, &self.kernel()?, &self.busybox()?, plumbline_guest::AGENT)
    }

    pub(crate) fn boot_deadline(&self, is_image: bool) -> Duration {
        let default = if is_image { 20 * 60 } else { 5 * 60 };
        // Capped at a year, so that adding it to the time of day cannot overflow.
        let seconds = self.config.boot_deadline_seconds.map_or(default, NonZero::get);
        Duration::from_secs(seconds.min(365 * 24 * 3600))
    }

    pub(crate) fn parallel_boots(&self) -> usize {
        let default = || std::thread::available_parallelism().map_or(1, NonZero::get) + 1;
        self.config.parallel_boots.map_or_else(default, NonZero::get).min(1024)
    }
}

fn link_to_system(system: &System) -> Result<Link> {
    let hypervisor = Hypervisor::open(&system.uri)?;
    Ok(Link { hypervisor, network_namespace: system.network_namespace()?, moved: None })
}
