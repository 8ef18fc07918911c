//! A remote caller's request, as the journal records it: its id, its actor and its idempotency key.

use std::sync::Arc;

use plumbline_contracts::operation::{Kind, State, Status};
use plumbline_contracts::{Digest, OperationId, RangeName, RuntimeDomain};
use serde::{Deserialize, Serialize};

use crate::runtime::now;
use crate::{Error, Intent, Range, Runtime, Token, random};

/// An idempotency key. It is journalled in its operation's intent, so there is never one without the other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Claim {
    /// The key, with all that scopes it.
    pub key: Digest,
    /// A fingerprint of the request that it was given with.
    pub request: Digest,
}

impl Claim {
    /// Scopes `key` to a caller, a range and a kind of request.
    pub fn new(caller: &Token, range: &RangeName, kind: &str, key: &str, request: Digest) -> Self {
        Self { key: Digest::of([&caller.name, range.as_str(), kind, key].join("\0")), request }
    }

    /// The id of the lease that a request with this key takes.
    pub fn lease_id(&self) -> OperationId {
        OperationId::new(&self.key.hex()[..32]).expect("it is hexadecimal")
    }
}

/// One request of one caller. Cloning it is cheap.
#[derive(Clone)]
#[non_exhaustive]
pub struct Ticket {
    /// The id that its operation will have.
    pub id: OperationId,
    /// Who asks.
    pub caller: Arc<Token>,
    /// The domain of its operation. A destroy clears the other domains first, under ids of their own.
    pub domain: RuntimeDomain,
    /// Its idempotency key.
    pub claim: Option<Claim>,
    /// Hears that its operation is journalled.
    pub on_journalled: Arc<dyn Fn(&Status) + Send + Sync>,
}

impl Ticket {
    /// A ticket with a fresh id, for a provisioning operation.
    pub fn new(caller: Token) -> Self {
        Self {
            id: random::bytes().into(),
            caller: Arc::new(caller),
            domain: RuntimeDomain::Provisioning,
            claim: None,
            on_journalled: Arc::new(|_| {}),
        }
    }

    /// The status that its operation on `range` starts with.
    pub fn status(&self, range: &RangeName, request: Digest) -> Status {
        let (id, actor) = (self.id.clone(), &self.caller.name);
        let mut status = Status::running(id, range, self.domain, actor, request, now());
        status.context.authorization_scope = self.scope();
        status
    }

    fn scope(&self) -> Vec<String> {
        self.caller.roles.iter().map(|role| format!("role:{role}")).collect()
    }
}

impl Runtime {
    /// The same runtime, for one request. It can journal one operation of the ticket's domain.
    pub fn with_ticket(&self, ticket: Ticket) -> Self {
        let mut runtime = self.clone();
        (runtime.actor, runtime.ticket) = (ticket.caller.name.clone(), Some(ticket));
        runtime
    }

    /// Makes an operation that is about to be journalled the ticket's.
    pub(crate) fn stamp(&self, status: &mut Status, intent: &mut Intent) {
        let Some(ticket) = &self.ticket else { return };
        status.context.authorization_scope = ticket.scope();
        if status.domain == ticket.domain {
            (status.operation_id, intent.claim) = (ticket.id.clone(), ticket.claim.clone());
        }
    }

    pub(crate) fn announce(&self, status: &Status) {
        if let Some(ticket) = self.ticket.as_ref().filter(|it| it.id == status.operation_id) {
            (ticket.on_journalled)(status);
        }
    }
}

impl Range {
    /// Journals that accepted state stands after the indeterminate operation `parent`, whose own state stays.
    ///
    /// Returns false if `parent` is not indeterminate, or is settled already. Nothing on a host changes.
    pub async fn resolve(&self, parent: &Status) -> Result<bool, Error> {
        if parent.state != State::Indeterminate {
            return Ok(false);
        }
        let (runtime, name) = (&self.runtime, &self.context.range);
        let request = Digest::of(format!("accept-current-snapshot {}", parent.operation_id));
        let id = random::bytes().into();
        let mut status = Status::running(id, name, parent.domain, &runtime.actor, request, now());
        status.context.operation_kind = Kind::IndeterminateResolution;
        status.context.parent_operation_id = Some(parent.operation_id.clone());
        status.finish(State::Succeeded, &[], now());
        let mut intent = Intent {
            inputs: plumbline_contracts::Inputs::default().digest()?,
            revision: runtime.store().revision(name).await?,
            touched: Default::default(),
            claim: None,
            episode: None,
            purpose: None,
        };
        runtime.stamp(&mut status, &mut intent);
        let resolved = runtime.store().resolve(name, &status, &intent).await?;
        if resolved {
            runtime.announce(&status);
        }
        Ok(resolved)
    }
}
