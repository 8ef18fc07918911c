//! Progress, as it travels.

use plumbline_contracts::InstanceName;
use plumbline_runtime::{Progress, Stage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Something that a person who waits would like to know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[non_exhaustive]
pub enum ProgressView {
    /// A fact about the whole call.
    Message {
        /// The fact.
        message: String,
    },
    /// One machine has reached a stage.
    Instance {
        /// The machine.
        instance: InstanceName,
        /// The stage.
        stage: StageView,
    },
}

/// How far a machine has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StageView {
    /// It boots.
    Booting,
    /// Its files and accounts are being placed.
    Placing,
    /// It is up.
    Ready,
    /// It is being removed.
    Removing,
    /// It is gone.
    Removed,
    /// It waits for its turn, or for what it depends on.
    #[serde(other)]
    Waiting,
}

impl From<Progress> for ProgressView {
    fn from(progress: Progress) -> Self {
        match progress {
            Progress::Message(message) => Self::Message { message },
            Progress::Instance(instance, stage) => Self::Instance { instance, stage: stage.into() },
            other => Self::Message { message: format!("{other:?}") },
        }
    }
}

impl From<Stage> for StageView {
    fn from(stage: Stage) -> Self {
        match stage {
            Stage::Booting => Self::Booting,
            Stage::Placing => Self::Placing,
            Stage::Ready => Self::Ready,
            Stage::Removing => Self::Removing,
            Stage::Removed => Self::Removed,
            _ => Self::Waiting,
        }
    }
}
