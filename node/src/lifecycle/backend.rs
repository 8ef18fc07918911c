//! The steps of an operation, as the runtime calls them.

use std::sync::Arc;

use plumbline_admission::{AdmittedPlan, Proposal};
use plumbline_contracts::observed::Observations;
use plumbline_contracts::{Digest, Envelope, Manifest, RuntimeDomain};
use plumbline_projection::Blueprint;
use plumbline_runtime::{
    Access, Backend, BackendError, Context, Ending, Imaging, Resets, Survey, async_trait,
};

use super::{apply, observe, preflight, settle};
use crate::driver::Driver;
use crate::host::Host;

/// An exercise's plans are only recorded. Nothing of them reaches a machine until it is run.
fn provisions(plan: &AdmittedPlan) -> bool {
    plan.plan().domain == RuntimeDomain::Provisioning
}

#[async_trait]
impl<D: Driver> Backend for Host<D> {
    fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    fn manifest(&self) -> Manifest {
        Manifest::derive(&self.envelope, env!("CARGO_PKG_VERSION")).with_exercises()
    }

    fn domains(&self) -> &[RuntimeDomain] {
        RuntimeDomain::ALL
    }

    async fn image(
        &self,
        name: &str,
        version: Option<&str>,
    ) -> Result<Option<Digest>, BackendError> {
        let Some(sha256) = self.driver.image(name, version)? else { return Ok(None) };
        let digest = Digest::new(format!("sha256:{sha256}"));
        digest.map(Some).map_err(|fault| BackendError::caused("the image index is damaged", fault))
    }

    fn refuse_unusable_image(&self, name: &str) -> Result<(), BackendError> {
        Ok(self.driver.refuse_unusable_image(name)?)
    }

    fn is_container_image(&self, digest: &Digest) -> Result<bool, BackendError> {
        Ok(self.driver.is_container_image(digest.hex())?)
    }

    fn validate(&self, plan: &AdmittedPlan) -> Result<(), BackendError> {
        preflight::validate(&self.driver, plan.blueprint())
    }

    async fn preflight(&self, context: &Context, plan: &AdmittedPlan) -> Result<(), BackendError> {
        if provisions(plan) {
            preflight::preflight(&self.call(context)?, plan).await?;
        }
        Ok(())
    }

    async fn require_room(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
        copies: u32,
    ) -> Result<(), BackendError> {
        Ok(preflight::require_room_for(&self.call(context)?, plan, copies).await?)
    }

    async fn inherits_entered_volume(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<bool, BackendError> {
        Ok(provisions(plan) && self.call(context)?.range.volumes.inherits_entered(plan)?)
    }

    async fn apply(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<Proposal, BackendError> {
        if provisions(plan) {
            apply::apply(&self.call(context)?, plan, None).await?;
        }
        Ok(Proposal::of(plan))
    }

    async fn observe(
        &self,
        context: &Context,
        survey: &Survey,
    ) -> Result<Observations, BackendError> {
        let call = self.call(context)?;
        tokio::select! {
            seen = observe::observe(&call, survey) => Ok(seen),
            () = context.monitor.cancelled() => Err(BackendError::cancelled()),
        }
    }

    async fn settle(
        &self,
        context: &Context,
        accepted: &Arc<Blueprint>,
        ending: Ending,
    ) -> Result<(), BackendError> {
        Ok(settle::settle(&self.call(context)?, accepted, ending).await?)
    }

    fn stops_machines(&self) -> bool {
        true
    }

    fn access(&self) -> Option<&dyn Access> {
        Some(self)
    }

    fn imaging(&self) -> Option<&dyn Imaging> {
        Some(self)
    }

    fn resets(&self) -> Option<&dyn Resets> {
        Some(self)
    }
}
