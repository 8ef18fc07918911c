//! Checkpoints and resets of a whole range. Each step is taken by every machine before any takes the next.
//!
//! Nothing here undoes a failure. A machine carries a [`Mark`] while it is not fit to run, and settling the
//! operation goes by that, as it does after a crash.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use plumbline_admission::AdmittedPlan;
use plumbline_contracts::InstanceName;
use plumbline_projection::{Blueprint, Instance};
use plumbline_runtime::{BackendError, Checkpoints, Context, Progress, Resets, async_trait};

use crate::Libvirt;
use crate::apply::{converge_network, remove_unplanned};
use crate::domain::DomainFacts;
use crate::error::{Error, Result, effect};
use crate::host::blocking;
use crate::machines::{Machines, Shared, is_plugged};
use crate::range::{CheckpointRecord, Mark, is_retained, lost};

/// How long a guest that is about to be reset may be silent, and how long it may take, while it writes
/// out its retained volumes. A participant may have broken its agent.
const TO_ANSWER: Duration = Duration::from_secs(5);
const TO_WRITE_OUT: Duration = Duration::from_secs(60);

/// The range's machines, with what was found of them before the operation.
struct CheckpointAction {
    machines: Machines,
    wanted: Arc<Blueprint>,
    domains: Arc<BTreeMap<InstanceName, DomainFacts>>,
}

impl Libvirt {
    /// `None` if the range has no machines. Any that is not planned is removed.
    async fn episode(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<Option<CheckpointAction>> {
        let (range, wanted) = (self.range_as_root(context)?, Arc::clone(plan.blueprint()));
        if wanted.instances.is_empty() {
            return Ok(None);
        }
        let (host, owned) = (Arc::clone(&self.host), range.clone());
        let (link, domains) = blocking(move || {
            owned.create(host.config.connect.as_deref(), host.group(&owned))?;
            let link = host.link()?;
            link.domains_of(&owned).map(|domains| (link, domains))
        })
        .await?;
        let machines = Machines::new(&self.host, &range, link, &context.monitor);
        remove_unplanned(&machines, &domains, &wanted, false).await?;
        let named = |domain: DomainFacts| Some((range.instance_of(&domain)?, domain));
        let domains = Arc::new(domains.into_iter().filter_map(named).collect());
        Ok(Some(CheckpointAction { machines, wanted, domains }))
    }
}

impl CheckpointAction {
    /// Does `step` for every instance at once, and lets each one finish whatever becomes of the others.
    async fn each<'a, T, F: Future<Output = Result<T>>>(
        &'a self,
        verb: &str,
        step: impl Fn(&'a Instance) -> F,
    ) -> Result<BTreeMap<InstanceName, T>, BackendError> {
        if self.machines.monitor.is_cancelled() {
            return Err(Error::Cancelled.into());
        }
        let instances = || self.wanted.instances.values();
        let outcomes = join_all(instances().map(step).collect::<Vec<_>>()).await;
        let blame = |(instance, outcome): (&Instance, Result<T>)| match outcome {
            Ok(value) => Ok((instance.name.clone(), value)),
            Err(error) => {
                let message = format!("cannot {verb} {}", instance.name);
                Err(BackendError::caused(message, error).at(&instance.node.address))
            }
        };
        instances().zip(outcomes).map(blame).collect()
    }

    /// [`Self::each`], for a step that blocks.
    async fn each_blocking<T: Send + 'static>(
        &self,
        verb: &str,
        step: impl Fn(&Shared, &Instance) -> Result<T> + Send + Sync + 'static,
    ) -> Result<BTreeMap<InstanceName, T>, BackendError> {
        let step = Arc::new(step);
        self.each(verb, |instance| {
            let step = Arc::clone(&step);
            self.machines.with(instance, move |shared, instance| step(shared, instance))
        })
        .await
    }

    async fn wake(&self) -> Result<(), BackendError> {
        let wake = async |instance| {
            tokio::select! {
                woken = self.machines.wake(instance) => woken,
                () = self.machines.monitor.cancelled() => Err(Error::Cancelled),
            }
        };
        self.each("wake", wake).await.map(drop)
    }

    /// Asks each guest to write out its retained volumes, which outlive what is about to happen to it.
    async fn write_out(&self) -> Result<(), BackendError> {
        let write_out = async |instance: &Instance| {
            let mounts = instance.node.mounts().filter(|mount| !mount.read_only);
            let mounts: Vec<_> = mounts.filter(|mount| is_retained(&self.wanted, mount)).collect();
            let running = self.domains.get(&instance.name).is_some_and(|domain| domain.running);
            if mounts.is_empty() || !running {
                return Ok(());
            }
            let node = self.machines.range.node(&instance.name);
            node.mark(Some(Mark::Asleep))?;
            let agent = node.agent().with_patience(TO_ANSWER);
            let problem = match tokio::time::timeout(TO_WRITE_OUT, agent.release(mounts)).await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "it took too long".to_owned(),
            };
            self.machines.monitor.report(Progress::Message(format!(
                "{} did not unmount its retained volumes ({problem}), so its last writes to them may be lost",
                instance.name
            )));
            Ok(())
        };
        self.each("unmount the retained volumes of", write_out).await.map(drop)
    }
}

