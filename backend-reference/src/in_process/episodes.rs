//! Checkpoints of the simulated host. They are kept in its own file, and so go when it does.

use plumbline_admission::AdmittedPlan;
use plumbline_runtime::{BackendError, Checkpoints, Context, Resets, async_trait};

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
        let mut host = now.checkpoints.get(id).cloned().ok_or_else(|| {
            BackendError::new(
                "the simulated host has lost the checkpoint; delete it, and reset again",
            )
        })?;
        host.volumes.extend(now.volumes.into_iter().filter(|(_, retained)| *retained));
        host.checkpoints = now.checkpoints;
        host.save(&self.file(context))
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
