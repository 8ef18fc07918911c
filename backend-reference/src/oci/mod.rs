//! The OCI driver: each instance is a container on the range's fabric, with the agent as its first process.

mod access;
mod apply;
mod checkpoints;
mod config;
mod container;
mod crew;
mod engine;
mod envelope;
mod host;
mod ids;
mod images;
mod leftovers;
mod links;
mod observe;
mod preflight;
mod range;
mod runtimes;
mod service;
mod settle;

use std::path::Path;
use std::sync::Arc;

use plumbline_admission::{AdmittedPlan, Proposal};
use plumbline_contracts::observed::Observations;
use plumbline_contracts::{Digest, Envelope};
use plumbline_node::{Error, Finding, programs};
use plumbline_projection::Blueprint;
use plumbline_runtime::{
    Access, Backend, BackendError, Checkpoints, Context, Ending, Resets, Survey, async_trait,
};

pub use self::config::OciConfig;
use self::host::Host;
pub use self::images::{ArchiveFormat, ContainerImage, ContainerImageOptions, ContainerImages};
use self::range::Range;

/// Runs each instance of a range as a container, through podman or Docker.
#[derive(Clone, Debug)]
pub struct Oci {
    host: Arc<Host>,
    envelope: Envelope,
}

impl Oci {
    /// The backend that keeps its files in the folder `state`. Making it needs no root, no daemon
    /// and no folder.
    pub fn new(state: &Path, config: OciConfig) -> Result<Self, Error> {
        let envelope = envelope::seal(&config).map_err(|fault| {
            Error::refused(format!("the settings make no valid envelope: {fault}"), "correct them")
        })?;
        Ok(Self { host: Arc::new(Host::new(state, config)?), envelope })
    }

    /// What the host has and lacks, each fault with its remedy. It blocks, and changes nothing.
    pub fn doctor(&self) -> Vec<Finding> {
        preflight::examine(&self.host)
    }

    fn range(&self, context: &Context) -> Result<Range, Error> {
        require_root().map(|()| Range::new(&self.host, &context.state, &context.range))
    }
}

fn require_root() -> Result<(), Error> {
    programs::require_root("the oci backend")
}

#[async_trait]
impl Backend for Oci {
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
        Ok(preflight::preflight(&self.host, &self.range(context)?, plan)?)
    }

    async fn inherits_entered_volume(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<bool, BackendError> {
        Ok(self.range(context)?.volumes.has_touched_for(plan)?)
    }

    async fn apply(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<Proposal, BackendError> {
        apply::apply(&self.host, &self.range(context)?, context, plan, None).await?;
        Ok(Proposal::of(plan))
    }

    async fn observe(
        &self,
        context: &Context,
        survey: &Survey,
    ) -> Result<Observations, BackendError> {
        let range = self.range(context)?;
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
        Ok(settle::settle(&self.host, &self.range(context)?, accepted, ending).await?)
    }

    fn access(&self) -> Option<&dyn Access> {
        Some(self)
    }

    fn resets(&self) -> Option<&dyn Resets> {
        Some(self)
    }
}

#[async_trait]
impl Resets for Oci {
    async fn wipe(&self, context: &Context, plan: &AdmittedPlan) -> Result<(), BackendError> {
        let range = self.range(context)?;
        let engine = self.host.engine_holding(&range).await?;
        if let Some(engine) = &engine {
            // Nothing is lost to a reset that could not make it again.
            let loader = images::Loader::new(&self.host, engine);
            for instance in plan.blueprint().instances.values() {
                loader.load(&instance.node.boot).await?;
            }
        }
        Ok(settle::wipe(engine.as_ref(), &range, plan.blueprint()).await?)
    }

    fn checkpoints(&self) -> Option<&dyn Checkpoints> {
        Some(self)
    }
}
