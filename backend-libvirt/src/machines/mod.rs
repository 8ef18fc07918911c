//! A range's machines during one operation: each is observed, compared and only then acted on.

mod boot_watch;
mod checkpoint;
mod clone;
mod image_draft;
mod snapshots;
mod start;
mod steps;
mod template;
mod wait;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use plumbline_contracts::InstanceName;
use plumbline_node::{Machine, Result, blocking, planned_disks};
use plumbline_projection::Instance;
use plumbline_runtime::Monitor;

pub(crate) use self::template::remove_templates;
use self::template::{Kind, Template};
use crate::appliance::Appliance;
use crate::connection::Connection;
use crate::domain::DomainFacts;
use crate::installation::Installation;
use crate::range::{Range, RootDisk};

/// The first machine of a kind holds this until it has made the template, and the others wait.
type TemplateSlot = Arc<tokio::sync::Mutex<Option<Arc<Template>>>>;

/// A range's domains during one call. Cloning it is cheap.
#[derive(Clone, derive_more::Deref)]
#[deref(forward)]
pub struct Domains(Arc<Session>);

/// What the threads of one call share. Its methods may block.
pub struct Session {
    installation: Arc<Installation>,
    range: Range,
    connection: Arc<Connection>,
    monitor: Monitor,
    /// Found out when the first guest boots, so that an apply that changes nothing pays for neither.
    kvm: Mutex<Option<bool>>,
    appliance: Mutex<Option<Appliance>>,
    /// Each is held while its template is made, so that the machines which could use it wait for it.
    templates: Mutex<BTreeMap<Kind, TemplateSlot>>,
}

impl Domains {
    pub(crate) fn new(
        installation: &Arc<Installation>,
        range: &Range,
        connection: Arc<Connection>,
        monitor: &Monitor,
    ) -> Self {
        Self(Arc::new(Session {
            installation: Arc::clone(installation),
            range: range.clone(),
            connection,
            monitor: monitor.clone(),
            kvm: Mutex::default(),
            appliance: Mutex::default(),
            templates: Mutex::default(),
        }))
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let session = Arc::clone(&self.0);
        blocking(move || work(&session)).await
    }

    /// Does blocking work on one instance.
    async fn with<T: Send + 'static>(
        &self,
        instance: &Instance,
        work: impl FnOnce(&Session, &Instance) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let instance = instance.clone();
        self.blocking(move |session| work(session, &instance)).await
    }
}

impl Session {
    /// Whether the domain runs on a disk that its instance has or may get back.
    fn is_on_record(&self, domain: &DomainFacts, name: &InstanceName) -> bool {
        let record = self.range.machine(name).record().ok().flatten();
        record.is_none_or(|record| record.disks().any(|disk| self.runs_on(domain, name, disk)))
    }

    fn runs_on(&self, domain: &DomainFacts, name: &InstanceName, disk: &RootDisk) -> bool {
        let root = self.connection.view(&disk.file(&self.range.machine(name)));
        domain.disks.first().is_some_and(|first| first.path == root)
    }

    fn fits(&self, domain: &DomainFacts, instance: &Instance, disk: &RootDisk) -> bool {
        let macs = instance.nics.iter().map(|nic| nic.mac.to_string());
        domain.memory_kib / 1024 == instance.node.memory_mib
            && domain.cpus == instance.node.cpus
            && domain.interfaces.iter().map(|interface| interface.mac.clone()).eq(macs)
            && self.runs_on(domain, &instance.name, disk)
            && domain.volume_disks() == planned_disks(instance)
    }
}
