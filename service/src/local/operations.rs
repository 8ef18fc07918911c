//! What observes or changes a range, under its lock.

use plumbline_contracts::{InstanceName, RangeName};
use plumbline_projection::Impact;
use plumbline_report::Report;
use plumbline_runtime::{Binding, CheckpointName, Error, Monitor, Range, Reset, async_trait};

use super::state::Local;
use crate::request::{Change, ForkRequest, Input, Purpose, ResetTo, folder_of};
use crate::view::{Forked, Outcome};
use crate::{Operations, Planned, Reads, Result};

#[async_trait]
impl Operations for Local {
    async fn plan(
        &self,
        name: &RangeName,
        change: Change,
        purpose: Purpose,
        monitor: &Monitor,
    ) -> Result<Planned> {
        let folder = match &change.input {
            Input::Scenario(scenario) => Some(folder_of(&scenario.path)),
            Input::Plans { folder, .. } => folder.clone(),
        };
        self.planner(folder, name, monitor).await?.plan(change, purpose).await
    }

    async fn verify(&self, name: &RangeName, monitor: &Monitor) -> Result<Outcome> {
        let (mut range, binding) = self.lock_existing(name, monitor).await?;
        let report = range.verify(&binding).await?;
        Ok(Outcome::verified(&range, &report)?)
    }

    async fn report(&self, name: &RangeName, monitor: &Monitor) -> Result<Report> {
        let (mut range, binding) = self.lock_existing(name, monitor).await?;
        Ok(Report::observe(&self.runtime, &mut range, &binding).await?)
    }

    async fn destroy(&self, name: &RangeName, monitor: &Monitor) -> Result<()> {
        let mut range = self.lock(name, monitor).await?;
        match range.record() {
            Some(record) => range.destroy(&self.backend_of(record)?).await?,
            None => drop(self.exists(name).await?),
        }
        Ok(self.runtime.store().retire(name, None).await?)
    }

    async fn stop(
        &self,
        name: &RangeName,
        instance: Option<&InstanceName>,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        let (mut range, binding) = self.lock_existing(name, monitor).await?;
        let applied = range.stop(&binding, instance).await?;
        Ok(Outcome::applied(&range, &binding, &applied)?)
    }

    async fn start(
        &self,
        name: &RangeName,
        instance: Option<&InstanceName>,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        let (mut range, binding) = self.lock_existing(name, monitor).await?;
        let applied = range.start(&binding, instance).await?;
        Ok(Outcome::applied(&range, &binding, &applied)?)
    }

    async fn restart(
        &self,
        name: &RangeName,
        instance: &InstanceName,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        self.renew(name, instance, Impact::Restart, monitor).await
    }

    async fn replace(
        &self,
        name: &RangeName,
        instance: &InstanceName,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        self.renew(name, instance, Impact::Replace, monitor).await
    }

    async fn checkpoint(
        &self,
        name: &RangeName,
        checkpoint: Option<&CheckpointName>,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        let (mut range, binding) = self.lock_existing(name, monitor).await?;
        let saved = range.checkpoint(&binding, checkpoint).await?;
        let mut outcome = Outcome::applied(&range, &binding, &saved)?;
        outcome.checkpoint = Some(checkpoint.cloned().unwrap_or_default());
        Ok(outcome)
    }

    async fn checkpoint_as_is(
        &self,
        name: &RangeName,
        checkpoint: Option<&CheckpointName>,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        let (mut range, binding) = self.lock_existing(name, monitor).await?;
        let saved = range.checkpoint_as_is(&binding, checkpoint).await?;
        let checkpoint = Some(checkpoint.cloned().unwrap_or_default());
        Ok(Outcome { checkpoint, ..Outcome::applied(&range, &binding, &saved)? })
    }

    async fn delete_checkpoint(
        &self,
        name: &RangeName,
        checkpoint: Option<&CheckpointName>,
        monitor: &Monitor,
    ) -> Result<()> {
        let (mut range, binding) = self.lock_existing(name, monitor).await?;
        Ok(range.forget_checkpoint(&binding, checkpoint).await?)
    }

    async fn reset(&self, name: &RangeName, to: &ResetTo, monitor: &Monitor) -> Result<Outcome> {
        let (mut range, binding) = self.lock_existing(name, monitor).await?;
        let reset = match to {
            ResetTo::Default => range.reset(&binding, None).await?,
            ResetTo::Checkpoint(checkpoint) => range.reset(&binding, Some(checkpoint)).await?,
            ResetTo::Plan => range.rebuild(&binding).await?,
        };
        outcome_of(reset, &range, &binding)
    }

    async fn reset_instance(
        &self,
        name: &RangeName,
        instance: &InstanceName,
        to: &ResetTo,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        let checkpoint = match to {
            ResetTo::Default => None,
            ResetTo::Checkpoint(checkpoint) => Some(checkpoint),
            ResetTo::Plan => return self.replace(name, instance, monitor).await,
        };
        let (mut range, binding) = self.lock_existing(name, monitor).await?;
        let reset = range.reset_instance(&binding, checkpoint, instance).await?;
        outcome_of(reset, &range, &binding)
    }

    async fn fork(
        &self,
        name: &RangeName,
        request: &ForkRequest,
        monitor: &Monitor,
    ) -> Result<Forked> {
        self.make_forks(name, request, monitor).await
    }
}

fn outcome_of(reset: Reset, range: &Range, binding: &Binding) -> Result<Outcome> {
    let checkpoint = reset.checkpoint.map(|checkpoint| checkpoint.name);
    Ok(Outcome { checkpoint, ..Outcome::applied(range, binding, &reset.admitted)? })
}

impl Local {
    pub(super) async fn lock_existing(
        &self,
        name: &RangeName,
        monitor: &Monitor,
    ) -> Result<(Range, Binding)> {
        let range = self.lock(name, monitor).await?;
        let record = range.record().ok_or_else(|| Error::NoSuchRange(name.clone()))?;
        let binding = self.backend_of(record)?;
        Ok((range, binding))
    }

    async fn renew(
        &self,
        name: &RangeName,
        instance: &InstanceName,
        impact: Impact,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        let (mut range, binding) = self.lock_existing(name, monitor).await?;
        let applied = range.renew(&binding, instance, impact).await?;
        Ok(Outcome::applied(&range, &binding, &applied)?)
    }
}
