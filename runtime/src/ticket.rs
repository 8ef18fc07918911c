//! A remote caller's request, as the journal records it: its id, its actor and its idempotency key.

use std::sync::Arc;

use plumbline_contracts::operation::Status;
use plumbline_contracts::{Digest, OperationId, RangeName, RuntimeDomain};
use serde::{Deserialize, Serialize};

use crate::now;
use crate::{Token, random};

/// An idempotency key. It is journalled in its operation's intent, so there is never one without the other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IdempotencyKey {
    /// The key, with all that scopes it.
    pub key: Digest,
    /// A fingerprint of the request that it was given with.
    pub request: Digest,
}

impl IdempotencyKey {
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
    /// The domain of its operation.
    pub domain: RuntimeDomain,
    /// Its idempotency key.
    pub claim: Option<IdempotencyKey>,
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
        let id = self.id.clone();
        let actor = &self.caller.name;
        let mut status = Status::running(id, range, self.domain, actor, request, now());
        status.context.authorization_scope = self.scope();
        status
    }

    pub(crate) fn scope(&self) -> Vec<String> {
        self.caller.roles.iter().map(|role| format!("role:{role}")).collect()
    }
}
