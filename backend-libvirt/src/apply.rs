//! Brings a range to a plan's blueprint from whatever state it is in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use plumbline_admission::AdmittedPlan;
use plumbline_contracts::InstanceName;
use plumbline_contracts::observed::FabricFacts;
use plumbline_guest::Agent;
use plumbline_node::converge::{self, Nodes, Turn};
use plumbline_projection::{Blueprint, Impact, Instance};
use plumbline_runtime::{BackendError, Context, Monitor, Progress, Stage};

use crate::domain::DomainFacts;
use crate::error::{Result, effect};
use crate::host::{Host, Link, blocking};
use crate::machines::{Kind, Machines, planned_volumes, remove_templates, volumes_of};
use crate::range::Range;

/// How long an image's services get to start after its agent has.
const TO_LISTEN: Duration = Duration::from_secs(180);

pub(crate) async fn apply(
    host: &Arc<Host>,
    range: &Range,
    context: &Context,
    plan: &AdmittedPlan,
) -> Result<(), BackendError> {
    let (wanted, accepted) = (Arc::clone(plan.blueprint()), Arc::clone(plan.previous()));
    range.volumes.hand_over(plan, context.entered)?;
    remove_templates(range)?;
    let (owned_host, owned_range) = (Arc::clone(host), range.clone());
    let (fabric, found) =
        blocking(move || prepare(&owned_host, &owned_range, &wanted, &accepted)).await?;
    if let Some((link, domains)) = found {
        let machines = Machines::new(host, range, link, &context.monitor);
        let domains = release_volumes(&machines, domains, plan.blueprint()).await?;
        let named = |domain| Some((range.instance_of(domain)?, domain));
        let (found, fabric) = (domains.iter().filter_map(named).collect(), fabric.as_ref());
        let guests = Guests { machines: &machines, plan, domains: found, fabric };
        converge::instances(&guests, context, plan, host.parallel_boots()).await?;
        // When the whole range goes, no root disk is worth the wait for a clean stop.
        let (wanted, disks_matter) = (plan.blueprint(), !plan.blueprint().is_empty());
        remove_unplanned(&machines, &domains, wanted, disks_matter).await?;
    }
    let (range, wanted) = (range.clone(), Arc::clone(plan.blueprint()));
    let (accepted, monitor) = (Arc::clone(plan.previous()), context.monitor.clone());
    Ok(blocking(move || finish(&range, &wanted, &accepted, &monitor)).await?)
}

type Found = Option<(Link, Vec<DomainFacts>)>;

/// Everything that must stand before a guest boots.
fn prepare(
    host: &Host,
    range: &Range,
    wanted: &Blueprint,
    accepted: &Blueprint,
) -> Result<(Option<FabricFacts>, Found)> {
    if !wanted.is_empty() {
        range.create(host.config.connect.as_deref(), host.group(range))?;
    }
    range.volumes.converge(wanted, accepted)?;
    let fabric = converge_network(host, range, wanted)?;
    if wanted.instances.is_empty() {
        return Ok((fabric, host.survey(range)?));
    }
    let link = host.link()?;
    let domains = link.domains_of(range)?;
    Ok((fabric, Some((link, domains))))
}

/// Makes the network that `wanted` has, if it has one, and returns what is then there.
pub(crate) fn converge_network(
    host: &Host,
    range: &Range,
    wanted: &Blueprint,
) -> Result<Option<FabricFacts>> {
    converge::network(&range.fabric(), wanted, &host.config.egress_policy)
}

/// Sets aside the disks of deleted instances, and takes down a network that nothing is left on.
fn finish(
    range: &Range,
    wanted: &Blueprint,
    accepted: &Blueprint,
    monitor: &Monitor,
) -> Result<()> {
    for node in range.nodes()? {
        let Some(name) = node.record()?.map(|record| record.instance) else { continue };
        if !wanted.instances.contains_key(&name) {
            node.update(&name, |record| {
                record.resume_from(accepted.instances.get(&name).map(|old| &old.node.boot));
                record.replace(None);
                Ok(())
            })?;
            monitor.report(Progress::Instance(name, Stage::Removed));
        }
    }
    if wanted.networks.is_empty() {
        effect("remove the network", || range.fabric().destroy())?;
    }
    Ok(())
}

