//! What a backend knows of the call that it serves, and how it reports progress and hears of a cancellation.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use plumbline_admission::Stopped;
use plumbline_contracts::{InstanceName, RangeName, StateId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

/// One call on one range. Cloning it is cheap.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Context {
    /// The store that owns the range.
    pub state: StateId,
    /// The range.
    pub range: RangeName,
    /// The folder that holds each source file of the range, named by the digits of its digest.
    pub blobs: PathBuf,
    /// During an operation, whether somebody had been let into the range when it began.
    pub entered: bool,
    /// During an operation on a seat, its [`disk_parts`](crate::Seat::disk_parts).
    pub disk_parts: Option<NonZeroU32>,
    /// While an operation is settled, what the accepted state has switched off.
    pub stopped: Stopped,
    /// Who watches the call.
    pub monitor: Monitor,
}

/// Something that a person who waits would like to know.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// A fact about the whole call, such as that guests are emulated.
    Message(String),
    /// One instance has reached a stage.
    Instance(InstanceName, Stage),
}

/// How far an instance has come, in order.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Stage {
    /// It waits for its turn, or for what it depends on.
    Waiting,
    /// It boots.
    Booting,
    /// Its files and accounts are being placed.
    Placing,
    /// Its workload has been started, and is not yet healthy or complete.
    Starting,
    /// It is up.
    Ready,
    /// It is shutting down.
    Stopping,
    /// It is off, and keeps its disks.
    Stopped,
    /// It is being removed.
    Removing,
    /// It is gone.
    Removed,
}

/// Hears progress, and can ask for a stop. Clones share both.
#[derive(Clone, derive_more::Debug)]
pub struct Monitor {
    #[debug(skip)]
    listener: Arc<dyn Fn(Progress) + Send + Sync>,
    cancelled: CancellationToken,
}

impl Monitor {
    /// A monitor that passes progress to `listener`.
    pub fn new(listener: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { listener: Arc::new(listener), cancelled: CancellationToken::new() }
    }

    /// A monitor that is cancelled when this one is, and passes progress to `listener`.
    #[must_use]
    pub fn reporting_to(&self, listener: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { listener: Arc::new(listener), cancelled: self.cancelled.child_token() }
    }

    /// Reports progress.
    pub fn report(&self, progress: Progress) {
        (self.listener)(progress);
    }

    /// Asks the call to stop. It fails as soon as it safely can, and what it made is removed.
    pub fn cancel(&self) {
        self.cancelled.cancel();
    }

    /// Whether a stop was asked for.
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.is_cancelled()
    }

    /// Waits until a stop is asked for. A backend races its long waits against this.
    pub async fn cancelled(&self) {
        self.cancelled.cancelled().await;
    }

    /// A monitor that is not cancelled and reports to the same listener, for cleaning up.
    pub(crate) fn renewed(&self) -> Self {
        Self { listener: Arc::clone(&self.listener), cancelled: CancellationToken::new() }
    }
}

impl Default for Monitor {
    fn default() -> Self {
        Self::new(drop)
    }
}
