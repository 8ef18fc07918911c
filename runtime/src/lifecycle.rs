//! Restarts, replacements and destruction. Each makes its own plan, and takes the path of an apply.

use plumbline_admission::{AdmittedSnapshot, Request};
use plumbline_contracts::{InstanceName, RuntimeDomain};
use plumbline_projection::{Impact, teardown};

use crate::exercise_plans::is_in_an_exercise;
use crate::machines::Machines;
use crate::{Admitted, Binding, Error, Range};

impl Range {
    /// Restarts or replaces one instance. It is journalled, observed and admitted like any apply; drift stays.
    pub async fn renew(
        &mut self,
        binding: &Binding,
        instance: &InstanceName,
        impact: Impact,
    ) -> Result<AdmittedSnapshot, Error> {
        let baseline = self.existing()?;
        Machines::of(baseline.blueprint()?).find(instance)?;
        let binding = binding.under(baseline.envelope())?;
        let plan =
            binding.target.admit_renewal(baseline, self.secrets.clone(), instance, impact)?;
        self.apply(Admitted::new(self, binding, plan)).await
    }

    /// Deletes every entry, then all that is left of the range but its journal.
    ///
    /// It runs under the envelope that the range was built with, so no change of release strands a range.
    pub async fn destroy(&mut self, binding: &Binding) -> Result<(), Error> {
        if self.discard_if_unfinished(binding).await? {
            return Ok(());
        }
        let binding = binding.under(self.existing()?.envelope())?;
        // A teardown that will be refused is refused before its run is ended.
        let teardown = self.teardown(&binding)?;
        self.runtime.require_lease(&self.context.range).await?;
        self.end_run(crate::run::DESTROYED).await?;
        self.runtime.trim_runs().await;
        self.apply(teardown).await?;
        match self.forget().await {
            Ok(()) => Ok(()),
            Err(cause) => Err(self.not_cleaned_up(None, cause).await),
        }
    }

    fn teardown(&self, binding: &Binding) -> Result<Admitted, Error> {
        let baseline = self.existing()?;
        let stored = baseline.stored();
        let mut request = Request::new(teardown(&stored.snapshot, RuntimeDomain::Provisioning)?);
        request.plan.envelope = Some(baseline.envelope().identity());
        request.rebind = true;
        request.inputs.sources.clone_from(&stored.inputs.sources);
        request.inputs.sources.retain(|address, _| is_in_an_exercise(address));
        let plan = binding.target.admit(baseline, request)?;
        let mut admitted = Admitted::new(self, binding.clone(), plan);
        for domain in [RuntimeDomain::Evaluation, RuntimeDomain::Orchestration] {
            admitted.exercise.plans.push(teardown(&stored.snapshot, domain)?);
        }
        Ok(admitted)
    }
}
