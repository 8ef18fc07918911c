//! What is known of a checkpoint, and what a backend must do to take one or to reset a range.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use async_trait::async_trait;
use derive_more::Display;
use plumbline_admission::{AdmittedPlan, Drift};
use plumbline_contracts::{Digest, InstanceName, RangeName};
use serde::{Deserialize, Serialize};

use crate::{BackendError, Context};

/// The name of one of a range's checkpoints. The default one is called `default`.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct CheckpointName(String);

/// Text that cannot name a checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a checkpoint's name has up to 64 lower-case letters, digits, `-` and `_`, and starts with a letter or a digit"
)]
#[non_exhaustive]
pub struct InvalidCheckpointName;

impl CheckpointName {
    /// The text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for CheckpointName {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

impl TryFrom<String> for CheckpointName {
    type Error = InvalidCheckpointName;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        RangeName::new(&text).map(|_| Self(text)).map_err(|_| InvalidCheckpointName)
    }
}

impl FromStr for CheckpointName {
    type Err = InvalidCheckpointName;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.to_owned().try_into()
    }
}

/// A moment that a range can be reset to. It was observed when it was taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Checkpoint {
    /// Its name. Taking another of the same name replaces it.
    #[schemars(with = "String")]
    pub name: CheckpointName,
    /// What the backend files it under: 32 hexadecimal digits that no other checkpoint has had.
    pub id: String,
    /// When it was taken, in RFC 3339 form.
    pub taken_at: String,
    /// Whether somebody had been let in by then. A reset to it brings that mark back.
    pub entered: bool,
    /// How the plan has changed since, if it has. It then holds nothing, and a reset to it is refused.
    pub outdated: Option<String>,
    /// Whether the range was saved as it was, with any drift. A reset to it repairs nothing in a machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub as_is: bool,
    /// The checks that failed then, each with its `instance`, its `subject` and what was `observed`.
    #[serde(default, skip_serializing_if = "Drift::is_empty")]
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    pub drift: Drift,
    /// The machines that had been stopped. A reset or a fork leaves them so.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub stopped: BTreeSet<InstanceName>,
}

/// What an operation does in place of applying a plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum CheckpointAction {
    /// It takes this checkpoint.
    #[strum(to_string = "checkpoint `{0}`")]
    Checkpoint(CheckpointName),
    /// It resets the range to this checkpoint.
    #[strum(to_string = "reset to `{0}`")]
    Reset(CheckpointName),
    /// It resets the range by building it again.
    #[strum(to_string = "reset by rebuilding")]
    Rebuild,
    /// It takes this checkpoint of the range as it is.
    #[strum(to_string = "checkpoint `{0}` as it is")]
    CheckpointAsIs(CheckpointName),
    /// It saves the range as it is for its forks, and keeps no checkpoint.
    #[strum(to_string = "save for forks")]
    SaveForForks,
    /// It lets its forks copy its retained volumes, for which its machines may be held still.
    #[strum(to_string = "lend volumes to forks")]
    LendVolumes,
    /// It resets one machine to this checkpoint.
    #[strum(to_string = "reset {1} to `{0}`")]
    ResetInstance(CheckpointName, InstanceName),
    /// It makes the range, as a fork.
    #[strum(to_string = "fork of {parent}")]
    Fork {
        /// What it starts from.
        parent: Parent,
        /// The digest of the parent's last plan.
        plan: Option<Digest>,
    },
}

/// Resets, which a backend may offer.
///
/// Each call is given a plan that changes no entry. The runtime then observes the range, has admission judge
/// it, and calls [`Backend::settle`](crate::Backend::settle), as after an apply. If the call failed or its
/// process died, that must leave no machine paused.
#[async_trait]
pub trait Resets: Send + Sync {
    /// Removes every machine with its disk, every volume that is not retained, and what the network remembers
    /// of their traffic. [`Backend::apply`](crate::Backend::apply) follows. None of it is ever wanted back.
    async fn wipe(&self, context: &Context, plan: &AdmittedPlan) -> Result<(), BackendError>;

    /// Its checkpoints. Without them, every reset is a rebuild.
    fn checkpoints(&self) -> Option<&dyn Checkpoints> {
        None
    }
}

/// Checkpoints, each filed under its [`Checkpoint::id`].
#[async_trait]
pub trait Checkpoints: Send + Sync {
    /// Saves the whole range as it is at one moment, but for its retained volumes, and lets it go on.
    async fn save(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
        id: &str,
    ) -> Result<(), BackendError>;

    /// Brings back what was saved, whatever state the range is in, and keeps it for the next time.
    async fn restore(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
        id: &str,
    ) -> Result<(), BackendError>;

    /// The same for one machine, and for the volumes that it alone mounts. No other machine changes.
    async fn restore_instance(
        &self,
        _context: &Context,
        _plan: &AdmittedPlan,
        _id: &str,
        _instance: &InstanceName,
    ) -> Result<(), BackendError> {
        Err(BackendError::new("this backend resets only whole ranges"))
    }

    /// Its forks, if it can start one range from another's checkpoint.
    fn forks(&self) -> Option<&dyn Forks> {
        None
    }

    /// Removes every checkpoint of the range but `ids`, whole or not. It comes before each settling.
    async fn keep_only(&self, context: &Context, ids: &[&str]) -> Result<(), BackendError>;
}

/// Forks. Each is a new range that inherits a checkpoint, and is then [restored](Checkpoints::restore) from it.
///
/// The parent stays locked meanwhile. Each call is given a plan that changes no entry.
#[async_trait]
pub trait Forks: Send + Sync {
    /// Refuses `forks` of `parent` if the host has no room for all of them, or if they could not start from the
    /// checkpoint `id`. With no `id`, one is yet to be saved. It has no effect.
    async fn preflight_forks(
        &self,
        parent: &Context,
        plan: &AdmittedPlan,
        id: Option<&str>,
        forks: &[RangeName],
    ) -> Result<(), BackendError>;

    /// Gives the new range `fork` the checkpoint `id` of `parent`, under the same id, and a copy of each retained
    /// volume. Nothing that becomes of one range afterwards may reach the other.
    async fn inherit(
        &self,
        fork: &Context,
        plan: &AdmittedPlan,
        parent: &Context,
        id: &str,
    ) -> Result<(), BackendError>;
}

/// What a fork started from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Parent {
    /// The range, which may be gone by now.
    pub range: RangeName,
    /// Its checkpoint. With none, it was forked as it ran.
    #[schemars(with = "Option<String>")]
    pub checkpoint: Option<CheckpointName>,
}

impl fmt::Display for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.checkpoint {
            Some(name) => write!(f, "`{}` at the checkpoint `{name}`", self.range),
            None => write!(f, "`{}`", self.range),
        }
    }
}
