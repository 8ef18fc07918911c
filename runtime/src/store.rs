//! What a store must keep. It judges nothing, and never sees a secret.

use std::collections::BTreeSet;

use async_trait::async_trait;
use plumbline_admission::{AdmittedSnapshot, CheckResults, Stored, Verdict};
use plumbline_contracts::operation::Status;
use plumbline_contracts::{
    Address, Digest, Envelope, Fix, InstanceName, OperationId, RangeName, StateId,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Checkpoint, Ending, Episode};

/// Durable state and the operation journal. Each method is one transaction.
///
/// A write that reports a failure may yet have been made, so the runtime reads back before it undoes anything.
#[async_trait]
pub trait Store: crate::Ledger {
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
    async fn vacate(&self, range: &RangeName) -> Result<(), StoreError>;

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

/// A store's failure.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    message: String,
    #[source]
    cause: Option<Box<dyn std::error::Error + Send + Sync>>,
    fix: Option<Fix>,
}

impl StoreError {
    /// A failure with no further cause.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), cause: None, fix: None }
    }

    /// A failure that `cause` led to.
    pub fn caused(
        message: impl Into<String>,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self { message: message.into(), cause: Some(cause.into()), fix: None }
    }

    /// Names the action or setting that gets past it.
    #[must_use]
    pub fn fixed_by(self, fix: Fix) -> Self {
        Self { fix: Some(fix), ..self }
    }

    /// The action or setting that gets past it.
    pub fn fix(&self) -> Option<&Fix> {
        self.fix.as_ref()
    }
}

/// What a range runs on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Setup {
    /// Whatever the embedding program needs to make the same backend again.
    pub settings: Value,
    /// The envelope that the range was admitted under.
    pub envelope: Envelope,
    /// The scenario's file that it was last built from, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The sections of that scenario that are not executed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_executed: Vec<String>,
    /// Its variables, encrypted under the vault's key, in hexadecimal.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) sealed_variables: String,
}

/// What is known of a range without loading its state.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Record {
    /// Its name.
    pub name: RangeName,
    /// What it runs on.
    pub setup: Setup,
    /// How many commits the name has had.
    pub revision: u64,
    /// Whether somebody has been let in, after which a guest's word may be a participant's.
    pub entered: bool,
    /// What an operation touched or a check faulted, and nothing has verified since.
    pub suspects: BTreeSet<Address>,
    /// The last observation of accepted state.
    pub verification: Option<Verification>,
    /// How the last provisioning operation ended, until [`Store::settled`]. Its [`Store::begin`] sets
    /// this to abandoned, and its [`Store::commit`] to committed.
    pub unsettled: Option<Ending>,
    /// Whether it is on another host, which has not been heard from.
    pub unreachable: bool,
    /// What it can be reset to, by name.
    pub checkpoints: Vec<Checkpoint>,
}

impl Record {
    /// The record of a range that nothing has happened to.
    pub fn new(name: RangeName, setup: Setup) -> Self {
        Self {
            name,
            setup,
            revision: 0,
            entered: false,
            suspects: BTreeSet::new(),
            verification: None,
            unsettled: None,
            unreachable: false,
            checkpoints: Vec::new(),
        }
    }
}

/// A report, in short.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verification {
    /// When it was made, in RFC 3339 form.
    pub at: String,
    /// How many checks were verified.
    pub verified: usize,
    /// How many diverged.
    pub diverged: usize,
    /// How many were unverified.
    pub unverified: usize,
    /// The resources with a check that breaks a rule.
    pub failed: BTreeSet<Address>,
}

impl Verification {
    pub(crate) fn of(report: &CheckResults) -> Self {
        Self {
            at: crate::runtime::now(),
            verified: report.count(Verdict::Verified),
            diverged: report.count(Verdict::Diverged),
            unverified: report.count(Verdict::Unverified),
            failed: report.failures().map(|check| check.address.clone()).collect(),
        }
    }
}

/// A range's accepted state, as it was read. Admission checks it again.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Contents {
    /// The snapshot, and what travels beside it.
    pub stored: Stored,
    /// The range's secrets, encrypted under a key that the store never sees.
    pub sealed_secrets: Vec<u8>,
}

/// What an operation sets out to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Intent {
    /// The digest of its inputs. That of its redacted plan is its status's request commitment.
    pub inputs: Digest,
    /// The revision that it starts from.
    pub revision: u64,
    /// What it may change.
    pub touched: BTreeSet<Address>,
    /// Its idempotency key. [`Store::begin`] fails if another operation has claimed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<crate::Claim>,
    /// What it does, if it is a checkpoint or a reset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub episode: Option<Episode>,
    /// What it does, if it applies a provisioning plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purpose: Option<Purpose>,
}

/// Why a provisioning plan is applied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Purpose {
    /// To build a range that has nothing yet.
    Build,
    /// To bring a range to its plan, which may have changed.
    Apply,
    /// Only to repair drift.
    Repair,
    /// To restart this machine.
    Restart(InstanceName),
    /// To replace this machine.
    Replace(InstanceName),
    /// To remove everything.
    Destroy,
}

/// One entry of the journal.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Journalled {
    /// Where it stands.
    pub status: Status,
    /// What it set out to do.
    pub intent: Intent,
    /// The snapshot that a failed backend had reached.
    pub partial: Option<Value>,
}

impl Journalled {
    /// An entry with no partial snapshot.
    pub fn new(status: Status, intent: Intent) -> Self {
        Self { status, intent, partial: None }
    }

    /// What it is, in a few words, such as `repair` or `restart web`.
    pub fn kind(&self) -> String {
        match (&self.intent.episode, &self.intent.purpose) {
            (Some(episode), _) => episode.to_string(),
            (None, Some(Purpose::Build)) => "build".to_owned(),
            (None, Some(Purpose::Apply)) => "apply".to_owned(),
            (None, Some(Purpose::Repair)) => "repair".to_owned(),
            (None, Some(Purpose::Restart(instance))) => format!("restart {instance}"),
            (None, Some(Purpose::Replace(instance))) => format!("replace {instance}"),
            (None, Some(Purpose::Destroy)) => "destroy".to_owned(),
            (None, None) => self.status.context.operation_kind.to_string(),
        }
    }
}

/// New accepted state, with all that changes in the same transaction.
#[derive(Debug)]
#[non_exhaustive]
pub struct Commit<'a> {
    /// The state.
    pub admitted: &'a AdmittedSnapshot,
    /// The revision that it follows. A store refuses the commit if the range has moved on.
    pub follows: u64,
    /// What the range runs on from now on.
    pub setup: &'a Setup,
    /// Its secrets.
    pub sealed_secrets: &'a [u8],
    /// Its operation, ended.
    pub status: &'a Status,
    /// What was observed, if the operation observed anything.
    pub verification: Option<&'a Verification>,
    /// The range's checkpoints from now on.
    pub checkpoints: &'a [Checkpoint],
    /// The mark that a reset brings back. It stays set if [`Store::enter`] was called since [`Store::begin`].
    pub entered: Option<bool>,
}
