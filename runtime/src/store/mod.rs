//! What a store must keep. It judges nothing, and never sees a secret.

mod error;
mod pools;
mod records;
mod server;

use async_trait::async_trait;
use plumbline_contracts::operation::Status;
use plumbline_contracts::{OperationId, RangeName, StateId};
use serde_json::Value;

pub use self::error::StoreError;
pub use self::pools::PoolStore;
pub use self::records::{
    Commit, Contents, Intent, Journalled, Purpose, Record, Setup, Verification,
};
pub use self::server::{AuditEntry, Authorization, ServerStore, Tally};
use crate::Checkpoint;

/// Durable state and the operation journal. Each method is one transaction.
///
/// A write that reports a failure may yet have been made, so the runtime reads back before it undoes anything.
#[async_trait]
pub trait Store: ServerStore {
    /// This store's identity.
    fn state_id(&self) -> &StateId;

    /// Takes the range's lock, unless somebody holds it. A process that dies lets go of it.
    async fn try_lock(&self, range: &RangeName) -> Result<Option<Lock>, StoreError>;

    /// The ranges that may hold something on a host, by name.
    async fn ranges(&self) -> Result<Vec<Record>, StoreError>;

    /// One of those.
    async fn record(&self, range: &RangeName) -> Result<Option<Record>, StoreError>;

    /// A range's accepted state; empty if it has none.
    async fn contents(&self, range: &RangeName) -> Result<Contents, StoreError>;

    /// Journals an operation before it has any effect, and marks what it will touch as suspect.
    /// A new range is recorded with `setup`, so that it can be destroyed whatever happens next.
    ///
    /// It may drop old entries, but never the range's last that [committed a plan](Journalled::committed_a_plan).
    async fn begin(
        &self,
        range: &RangeName,
        setup: &Setup,
        status: &Status,
        intent: &Intent,
    ) -> Result<(), StoreError>;

    /// Replaces accepted state and ends its operation.
    async fn commit(&self, range: &RangeName, commit: Commit<'_>) -> Result<(), StoreError>;

    /// Ends an operation and leaves accepted state as it is. `partial` is kept for forensics.
    async fn end(
        &self,
        range: &RangeName,
        status: &Status,
        partial: Option<&Value>,
    ) -> Result<(), StoreError>;

    /// Records an observation of accepted state. What it found wrong is now all that is suspect.
    async fn observed(
        &self,
        range: &RangeName,
        verification: &Verification,
    ) -> Result<(), StoreError>;

    /// Records that the host has been cleaned up after the last operation.
    async fn settled(&self, range: &RangeName) -> Result<(), StoreError>;

    /// Records that somebody has been let in.
    async fn enter(&self, range: &RangeName) -> Result<(), StoreError>;

    /// Replaces the list of a range's checkpoints.
    async fn set_checkpoints(
        &self,
        range: &RangeName,
        checkpoints: &[Checkpoint],
    ) -> Result<(), StoreError>;

    /// Forgets a range that holds nothing on a host, but for its journal and its revision.
    async fn forget(&self, range: &RangeName) -> Result<(), StoreError>;

    /// A range's newest operations, the newest first.
    async fn journal(&self, range: &RangeName, limit: u32) -> Result<Vec<Journalled>, StoreError>;

    /// The same for the operations that came before `id`.
    async fn journal_before(
        &self,
        range: &RangeName,
        id: &OperationId,
        limit: u32,
    ) -> Result<Vec<Journalled>, StoreError>;
}

/// Holds a range's lock until it is dropped.
pub type Lock = Box<dyn std::any::Any + Send + Sync>;
