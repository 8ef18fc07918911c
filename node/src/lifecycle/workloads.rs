//! Starts each machine's workload once those that it depends on have met their conditions, and waits for it.

mod hooks;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::{join_all, try_join_all};
use plumbline_admission::{AdmittedPlan, Subject, Verdict, scrub_variables};
use plumbline_contracts::extension::Condition;
use plumbline_contracts::observed::{Health, WorkloadFacts, WorkloadState};
use plumbline_contracts::{Concern, InstanceName, SecretId, Secrets};
use plumbline_guest::Agent;
use plumbline_projection::{Blueprint, Boot, Instance};
use plumbline_runtime::causes;
use tokio::sync::{OnceCell, watch};
use tokio::time::timeout;

pub(super) use self::hooks::forget_former_files;
use super::access::answering;
use super::call::Call;
use crate::driver::{Driver, Machine};
use crate::error::{Error, Result};
use crate::programs;
use crate::range::MachineFolder;

const LOG_LINES: usize = 20;

/// A range's workloads during one operation.
pub(super) struct Workloads<'a, D: Driver> {
    call: &'a Call<'a, D>,
    wanted: &'a Blueprint,
    secrets: &'a Secrets,
    progress: BTreeMap<&'a InstanceName, Progress>,
    excused: BTreeSet<&'a InstanceName>,
}

#[derive(Default)]
struct Progress {
    /// Whether the operation has started it, or is not going to.
    is_released: watch::Sender<bool>,
    /// What it has come to. Its agent is asked once, however many wait for it.
    outcome: OnceCell<Option<WorkloadFacts>>,
}

/// What an operation does to a workload.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    No,
    /// Unless it has completed on this disk.
    Once,
    Again,
}

impl Start {
    /// `has_booted` says whether the operation has started the machine.
    pub(super) fn of(plan: &AdmittedPlan, instance: &Instance, has_booted: bool) -> Self {
        let Instance { name, node, .. } = instance;
        let drift = plan.repairs().iter().filter(|check| {
            check.instance.as_ref() == Some(name)
                && check.concern == Some(Concern::Service)
                && check.verdict == Verdict::Diverged
        });
        let drift: Vec<_> = drift.map(|check| &check.subject).collect();
        let is_ailing = drift.iter().any(|it| match it {
            Subject::HealthCommand => node.workload.is_some(),
            _ => matches!(it, Subject::Workload | Subject::Health),
        });
        if node.workload.is_none() {
            // The start of its machine starts it too.
            return if is_ailing && !has_booted { Self::Again } else { Self::No };
        }
        let before = plan.previous().instances.get(name);
        let has_changed = before.is_none_or(|it| it.node.workload_id() != node.workload_id());
        // A value that is generated anew keeps the workload's id.
        let generated = node.environment.iter().flat_map(|it| it.generated.values());
        let mut artifacts = generated.map(SecretId::address);
        let has_changed = has_changed
            || artifacts.any(|artifact| plan.plan().changes().any(|it| *it.address() == artifact));
        let must_serve = has_booted && plan.blueprint().goal(node).must_keep_running();
        let is_outdated = plan.blueprint().must_complete_again(instance, plan.previous());
        if is_ailing || must_serve || is_outdated || plan.renewal(name).is_some() {
            Self::Again
        } else if has_booted || has_changed || !drift.is_empty() {
            Self::Once
        } else {
            Self::No
        }
    }
}

impl<'a, D: Driver> Workloads<'a, D> {
    /// `secrets` are kept out of what is quoted from a guest.
    pub(super) fn new(call: &'a Call<'a, D>, wanted: &'a Blueprint, secrets: &'a Secrets) -> Self {
        let progress = wanted.instances.keys().map(|name| (name, Progress::default())).collect();
        Self { call, wanted, secrets, progress, excused: BTreeSet::new() }
    }

    /// Lets `name` fail, as it was off or ailing when it was saved. Those that depend on it start all the same.
    pub(super) fn excuse(&mut self, name: &'a InstanceName) {
        self.excused.insert(name);
    }

    pub(super) fn is_excused(&self, name: &InstanceName) -> bool {
        self.excused.contains(name)
    }

    fn agent(&self, instance: &Instance) -> Agent {
        self.call.range.machine(&instance.name).agent()
    }

    /// Lets those that wait for `instance` go on.
    pub(super) fn release(&self, instance: &Instance) {
        self.progress[&instance.name].is_released.send_replace(true);
    }

    pub(super) async fn start(&self, instance: &Instance, start: Start) -> Result<()> {
        Ok(self.agent(instance).start_workload(start == Start::Again).await?)
    }

    /// Waits until each of its conditions is met, and fails as soon as one never will be.
    pub(super) async fn dependencies(&self, instance: &Instance) -> Result<()> {
        let awaited = self.wanted.instances.values().filter_map(|other| {
            let condition = instance.node.depends_on.get(&other.node.address)?;
            Some(async move {
                if !self.is_excused(&other.name) {
                    return self.require(other, *condition).await;
                }
                // Started anew, it may well recover.
                let patience = self.call.driver.settings().observe_deadline;
                let _ = timeout(patience, self.require(other, *condition)).await;
                Ok(())
            })
        });
        try_join_all(Vec::from_iter(awaited)).await.map(drop)
    }

