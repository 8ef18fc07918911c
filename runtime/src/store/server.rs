//! What a store keeps for remote callers: who they are, what planners authorized, and who did what.

use std::collections::BTreeMap;

use async_trait::async_trait;
use jiff::civil::Date;
use plumbline_admission::Terms;
use plumbline_contracts::operation::{State, Status};
use plumbline_contracts::{Digest, OperationId, RangeName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Intent, Journalled, Loss, Origin, PoolStore, Seat, StoreError, Token};

/// The part of a [`Store`](crate::Store) that a server needs. Each method is one transaction.
#[async_trait]
pub trait ServerStore: PoolStore {
    /// Keeps a token, and `entry` with it. Returns false, and keeps neither, if the name is taken.
    async fn add_token(
        &self,
        token: &Token,
        hash: &Digest,
        entry: &AuditEntry,
    ) -> Result<bool, StoreError>;

    /// Forgets a token, and keeps `entry`. Returns false if there is none of that name.
    async fn remove_token(&self, name: &str, entry: &AuditEntry) -> Result<bool, StoreError>;

    /// The token with this [`Token::id`], and the hash of its text.
    async fn token(&self, id: &str) -> Result<Option<(Token, Digest)>, StoreError>;

    /// Every token, by name.
    async fn tokens(&self) -> Result<Vec<Token>, StoreError>;

    /// Keeps a seat. Returns false if its range is a seat's already.
    async fn add_seat(&self, seat: &Seat) -> Result<bool, StoreError>;

    /// Replaces the seat that has this one's range.
    async fn update_seat(&self, seat: &Seat) -> Result<(), StoreError>;

    /// Forgets the seat that has this range.
    async fn remove_seat(&self, range: &RangeName) -> Result<(), StoreError>;

    /// The seat of one range, or every seat, by range.
    async fn seats(&self, only: Option<&RangeName>) -> Result<Vec<Seat>, StoreError>;

    /// How many commits a name has had, whether or not its range exists now.
    async fn revision(&self, range: &RangeName) -> Result<u64, StoreError>;

    /// Keeps authorizations. It drops those that have expired, and the range's that are stale or in excess.
    async fn authorize(&self, range: &RangeName, set: &[Authorization]) -> Result<(), StoreError>;

    /// The authorization of the plan with this fingerprint, unless it has expired.
    async fn authorization(
        &self,
        range: &RangeName,
        plan: &Digest,
    ) -> Result<Option<Authorization>, StoreError>;

    /// Moves the rest of `spent`'s set on by one revision, and erases the attachments of all that is stale.
    async fn retire(
        &self,
        range: &RangeName,
        spent: Option<&Authorization>,
    ) -> Result<(), StoreError>;

    /// One operation of a range.
    async fn operation(
        &self,
        range: &RangeName,
        id: &OperationId,
    ) -> Result<Option<Journalled>, StoreError>;

    /// The operation whose intent claimed this key. A store journals at most one for each key.
    async fn claimant(&self, key: &Digest) -> Result<Option<Journalled>, StoreError>;

    /// Journals an ended operation that settles its parent. Returns false if another has settled it.
    async fn resolve(
        &self,
        range: &RangeName,
        status: &Status,
        intent: &Intent,
    ) -> Result<bool, StoreError>;

    /// Adds to the audit log.
    async fn note(&self, entry: &AuditEntry) -> Result<(), StoreError>;

    /// Deletes the audit log's entries from before `day` in UTC, and returns how many there were.
    ///
    /// It records that `actor` did so. Such records are never deleted.
    async fn trim_audit(&self, day: Date, actor: &str) -> Result<u64, StoreError>;

    /// The newest entries of the audit log, of one range or of all, the newest first.
    async fn audit(
        &self,
        range: Option<&RangeName>,
        limit: u32,
    ) -> Result<Vec<AuditEntry>, StoreError>;

    /// Counts a range's history.
    async fn tally(&self, range: &RangeName) -> Result<Tally, StoreError>;
}

/// A planner's permission to apply one plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Authorization {
    /// What it is bound to.
    pub terms: Terms,
    /// Who gave it.
    pub planner: String,
    /// What it shares with the plans that were authorized with it. Committing one does not make the others stale.
    pub set: Option<OperationId>,
    /// Whether the range may move to another envelope.
    pub rebind: bool,
    /// Whether drift in guests is left alone.
    pub no_repair: bool,
    /// Where the plan came from.
    #[serde(default)]
    pub origin: Origin,
    /// The losses that its planner was shown, if the plan was judged then. It may cause no others.
    #[serde(default)]
    pub losses: Option<Vec<Loss>>,
    /// Whatever the embedding program needs to make the plan's materials again. It is never read here.
    #[serde(skip)]
    pub attachment: Vec<u8>,
}

/// One line of the audit log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AuditEntry {
    /// When, in RFC 3339 form.
    pub timestamp: String,
    /// What was asked for.
    pub action: String,
    /// Who asked.
    pub identity: String,
    /// Whether they were let do it.
    pub allowed: bool,
    /// `target:` and the range, or nothing.
    pub target: String,
    /// The request's id, which is its operation's if it began one.
    pub operation_id: String,
    /// What it was done to, or why it was denied.
    pub reason: String,
}

impl AuditEntry {
    /// Says that `identity` is now let do `action`.
    pub fn new(identity: &str, action: &str, range: Option<&RangeName>) -> Self {
        Self {
            timestamp: crate::now(),
            action: action.to_owned(),
            identity: identity.to_owned(),
            allowed: true,
            target: range.map(Self::target_of).unwrap_or_default(),
            operation_id: String::new(),
            reason: String::new(),
        }
    }

    /// The `target` of a range's entries.
    pub fn target_of(range: &RangeName) -> String {
        format!("target:{range}")
    }
}

/// A range's history, in numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Its operations, by state.
    pub operations: BTreeMap<State, u64>,
    /// The audit entries that allowed something.
    pub allowed: u64,
    /// Those that denied something.
    pub denied: u64,
}
