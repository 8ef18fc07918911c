//! Has a machine's services run what was placed, and runs its `setup` steps and its `health` command.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::join_all;
use plumbline_admission::{AdmittedPlan, scrub_variables};
use plumbline_contracts::Fix;
use plumbline_contracts::extension::Hooks;
use plumbline_guest::{EntryPoint, Error as AgentError};
use plumbline_projection::{Blueprint, Boot, Instance};
use plumbline_runtime::{causes, fault};
use tokio::time::{Instant, sleep};

use super::{LOG_LINES, Workloads};
use crate::driver::Driver;
use crate::error::{Context, Error, Result};
use crate::files;
use crate::lifecycle::access::answering;
use crate::lifecycle::call::Call;
use crate::programs;
use crate::range::MachineFolder;

const HEALTH_INTERVAL: Duration = Duration::from_secs(1);
/// The most characters of one line of output that are shown.
const LINE_LENGTH: usize = 400;

/// The file that says that the machine may hold the former versions of its files, until the operation is settled.
fn mark<D: Driver>(call: &Call<'_, D>, instance: &Instance) -> PathBuf {
    call.range.machine(&instance.name).path().join("holds-former-files")
}

impl<D: Driver> Workloads<'_, D> {
    fn patience(&self) -> Duration {
        self.call.driver.settings().listen_deadline
    }

    /// Refuses an agent that would ignore the node's scripts, or overwrite what is placed once.
    pub(in crate::lifecycle) async fn require_hooks(&self, instance: &Instance) -> Result<()> {
        if instance.node.hooks == Hooks::default() {
            return Ok(());
        }
        match self.agent(instance).require_hooks().await {
            Err(AgentError::TooOld) => {
                let range = self.call.range.name.to_string();
                let problem = "it runs the agent of an earlier release, which knows no `setup`, `reload`, \
                    `health` or `placed-once`";
                Err(Error::refused(problem, "restart the machine, which keeps its files")
                    .fixed_by(Fix::Restart { range, instance: instance.name.to_string() }))
            }
            greeted => Ok(greeted?),
        }
    }

    /// Has its services read the files that have changed, in this operation or in one that was cut short.
    /// `has_changed` says whether this one has changed anything. Returns whether it has restarted or reloaded one.
    pub(in crate::lifecycle) async fn refresh(
        &self,
        instance: &Instance,
        has_changed: bool,
    ) -> Result<bool> {
        let Instance { name, node, .. } = instance;
        let mark = mark(self.call, instance);
        std::fs::write(&mark, "").at("write", &mark)?;
        fault::point("before", "restart services")?;
        let done = match self.agent(instance).refresh(node, self.patience()).await {
            Ok(done) => done,
            Err(AgentError::TooOld) => {
                if has_changed && node.boot != Boot::Appliance {
                    self.call.say(format!(
                        "{name} runs the agent of an earlier release, which restarts no service; restart the \
                         machine to have its services read their files"
                    ));
                }
                Vec::new()
            }
            Err(error) => return Err(self.explain(instance, error).await),
        };
        fault::point("after", "restart services")?;
        if done.is_empty() {
            files::unlink(&mark)?;
        }
        done.iter().for_each(|words| self.call.say(format!("{name}: {words}")));
        Ok(!done.is_empty())
    }

    /// Runs the `setup` steps that are due, once what they may need is up. Returns whether there were any.
    pub(in crate::lifecycle) async fn set_up(
        &self,
        instance: &Instance,
        plan: &AdmittedPlan,
    ) -> Result<bool> {
        let Instance { name, node, .. } = instance;
        if node.hooks.setup.is_empty() {
            return Ok(false);
        }
        let agent = self.agent(instance);
        let allowed = plan.setup_steps(name).map(|step| step.name.clone()).collect();
        let due = agent.setup_due(node, allowed).await;
        let due = self.explained(instance, due).await?;
        if due.is_empty() {
            return Ok(false);
        }
        self.dependencies(instance).await?;
        self.until_up(instance).await?;
        self.explained(instance, agent.await_services(node, self.patience()).await).await?;
        if let Some(image) = node.boot.digest()
            && !node.services.is_empty()
            && self.call.driver.is_container_image(image.hex())?
            && let Some(EntryPoint::Failed(how)) = agent.entry_point(Duration::ZERO).await?
        {
            let problem = format!("its entry point ended {how} before its `setup` could run");
            return Err(self.with_log(instance, problem).await);
        }
        for step in due {
            self.explained(instance, agent.set_up(step).await).await?;
            self.call.say(format!("{name}: ran the `setup` step `{}`", step.name));
        }
        Ok(true)
    }

    /// Waits until its `health` command passes, if it has one.
    pub(in crate::lifecycle) async fn until_healthy(&self, instance: &Instance) -> Result<()> {
        let Some(health) = &instance.node.hooks.health else { return Ok(()) };
        let deadline = Instant::now() + self.patience();
        let interval = health.interval_ms.map_or(HEALTH_INTERVAL, Duration::from_millis);
        loop {
            match self.agent(instance).try_health(health).await {
                Err(AgentError::Script { .. }) if Instant::now() < deadline => {
                    sleep(interval.min(deadline - Instant::now())).await;
                }
                outcome => return self.explained(instance, outcome).await,
            }
        }
    }

    /// Says which files of `instance` stay the participant's, although the plan has another source for them.
    pub(in crate::lifecycle) async fn tell_of_kept_files(&self, instance: &Instance) -> Result<()> {
        if instance.node.hooks.placed_once.is_empty() {
            return Ok(());
        }
        let paths = self.agent(instance).outdated_paths().await?;
        let what = match &paths[..] {
            [] => return Ok(()),
            [only] => only.clone(),
            [first, rest @ ..] => format!("{first} and {} more", rest.len()),
        };
        self.call.say(format!(
            "{} keeps its own {what}: the source has changed, but it is `placed-once`; replace the machine to \
             get the source's",
            instance.name
        ));
        Ok(())
    }

    async fn explained<T>(&self, instance: &Instance, outcome: Result<T, AgentError>) -> Result<T> {
        match outcome {
            Ok(value) => Ok(value),
            Err(error) => Err(self.explain(instance, error).await),
        }
    }

    /// Adds the end of what the script or the service printed, without secrets.
    async fn explain(&self, instance: &Instance, error: AgentError) -> Error {
        let problem = scrub_variables(&error.to_string(), self.secrets);
        match error {
            AgentError::Script { output, .. } => {
                Error::Script { problem, output: self.quote(output.expose()) }
            }
            AgentError::EntryPoint(_) => self.with_log(instance, problem).await,
            other => other.into(),
        }
    }

    async fn with_log(&self, instance: &Instance, problem: String) -> Error {
        let log = self.call.driver.logs(&self.call.range, &instance.name).await;
        let log = log.map_or_else(|it| causes(&it), |it| String::from_utf8_lossy(&it).into());
        Error::Workload { problem, instance: instance.name.clone(), log: self.quote(&log) }
    }

    fn quote(&self, output: &str) -> String {
        let lines =
            programs::last_lines(scrub_variables(output, self.secrets).as_bytes(), LOG_LINES);
        let cut = |line: &str| String::from_iter(line.chars().take(LINE_LENGTH));
        Vec::from_iter(lines.lines().map(cut)).join("\n")
    }

    /// Puts back the files that its services were restarted for. Returns whether [`Self::recover`] is due.
    pub(super) async fn put_files_back(&self, instance: &Instance) -> Result<bool> {
        if !holds_former_files(self.call, instance) {
            return Ok(false);
        }
        let patience = self.call.driver.settings().observe_deadline;
        match answering(self.call, &instance.name, patience).await?.put_files_back().await {
            Err(AgentError::TooOld) => Ok(false),
            is_due => self.explained(instance, is_due).await,
        }
    }

    /// Has its services read the files that were put back.
    pub(super) async fn recover(&self, instance: &Instance) -> Result<()> {
        let recovered = self.agent(instance).recover(&instance.node, self.patience()).await;
        // The secrets are not at hand, so nothing is quoted.
        let done = recovered?;
        let steps = ["put its former files back".to_owned()].into_iter().chain(done);
        self.call.say(format!("{}: {}", instance.name, Vec::from_iter(steps).join(", and ")));
        Ok(())
    }
}

pub(super) fn holds_former_files<D: Driver>(call: &Call<'_, D>, instance: &Instance) -> bool {
    mark(call, instance).exists()
}

/// Has the machines delete the former versions of their files. One that does not answer does so at its next apply.
pub(in crate::lifecycle) async fn forget_former_files<D: Driver>(
    call: &Call<'_, D>,
    accepted: &Blueprint,
) -> Result<()> {
    let mut steps = Vec::new();
    for instance in accepted.instances.values().filter(|it| holds_former_files(call, it)) {
        steps.push(async move {
            let patience = call.driver.settings().observe_deadline;
            if let Ok(agent) = answering(call, &instance.name, patience).await {
                let _ = agent.keep_files().await;
            }
            files::unlink(&mark(call, instance))
        });
    }
    join_all(steps).await.into_iter().collect()
}
