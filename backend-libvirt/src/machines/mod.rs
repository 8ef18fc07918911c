//! A range's machines during one operation: each is observed, compared and only then acted on.

mod boot_watch;
mod clone;
mod snapshot;
mod start;
mod wait;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use plumbline_contracts::InstanceName;
use plumbline_contracts::observed::FabricFacts;
use plumbline_guest::ROOT_DISK_SERIAL;
use plumbline_projection::Instance;
use plumbline_runtime::Monitor;

use self::clone::Template;
pub(crate) use self::clone::{Kind, remove_templates};
use crate::appliance::Appliance;
use crate::domain::{DiskFacts, DomainFacts};
use crate::error::Result;
use crate::host::{Host, Link, blocking};
use crate::range::{Mark, Range, RootDisk};
use crate::seed;

/// The first machine of a kind holds this until it has made the template, and the others wait.
type TemplateSlot = Arc<tokio::sync::Mutex<Option<Arc<Template>>>>;

/// Cloning it is cheap.
#[derive(Clone)]
pub(crate) struct Machines(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) host: Arc<Host>,
    pub(crate) range: Range,
    link: Link,
    pub(crate) monitor: Monitor,
    /// Found out when the first guest boots, so that an apply that changes nothing pays for neither.
    kvm: Mutex<Option<bool>>,
    appliance: Mutex<Option<Appliance>>,
    /// Each is held while its template is made, so that the machines which could use it wait for it.
    templates: Mutex<BTreeMap<Kind, TemplateSlot>>,
}

impl std::ops::Deref for Machines {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Machines {
    pub(crate) fn new(host: &Arc<Host>, range: &Range, link: Link, monitor: &Monitor) -> Self {
        Self(Arc::new(Shared {
            host: Arc::clone(host),
            range: range.clone(),
            link,
            monitor: monitor.clone(),
            kvm: Mutex::default(),
            appliance: Mutex::default(),
            templates: Mutex::default(),
        }))
    }

    /// Does blocking work on one instance.
    pub(crate) async fn with<T: Send + 'static>(
        &self,
        instance: &Instance,
        work: impl FnOnce(&Shared, &Instance) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (machines, instance) = (self.clone(), instance.clone());
        blocking(move || work(&machines, &instance)).await
    }

    /// Whether `domain` can go on as `instance`, after its NICs are plugged in and it is resumed and woken.
    pub(crate) async fn can_keep(
        &self,
        domain: &DomainFacts,
        instance: &Instance,
        disk: &RootDisk,
        fabric: Option<&FabricFacts>,
    ) -> Result<bool> {
        let node = self.range.node(&instance.name);
        if node.is_marked(Mark::Torn) || !self.fits(domain, instance, disk) {
            return Ok(false);
        }
        let plugged = is_plugged(instance, fabric);
        let (name, running) = (domain.name.clone(), domain.running);
        let kept = self.with(instance, move |shared, instance| {
            // A tap that was deleted cannot be given back to a running QEMU.
            if !plugged && shared.plug_in(instance).is_err() {
                return Ok(false);
            }
            Ok(running || shared.link.hypervisor.resume(&name).is_ok())
        });
        let kept = kept.await?;
        if kept && node.is_marked(Mark::Asleep) {
            // Tried once: the next apply then deals with the guest as it is.
            let woken = self.wake(instance).await;
            node.mark(None).and(woken)?;
        }
        Ok(kept)
    }
}

impl Shared {
    /// Whether the domain runs on a disk that its instance has or may get back.
    fn is_on_record(&self, domain: &DomainFacts, name: &InstanceName) -> bool {
        let record = self.range.node(name).record().ok().flatten();
        record.is_none_or(|record| record.disks().any(|disk| self.runs_on(domain, name, disk)))
    }

    fn runs_on(&self, domain: &DomainFacts, name: &InstanceName, disk: &RootDisk) -> bool {
        let root = self.link.view(&disk.file(&self.range.node(name)));
        domain.disks.first().is_some_and(|first| first.path == root)
    }

    fn fits(&self, domain: &DomainFacts, instance: &Instance, disk: &RootDisk) -> bool {
        let macs = instance.nics.iter().map(|nic| nic.mac.to_string());
        domain.memory_kib / 1024 == instance.node.memory_mib
            && domain.cpus == instance.node.cpus
            && domain.interfaces.iter().map(|interface| interface.mac.clone()).eq(macs)
            && self.runs_on(domain, &instance.name, disk)
            && volumes_of(domain) == planned_volumes(instance)
    }
}

pub(crate) fn is_plugged(instance: &Instance, fabric: Option<&FabricFacts>) -> bool {
    instance.nics.iter().all(|nic| {
        let facts = fabric.and_then(|fabric| fabric.networks.get(&nic.network));
        facts.is_some_and(|facts| facts.ports.contains(&instance.name))
    })
}

/// The serial number of each volume, and whether it is read-only.
pub(crate) type VolumeSet = BTreeSet<(String, bool)>;

pub(crate) fn volumes_of(domain: &DomainFacts) -> VolumeSet {
    let is_volume = |disk: &&DiskFacts| ![ROOT_DISK_SERIAL, seed::SERIAL].contains(&&*disk.serial);
    domain
        .disks
        .iter()
        .filter(is_volume)
        .map(|disk| (disk.serial.clone(), disk.read_only))
        .collect()
}

pub(crate) fn planned_volumes(instance: &Instance) -> VolumeSet {
    instance.node.mounts().map(|mount| (mount.serial(), mount.read_only)).collect()
}