#[async_trait]
impl Resets for Libvirt {
    async fn wipe(&self, context: &Context, plan: &AdmittedPlan) -> Result<(), BackendError> {
        if let Some(episode) = self.episode(context, plan).await? {
            episode.write_out().await?;
            episode.each_blocking("wipe", Shared::wipe).await?;
        }
        let (range, wanted) = (self.range_as_root(context)?, Arc::clone(plan.blueprint()));
        let wipe = move || {
            range.volumes.wipe(&wanted)?;
            effect("reset the network", || range.fabric().forget_traffic())
        };
        Ok(blocking(wipe).await?)
    }

    fn checkpoints(&self) -> Option<&dyn Checkpoints> {
        Some(self)
    }
}

#[async_trait]
impl Checkpoints for Libvirt {
    async fn save(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
        id: &str,
    ) -> Result<(), BackendError> {
        let Some(episode) = self.episode(context, plan).await? else { return Ok(()) };
        let (range, wanted) = (episode.machines.range.clone(), Arc::clone(&episode.wanted));
        let checkpoint = range.checkpoint(id);
        checkpoint.create()?;
        let release = async |instance: &Instance| {
            let node = range.node(&instance.name);
            node.mark(Some(Mark::Asleep))?;
            let mounts: Vec<_> =
                instance.node.mounts().filter(|it| is_retained(&wanted, it)).collect();
            if !mounts.is_empty() {
                node.agent().release(mounts).await?;
            }
            Ok(())
        };
        episode.each("unmount the retained volumes of", release).await?;
        episode.each_blocking("pause", Shared::pause).await?;
        let fabric = range.fabric();
        let traffic = blocking(move || fabric.traffic()).await.map_err(Error::from)?;
        let (to, all) = (checkpoint.clone(), Arc::clone(&wanted));
        let disks = episode.each_blocking("save", move |it, one| it.save(one, &all, &to)).await?;
        episode.each_blocking("resume", Shared::resume).await?;
        episode.wake().await?;
        let record = CheckpointRecord { disks, traffic };
        Ok(blocking(move || checkpoint.finish(&range, &wanted, &record)).await?)
    }

    async fn restore(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
        id: &str,
    ) -> Result<(), BackendError> {
        let (host, range) = (Arc::clone(&self.host), self.range_as_root(context)?);
        let checkpoint = range.checkpoint(id);
        let record = (!plan.blueprint().instances.is_empty()).then(|| checkpoint.record());
        let (Some(record), Some(episode)) =
            (record.transpose()?, self.episode(context, plan).await?)
        else {
            // With no machines there is nothing that an apply would not bring back.
            return crate::apply::apply(&host, &range, context, plan).await;
        };
        episode.write_out().await?;
        let CheckpointRecord { disks, traffic } = record;
        let (wanted, domains) = (Arc::clone(&episode.wanted), Arc::clone(&episode.domains));
        let (owned_range, all, from) = (range.clone(), Arc::clone(&wanted), checkpoint.clone());
        blocking(move || {
            owned_range.volumes.converge(&all, &all)?;
            from.bring_back_volumes(&owned_range, &all)
        })
        .await?;

        let all = Arc::clone(&wanted);
        let load = Arc::new(move |it: &Shared, instance: &Instance, in_place: bool| {
            let disk = disks.get(&instance.name).ok_or_else(lost)?;
            let domain = domains.get(&instance.name).filter(|_| in_place);
            it.load(instance, &all, (&checkpoint, disk), domain)
        });
        let (first_load, owned_range) = (Arc::clone(&load), range.clone());
        let (renewed, fabric) = tokio::join!(
            episode.each_blocking("load", move |it, instance| first_load(it, instance, true)),
            blocking(move || converge_network(&host, &owned_range, &wanted)),
        );
        let (renewed, fabric) = (renewed?, fabric?);
        let plug_in = move |it: &Shared, instance: &Instance| {
            let is_new = renewed[&instance.name];
            if !is_new && is_plugged(instance, fabric.as_ref()) {
                return Ok(());
            }
            match effect("plug a domain in", || it.plug_in(instance)) {
                // A tap that was deleted cannot be given back to a running QEMU.
                Err(_) if !is_new => load(it, instance, false).and_then(|_| it.plug_in(instance)),
                plugged => plugged,
            }
        };
        episode.each_blocking("plug in", plug_in).await?;
        blocking(move || effect("reset the network", || range.fabric().reset_traffic(&traffic)))
            .await?;
        episode.each_blocking("resume", Shared::release).await?;
        episode.wake().await
    }

    async fn keep_only(&self, context: &Context, ids: &[&str]) -> Result<(), BackendError> {
        let (host, range) = (Arc::clone(&self.host), self.range_as_root(context)?);
        let kept: Vec<_> = ids.iter().map(ToString::to_string).collect();
        let monitor = context.monitor.clone();
        let sweep = move || {
            let mut doomed = range.checkpoints()?;
            doomed.retain(|checkpoint| !kept.contains(&checkpoint.id));
            if doomed.is_empty() {
                return Ok(());
            }
            if let Some((link, domains)) = host.survey(&range)? {
                let machines = Machines::new(&host, &range, link, &monitor);
                domains.iter().try_for_each(|domain| machines.drop_snapshots(domain, &kept))?;
            }
            doomed.iter().try_for_each(|checkpoint| checkpoint.remove())
        };
        Ok(blocking(sweep).await?)
    }
}
