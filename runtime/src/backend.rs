//! What a backend must do. It acts and reports; it never gives a verdict.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use plumbline_admission::{AdmittedPlan, Proposal, Refusal};
use plumbline_contracts::observed::Observations;
use plumbline_contracts::{
    Address, Challenge, Digest, Envelope, Fix, Manifest, RuntimeDomain, Snapshot,
};
use plumbline_projection::Blueprint;
use serde::{Deserialize, Serialize};

use crate::{Access, Context, Episodes};

/// Something that can run ranges.
///
/// Each step should observe, compare and then act, so that running it again is safe. Every native
/// object should carry its owner ([`Context::state`], [`Context::range`]), so that a sweep finds it.
#[async_trait]
pub trait Backend: Send + Sync {
    /// What this configuration can realize. It needs no privilege and no daemon.
    fn envelope(&self) -> &Envelope;

    /// What it tells planners.
    fn manifest(&self) -> Manifest {
        Manifest::derive(self.envelope(), env!("CARGO_PKG_VERSION"))
    }

    /// The domains whose plans it takes.
    fn domains(&self) -> &[RuntimeDomain] {
        &[RuntimeDomain::Provisioning]
    }

    /// Whether a plan that names no envelope is taken as one for this backend. Only a simulation should.
    fn adopts_unbound_plans(&self) -> bool {
        false
    }

    /// The digest of the image that a node's `source` names, if there is one.
    async fn image(
        &self,
        _name: &str,
        _version: Option<&str>,
    ) -> Result<Option<Digest>, BackendError> {
        Ok(None)
    }

    /// Refuses what it cannot build although its envelope has no word to say so. It has no effect, and
    /// needs no privilege.
    fn validate(&self, _plan: &AdmittedPlan) -> Result<(), BackendError> {
        Ok(())
    }

    /// Refuses what this host cannot do now, for lack of privilege, tools or room. It has no effect.
    async fn preflight(
        &self,
        _context: &Context,
        _plan: &AdmittedPlan,
    ) -> Result<(), BackendError> {
        Ok(())
    }

    /// Whether the plan takes up a retained volume that an entered range has left behind. It has no effect.
    async fn inherits_entered_volume(
        &self,
        _context: &Context,
        _plan: &AdmittedPlan,
    ) -> Result<bool, BackendError> {
        Ok(false)
    }

    /// Brings the range to the plan's blueprint, whatever state it is in, and removes what the blueprint lacks.
    ///
    /// Deletes come last. What could not be made again, such as a replaced disk, is kept until [`Self::settle`].
    async fn apply(&self, context: &Context, plan: &AdmittedPlan)
    -> Result<Proposal, BackendError>;

    /// Reports what is there now. It changes nothing, and what it cannot see is an observation, not an error.
    async fn observe(
        &self,
        context: &Context,
        survey: &Survey,
    ) -> Result<Observations, BackendError>;

    /// Ends an operation: removes all that the range holds and `accepted` lacks. An empty blueprint leaves nothing.
    ///
    /// Until it is known to have succeeded, it is called again before the range's next operation.
    async fn settle(
        &self,
        context: &Context,
        accepted: &Arc<Blueprint>,
        ending: Ending,
    ) -> Result<(), BackendError>;

    /// The way into its machines, if it has one.
    fn access(&self) -> Option<&dyn Access> {
        None
    }

    /// Its resets and checkpoints, if it has any.
    fn episodes(&self) -> Option<&dyn Episodes> {
        None
    }
}

/// What to look at.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Survey {
    /// What should be there. It says where to look, and is never the source of an answer.
    pub blueprint: Arc<Blueprint>,
    /// What was there before. Its files and accounts are looked for too, to show that they went.
    pub previous: Arc<Blueprint>,
    /// What the answer, and each guest's part of it, must repeat.
    pub challenge: Challenge,
}

impl Survey {
    /// A survey of `blueprint`, which follows `previous`.
    pub fn new(blueprint: Arc<Blueprint>, previous: Arc<Blueprint>, challenge: Challenge) -> Self {
        Self { blueprint, previous, challenge }
    }
}

/// How an operation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// Its result is state now, so what it replaced can go.
    Committed,
    /// It failed or was refused, so what it replaced should come back.
    Abandoned,
}

/// An honest failure.
#[derive(Debug)]
#[non_exhaustive]
pub struct BackendError {
    /// What failed, and what to do next. It may have several lines.
    pub message: String,
    /// Why.
    pub cause: Option<Box<dyn Error + Send + Sync>>,
    /// The resource that it failed on.
    pub address: Option<Address>,
    /// How far it got. This is kept with the operation, and never becomes state.
    pub partial: Option<Box<Snapshot>>,
    /// The action or setting that gets past it.
    pub fix: Option<Box<Fix>>,
    cancelled: bool,
}

impl BackendError {
    /// A failure with no further cause.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            cause: None,
            address: None,
            partial: None,
            fix: None,
            cancelled: false,
        }
    }

    /// The call stopped because its [`Monitor`](crate::Monitor) asked it to, and nothing else went wrong.
    pub fn cancelled() -> Self {
        Self { cancelled: true, ..Self::new("cancelled") }
    }

    /// Whether it was made by [`Self::cancelled`].
    pub fn is_cancelled(&self) -> bool {
        self.cancelled
    }

    /// Names the action or setting that gets past it.
    #[must_use]
    pub fn fixed_by(self, fix: Fix) -> Self {
        Self { fix: Some(Box::new(fix)), ..self }
    }

    /// A failure that `cause` led to.
    pub fn caused(
        message: impl Into<String>,
        cause: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> Self {
        Self { cause: Some(cause.into()), ..Self::new(message) }
    }

    /// Names the resource.
    #[must_use]
    pub fn at(self, address: &Address) -> Self {
        Self { address: Some(address.clone()), ..self }
    }
}

/// For a backend that relays a result from another process, when [`Proposal::from_json`] refuses it.
impl From<Refusal> for BackendError {
    fn from(refusal: Refusal) -> Self {
        Self::caused("the result was refused", refusal)
    }
}

impl fmt::Display for BackendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for BackendError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}
