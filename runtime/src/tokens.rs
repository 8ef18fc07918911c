//! Who a remote caller is.

use std::collections::BTreeSet;

use jiff::Timestamp;
use plumbline_contracts::{RangeName, printable};
use serde::{Deserialize, Serialize};

use crate::{Participation, StoreError, random};

/// What a caller may do.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", parse_err_ty = TokenError, parse_err_fn = no_such_role)]
#[non_exhaustive]
pub enum Role {
    /// Reads state and the audit log.
    Auditor,
    /// Submits authorized plans.
    Backend,
    /// Leases a pool's copies, and uses and returns its own.
    Lessee,
    /// Applies scenarios, gets into machines, and destroys ranges.
    Operator,
    /// Runs programs in some machines of one range, as one user.
    Participant,
    /// Authorizes plans, those made elsewhere too.
    Planner,
}

fn no_such_role(text: &str) -> TokenError {
    TokenError::NoSuchRole(printable(text))
}

/// A caller's identity and rights. It does not hold the token's text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Token {
    /// Who it is, in the journal and the audit log.
    pub name: String,
    /// The public part of its text, by which it is looked up.
    pub id: String,
    /// What it may do.
    pub roles: BTreeSet<Role>,
    /// The ranges that it may reach; all, if there is no list.
    pub ranges: Option<BTreeSet<RangeName>>,
    /// When it was made, in RFC 3339 form.
    pub created_at: String,
    /// From when it is refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// What it may do in its range, if it is a participant's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub participation: Option<Participation>,
}

impl Token {
    /// A new identity, for `Runtime::create_token`.
    pub fn new(
        name: &str,
        roles: impl IntoIterator<Item = Role>,
        ranges: Option<Vec<RangeName>>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            id: hex::encode(random::bytes::<8>()),
            roles: roles.into_iter().collect(),
            ranges: ranges.map(BTreeSet::from_iter),
            created_at: crate::now(),
            expires_at: None,
            participation: None,
        }
    }

    /// Whether its time is up.
    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|end| end <= Timestamp::now())
    }

    /// Passes if its roles, its ranges and its participation go together.
    pub(crate) fn require_sense(&self) -> Result<(), TokenError> {
        if self.roles.is_empty() || self.ranges.as_ref().is_some_and(BTreeSet::is_empty) {
            return Err(TokenError::Powerless);
        }
        let is_participant = self.roles.contains(&Role::Participant);
        let has_one_range = self.ranges.as_ref().is_some_and(|ranges| ranges.len() == 1);
        let makes_sense = match &self.participation {
            None => !is_participant,
            Some(it) => {
                is_participant && self.roles.len() == 1 && has_one_range && !it.instances.is_empty()
            }
        };
        if makes_sense { Ok(()) } else { Err(TokenError::BadParticipant) }
    }

    /// Whether it may reach `range`.
    pub fn reaches(&self, range: &RangeName) -> bool {
        self.ranges.as_ref().is_none_or(|ranges| ranges.contains(range))
    }
}

/// Why a token was not made or revoked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TokenError {
    /// The name cannot be used.
    #[error("`{0}` is not a name for a token: use up to 64 letters, digits, `-`, `_`, `.` and `@`")]
    BadName(String),
    /// There is no role of that name.
    #[error(
        "there is no role `{0}`; use `auditor`, `backend`, `lessee`, `operator`, `participant` or `planner`"
    )]
    NoSuchRole(String),
    /// The token could do nothing.
    #[error("a token needs a role, and a list of ranges must not be empty")]
    Powerless,
    /// It is in part a participant's.
    #[error(
        "a participant's token names one range and at least one machine, and has no other role; \
         no other token names a machine, a user or a briefing"
    )]
    BadParticipant,
    /// The name is in use.
    #[error("there is a token `{0}` already; revoke it first, or choose another name")]
    Taken(String),
    /// No token has that name.
    #[error("there is no token `{0}`")]
    NoSuchToken(String),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}
