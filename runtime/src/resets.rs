//! Checkpoints and resets. Each is an operation whose plan changes no entry, and so takes the path of an apply.

use plumbline_admission::{AdmittedSnapshot, CheckResults, Request};
use plumbline_contracts::{Plan, RuntimeDomain};

use crate::scrub::scrubbed;
use crate::task::{Task, checkpoints_of, resets_of};
use crate::{Admitted, Binding, Checkpoint, CheckpointName, Context, Error, Range, now, random};

/// What a reset came to.
#[derive(Debug)]
#[non_exhaustive]
pub struct Reset {
    /// The range, verified again.
    pub admitted: AdmittedSnapshot,
    /// What it was reset to. With none, it was built again from its plan.
    pub checkpoint: Option<Checkpoint>,
}

/// The first check that `report` fails, in a few words.
pub(crate) fn first_failure(report: &CheckResults) -> Option<String> {
    report.failures().next().map(ToString::to_string)
}

impl Range {
    /// Takes the checkpoint `name`, or the default one, in place of any that has that name.
    ///
    /// A range that has drifted is refused, since no reset to that moment could be verified.
    pub async fn checkpoint(
        &mut self,
        binding: &Binding,
        name: Option<&CheckpointName>,
    ) -> Result<AdmittedSnapshot, Error> {
        checkpoints_of(binding.backend())?;
        let id = hex::encode(random::bytes::<16>());
        let task = Task::Save { name: name.cloned().unwrap_or_default(), id };
        let admitted = self.admit_task(binding, task)?;
        // A checkpoint that was cut short may have left the guests paused.
        self.settle_earlier(&admitted).await?;
        if let Some(drift) = first_failure(&self.verify(&admitted.binding).await?) {
            return Err(Error::Drifted(drift));
        }
        self.apply(admitted).await
    }

    /// Resets the range to the checkpoint `name`. With no name, that is the default one, and if the range has
    /// no checkpoint at all it is [rebuilt](Self::rebuild).
    ///
    /// What the range held is not kept. After a failure it is suspect, and can be reset again.
    pub async fn reset(
        &mut self,
        binding: &Binding,
        name: Option<&CheckpointName>,
    ) -> Result<Reset, Error> {
        resets_of(binding.backend())?;
        if self.in_doubt {
            self.reload().await?;
        }
        let checkpoint = match name {
            None if self.checkpoints().is_empty() => {
                self.say("there is no checkpoint, so the range is rebuilt from its plan");
                return self.rebuild(binding).await;
            }
            None => self
                .checkpoint_named(&CheckpointName::default())
                .map_err(|_| Error::NoDefaultCheckpoint(self.checkpoint_names()))?,
            Some(name) => {
                checkpoints_of(binding.backend())?;
                self.checkpoint_named(name)?
            }
        };
        if let Checkpoint { name, outdated: Some(reason), .. } = checkpoint {
            return Err(Error::Outdated { name, reason });
        }
        let admitted = self.admit_task(binding, Task::Restore(checkpoint.clone()))?;
        Ok(Reset { admitted: self.apply(admitted).await?, checkpoint: Some(checkpoint) })
    }

    /// Builds the range again from its plan, on new disks. Its checkpoints and retained volumes stay.
    pub async fn rebuild(&mut self, binding: &Binding) -> Result<Reset, Error> {
        resets_of(binding.backend())?;
        let admitted = self.admit_task(binding, Task::Rebuild)?;
        Ok(Reset { admitted: self.apply(admitted).await?, checkpoint: None })
    }

    /// Deletes the checkpoint `name`, or the default one. No machine changes.
    pub async fn forget_checkpoint(
        &mut self,
        binding: &Binding,
        name: Option<&CheckpointName>,
    ) -> Result<(), Error> {
        self.existing()?;
        self.runtime.require_no_lease(&self.context.range).await?;
        let doomed = self.checkpoint_named(&name.cloned().unwrap_or_default())?;
        let mut kept = self.checkpoints().to_vec();
        kept.retain(|checkpoint| *checkpoint != doomed);
        self.in_doubt = true;
        self.runtime.store().set_checkpoints(&self.context.range, &kept).await?;
        self.reload().await?;
        self.sweep_checkpoints(binding, &self.context).await
    }

    fn checkpoints(&self) -> &[Checkpoint] {
        self.record().map_or(&[], |record| &record.checkpoints)
    }

    fn checkpoint_named(&self, name: &CheckpointName) -> Result<Checkpoint, Error> {
        let found = self.checkpoints().iter().find(|it| it.name == *name).cloned();
        found.ok_or_else(|| Error::NoSuchCheckpoint {
            wanted: name.clone(),
            known: self.checkpoint_names(),
        })
    }

    fn checkpoint_names(&self) -> Vec<String> {
        self.checkpoints().iter().take(20).map(|it| it.name.to_string()).collect()
    }

    fn admit_task(&self, binding: &Binding, task: Task) -> Result<Admitted, Error> {
        let baseline = self.existing()?;
        if baseline.stored().snapshot.envelope.is_none() {
            return Err(Error::NeverApplied(self.context.range.clone()));
        }
        let binding = binding.under(baseline.envelope())?;
        let mut request = Request::new(Plan::new(RuntimeDomain::Provisioning, Vec::new()));
        request.plan.envelope = Some(binding.target.envelope().identity());
        request.inputs = baseline.stored().inputs.clone();
        request.secrets = self.secrets.clone();
        let plan = binding.target.admit(baseline, request)?;
        let mut admitted = Admitted::new(self, binding, plan);
        admitted.task = task;
        Ok(admitted)
    }

    /// The range's checkpoints once `admitted` is committed.
    pub(crate) async fn checkpoints_after(
        &self,
        admitted: &Admitted,
    ) -> Result<Vec<Checkpoint>, Error> {
        let mut all = self.checkpoints().to_vec();
        if let Task::Save { name, id } = &admitted.task {
            // Read now: somebody may have been let in while it was being taken.
            let entered = self.stored_record().await?.entered;
            let name = name.clone();
            let id = id.clone();
            all.retain(|checkpoint| checkpoint.name != name);
            all.push(Checkpoint { name, id, taken_at: now(), entered, outdated: None });
            all.sort_by(|a, b| a.name.cmp(&b.name));
        } else if let Some(change) = crate::loss::outdating_change(admitted.plan(), &self.secrets) {
            let reason = format!("the apply at {} changed {change}", now());
            for checkpoint in &mut all {
                checkpoint.outdated.get_or_insert_with(|| reason.clone());
            }
        }
        Ok(all)
    }

    /// Has the backend drop what no checkpoint that is accepted and current needs.
    pub(crate) async fn sweep_checkpoints(
        &self,
        binding: &Binding,
        context: &Context,
    ) -> Result<(), Error> {
        let Ok(checkpoints) = checkpoints_of(binding.backend()) else { return Ok(()) };
        let current = self.checkpoints().iter().filter(|it| it.outdated.is_none());
        let ids: Vec<_> = current.map(|checkpoint| checkpoint.id.as_str()).collect();
        checkpoints.keep_only(context, &ids).await.map_err(|error| scrubbed(error, &self.secrets))
    }
}
