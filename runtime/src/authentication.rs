//! Makes, checks and revokes tokens. A token's text is shown once; the store keeps only its hash.

use std::collections::BTreeSet;

use plumbline_contracts::{Digest, Secret, printable};
use subtle::ConstantTimeEq;

use crate::{AuditEntry, Runtime, StoreError, Token, TokenError, random};

const PREFIX: &str = "plumb_";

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
