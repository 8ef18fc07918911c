//! What the daemon, the kernel and the guests say of a range. The blueprint only says where to look.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use plumbline_contracts::observed::{
    BootFacts, GuestFacts, InstanceFacts, MachineFacts, Observations, Observed, PowerState,
    ProbeFacts,
};
use plumbline_contracts::{InstanceName, Strength};
use plumbline_guest::Agent;
use plumbline_projection::{Instance, Probe};
use plumbline_runtime::Survey;

use crate::domain::DomainFacts;
use crate::error::{Result, chain};
use crate::host::{Host, blocking};
use crate::range::{self, Range};

/// A guest that is rebooting gets this long to come back.
const PATIENCE: Duration = Duration::from_secs(60);

type Instances = BTreeMap<InstanceName, InstanceFacts>;

pub(crate) async fn observe(host: &Arc<Host>, range: &Range, survey: &Survey) -> Observations {
    let (owned_host, owned_range) = (Arc::clone(host), range.clone());
    let mut seen = blocking(move || from_outside(&owned_host, &owned_range)).await;
    seen.challenge = Some(survey.challenge.clone());

    let ask = async |(name, facts): (&InstanceName, &mut InstanceFacts)| {
        let instance = survey.blueprint.instances.get(name)?;
        (facts.machine.power.value() == Some(&PowerState::Running)).then_some(())?;
        let inside = from_inside(host, range, instance, survey).await;
        facts.guest = or_reason(inside.map(Observed::by_guest));
        facts.guest.value().map(|_| (name.clone(), range.node(name).agent()))
    };
    let instances = seen.instances.value_mut().into_iter().flatten();
    let agents =
        join_all(instances.map(ask).collect::<Vec<_>>()).await.into_iter().flatten().collect();
    seen.probes = try_connections(range, &agents, &survey.blueprint.probes()).await;
    seen
}

fn or_reason<T>(looked: Result<Observed<T>>) -> Observed<T> {
    looked.unwrap_or_else(|error| Observed::NotObserved(chain(&error)))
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

async fn from_inside(
    host: &Arc<Host>,
    range: &Range,
    instance: &Instance,
    survey: &Survey,
) -> Result<GuestFacts> {
    let patience = PATIENCE.min(host.boot_deadline(instance.node.boot.digest().is_some()));
    let agent = host.answering(range, &instance.name, patience).await?;
    let previous = survey.previous.instances.get(&instance.name);
    Ok(agent.observe(instance, previous, &survey.challenge).await?)
}

/// Has the guests try each probe, between two readings of the network's denial counters.
async fn try_connections(
    range: &Range,
    agents: &BTreeMap<InstanceName, Agent>,
    probes: &[Probe],
) -> BTreeMap<String, Observed<ProbeFacts>> {
    if probes.is_empty() {
        return BTreeMap::new();
    }
    let counters = async || {
        let fabric = range.fabric();
        blocking(move || fabric.counters()).await
    };
    let before = counters().await;
    let mut outcomes = plumbline_guest::probe(agents, probes).await;
    let moved: Result<BTreeSet<String>, _> = match (before, counters().await) {
        (Ok(before), Ok(mut after)) => {
            after.retain(|name, count| before.get(name).is_some_and(|before| *count > *before));
            Ok(after.into_keys().collect())
        }
        (Err(error), _) | (_, Err(error)) => Err(chain(&error)),
    };
    for outcome in outcomes.values_mut() {
        match (outcome.value_mut(), &moved) {
            (Some(facts), Ok(moved)) => facts.counters_moved.clone_from(moved),
            // A connection that got through needs no counter to prove it.
            (Some(facts), Err(reason)) if !facts.reached => {
                *outcome = Observed::NotObserved(reason.clone());
            }
            _ => {}
        }
    }
    outcomes
}
