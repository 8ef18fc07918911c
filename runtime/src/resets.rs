//! Checkpoints and resets. Each is an operation whose plan changes no entry, and so takes the path of an apply.

use plumbline_admission::{
    AdmittedPlan, AdmittedSnapshot, Baseline, CheckResults, Drift, Request, Stopped,
};
use plumbline_contracts::{InstanceName, Plan, RuntimeDomain, Secrets};
use plumbline_projection::Impact;

use crate::machines::Machines;
use crate::scrub::scrubbed;
use crate::task::{Save, Task, checkpoints_of, resets_of};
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

/// The plan that changes no entry of `baseline`.
pub(crate) fn unchanged(
    binding: &Binding,
    baseline: &Baseline,
    secrets: &Secrets,
) -> Result<AdmittedPlan, Error> {
    let mut request = Request::new(Plan::new(RuntimeDomain::Provisioning, Vec::new()));
    request.plan.envelope = Some(binding.target.envelope().identity());
    request.inputs = baseline.stored().inputs.clone();
    request.secrets = secrets.clone();
    Ok(binding.target.admit(baseline, request)?)
}

fn new_id() -> String {
    hex::encode(random::bytes::<16>())
}

impl Checkpoint {
    pub(crate) fn unless_outdated(self) -> Result<Self, Error> {
        match self {
            Self { name, outdated: Some(reason), .. } => Err(Error::Outdated { name, reason }),
            usable => Ok(usable),
        }
    }

    /// Holds the result of `plan` to what was saved.
    pub(crate) fn hold(&self, plan: &mut AdmittedPlan) {
        plan.leave_stopped(&Stopped::only(self.stopped.iter().cloned()));
        self.hold_to_its_drift(plan);
    }

    /// The same for one machine.
    fn hold_only(&self, plan: &mut AdmittedPlan, instance: &InstanceName) {
        let others = plan.stopped().without(instance);
        plan.leave_stopped(&if self.stopped.contains(instance) {
            others.with(instance)
        } else {
            others
        });
        plan.restore_only(instance);
        self.hold_to_its_drift(plan);
    }

