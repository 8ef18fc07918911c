//! Who a remote caller is. A token's text is shown once; the store keeps only its hash.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use plumbline_contracts::{Digest, RangeName, Secret, printable};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::{AuditEntry, Runtime, StoreError, random};

const PREFIX: &str = "plumb_";

/// What a caller may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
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
    /// Authorizes plans, those made elsewhere too.
    Planner,
}

impl Role {
    /// Every role.
    pub const ALL: &'static [Self] =
        &[Self::Auditor, Self::Backend, Self::Lessee, Self::Operator, Self::Planner];

    /// Its name.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Auditor => "auditor",
            Self::Backend => "backend",
            Self::Lessee => "lessee",
            Self::Operator => "operator",
            Self::Planner => "planner",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Role {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, TokenError> {
        let role = Self::ALL.iter().find(|role| role.as_str() == text);
        role.copied().ok_or_else(|| TokenError::NoSuchRole(printable(text)))
    }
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
}

impl Token {
    /// A new identity, for [`Runtime::create_token`].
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
            created_at: crate::runtime::now(),
        }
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
    #[error("there is no role `{0}`; use `auditor`, `backend`, `lessee`, `operator` or `planner`")]
    NoSuchRole(String),
    /// The token could do nothing.
    #[error("a token needs a role, and a list of ranges must not be empty")]
    Powerless,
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

impl Runtime {
    /// Stores `token`, and returns its text, which cannot be had again.
    pub async fn create_token(&self, token: Token) -> Result<Secret, TokenError> {
        // With no `:` in it, a name cannot pass for a local user's `uid:N`.
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte);
        if !(1..=64).contains(&token.name.len()) || !token.name.bytes().all(plain) {
            return Err(TokenError::BadName(printable(&token.name)));
        }
        if token.roles.is_empty() || token.ranges.as_ref().is_some_and(BTreeSet::is_empty) {
            return Err(TokenError::Powerless);
        }
        // 256 random bits cannot be guessed, so a fast hash is enough.
        let text = format!("{PREFIX}{}_{}", token.id, hex::encode(random::bytes::<32>()));
        let entry = self.token_entry("create_token", &token.name);
        let added = self.store().add_token(&token, &Digest::of(&text), &entry).await?;
        if added { Ok(Secret::new(text)) } else { Err(TokenError::Taken(token.name)) }
    }

    /// Every token, by name.
    pub async fn tokens(&self) -> Result<Vec<Token>, TokenError> {
        Ok(self.store().tokens().await?)
    }

    /// Forgets a token. A running server refuses it from its next request on, and ends its streams.
    pub async fn revoke_token(&self, name: &str) -> Result<(), TokenError> {
        let entry = self.token_entry("revoke_token", name);
        let removed = self.store().remove_token(name, &entry).await?;
        if removed { Ok(()) } else { Err(TokenError::NoSuchToken(printable(name))) }
    }

    /// The token whose text this is, if there is one.
    pub async fn authenticate(&self, text: &str) -> Result<Option<Token>, StoreError> {
        let Some((id, _)) = text.strip_prefix(PREFIX).and_then(|rest| rest.split_once('_')) else {
            return Ok(None);
        };
        let given = Digest::of(text);
        let matches = |hash: &Digest| hash.hex().as_bytes().ct_eq(given.hex().as_bytes()).into();
        let found = self.store().token(id).await?;
        Ok(found.filter(|(_, hash)| matches(hash)).map(|(token, _)| token))
    }

    /// Whether `token` has been revoked since it was authenticated.
    pub async fn is_revoked(&self, token: &Token) -> Result<bool, StoreError> {
        Ok(self.store().token(&token.id).await?.is_none())
    }

    fn token_entry(&self, action: &str, name: &str) -> AuditEntry {
        AuditEntry { reason: name.to_owned(), ..AuditEntry::new(&self.actor, action, None) }
    }
}
