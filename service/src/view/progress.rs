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
        stage: Stage,
    },
}

impl From<Progress> for ProgressView {
    fn from(progress: Progress) -> Self {
        match progress {
            Progress::Message(message) => Self::Message { message },
            Progress::Instance(instance, stage) => Self::Instance { instance, stage },
            other => Self::Message { message: format!("{other:?}") },
        }
    }
}

impl From<ProgressView> for Progress {
    fn from(view: ProgressView) -> Self {
        match view {
            ProgressView::Message { message } => Self::Message(message),
            ProgressView::Instance { instance, stage } => Self::Instance(instance, stage),
        }
    }
}
