//! The libvirt backend as the runtime sees it.

use std::path::Path;
use std::sync::Arc;

use plumbline_admission::{AdmittedPlan, Proposal};
use plumbline_contracts::observed::Observations;
use plumbline_contracts::{Digest, Envelope};
use plumbline_projection::Blueprint;
use plumbline_runtime::{
    Access, Backend, BackendError, Context, Ending, Resets, Survey, async_trait,
};

use crate::config::Config;
use crate::error::Error;
use crate::host::{Host, blocking};
use crate::range::Range;
use crate::{Finding, apply, doctor, envelope, observe, preflight, programs, settle};

/// Runs each instance of a range as a QEMU guest.
#[derive(Clone, Debug)]
pub struct Libvirt {
    pub(crate) host: Arc<Host>,
    envelope: Envelope,
}

impl Libvirt {
    /// The backend that keeps its files in the folder `state`. Making it needs no root, no daemon
    /// and no folder.
    pub fn new(state: &Path, config: Config) -> Result<Self, Error> {
        let envelope = envelope::seal(&config).map_err(|fault| {
            Error::refused(format!("the settings make no valid envelope: {fault}"), "correct them")
        })?;
        Ok(Self { host: Arc::new(Host::new(state, config)?), envelope })
    }

    /// What the host has and lacks, each fault with its remedy. It blocks, and may boot a kernel to try KVM.
    pub fn doctor(&self) -> Vec<Finding> {
        doctor::examine(&self.host)
    }

    pub(crate) fn range(&self, context: &Context) -> Range {
        Range::new(&self.host.state, &context.state, &context.range)
    }

    pub(crate) fn range_as_root(&self, context: &Context) -> Result<Range, Error> {
        programs::require_root("the libvirt backend").map(|()| self.range(context))
    }
}

#[async_trait]
impl Backend for Libvirt {
    fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    async fn image(
        &self,
        name: &str,
        version: Option<&str>,
    ) -> Result<Option<Digest>, BackendError> {
        let Some(image) = self.host.images.resolve(name, version)? else { return Ok(None) };
        let digest = Digest::new(format!("sha256:{}", image.sha256));
        digest.map(Some).map_err(|fault| BackendError::caused("the image index is damaged", fault))
    }

    fn validate(&self, plan: &AdmittedPlan) -> Result<(), BackendError> {
        preflight::validate(plan.blueprint())
    }

    async fn preflight(&self, context: &Context, plan: &AdmittedPlan) -> Result<(), BackendError> {
        let (host, range) = (Arc::clone(&self.host), self.range(context));
        let wanted = Arc::clone(plan.blueprint());
        Ok(blocking(move || preflight::preflight(&host, &range, &wanted)).await?)
    }

    async fn inherits_entered_volume(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<bool, BackendError> {
        Ok(self.range(context).volumes.has_touched_for(plan)?)
    }

    async fn apply(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<Proposal, BackendError> {
        apply::apply(&self.host, &self.range_as_root(context)?, context, plan).await?;
        Ok(Proposal::of(plan))
    }

    async fn observe(
        &self,
        context: &Context,
        survey: &Survey,
    ) -> Result<Observations, BackendError> {
        let range = self.range_as_root(context)?;
        tokio::select! {
            seen = observe::observe(&self.host, &range, survey) => Ok(seen),
            () = context.monitor.cancelled() => Err(Error::Cancelled.into()),
        }
    }

    async fn settle(
        &self,
        context: &Context,
        accepted: &Arc<Blueprint>,
        ending: Ending,
    ) -> Result<(), BackendError> {
        let range = self.range_as_root(context)?;
        Ok(settle::settle(&self.host, &range, accepted, ending, &context.monitor).await?)
    }

    fn access(&self) -> Option<&dyn Access> {
        Some(self)
    }

    fn resets(&self) -> Option<&dyn Resets> {
        Some(self)
    }
}
