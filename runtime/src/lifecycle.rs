//! Restarts, replacements and destruction. Each makes its own plan, and takes the path of an apply.

use plumbline_admission::{AdmittedSnapshot, Request};
use plumbline_contracts::{InstanceName, RuntimeDomain};
use plumbline_projection::{Impact, teardown};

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
        // A teardown that will be refused is refused before anything is deleted.
        drop(self.teardown(&binding, RuntimeDomain::Provisioning)?);
        self.runtime.require_lease(&self.context.range).await?;
        self.end_run(crate::run::DESTROYED).await?;
        self.runtime.trim_runs().await;
        for domain in [RuntimeDomain::Evaluation, RuntimeDomain::Orchestration] {
            if self.existing()?.stored().snapshot.resources(domain).next().is_some() {
                self.apply(self.teardown(&binding, domain)?).await?;
            }
        }
        self.apply(self.teardown(&binding, RuntimeDomain::Provisioning)?).await?;
        match self.forget().await {
            Ok(()) => Ok(()),
            Err(cause) => Err(self.not_cleaned_up(None, cause).await),
        }
    }

    fn teardown(&self, binding: &Binding, domain: RuntimeDomain) -> Result<Admitted, Error> {
        let baseline = self.existing()?;
        let mut request = Request::new(teardown(&baseline.stored().snapshot, domain)?);
        if domain == RuntimeDomain::Provisioning {
            request.plan.envelope = Some(baseline.envelope().identity());
            request.rebind = true;
        } else {
            request.inputs = baseline.stored().inputs.clone();
            request.secrets = self.secrets.clone();
        }
        Ok(Admitted::new(self, binding.clone(), binding.target.admit(baseline, request)?))
    }
}
