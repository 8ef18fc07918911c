//! Brings a range to a plan's blueprint from whatever state it is in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use plumbline_admission::AdmittedPlan;
use plumbline_contracts::observed::FabricFacts;
use plumbline_contracts::{Address, InstanceName};
use plumbline_fabric::Options;
use plumbline_guest::Materials;
use plumbline_projection::{Blueprint, Impact, Instance};
use plumbline_runtime::{BackendError, Context, Monitor, Progress, Stage, fault};
use tokio::sync::{Semaphore, watch};

use crate::domain::DomainFacts;
use crate::error::{Error, Result, effect};
use crate::host::{Host, Link, blocking};
use crate::machines::{Machines, planned_volumes, volumes_of};
use crate::range::Range;

pub(crate) async fn apply(
    host: &Arc<Host>,
    range: &Range,
    context: &Context,
    plan: &AdmittedPlan,
) -> Result<(), BackendError> {
    let (wanted, accepted) = (Arc::clone(plan.blueprint()), Arc::clone(plan.previous()));
    let (owned_host, owned_range) = (Arc::clone(host), range.clone());
    let (fabric, found) =
        blocking(move || prepare(&owned_host, &owned_range, &wanted, &accepted)).await?;
    if let Some((link, domains)) = found {
        let machines = Machines::new(host, range, link, &context.monitor);
        let domains = release_volumes(&machines, domains, plan.blueprint()).await?;
        Convergence::new(&machines, context, plan, &domains, fabric.as_ref()).run().await?;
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
    if wanted.networks.is_empty() {
        return Ok(None);
    }
    let mut options = Options::default();
    if wanted.networks.values().any(|network| network.egress) {
        options = options.with_egress(host.config.egress_policy.clone());
    }
    effect("build the network", || range.fabric().converge(wanted, &options))?;
    Ok(range.fabric().observe()?.value().cloned())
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

/// Every planned instance at once, each after those that it depends on, and few booting together.
struct Convergence<'a> {
    machines: &'a Machines,
    context: &'a Context,
    plan: &'a AdmittedPlan,
    domains: BTreeMap<InstanceName, &'a DomainFacts>,
    fabric: Option<&'a FabricFacts>,
    /// How many instances of each node are not up yet.
    pending: BTreeMap<&'a Address, watch::Sender<usize>>,
    boots: Semaphore,
    /// Set by the first failure. The others stop at their next wait, and never within an effect.
    failed: watch::Sender<bool>,
}

impl<'a> Convergence<'a> {
    fn new(
        machines: &'a Machines,
        context: &'a Context,
        plan: &'a AdmittedPlan,
        domains: &'a [DomainFacts],
        fabric: Option<&'a FabricFacts>,
    ) -> Self {
        let mut pending = BTreeMap::<_, watch::Sender<usize>>::new();
        for instance in plan.blueprint().instances.values() {
            pending.entry(&instance.node.address).or_default().send_modify(|count| *count += 1);
        }
        let named = |domain| Some((machines.range.instance_of(domain)?, domain));
        let domains = domains.iter().filter_map(named).collect();
        let (boots, failed) = (Semaphore::new(machines.host.parallel_boots()), Default::default());
        Self { machines, context, plan, domains, fabric, pending, boots, failed }
    }

    async fn run(self) -> Result<(), BackendError> {
        let instances = self.plan.blueprint().instances.values();
        let outcomes = join_all(instances.map(|instance| self.attempt(instance))).await;
        // The failure that stopped the others says more than their having been stopped.
        let failures = outcomes.into_iter().filter_map(Result::err);
        match failures.min_by_key(|(_, error)| matches!(error, Error::Cancelled)) {
            None => Ok(()),
            Some((_, Error::Cancelled)) => Err(Error::Cancelled.into()),
            Some((instance, error)) => {
                let message = format!("cannot bring up {}", instance.name);
                Err(BackendError::caused(message, error).at(&instance.node.address))
            }
        }
    }

    async fn attempt(&self, instance: &'a Instance) -> Result<(), (&'a Instance, Error)> {
        let outcome = self.converge(instance).await;
        match outcome {
            Ok(()) => self.pending[&instance.node.address].send_modify(|count| *count -= 1),
            Err(_) => drop(self.failed.send_replace(true)),
        }
        outcome.map_err(|error| (instance, error))
    }

    async fn converge(&self, instance: &Instance) -> Result<()> {
        let (machines, name) = (self.machines, &instance.name);
        let report = |stage| self.context.monitor.report(Progress::Instance(name.clone(), stage));
        let (domain, renewal) = (self.domains.get(name).copied(), self.plan.renewal(name));
        let left_alone = self.plan.spared(name).contains(&instance.node.address);
        if left_alone && renewal.is_none() && !domain.is_some_and(|domain| domain.running) {
            return Ok(());
        }
        report(Stage::Waiting);
        self.unless_stopped(self.dependencies(instance)).await?;
        let turn = self.unless_stopped(self.boots.acquire()).await?;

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
            report(Stage::Booting);
        }
        if let Some(domain) = domain.filter(|_| !kept) {
            displace(machines, domain, true).await?;
        }
        let mark = machines.console_mark(name);
        if !kept {
            machines.with(instance, move |it, instance| it.start(instance, &disk)).await?;
        }
        self.unless_stopped(machines.until_ready(instance, mark)).await??;
        drop(turn);

        report(Stage::Placing);
        let changed = self.unless_stopped(self.place(instance)).await??;
        if (changed || !kept) && !left_alone {
            self.unless_stopped(machines.until_listening(instance)).await??;
        }
        report(Stage::Ready);
        Ok(())
    }

    async fn dependencies(&self, instance: &Instance) {
        for node in instance.node.after.iter().filter_map(|address| self.pending.get(address)) {
            // The sender is ours, so the channel cannot close.
            let _ = node.subscribe().wait_for(|pending| *pending == 0).await;
        }
    }

    /// Has the agent place what the instance holds. Returns whether it had anything to do.
    async fn place(&self, instance: &Instance) -> Result<bool> {
        let materials = Materials::new(self.plan.secrets(), &self.context.blobs);
        let agent = self.machines.range.node(&instance.name).agent();
        fault::point("before", "place files and accounts")?;
        let changes = agent.converge(instance, materials, self.plan.spared(&instance.name)).await?;
        fault::point("after", "place files and accounts")?;
        tracing::debug!(instance = %instance.name, ?changes, "converged");
        Ok(!changes.is_empty())
    }

    async fn unless_stopped<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        let mut failed = self.failed.subscribe();
        tokio::select! {
            biased;
            () = self.context.monitor.cancelled() => Err(Error::Cancelled),
            _ = failed.wait_for(|failed| *failed) => Err(Error::Cancelled),
            done = wait => Ok(done),
        }
    }
}
