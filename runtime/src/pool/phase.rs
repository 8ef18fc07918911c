//! Where one copy of a pool stands.

use jiff::{SignedDuration, Timestamp};
use plumbline_contracts::{OperationId, RangeName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Record;

/// A ready copy is verified again at this age.
pub(super) const VERIFY_AFTER: SignedDuration = SignedDuration::from_secs(60);
/// From this age on it is not leased until it has been.
const TRUSTED_FOR: SignedDuration = SignedDuration::from_secs(120);

/// Where a copy stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Phase {
    /// It is yet to be applied and checkpointed.
    Building,
    /// It is yet to be forked from another copy.
    Forking,
    /// It can be leased.
    Ready {
        /// Its range's revision when it became so.
        revision: u64,
        /// When it was last verified.
        verified_at: Timestamp,
    },
    /// Somebody has it.
    Leased {
        /// Its range's revision when it was leased, or after its holder's last operation.
        revision: u64,
        /// Who has it, and until when.
        lease: Lease,
        /// The last verification that it had passed by then.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        passed: Option<Passed>,
    },
    /// It is yet to be reset.
    Resetting {
        /// The revision that it was ready at. One that has moved on may have another plan, and is replaced.
        revision: u64,
    },
    /// It is yet to be destroyed.
    Removing,
}

/// One holder's use of one copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Lease {
    /// Its id.
    pub lease: OperationId,
    /// The copy.
    pub range: RangeName,
    /// Who took it.
    pub holder: String,
    /// When the copy is taken back, in RFC 3339 form.
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
}

/// A verification in which no check broke a rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Passed {
    /// When it was made, in RFC 3339 form.
    pub at: String,
    /// How many checks were verified.
    pub verified: usize,
    /// How many diverged.
    pub diverged: usize,
    /// How many were unverified.
    pub unverified: usize,
    /// Whether no user had had access to the machines, so that none could have faked a check.
    pub before_entry: bool,
}

impl Passed {
    /// The last verification of `record` if that passed, or else the `earlier` one.
    pub(super) fn latest(record: &Record, earlier: Option<&Self>) -> Option<Self> {
        match &record.verification {
            Some(last) if last.failed.is_empty() && earlier.is_none_or(|it| it.at != last.at) => {
                Some(Self {
                    at: last.at.clone(),
                    verified: last.verified,
                    diverged: last.diverged,
                    unverified: last.unverified,
                    before_entry: !record.entered,
                })
            }
            _ => earlier.cloned(),
        }
    }
}

impl Phase {
    /// Its range's revision as the pool knows it, unless it is yet to be made or removed.
    pub(super) fn revision(&self) -> Option<u64> {
        match *self {
            Self::Ready { revision, .. }
            | Self::Leased { revision, .. }
            | Self::Resetting { revision } => Some(revision),
            Self::Building | Self::Forking | Self::Removing => None,
        }
    }

    pub(super) fn is_built(&self) -> bool {
        self.revision().is_some()
    }

    /// The revision of a ready copy that was verified not long ago.
    pub(super) fn trusted(&self, now: Timestamp) -> Option<u64> {
        match self {
            Self::Ready { revision, verified_at } => {
                is_younger(*verified_at, TRUSTED_FOR, now).then_some(*revision)
            }
            _ => None,
        }
    }

    /// Lower for a copy that is nearer to use.
    pub(super) fn distance_from_use(&self) -> u8 {
        match self {
            Self::Leased { .. } => 0,
            Self::Ready { .. } => 1,
            Self::Resetting { .. } => 2,
            Self::Building => 3,
            Self::Forking => 4,
            Self::Removing => 5,
        }
    }

    /// What becomes of a ready copy that is no longer pristine. One that was only entered can be reset.
    pub(super) fn spoiled(record: Option<&Record>, revision: u64) -> Self {
        match record {
            Some(record) if record.entered && record.suspects.is_empty() => {
                Self::Resetting { revision }
            }
            _ => Self::Removing,
        }
    }
}

/// Whether a range is still as it was when it reached `revision`: untouched, and with no fault found since.
pub(super) fn is_pristine(record: Option<&Record>, revision: u64) -> bool {
    record.is_some_and(|record| {
        record.revision == revision
            && !record.entered
            && record.suspects.is_empty()
            && record.verification.as_ref().is_some_and(|last| last.failed.is_empty())
    })
}

/// A clock that was set back makes nothing young.
pub(super) fn is_younger(then: Timestamp, age: SignedDuration, now: Timestamp) -> bool {
    (SignedDuration::ZERO..age).contains(&now.duration_since(then))
}