    async fn require(&self, other: &Instance, condition: Condition) -> Result<()> {
        // The sender is ours, so the channel cannot close.
        let _ = self.progress[&other.name].is_released.subscribe().wait_for(|it| *it).await;
        let name = &other.name;
        let awaited = match condition {
            Condition::Started => return Ok(()),
            Condition::Healthy => "be healthy",
            Condition::Completed => "complete",
        };
        let waiting = format!("it waits for {name} to {awaited}");
        answering(self.call, name, self.call.driver.settings().observe_deadline).await?;
        let Some(facts) = self.outcome(other).await? else {
            let problem = format!("{waiting}, but {name} runs no container image");
            return Err(Error::refused(problem, "wait only for its start"));
        };
        match (condition, &facts.state, &facts.health) {
            (Condition::Completed, WorkloadState::Completed { .. }, _)
            | (Condition::Healthy, _, Health::Healthy) => Ok(()),
            (Condition::Healthy, _, Health::NoCheck) => Err(Error::refused(
                format!("{waiting}, but {name} has no health check"),
                "give it one, or wait only for its start",
            )),
            _ => Err(self.failure(other, &format!("{waiting}, but "), facts).await),
        }
    }

    async fn outcome(&self, instance: &Instance) -> Result<Option<&WorkloadFacts>> {
        if instance.node.boot == Boot::Appliance {
            return Ok(None);
        }
        let agent = self.agent(instance);
        let ask = || agent.await_workload(self.wanted.goal(&instance.node));
        Ok(self.progress[&instance.name].outcome.get_or_try_init(ask).await?.as_ref())
    }

    /// Waits until the workload of `instance` is healthy, has completed, or has had the time to fail.
    pub(super) async fn until_up(&self, instance: &Instance) -> Result<()> {
        let Some(facts) = self.outcome(instance).await? else { return Ok(()) };
        let node = &instance.node;
        let is_well = match (&facts.state, &facts.health) {
            (_, Health::Unhealthy(_)) => false,
            (state, _) if node.workload.is_some() => self.wanted.goal(node).is_met_by(state),
            (WorkloadState::Failed { .. }, Health::NotRun) => false,
            _ => true,
        };
        if is_well {
            return Ok(());
        }
        Err(self.failure(instance, "", facts).await)
    }

    async fn failure(&self, instance: &Instance, preamble: &str, facts: &WorkloadFacts) -> Error {
        let name = &instance.name;
        let trouble = match (&facts.state, &facts.health) {
            (_, Health::Unhealthy(how)) => format!("is unhealthy: {how}"),
            (WorkloadState::NotStarted(cause), _) => format!("cannot be started: {cause}"),
            (WorkloadState::Completed { .. }, _) if !instance.node.ports.is_empty() => {
                "has ended, so nothing serves its ports".to_owned()
            }
            (WorkloadState::Completed { .. }, _) => "has ended before it was healthy".to_owned(),
            (WorkloadState::Failed { .. }, _) => format!("has {}", facts.standing()),
            _ => format!("is {}", facts.standing()),
        };
        let log = self.call.driver.logs(&self.call.range, name).await;
        let log =
            log.map_or_else(|error| causes(&error), |it| programs::last_lines(&it, LOG_LINES));
        let problem = format!("{preamble}{name} {}", scrub_variables(&trouble, self.secrets));
        Error::Workload {
            problem,
            instance: name.clone(),
            log: scrub_variables(&log, self.secrets),
        }
    }

    /// Has a machine that runs have the files that its services ran before, and its workload.
    async fn bring_back(&self, instance: &Instance) -> Result<()> {
        let put_back = self.put_files_back(instance).await;
        self.revert(instance).await?;
        if put_back? { self.recover(instance).await } else { Ok(()) }
    }

    /// Has the workload of a machine that runs be the accepted one, and run. As it ran before, it is started even
    /// if a condition no longer holds.
    async fn revert(&self, instance: &Instance) -> Result<()> {
        let Some(id) = instance.node.workload_id() else { return Ok(()) };
        let settings = self.call.driver.settings();
        let agent = answering(self.call, &instance.name, settings.observe_deadline).await?;
        if agent.revert_workload(&id, &instance.node).await? {
            let _ = timeout(settings.image_deadline, self.dependencies(instance)).await;
            self.start(instance, Start::Once).await?;
            self.release(instance);
            let _ = timeout(settings.image_deadline, self.outcome(instance)).await;
        }
        Ok(())
    }
}

/// Has the workloads be as they were before an abandoned operation. One that fails to is told of: the next apply
/// may be just what mends it.
pub(super) async fn bring_back<D: Driver>(call: &Call<'_, D>, accepted: &Blueprint) -> Result<()> {
    let is_untouched =
        |it: &Instance| it.node.workload.is_none() && !hooks::holds_former_files(call, it);
    if accepted.instances.values().all(is_untouched) {
        return Ok(());
    }
    let Some(found) = call.find().await? else { return Ok(()) };
    let secrets = Secrets::new();
    let workloads = Workloads::new(call, accepted, &secrets);
    let bring_back = async |instance: &Instance| {
        let name = &instance.name;
        if found.newest(name).is_some_and(Machine::is_running)
            && let Err(error) = workloads.bring_back(instance).await
        {
            let what = if instance.node.workload.is_some() { "the workload" } else { "a service" };
            call.say(format!("{what} of {name} is not as it was: {}", causes(&error)));
        }
        workloads.release(instance);
    };
    let mut steps = Vec::new();
    for instance in accepted.instances.values() {
        steps.push(bring_back(instance));
    }
    join_all(steps).await;
    Ok(())
}
