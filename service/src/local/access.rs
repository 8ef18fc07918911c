//! What one caller of a server may do, and the audit log's record of it.

use std::sync::Arc;
use std::time::Duration;

use plumbline_contracts::operation::Status;
use plumbline_contracts::{Digest, OperationId, RangeName, printable};
use plumbline_runtime::pool::{Lease, PoolError};
use plumbline_runtime::{self as runtime, AuditEntry, IdempotencyKey, Role, Ticket};

use super::state::{Caller, Local};
use crate::request::{pool_of, require_copy};
use crate::{Error, ErrorKind, Result, Scope, Verb};

/// Another process may revoke a token, and tells nobody.
const CHECK_EVERY: Duration = Duration::from_secs(1);

impl Local {
    /// The service for one request, if the ticket's caller may use `verb` on the range or pool `subject`.
    pub async fn permit(
        &self,
        mut ticket: Ticket,
        verb: Verb,
        subject: &RangeName,
        through_a_lease: bool,
    ) -> Result<Self> {
        let rule = verb.rule();
        let token = Arc::clone(&ticket.caller);
        ticket.domain = verb.domain();
        let service = Self { caller: Some(Caller { ticket, verb }), ..self.clone() };
        if rule.roles.is_empty() {
            return Ok(service);
        }
        let reaches = match rule.scope {
            Scope::Range | Scope::Pool => token.reaches(subject),
            Scope::EveryRange => token.ranges.is_none(),
            Scope::Server => true,
        };
        if !rule.roles_for(through_a_lease).iter().any(|role| token.roles.contains(role)) {
            Err(service.deny(subject, Error::forbidden(), "the token lacks the role").await)
        } else if !reaches {
            Err(service.deny(subject, Error::forbidden(), "the token is for other ranges").await)
        } else {
            Ok(service)
        }
    }

    /// Records the request in the audit log, if its verb goes there. What cannot be recorded must not be done.
    pub async fn record_use(&self, subject: &RangeName, detail: &str) -> Result<()> {
        match &self.caller {
            Some(caller) if caller.verb.rule().audited => self.log(subject, true, detail).await,
            _ => Ok(()),
        }
    }

    /// Records that the request is turned down for `reason`, and returns `error`.
    pub(super) async fn deny(&self, subject: &RangeName, error: Error, reason: &str) -> Error {
        self.log(subject, false, reason).await.err().unwrap_or(error)
    }

    async fn log(&self, subject: &RangeName, allowed: bool, reason: &str) -> Result<()> {
        let Some(Caller { ticket, verb }) = &self.caller else { return Ok(()) };
        let mut entry = AuditEntry::new(&ticket.caller.name, verb.name(), Some(subject));
        entry.allowed = allowed;
        entry.reason = printable(reason);
        entry.operation_id = ticket.id.to_string();
        Ok(self.runtime.store().note(&entry).await?)
    }

    /// Gives the request an idempotency key. `request` tells it from others of its verb.
    pub fn set_key(&mut self, subject: &RangeName, key: &str, request: Digest) {
        if let Some(Caller { ticket, verb }) = &mut self.caller {
            ticket.claim =
                Some(IdempotencyKey::new(&ticket.caller, subject, verb.name(), key, request));
        }
    }

    /// Has `listener` hear when the request's operation is in the journal.
    pub fn on_journalled(&mut self, listener: impl Fn(&Status) + Send + Sync + 'static) {
        if let Some(caller) = &mut self.caller {
            caller.ticket.on_journalled = Arc::new(listener);
        }
    }

    pub(super) fn ticket(&self) -> Option<&Ticket> {
        self.caller.as_ref().map(|caller| &caller.ticket)
    }

    pub(super) fn has_role(&self, role: Role) -> bool {
        self.ticket().is_none_or(|ticket| ticket.caller.roles.contains(&role))
    }

    pub(super) fn reaches(&self, range: &RangeName) -> bool {
        self.ticket().is_none_or(|ticket| ticket.caller.reaches(range))
    }

    /// Whether the caller is `actor`. Nobody else learns even that an operation or a lease of theirs exists.
    pub fn is(&self, actor: &str) -> bool {
        self.ticket().is_none_or(|ticket| ticket.caller.name == actor)
    }

    /// Whether the caller may cancel what `actor` began.
    pub fn may_cancel(&self, actor: &str) -> bool {
        self.is(actor) || self.has_role(Role::Operator)
    }

    /// One of the caller's leases, while it lasts.
    pub async fn own_lease(&self, pool: &RangeName, lease: &OperationId) -> Result<Lease> {
        let lease = self.runtime.pools().leased(pool, lease).await?;
        if self.is(&lease.holder) {
            return Ok(lease);
        }
        Err(self.deny(pool, PoolError::NoSuchLease.into(), "the lease is another's").await)
    }

    /// Passes if no `lease` is given, or if it is the caller's and on `range`.
    pub(super) async fn require_own_copy(
        &self,
        range: &RangeName,
        lease: Option<&OperationId>,
    ) -> Result<()> {
        let Some(lease) = lease else { return Ok(()) };
        require_copy(range, &self.own_lease(&pool_of(range)?, lease).await?.range)
    }

    /// Waits until the caller's token is revoked or expires, or its `lease` on a copy has ended.
    ///
    /// A store that cannot be read for a while has taken neither away.
    pub async fn rights_end(self, lease: Option<(RangeName, OperationId)>) -> Error {
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            if self.ticket().is_some_and(|ticket| ticket.caller.has_expired()) {
                return Error::new(ErrorKind::Unauthenticated, "the token has expired");
            }
            if let Some(ticket) = self.ticket()
                && self.runtime.is_revoked(&ticket.caller).await.unwrap_or(false)
            {
                return Error::new(ErrorKind::Unauthenticated, "the token was revoked");
            }
            let Some((copy, lease)) = &lease else { continue };
            let holder = self.runtime.with_lease(Some(lease.clone()));
            if let Err(ended @ runtime::Error::NoSuchLease) = holder.require_lease(copy).await {
                return ended.into();
            }
        }
    }
}