/// Stops a domain in such a way that abandoning the operation starts it again.
async fn displace(machines: &Machines, domain: &DomainFacts, disk_matters: bool) -> Result<()> {
    if let Some(name) = machines.range.instance_of(domain) {
        let node = machines.range.node(&name);
        let mark = move || {
            node.update(&name, |record| {
                record.displaced = true;
                Ok(())
            })
        };
        blocking(mark).await?;
    }
    machines.stop(domain, disk_matters).await
}

/// Stops each domain that holds a volume which another is about to open. Returns the rest.
pub(crate) async fn release_volumes(
    machines: &Machines,
    domains: Vec<DomainFacts>,
    wanted: &Blueprint,
) -> Result<Vec<DomainFacts>> {
    let planned = wanted.instances.values().flat_map(planned_volumes);
    let in_demand: BTreeSet<_> = planned.map(|(serial, _)| serial).collect();
    let (holders, rest): (Vec<_>, Vec<_>) = domains.into_iter().partition(|domain| {
        let instance = machines.range.instance_of(domain).and_then(|it| wanted.instances.get(&it));
        let own = instance.map(planned_volumes).unwrap_or_default();
        volumes_of(domain).difference(&own).any(|(serial, _)| in_demand.contains(serial))
    });
    let stops = holders.iter().map(|domain| displace(machines, domain, true));
    join_all(stops).await.into_iter().collect::<Result<()>>()?;
    Ok(rest)
}

pub(crate) async fn remove_unplanned(
    machines: &Machines,
    domains: &[DomainFacts],
    wanted: &Blueprint,
    disks_matter: bool,
) -> Result<()> {
    let remove = async |domain: &DomainFacts| {
        match machines.range.instance_of(domain) {
            Some(name) if wanted.instances.contains_key(&name) => return Ok(()),
            Some(name) => machines.monitor.report(Progress::Instance(name, Stage::Removing)),
            None => {}
        }
        displace(machines, domain, disks_matter).await
    };
    join_all(domains.iter().map(remove)).await.into_iter().collect()
}

/// The range's machines, with what was found of them before the operation.
struct Guests<'a> {
    machines: &'a Machines,
    plan: &'a AdmittedPlan,
    domains: BTreeMap<InstanceName, &'a DomainFacts>,
    fabric: Option<&'a FabricFacts>,
}

impl Guests<'_> {
    /// Whether this operation starts another machine of the same kind.
    fn has_twin(&self, instance: &Instance) -> bool {
        self.plan.blueprint().instances.values().any(|other| {
            other.name != instance.name
                && Kind::of(other) == Kind::of(instance)
                && !self.domains.contains_key(&other.name)
                && !self.plan.passes_over(&other.name)
        })
    }
}

impl Nodes for Guests<'_> {
    fn was_running(&self, name: &InstanceName) -> bool {
        self.domains.get(name).is_some_and(|domain| domain.running)
    }

    async fn bring_up(&self, instance: &Instance, turn: &Turn<'_>) -> Result<bool> {
        let (machines, name) = (self.machines, &instance.name);
        let (domain, renewal) = (self.domains.get(name).copied(), self.plan.renewal(name));
        let accepted = self.plan.previous().instances.get(name).map(|old| old.node.boot.clone());
        let renew = renewal == Some(Impact::Replace);
        let disk = machines
            .with(instance, move |it, new| it.choose_disk(new, accepted.as_ref(), renew))
            .await?;
        let kept = match domain.filter(|_| renewal.is_none()) {
            Some(domain) => machines.can_keep(domain, instance, &disk, self.fabric).await?,
            None => false,
        };
        if !kept {
            turn.report(Stage::Booting);
        }
        if let Some(domain) = domain.filter(|_| !kept) {
            displace(machines, domain, true).await?;
        }
        if kept {
            turn.unless_stopped(machines.until_ready(instance)).await??;
        } else {
            machines.boot(instance, disk, self.has_twin(instance), turn).await?;
        }
        Ok(!kept)
    }

    fn agent(&self, name: &InstanceName) -> Agent {
        self.machines.range.node(name).agent()
    }

    fn time_to_listen(&self) -> Duration {
        TO_LISTEN.min(self.machines.host.boot_deadline(true))
    }
}
