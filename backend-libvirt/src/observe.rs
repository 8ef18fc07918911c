//! What the daemon, the kernel and the guests say of a range. The blueprint only says where to look.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plumbline_contracts::observed::{
    BootFacts, InstanceFacts, MachineFacts, Observations, Observed, PowerState,
};
use plumbline_contracts::{InstanceName, Strength};
use plumbline_node::observe::{from_inside, or_reason};
use plumbline_projection::Instance;
use plumbline_runtime::Survey;

use crate::domain::DomainFacts;
use crate::error::Result;
use crate::host::{Host, blocking};
use crate::range::{self, Range};

/// A guest that is rebooting gets this long to come back.
const PATIENCE: Duration = Duration::from_secs(60);

type Instances = BTreeMap<InstanceName, InstanceFacts>;

pub(crate) async fn observe(host: &Arc<Host>, range: &Range, survey: &Survey) -> Observations {
    let (owned_host, owned_range) = (Arc::clone(host), range.clone());
    let mut seen = blocking(move || from_outside(&owned_host, &owned_range)).await;
    let answering = |instance: &Instance| {
        let patience = PATIENCE.min(host.boot_deadline(instance.node.boot.digest().is_some()));
        let name = instance.name.clone();
        async move { host.answering(range, &name, patience).await }
    };
    from_inside(&mut seen, survey, &range.fabric(), answering).await;
    seen
}

fn from_outside(host: &Host, range: &Range) -> Observations {
    let mut seen = Observations::default();
    seen.fabric = or_reason(range.fabric().observe().map_err(Into::into));
    seen.volumes = or_reason(range.volumes.observe().map(Observed::by_daemon));
    seen.instances = or_reason(instances(host, range, &mut seen.strays).map(Observed::by_daemon));
    seen
}

/// An instance with a disk and no domain is stopped: a transient domain ends with its guest.
fn instances(host: &Host, range: &Range, strays: &mut Vec<String>) -> Result<Instances> {
    let mut found = Instances::new();
    for node in range.nodes()? {
        let Some(record) = node.record()? else { continue };
        if record.disk.is_some_and(|disk| disk.file(&node).exists()) {
            let facts = found.entry(record.instance).or_default();
            facts.machine.power = Observed::by_daemon(PowerState::Stopped);
        }
    }
    for domain in host.domains_of(range)? {
        match range.instance_of(&domain) {
            Some(name) => found.entry(name).or_default().machine = machine(&domain),
            None => strays.push(format!("libvirt domain {}", domain.name)),
        }
    }
    Ok(found)
}

fn machine(domain: &DomainFacts) -> MachineFacts {
    let backing = domain.disks.first().and_then(|disk| disk.backing.as_deref());
    let boot = match &domain.kernel {
        Some(_) => Some(BootFacts::Appliance),
        None => backing.and_then(range::image_digest).map(BootFacts::Image),
    };
    let power = if domain.running { PowerState::Running } else { PowerState::Paused };
    let macs = domain.interfaces.iter().filter_map(|interface| interface.mac.parse().ok());
    let substrate = (domain.os_type == "hvm").then(|| "virtual-machine".to_owned());
    let mut facts = MachineFacts::default();
    facts.power = Observed::by_daemon(power);
    facts.substrate = Observed::found(substrate, Strength::Daemon);
    facts.architecture = Observed::by_daemon(domain.architecture.clone());
    facts.memory_mib = Observed::by_daemon(domain.memory_kib / 1024);
    facts.cpus = Observed::by_daemon(domain.cpus);
    facts.boot = Observed::found(boot, Strength::Daemon);
    facts.macs = Observed::by_daemon(macs.collect());
    facts
}
