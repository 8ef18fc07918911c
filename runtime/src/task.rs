//! What an operation asks of its backend.

use std::sync::Arc;

use plumbline_admission::{AdmittedPlan, Baseline, CheckResults, Proposal};
use plumbline_contracts::{Diagnostic, Digest, Fix, InstanceName, Secrets, Severity};
use plumbline_projection::Impact;

use crate::vault::Vault;
use crate::{
    Backend, BackendError, Checkpoint, CheckpointAction, CheckpointName, Checkpoints, Context,
    Forks, Parent, Resets, Setup,
};

/// What an operation asks of its backend.
pub(crate) enum Task {
    Apply,
    Save(Save),
    Restore(Checkpoint),
    RestoreInstance(Checkpoint, InstanceName),
    Rebuild,
    Fork(Arc<Source>),
}

/// A checkpoint that is to be taken.
pub(crate) struct Save {
    /// With none it is only for forks, and the range does not keep it.
    pub(crate) name: Option<CheckpointName>,
    pub(crate) id: String,
    /// What the range showed beforehand, if it is saved as it is.
    pub(crate) as_is: Option<CheckResults>,
}

impl Task {
    pub(crate) fn checkpoint_action(&self) -> Option<CheckpointAction> {
        match self {
            Self::Apply => None,
            Self::Save(Save { name, as_is, .. }) => Some(match (name.clone(), as_is) {
                (None, _) => CheckpointAction::SaveForForks,
                (Some(name), None) => CheckpointAction::Checkpoint(name),
                (Some(name), Some(_)) => CheckpointAction::CheckpointAsIs(name),
            }),
            Self::RestoreInstance(checkpoint, instance) => {
                Some(CheckpointAction::ResetInstance(checkpoint.name.clone(), instance.clone()))
            }
            Self::Fork(source) => Some(CheckpointAction::Fork {
                parent: source.parent.clone(),
                plan: source.plan.clone(),
            }),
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
            Self::Save(Save { id, .. }) => {
                checkpoints_of(backend)?.save(context, plan, id).await?;
                Ok(Proposal::of(plan))
            }
            Self::Restore(Checkpoint { id, .. }) => {
                checkpoints_of(backend)?.restore(context, plan, id).await?;
                Ok(Proposal::of(plan))
            }
            Self::RestoreInstance(Checkpoint { id, .. }, instance) => {
                checkpoints_of(backend)?.restore_instance(context, plan, id, instance).await?;
                Ok(Proposal::of(plan))
            }
            Self::Fork(source) => {
                let id = &source.checkpoint.id;
                forks_of(backend)?.inherit(context, plan, &source.context, id).await?;
                checkpoints_of(backend)?.restore(context, plan, id).await?;
                Ok(Proposal::of(plan))
            }
        }
    }

    /// Whether a machine has come from a range that was saved as it was, after this. `before` says whether one had.
    pub(crate) fn restored_as_is(&self, before: bool) -> bool {
        match self {
            Self::Apply | Self::Save(_) => before,
            Self::Restore(checkpoint) => checkpoint.as_is,
            Self::RestoreInstance(checkpoint, _) => before || checkpoint.as_is,
            Self::Rebuild => false,
            Self::Fork(source) => source.checkpoint.as_is,
        }
    }

    /// Whether a machine goes back to an earlier state, of which the last run's results say nothing.
    pub(crate) fn resets(&self, plan: &AdmittedPlan) -> bool {
        match self {
            Self::Apply => plan.impacts().values().any(|impact| *impact == Impact::Replace),
            Self::Save(_) => false,
            Self::Restore(_) | Self::RestoreInstance(..) | Self::Rebuild | Self::Fork(_) => true,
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
        let remembers = plan.blueprint().retained_volume().is_some();
        match self {
            Self::Restore(checkpoint) | Self::RestoreInstance(checkpoint, _)
                if checkpoint.entered =>
            {
                Some(true)
            }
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

pub(crate) fn forks_of(backend: &dyn Backend) -> Result<&dyn Forks, BackendError> {
    let forks = backend.resets().and_then(Resets::checkpoints).and_then(Checkpoints::forks);
    forks.ok_or_else(|| {
        BackendError::new("this backend cannot fork a range; apply its scenario under another name")
    })
}

/// All that the forks of one call take from their parent.
pub(crate) struct Source {
    pub(crate) parent: Parent,
    pub(crate) context: Context,
    pub(crate) checkpoint: Checkpoint,
    pub(crate) setup: Setup,
    pub(crate) vault: Vault,
    pub(crate) plan: Option<Digest>,
    /// Whether a user has had access to anything that a fork gets.
    pub(crate) entered: bool,
    pub(crate) baseline: Baseline,
    pub(crate) secrets: Secrets,
}
