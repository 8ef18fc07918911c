//! Makes, checks and revokes tokens. A token's text is shown once; the store keeps only its hash.

use std::sync::Arc;

use jiff::Timestamp;
use plumbline_contracts::{Digest, Secret, printable};
use subtle::ConstantTimeEq;

use crate::{AuditEntry, Role, Runtime, Seat, StoreError, Token, TokenError, random};

const PREFIX: &str = "plumb_";

/// 256 random bits cannot be guessed, so a fast hash is enough.
fn text_for(token: &Token) -> String {
    format!("{PREFIX}{}_{}", token.id, hex::encode(random::bytes::<32>()))
}

impl Runtime {
    /// The same runtime for a private server, and the text of the one token that it takes. That is an
    /// operator's, and is stored nowhere.
    pub fn into_private(mut self) -> (Self, Secret) {
        let mut token = Token::new("", [Role::Operator], None);
        token.name = format!("private:{}", token.id);
        let text = text_for(&token);
        self.private = Some(Arc::new((token, Digest::of(&text))));
        (self, Secret::new(text))
    }

    /// Whether it is a private server's.
    pub fn is_private(&self) -> bool {
        self.private.is_some()
    }

    pub(crate) fn private_name(&self) -> Option<&str> {
        self.private.as_ref().map(|private| private.0.name.as_str())
    }

    async fn token(&self, id: &str) -> Result<Option<(Token, Digest)>, StoreError> {
        match self.private.as_deref() {
            Some(private) if private.0.id == id => Ok(Some(private.clone())),
            Some(_) => Ok(None),
            None => self.store().token(id).await,
        }
    }

    /// Stores `token`, and returns its text, which cannot be had again.
    pub async fn create_token(&self, token: Token) -> Result<Secret, TokenError> {
        // With no `:` in it, a name cannot pass for a local user's `uid:N`.
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte);
        if !(1..=64).contains(&token.name.len()) || !token.name.bytes().all(plain) {
            return Err(TokenError::BadName(printable(&token.name)));
        }
        self.store_token(token).await
    }

    /// Gives a seat a new token, in place of any that it had, and returns its text.
    pub async fn create_link(
        &self,
        mut seat: Seat,
        expires_at: Option<Timestamp>,
    ) -> Result<Secret, TokenError> {
        let range = Some(vec![seat.range.clone()]);
        let mut token = Token::new(&seat.token_name(), [Role::Participant], range);
        token.participation = Some(seat.participation.clone());
        token.expires_at = expires_at;
        token.require_sense()?;
        self.revoke_if_there(&token.name).await?;
        let text = self.store_token(token).await?;
        seat.has_had_a_link = true;
        seat.expires_at = expires_at;
        self.store().update_seat(&seat).await?;
        Ok(text)
    }

    async fn store_token(&self, token: Token) -> Result<Secret, TokenError> {
        token.require_sense()?;
        let text = text_for(&token);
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

    /// The token whose text this is, if there is one and it has not expired.
    pub async fn authenticate(&self, text: &str) -> Result<Option<Token>, StoreError> {
        let Some((id, _)) = text.strip_prefix(PREFIX).and_then(|rest| rest.split_once('_')) else {
            return Ok(None);
        };
        let given = Digest::of(text);
        let matches = |hash: &Digest| hash.hex().as_bytes().ct_eq(given.hex().as_bytes()).into();
        let found = self.token(id).await?;
        Ok(found
            .filter(|(token, hash)| matches(hash) && !token.has_expired())
            .map(|(token, _)| token))
    }

    /// Whether `token` has been revoked since it was authenticated.
    pub async fn is_revoked(&self, token: &Token) -> Result<bool, StoreError> {
        Ok(self.token(&token.id).await?.is_none())
    }

    pub(crate) fn token_entry(&self, action: &str, name: &str) -> AuditEntry {
        AuditEntry { reason: name.to_owned(), ..AuditEntry::new(&self.actor, action, None) }
    }
}
