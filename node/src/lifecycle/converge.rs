//! Brings up and fills every planned instance at once, each after those that it depends on.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{join_all, try_join};
use plumbline_admission::AdmittedPlan;
use plumbline_contracts::Address;
use plumbline_guest::{EntryPoint, Materials, Spared};
use plumbline_projection::{Boot, Instance};
use plumbline_runtime::{BackendError, Stage, fault};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep};

use super::call::{Call, first_failure};
use super::found::Found;
use super::network::Ports;
use super::power::forgive_at_a_start;
use super::saved::Saved;
use super::workloads::{Start, Workloads};
use crate::driver::{Driver, Machines, Startup};
use crate::error::{Error, Result};
use crate::programs;
use crate::range::MachineFolder;

const MOST_PARALLEL_BOOTS: usize = 1024;
const LOG_LINES: usize = 20;

/// With `restored`, the machines start from that checkpoint, so nothing is placed in them.
pub(super) async fn instances<D: Driver>(
    call: &Call<'_, D>,
    plan: &AdmittedPlan,
    found: &Found<D::Machines>,
    ports: &Ports,
    restored: Option<&Saved<D::Machines>>,
) -> Result<(), BackendError> {
    let wanted = plan.blueprint();
    let mut pending = BTreeMap::<_, watch::Sender<usize>>::new();
    for instance in wanted.instances.values() {
        pending.entry(&instance.node.address).or_default().send_modify(|count| *count += 1);
    }
    let boots = Semaphore::new(call.driver.settings().parallel_boots.min(MOST_PARALLEL_BOOTS));
    let failed = watch::Sender::new(false);
    let mut workloads = Workloads::new(call, wanted, plan.secrets());
    for name in wanted.instances.keys() {
        let was_unwell =
            restored.is_some_and(|it| it.stopped.contains(name) || plan.is_ailing(name));
        if was_unwell || plan.stopped().has(name) {
            workloads.excuse(name);
        }
    }
    let convergence =
        Convergence { call, plan, found, ports, restored, pending, boots, failed, workloads };
    let attempts: Vec<_> = wanted.instances.values().map(|it| convergence.attempt(it)).collect();
    let started = first_failure("bring up", wanted.instances.values(), join_all(attempts).await)?;
    if started.contains(&true) {
        let waits = wanted.instances.values().map(|it| convergence.until_recovered(it));
        first_failure(
            "bring up",
            wanted.instances.values(),
            join_all(Vec::from_iter(waits)).await,
        )?;
    }
    Ok(())
}

struct Convergence<'a, D: Driver> {
    call: &'a Call<'a, D>,
    plan: &'a AdmittedPlan,
    found: &'a Found<D::Machines>,
    ports: &'a Ports,
    restored: Option<&'a Saved<D::Machines>>,
    /// How many instances of each node are not up yet.
    pending: BTreeMap<&'a Address, watch::Sender<usize>>,
    boots: Semaphore,
    /// Set by the first failure. The others stop at their next wait, and never within an effect.
    failed: watch::Sender<bool>,
    workloads: Workloads<'a, D>,
}

