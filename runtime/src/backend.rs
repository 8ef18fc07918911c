//! What a backend must do. It acts and reports; it never gives a verdict.

use std::sync::Arc;

use async_trait::async_trait;
use plumbline_admission::{AdmittedPlan, Proposal};
use plumbline_contracts::observed::Observations;
use plumbline_contracts::{Challenge, Digest, Envelope, Manifest, RuntimeDomain};
use plumbline_projection::Blueprint;
use serde::{Deserialize, Serialize};

use crate::{Access, BackendError, Context, Imaging, Resets};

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

    /// Says why, if [`Self::image`] finds no image `name` although the host has one.
    fn refuse_unusable_image(&self, _name: &str) -> Result<(), BackendError> {
        Ok(())
    }

    /// Whether an image that [`Self::image`] has found is a container image, and not a disk.
    fn is_container_image(&self, _digest: &Digest) -> Result<bool, BackendError> {
        Ok(false)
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

    /// Refuses if this host has no room for this many new ranges like the plan's. It has no effect.
    async fn require_room(
        &self,
        _context: &Context,
        _plan: &AdmittedPlan,
        _copies: u32,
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

    /// Whether [`Self::apply`] and [`Self::settle`] leave off what the plan or the context has as stopped.
    fn stops_machines(&self) -> bool {
        false
    }

    /// The way into its machines, if it has one.
    fn access(&self) -> Option<&dyn Access> {
        None
    }

    /// Its way to make images of its machines, if it has one.
    fn imaging(&self) -> Option<&dyn Imaging> {
        None
    }

    /// Its resets and checkpoints, if it has any.
    fn resets(&self) -> Option<&dyn Resets> {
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
