//! Checkpoints of the simulated host. They are kept in its own file, and so go when it does.

use plumbline_admission::AdmittedPlan;
use plumbline_contracts::{Fix, InstanceName, RangeName};
use plumbline_runtime::{BackendError, Checkpoints, Context, Forks, Resets, async_trait};

use super::InProcess;
use super::simulated::SimulatedHost;

#[async_trait]
impl Resets for InProcess {
    async fn wipe(&self, context: &Context, _: &AdmittedPlan) -> Result<(), BackendError> {
        let mut host = SimulatedHost::load(&self.file(context))?;
        host.machines.clear();
        host.volumes.retain(|_, retained| *retained);
        host.save(&self.file(context))
    }

    fn checkpoints(&self) -> Option<&dyn Checkpoints> {
        Some(self)
    }
}

#[async_trait]
impl Checkpoints for InProcess {
    async fn save(
        &self,
        context: &Context,
        _: &AdmittedPlan,
        id: &str,
    ) -> Result<(), BackendError> {
        let mut host = SimulatedHost::load(&self.file(context))?;
        let mut saved = host.clone();
        saved.checkpoints.clear();
        saved.volumes.retain(|_, retained| !*retained);
        host.checkpoints.insert(id.to_owned(), saved);
        host.save(&self.file(context))
    }

    async fn restore(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
        id: &str,
    ) -> Result<(), BackendError> {
        // A host with nothing on it has no file to keep a checkpoint in.
        if plan.blueprint().is_empty() {
            return Ok(());
        }
        let now = SimulatedHost::load(&self.file(context))?;
        let mut host = now.checkpoint(id)?.clone();
        host.volumes.extend(now.volumes.into_iter().filter(|(_, retained)| *retained));
        host.checkpoints = now.checkpoints;
        host.converge_network(plan.blueprint());
        host.save(&self.file(context))
    }

    async fn restore_instance(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
        id: &str,
        instance: &InstanceName,
    ) -> Result<(), BackendError> {
        let mut host = SimulatedHost::load(&self.file(context))?;
        match host.checkpoint(id)?.machines.get(instance).cloned() {
            Some(saved) => host.machines.insert(instance.clone(), saved),
            None => host.machines.remove(instance),
        };
        host.converge_network(plan.blueprint());
        host.save(&self.file(context))
    }

    fn forks(&self) -> Option<&dyn Forks> {
        Some(self)
    }

    async fn keep_only(&self, context: &Context, ids: &[&str]) -> Result<(), BackendError> {
        let file = self.file(context);
        if !SimulatedHost::may_hold_checkpoints(&file) {
            return Ok(());
        }
        let mut host = SimulatedHost::load(&file)?;
        let before = host.checkpoints.len();
        host.checkpoints.retain(|id, _| ids.contains(&id.as_str()));
        if host.checkpoints.len() == before { Ok(()) } else { host.save(&file) }
    }
}

#[async_trait]
impl Forks for InProcess {
    async fn preflight_forks(
        &self,
        parent: &Context,
        plan: &AdmittedPlan,
        id: Option<&str>,
        forks: &[RangeName],
    ) -> Result<(), BackendError> {
        if let Some(id) = id
            && !plan.blueprint().is_empty()
        {
            SimulatedHost::load(&self.file(parent))?.checkpoint(id)?;
        }
        for name in forks {
            let left = SimulatedHost::load(&self.file_of(name))?.volumes;
            if left.keys().any(|volume| plan.blueprint().volumes.contains_key(volume)) {
                let message = format!(
                    "an earlier `{name}` has left a retained volume; remove that, or give the fork another name"
                );
                return Err(BackendError::new(message).fixed_by(Fix::Prune));
            }
        }
        Ok(())
    }

    async fn inherit(
        &self,
        fork: &Context,
        plan: &AdmittedPlan,
        parent: &Context,
        id: &str,
    ) -> Result<(), BackendError> {
        if plan.blueprint().is_empty() {
            return Ok(());
        }
        let parent = SimulatedHost::load(&self.file(parent))?;
        let mut host = SimulatedHost::load(&self.file(fork))?;
        host.put_aside(&self.file(fork))?;
        host.checkpoints.insert(id.to_owned(), parent.checkpoint(id)?.clone());
        let retained = plan.blueprint().volumes.values().filter(|it| it.retain);
        let held = retained.filter(|it| parent.volumes.contains_key(&it.address));
        host.volumes.extend(held.map(|it| (it.address.clone(), true)));
        host.write(&self.file(fork), &self.file(fork))
    }
}

impl SimulatedHost {
    fn checkpoint(&self, id: &str) -> Result<&Self, BackendError> {
        self.checkpoints.get(id).ok_or_else(|| {
            BackendError::new(
                "the simulated host has lost the checkpoint; delete it, and reset again",
            )
        })
    }
}