impl<D: Driver> Convergence<'_, D> {
    /// Returns whether it has started the machine or its workload.
    async fn attempt(&self, instance: &Instance) -> Result<bool> {
        let outcome = self.converge(instance).await;
        if outcome.is_err() {
            self.failed.send_replace(true);
        }
        outcome
    }

    fn startup<'s>(&'s self, instance: &'s Instance) -> Startup<'s, D::Machines> {
        let name = &instance.name;
        Startup {
            instance,
            plan: self.plan,
            found: &self.found.list,
            is_plugged: self.ports.has(instance),
            saved: self.restored.and_then(|it| Some((&it.checkpoint, it.machines.get(name)?))),
            disk_parts: self.call.context.disk_parts,
            monitor: &self.call.context.monitor,
            failed: &self.failed,
        }
    }

    /// Lets the instances that come after this one go on.
    fn release(&self, instance: &Instance) {
        self.workloads.release(instance);
        self.pending[&instance.node.address].send_modify(|count| *count -= 1);
    }

    async fn converge(&self, instance: &Instance) -> Result<bool> {
        let name = &instance.name;
        let startup = self.startup(instance);
        if self.restored.is_some_and(|it| it.stopped.contains(name)) {
            startup.unless_stopped(self.dependencies(instance)).await?;
            let disk = self.found.machines.choose_disk(&startup).await?;
            self.found.machines.create_stopped(&startup, disk).await?;
            self.release(instance);
            return Ok(false);
        }
        if self.plan.passes_over(name) || startup.is_spared() && !self.found.is_running(name) {
            self.release(instance);
            return Ok(false);
        }
        self.call.report(name, Stage::Waiting);
        startup.unless_stopped(self.dependencies(instance)).await?;
        let permit = startup.unless_stopped(self.boots.acquire()).await?;
        let started = self.bring_up(&startup).await?;
        drop(permit);

        let forgive = |waited| forgive_at_a_start(self.call, self.plan, instance, waited);
        let mut changed = false;
        if self.restored.is_none() {
            self.call.report(name, Stage::Placing);
            startup.unless_stopped(self.workloads.require_hooks(instance)).await??;
            let place = async {
                changed = self.place(instance, started).await?;
                self.workloads.tell_of_kept_files(instance).await
            };
            forgive(startup.unless_stopped(place).await?)?;
        }
        let start = Start::of(self.plan, instance, started);
        if start != Start::No {
            forgive(startup.unless_stopped(self.workloads.dependencies(instance)).await?)?;
            self.call.report(name, Stage::Starting);
            self.workloads.start(instance, start).await?;
        }
        let mut started = started || start != Start::No;
        if self.restored.is_none() {
            let run_hooks = async {
                started |= self.workloads.refresh(instance, changed && !started).await?;
                changed |= self.workloads.set_up(instance, self.plan).await?;
                Ok(())
            };
            forgive(startup.unless_stopped(run_hooks).await?)?;
        }
        let health = &instance.node.hooks.health;
        let before = self.plan.previous().instances.get(name);
        changed |= before.is_some_and(|it| it.node.hooks.health != *health);
        let is_awaited =
            (changed || started) && !startup.is_spared() && !self.workloads.is_excused(name);
        let listening = async {
            if is_awaited {
                let deadline = Instant::now() + self.call.driver.settings().listen_deadline;
                forgive(self.until_listening(instance, started, deadline).await)?;
                forgive(self.until_inventory_is_up(instance, deadline).await)?;
                forgive(self.workloads.until_healthy(instance).await)?;
            }
            self.release(instance);
            Ok(())
        };
        let up = async {
            if is_awaited && started {
                forgive(self.workloads.until_up(instance).await)
            } else {
                Ok(())
            }
        };
        startup.unless_stopped(try_join(listening, up)).await??;
        self.call.report(name, Stage::Ready);
        Ok(started)
    }

    /// A workload that went on running may be unhealthy for a while after another has been started.
    async fn until_recovered(&self, instance: &Instance) -> Result<()> {
        let startup = self.startup(instance);
        let name = &instance.name;
        let is_left_alone = self.restored.is_some() && self.plan.passes_over(name);
        let is_excused = is_left_alone || startup.is_spared() || self.workloads.is_excused(name);
        if is_excused {
            return Ok(());
        }
        let recovery = async {
            if instance.node.workload.is_some() {
                self.workloads.until_up(instance).await?;
            }
            // A start has waited for that already, and a machine that is passed over answers for nothing.
            if !self.plan.is_a_start() && !self.plan.passes_over(name) {
                self.workloads.until_healthy(instance).await?;
            }
            Ok(())
        };
        let waited = startup.unless_stopped(recovery).await?;
        // A start has told of that already, and the checks will.
        if self.plan.is_a_start() { Ok(()) } else { waited }
    }

    /// Has the instance run as planned, with its agent answering. Returns whether it had to be started.
    async fn bring_up(&self, startup: &Startup<'_, D::Machines>) -> Result<bool> {
        let machines = &self.found.machines;
        let name = &startup.instance.name;
        let old = self.found.newest(name);
        let before = self.plan.previous().instances.get(name);
        let disk = machines.choose_disk(startup).await?;
        if let Some(old) = old
            && self.plan.renewal(name).is_none()
            && !before.is_some_and(|it| startup.instance.node.needs_a_start(&it.node))
            && machines.keep(startup, old, &disk).await?
        {
            startup.unless_stopped(machines.until_ready(startup.instance, old)).await??;
            return Ok(false);
        }
        self.call.report(name, Stage::Booting);
        if let Some(old) = old {
            machines.set_aside(old, true).await?;
        }
        machines.start(startup, disk).await?;
        Ok(true)
    }

    /// Only its workload waits for the nodes on which it has a condition.
    async fn dependencies(&self, instance: &Instance) {
        let own = &instance.node;
        for address in &own.after {
            let is_needed =
                !own.depends_on.contains_key(address) || own.network_of.as_ref() == Some(address);
            if is_needed && let Some(node) = self.pending.get(address) {
                // The sender is ours, so the channel cannot close.
                let _ = node.subscribe().wait_for(|pending| *pending == 0).await;
            }
        }
    }

    /// Has the agent place what the instance holds. Returns whether it had anything to do.
    async fn place(&self, instance: &Instance, after_start: bool) -> Result<bool> {
        let materials = Materials::new(self.plan.secrets(), &self.call.context.blobs);
        let agent = self.call.range.machine(&instance.name).agent();
        fault::point("before", "place files and accounts")?;
        let spared = Spared {
            addresses: self.plan.spared(&instance.name).clone(),
            settings: self.plan.spares_settings(&instance.name),
            after_start,
            inherited: self.plan.inherited(&instance.name).cloned().collect(),
            mtus_but: self.plan.wrong_mtus(instance),
        };
        let changes = agent.converge(instance, materials, &spared).await?;
        fault::point("after", "place files and accounts")?;
        tracing::debug!(instance = %instance.name, ?changes, "converged");
        Ok(!changes.is_empty())
    }

    /// Gives an image's own services time to start. Whether they did is for admission to say, unless the entry point
    /// of a machine that was just `started` shows that they never will.
    async fn until_listening(
        &self,
        instance: &Instance,
        started: bool,
        deadline: Instant,
    ) -> Result<()> {
        let mut pause = Duration::from_millis(10);
        while instance.node.boot != Boot::Appliance && Instant::now() < deadline {
            let mut entry_point = None;
            if started && instance.node.workload.is_none() {
                entry_point = self.found.machines.entry_point(instance, Duration::ZERO).await?;
            }
            let problem = match (entry_point, self.first_silent_port(instance).await?) {
                (Some(EntryPoint::NotStarted(cause)), _) => {
                    let problem = format!("its entry point cannot be started: {cause}");
                    return Err(Error::refused(
                        problem,
                        "correct that in the image, or in the machine",
                    ));
                }
                (_, None) => break,
                (Some(EntryPoint::Failed(how)), Some(port)) => {
                    format!("nothing listens on port {port}, because its entry point ended {how}")
                }
                (Some(EntryPoint::Finished), Some(port)) => {
                    format!(
                        "nothing listens on port {port}, and its entry point left nothing running"
                    )
                }
                (Some(EntryPoint::Running) | None, Some(_)) => {
                    sleep(pause).await;
                    pause = (pause * 2).min(Duration::from_secs(1));
                    continue;
                }
            };
            let log = self.call.driver.logs(&self.call.range, &instance.name).await?;
            return Err(Error::no_boot(problem, programs::last_lines(&log, LOG_LINES)));
        }
        Ok(())
    }

    /// Gives them time to do what the node's inventory says of them.
    async fn until_inventory_is_up(&self, instance: &Instance, deadline: Instant) -> Result<()> {
        let node = &instance.node;
        let agent = self.call.range.machine(&instance.name).agent();
        let mut pause = Duration::from_millis(50);
        while node.has_inventory() && node.boot != Boot::Appliance && Instant::now() < deadline {
            let facts = agent.inventory(node).await?;
            if !facts.is_some_and(|it| node.is_coming_up(&it, self.plan.spared(&instance.name))) {
                break;
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(2));
        }
        Ok(())
    }

    /// The port of a service of the instance on which nothing listens yet.
    async fn first_silent_port(&self, instance: &Instance) -> Result<Option<u16>> {
        let services = &instance.node.services;
        if services.is_empty() {
            return Ok(None);
        }
        let agent = self.call.range.machine(&instance.name).agent();
        let seen = agent.listeners().await?;
        Ok(services.iter().find(|it| !seen.contains(&(it.protocol, it.port))).map(|it| it.port))
    }
}
