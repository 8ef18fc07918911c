//! What an operation asks of its backend.

use plumbline_admission::{AdmittedPlan, Proposal};
use plumbline_contracts::{Diagnostic, Fix, Severity};

use crate::{
    Backend, BackendError, Checkpoint, CheckpointAction, CheckpointName, Checkpoints, Context,
    Resets,
};

/// What an operation asks of its backend.
pub(crate) enum Task {
    Apply,
    Save { name: CheckpointName, id: String },
    Restore(Checkpoint),
    Rebuild,
}

impl Task {
    pub(crate) fn checkpoint_action(&self) -> Option<CheckpointAction> {
        match self {
            Self::Apply => None,
            Self::Save { name, .. } => Some(CheckpointAction::Checkpoint(name.clone())),
            Self::Restore(checkpoint) => Some(CheckpointAction::Reset(checkpoint.name.clone())),
            Self::Rebuild => Some(CheckpointAction::Rebuild),
        }
    }

    pub(crate) async fn carry_out(
        &self,
        backend: &dyn Backend,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<Proposal, BackendError> {
        match self {
            Self::Apply => backend.apply(context, plan).await,
            Self::Rebuild => {
                resets_of(backend)?.wipe(context, plan).await?;
                backend.apply(context, plan).await
            }
            Self::Save { id, .. } => {
                checkpoints_of(backend)?.save(context, plan, id).await?;
                Ok(Proposal::of(plan))
            }
            Self::Restore(Checkpoint { id, .. }) => {
                checkpoints_of(backend)?.restore(context, plan, id).await?;
                Ok(Proposal::of(plan))
            }
        }
    }

    /// How the journal's status names it.
    pub(crate) fn remark(&self) -> Option<Diagnostic> {
        let what = self.checkpoint_action()?.to_string();
        Some(Diagnostic::new(Severity::Info, "runtime.episode", "runtime.apply.provisioning", what))
    }

    /// The mark that a range has after this, unless it keeps the one that it has.
    pub(crate) fn entered(&self, plan: &AdmittedPlan) -> Option<bool> {
        // What a participant wrote there outlives a reset, however it is mounted now.
        let remembers = plan.blueprint().volumes.values().any(|volume| volume.retain);
        match self {
            Self::Restore(checkpoint) if checkpoint.entered => Some(true),
            Self::Restore(_) | Self::Rebuild if !remembers => Some(false),
            _ => None,
        }
    }
}

pub(crate) fn resets_of(backend: &dyn Backend) -> Result<&dyn Resets, BackendError> {
    let lacking = || BackendError::new("this backend cannot reset a range; destroy and apply it");
    backend.resets().ok_or_else(lacking)
}

pub(crate) fn checkpoints_of(backend: &dyn Backend) -> Result<&dyn Checkpoints, BackendError> {
    resets_of(backend)?.checkpoints().ok_or_else(|| {
        BackendError::new("this backend keeps no checkpoints; it resets a range by rebuilding it")
            .fixed_by(Fix::Rebuild)
    })
}
