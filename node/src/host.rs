//! The backend, as the runtime sees it. Each rule that it follows is in [`crate::lifecycle`].

use std::path::{Path, PathBuf};
use std::sync::Arc;

use plumbline_admission::{AdmittedPlan, Proposal};
use plumbline_contracts::observed::Observations;
use plumbline_contracts::{Digest, Envelope, InstanceName, RangeName, StateId};
use plumbline_fabric::subprocess::require_root;
use plumbline_projection::Blueprint;
use plumbline_runtime::{
    Access, Backend, BackendError, Checkpoints, Command, Context, Ending, Episodes, Holding,
    Keeper, Streams, Survey, async_trait,
};

use crate::doctor::Finding;
use crate::driver::Driver;
use crate::error::Result;
use crate::lifecycle::call::Call;
use crate::lifecycle::{access, apply, checkpoints, leftovers, observe, preflight, settle, wipe};
use crate::range::fabric_folder;

/// Runs ranges on this computer, with the driver `D` for their machines.
#[derive(Clone, Debug)]
pub struct Host<D> {
    driver: D,
    envelope: Envelope,
}

impl<D: Driver> Host<D> {
    /// The backend that claims `envelope`. Making it needs no root, no daemon and no folder.
    pub fn new(driver: D, envelope: Envelope) -> Self {
        Self { driver, envelope }
    }

    /// What the host has and lacks, each fault with its remedy. It blocks, and changes no range.
    pub fn doctor(&self) -> Vec<Finding> {
        preflight::examine(&self.driver)
    }

    fn call<'a>(&'a self, context: &'a Context) -> Result<Call<'a, D>> {
        require_root(D::NAME)?;
        Ok(Call::new(&self.driver, context))
    }
}

#[async_trait]
impl<D: Driver> Backend for Host<D> {
    fn envelope(&self) -> &Envelope {
        &self.envelope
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

    fn validate(&self, plan: &AdmittedPlan) -> Result<(), BackendError> {
        preflight::validate(&self.driver, plan.blueprint())
    }

    async fn preflight(&self, context: &Context, plan: &AdmittedPlan) -> Result<(), BackendError> {
        Ok(preflight::preflight(&self.call(context)?, plan).await?)
    }

    async fn inherits_entered_volume(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<bool, BackendError> {
        Ok(self.call(context)?.range.volumes.inherits_entered(plan)?)
    }

    async fn apply(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<Proposal, BackendError> {
        apply::apply(&self.call(context)?, plan, None).await?;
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

    fn access(&self) -> Option<&dyn Access> {
        Some(self)
    }

    fn episodes(&self) -> Option<&dyn Episodes> {
        Some(self)
    }
}

#[async_trait]
impl<D: Driver> Access for Host<D> {
    async fn exec(
        &self,
        context: &Context,
        instance: &InstanceName,
        command: &Command,
        streams: Streams<'_>,
    ) -> Result<u8, BackendError> {
        Ok(access::exec(&self.call(context)?, instance, command, streams).await?)
    }

    async fn copy_in(
        &self,
        context: &Context,
        instance: &InstanceName,
        from: &Path,
        to: &str,
    ) -> Result<(), BackendError> {
        Ok(access::copy_in(&self.call(context)?, instance, from, to).await?)
    }

    async fn copy_out(
        &self,
        context: &Context,
        instance: &InstanceName,
        from: &str,
        to: &Path,
    ) -> Result<(), BackendError> {
        Ok(access::copy_out(&self.call(context)?, instance, from, to).await?)
    }

    async fn logs(
        &self,
        context: &Context,
        instance: &InstanceName,
    ) -> Result<Vec<u8>, BackendError> {
        Ok(access::logs(&self.call(context)?, instance).await?)
    }

    async fn console(
        &self,
        context: &Context,
        instance: &InstanceName,
        streams: Streams<'_>,
    ) -> Result<(), BackendError> {
        Ok(access::console(&self.call(context)?, instance, streams).await?)
    }

    fn fabric_folder(&self, context: &Context) -> Result<PathBuf, BackendError> {
        Ok(fabric_folder(&self.call(context)?.range.folder))
    }
}

#[async_trait]
impl<D: Driver> Episodes for Host<D> {
    async fn wipe(&self, context: &Context, plan: &AdmittedPlan) -> Result<(), BackendError> {
        wipe::wipe(&self.call(context)?, plan.blueprint()).await
    }

    fn checkpoints(&self) -> Option<&dyn Checkpoints> {
        Some(self)
    }
}

#[async_trait]
impl<D: Driver> Checkpoints for Host<D> {
    async fn save(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
        id: &str,
    ) -> Result<(), BackendError> {
        checkpoints::save(&self.call(context)?, plan.blueprint(), id).await
    }

    async fn restore(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
        id: &str,
    ) -> Result<(), BackendError> {
        checkpoints::restore(&self.call(context)?, plan, id).await
    }

    async fn keep_only(&self, context: &Context, ids: &[&str]) -> Result<(), BackendError> {
        Ok(checkpoints::keep_only(&self.call(context)?, ids).await?)
    }
}

#[async_trait]
impl<D: Driver> Keeper for Host<D> {
    async fn holdings(
        &self,
        state: &StateId,
        live: &[RangeName],
    ) -> Result<Vec<Holding>, BackendError> {
        Ok(leftovers::find(&self.driver, state, live).await?)
    }

    async fn release(&self, holding: &Holding) -> Result<(), BackendError> {
        Ok(leftovers::remove(&self.driver, holding).await?)
    }
}
