//! Brings a range's network and its instances to a blueprint, on whatever starts the instances.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use plumbline_admission::AdmittedPlan;
use plumbline_contracts::observed::FabricFacts;
use plumbline_contracts::{Address, Challenge, InstanceName};
use plumbline_fabric::{Egress, Fabric, Options};
use plumbline_guest::{Agent, Materials, Spared};
use plumbline_projection::{Blueprint, Boot, Instance};
use plumbline_runtime::{BackendError, Context, Monitor, Progress, Stage, fault};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};

use crate::error::{Error, Result, effect};

/// Makes the network that `wanted` has, if it has one, and returns what is then there. It blocks.
pub fn network(
    fabric: &Fabric,
    wanted: &Blueprint,
    policy: &Egress,
) -> Result<Option<FabricFacts>> {
    if wanted.networks.is_empty() {
        return Ok(None);
    }
    let mut options = Options::default();
    if wanted.networks.values().any(|network| network.egress) {
        options = options.with_egress(policy.clone());
    }
    effect("build the network", || fabric.converge(wanted, &options))?;
    Ok(fabric.observe()?.value().cloned())
}

/// A backend's machines or containers during one operation.
pub trait Nodes: Sync {
    /// Whether the instance ran when the operation began.
    fn was_running(&self, name: &InstanceName) -> bool;

    /// Has the instance run as planned, with its agent answering. Returns whether it had to be started.
    fn bring_up(
        &self,
        instance: &Instance,
        turn: &Turn<'_>,
    ) -> impl Future<Output = Result<bool>> + Send;

    /// Whether the instances are brought up from a checkpoint, so that nothing is to be placed in them.
    fn come_filled(&self) -> bool {
        false
    }

    /// The instance's agent.
    fn agent(&self, name: &InstanceName) -> Agent;

    /// How long an image's own services get to start.
    fn time_to_listen(&self) -> Duration;
}

/// One instance's part in an operation.
pub struct Turn<'a> {
    name: &'a InstanceName,
    monitor: &'a Monitor,
    failed: &'a watch::Sender<bool>,
}

impl Turn<'_> {
    /// Tells the caller how far the instance has come.
    pub fn report(&self, stage: Stage) {
        self.monitor.report(Progress::Instance(self.name.clone(), stage));
    }

    /// Waits, unless the operation is cancelled or another instance fails. No effect belongs in `wait`.
    pub async fn unless_stopped<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        let mut failed = self.failed.subscribe();
        tokio::select! {
            biased;
            () = self.monitor.cancelled() => Err(Error::Cancelled),
            _ = failed.wait_for(|failed| *failed) => Err(Error::Cancelled),
            done = wait => Ok(done),
        }
    }
}

/// Brings up and fills every planned instance at once: each after those that it depends on, and no
/// more than `parallel` starting together.
pub async fn instances(
    nodes: &impl Nodes,
    context: &Context,
    plan: &AdmittedPlan,
    parallel: usize,
) -> Result<(), BackendError> {
    let mut pending = BTreeMap::<_, watch::Sender<usize>>::new();
    for instance in plan.blueprint().instances.values() {
        pending.entry(&instance.node.address).or_default().send_modify(|count| *count += 1);
    }
    let (starts, failed) = (Semaphore::new(parallel), Default::default());
    Convergence { nodes, context, plan, pending, starts, failed }.run().await
}

struct Convergence<'a, N> {
    nodes: &'a N,
    context: &'a Context,
    plan: &'a AdmittedPlan,
    /// How many instances of each node are not up yet.
    pending: BTreeMap<&'a Address, watch::Sender<usize>>,
    starts: Semaphore,
    /// Set by the first failure. The others stop at their next wait, and never within an effect.
    failed: watch::Sender<bool>,
}

impl<'a, N: Nodes> Convergence<'a, N> {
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
        let name = &instance.name;
        let turn = Turn { name, monitor: &self.context.monitor, failed: &self.failed };
        let left_alone = self.plan.spared(name).contains(&instance.node.address);
        if self.plan.passes_over(name) || left_alone && !self.nodes.was_running(name) {
            return Ok(());
        }
        turn.report(Stage::Waiting);
        turn.unless_stopped(self.dependencies(instance)).await?;
        let permit = turn.unless_stopped(self.starts.acquire()).await?;
        let started = self.nodes.bring_up(instance, &turn).await?;
        drop(permit);

        let mut changed = false;
        if !self.nodes.come_filled() {
            turn.report(Stage::Placing);
            changed = turn.unless_stopped(self.place(instance, started)).await??;
        }
        if (changed || started) && !left_alone {
            turn.unless_stopped(self.until_listening(instance)).await??;
        }
        turn.report(Stage::Ready);
        Ok(())
    }

    async fn dependencies(&self, instance: &Instance) {
        for node in instance.node.after.iter().filter_map(|address| self.pending.get(address)) {
            // The sender is ours, so the channel cannot close.
            let _ = node.subscribe().wait_for(|pending| *pending == 0).await;
        }
    }

    /// Has the agent place what the instance holds. Returns whether it had anything to do.
    async fn place(&self, instance: &Instance, after_start: bool) -> Result<bool> {
        let materials = Materials::new(self.plan.secrets(), &self.context.blobs);
        let agent = self.nodes.agent(&instance.name);
        fault::point("before", "place files and accounts")?;
        let spared = Spared {
            addresses: self.plan.spared(&instance.name).clone(),
            settings: self.plan.spares_settings(&instance.name),
            after_start,
            inherited: self.plan.inherited(&instance.name).cloned().collect(),
        };
        let changes = agent.converge(instance, materials, &spared).await?;
        fault::point("after", "place files and accounts")?;
        tracing::debug!(instance = %instance.name, ?changes, "converged");
        Ok(!changes.is_empty())
    }

    /// Gives an image's own services time to start. Whether they did is for admission to say.
    async fn until_listening(&self, instance: &Instance) -> Result<()> {
        if instance.node.boot == Boot::Appliance || instance.node.services.is_empty() {
            return Ok(());
        }
        let deadline = Instant::now() + self.nodes.time_to_listen();
        let (agent, mut pause) = (self.nodes.agent(&instance.name), Duration::from_millis(10));
        while Instant::now() < deadline {
            let seen = agent.observe(instance, None, &Challenge::from([0; 16])).await?.listeners;
            if instance.node.services.iter().all(|it| seen.contains(&(it.protocol, it.port))) {
                break;
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
        Ok(())
    }
}