    fn hold_to_its_drift(&self, plan: &mut AdmittedPlan) {
        if self.as_is {
            plan.restore_as_is(&self.drift);
        }
    }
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
        self.require_started()?;
        let save =
            Save { name: Some(name.cloned().unwrap_or_default()), id: new_id(), as_is: None };
        let admitted = self.admit_task(binding, Task::Save(save))?;
        // A checkpoint that was cut short may have left the guests paused.
        self.settle_earlier(&admitted).await?;
        if let Some(drift) = first_failure(&self.verify(&admitted.binding).await?) {
            return Err(Error::Drifted(drift));
        }
        self.apply(admitted).await
    }

    /// The same, but drift in the machines is saved too. Drift of the network is repaired first.
    pub async fn checkpoint_as_is(
        &mut self,
        binding: &Binding,
        name: Option<&CheckpointName>,
    ) -> Result<AdmittedSnapshot, Error> {
        self.save_as_is(binding, Some(name.cloned().unwrap_or_default())).await
    }

    /// With no `name`, what is saved is only for forks.
    pub(crate) async fn save_as_is(
        &mut self,
        binding: &Binding,
        name: Option<CheckpointName>,
    ) -> Result<AdmittedSnapshot, Error> {
        checkpoints_of(binding.backend())?;
        self.require_started()?;
        let mut admitted = self.admit_task(binding, Task::Apply)?;
        self.settle_wholly(&admitted).await?;
        let mut seen = self.verify(&admitted.binding).await?;
        if !seen.network_is_intact() {
            self.say("the range's network has drifted, and is repaired first");
            admitted.plan = admitted.plan.with_drift(&seen, false).confined(&seen, &self.secrets);
            admitted.is_a_step = true;
            seen = self.apply(admitted).await?.report().clone();
            admitted = self.admit_task(binding, Task::Apply)?;
        }
        admitted.plan.save_as_is(&seen);
        admitted.is_a_step = name.is_none();
        admitted.task = Task::Save(Save { name, id: new_id(), as_is: Some(seen) });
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
        let Some(checkpoint) = self.checkpoint_to_reset_to(binding, name).await? else {
            self.say("there is no checkpoint, so the range is rebuilt from its plan");
            return self.rebuild(binding).await;
        };
        let mut admitted = self.admit_task(binding, Task::Restore(checkpoint.clone()))?;
        checkpoint.hold(&mut admitted.plan);
        Ok(Reset { admitted: self.apply(admitted).await?, checkpoint: Some(checkpoint) })
    }

    /// The same for one machine. No other changes, and with no checkpoint at all the machine is replaced.
    pub async fn reset_instance(
        &mut self,
        binding: &Binding,
        name: Option<&CheckpointName>,
        instance: &InstanceName,
    ) -> Result<Reset, Error> {
        let checkpoint = self.checkpoint_to_reset_to(binding, name).await?;
        Machines::of(self.existing()?.blueprint()?).find(instance)?;
        let Some(checkpoint) = checkpoint else {
            self.say(&format!("there is no checkpoint, so {instance} is rebuilt from its plan"));
            let admitted = self.renew(binding, instance, Impact::Replace).await?;
            return Ok(Reset { admitted, checkpoint: None });
        };
        let task = Task::RestoreInstance(checkpoint.clone(), instance.clone());
        let mut admitted = self.admit_task(binding, task)?;
        checkpoint.hold_only(&mut admitted.plan, instance);
        Ok(Reset { admitted: self.apply(admitted).await?, checkpoint: Some(checkpoint) })
    }

    /// There is none if no `name` is given and the range has no checkpoint at all.
    async fn checkpoint_to_reset_to(
        &mut self,
        binding: &Binding,
        name: Option<&CheckpointName>,
    ) -> Result<Option<Checkpoint>, Error> {
        resets_of(binding.backend())?;
        if self.in_doubt {
            self.reload().await?;
        }
        let checkpoint = match name {
            None if self.checkpoints().is_empty() => return Ok(None),
            None => self
                .checkpoint_named(&CheckpointName::default())
                .map_err(|_| Error::NoDefaultCheckpoint(self.checkpoint_names()))?,
            Some(name) => {
                checkpoints_of(binding.backend())?;
                self.checkpoint_named(name)?
            }
        };
        checkpoint.unless_outdated().map(Some)
    }

    /// Builds the range again from its plan, on new disks. Its checkpoints and retained volumes stay.
    pub async fn rebuild(&mut self, binding: &Binding) -> Result<Reset, Error> {
        resets_of(binding.backend())?;
        let mut admitted = self.admit_task(binding, Task::Rebuild)?;
        admitted.plan.leave_stopped(&Stopped::default());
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

    pub(crate) fn checkpoint_named(&self, name: &CheckpointName) -> Result<Checkpoint, Error> {
        let found = self.checkpoints().iter().find(|it| it.name == *name).cloned();
        found.ok_or_else(|| Error::NoSuchCheckpoint {
            wanted: name.clone(),
            known: self.checkpoint_names(),
        })
    }

    fn checkpoint_names(&self) -> Vec<String> {
        self.checkpoints().iter().take(20).map(|it| it.name.to_string()).collect()
    }

    pub(crate) fn admit_task(&self, binding: &Binding, task: Task) -> Result<Admitted, Error> {
        let baseline = self.existing()?;
        if baseline.stored().snapshot.envelope.is_none() {
            return Err(Error::NeverApplied(self.context.range.clone()));
        }
        let binding = binding.under(baseline.envelope())?;
        let plan = unchanged(&binding, baseline, &self.secrets)?;
        let mut admitted = Admitted::new(self, binding, plan);
        admitted.task = task;
        Ok(admitted)
    }

    /// The checkpoint that `admitted` has taken, if it takes one.
    pub(crate) async fn saved_by(
        &self,
        admitted: &Admitted,
        result: &AdmittedSnapshot,
    ) -> Result<Option<Checkpoint>, Error> {
        let Task::Save(Save { name, id, as_is }) = &admitted.task else { return Ok(None) };
        let drift = |before| Drift::between(before, result.report(), admitted.plan.envelope());
        Ok(Some(Checkpoint {
            name: name.clone().unwrap_or_default(),
            id: id.clone(),
            taken_at: now(),
            // Read now: somebody may have been let in while it was being taken.
            entered: self.stored_record().await?.entered,
            outdated: None,
            as_is: as_is.is_some(),
            drift: as_is.as_ref().map(drift).unwrap_or_default(),
            stopped: admitted.plan.stopped().machines().clone(),
        }))
    }

    /// The range's checkpoints once `admitted` is committed, which has `saved` one or not.
    pub(crate) fn checkpoints_after(
        &self,
        admitted: &Admitted,
        saved: Option<&Checkpoint>,
    ) -> Vec<Checkpoint> {
        let mut all = self.checkpoints().to_vec();
        if let Task::Fork(source) = &admitted.task {
            all.push(Checkpoint { name: CheckpointName::default(), ..source.checkpoint.clone() });
        } else if let (Task::Save(Save { name: Some(name), .. }), Some(saved)) =
            (&admitted.task, saved)
        {
            all.retain(|checkpoint| checkpoint.name != *name);
            all.push(saved.clone());
            all.sort_by(|a, b| a.name.cmp(&b.name));
        } else if let Some(change) = crate::loss::outdating_change(admitted.plan(), &self.secrets) {
            let reason = format!("the apply at {} changed {change}", now());
            for checkpoint in &mut all {
                checkpoint.outdated.get_or_insert_with(|| reason.clone());
            }
        }
        all
    }

    /// Has the backend drop what no checkpoint that is accepted and current needs.
    pub(crate) async fn sweep_checkpoints(
        &self,
        binding: &Binding,
        context: &Context,
    ) -> Result<(), Error> {
        let Ok(checkpoints) = checkpoints_of(binding.backend()) else { return Ok(()) };
        let current = self.checkpoints().iter().filter(|it| it.outdated.is_none());
        let current = current.chain(&self.passing);
        let ids: Vec<_> = current.map(|checkpoint| checkpoint.id.as_str()).collect();
        checkpoints.keep_only(context, &ids).await.map_err(|error| scrubbed(error, &self.secrets))
    }
}
