//! How an operation that one process has accepted reaches the host that must run it.

use async_trait::async_trait;
use plumbline_contracts::{Digest, OperationId, RangeName, StateId};
use serde::{Deserialize, Serialize};

/// An accepted operation, by ids and digests alone. It holds no secret, so anything may carry and keep it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Order {
    /// The id that the operation has in the journal.
    pub operation: OperationId,
    /// Its range.
    pub range: RangeName,
    /// The state id of the range's host.
    pub host: StateId,
    /// A keyed fingerprint of the request, which waits in the store.
    pub request: Digest,
}

impl Order {
    /// The order to run `operation` on `host`.
    pub fn new(operation: OperationId, range: RangeName, host: StateId, request: Digest) -> Self {
        Self { operation, range, host, request }
    }
}

/// Carries orders to hosts. One machine needs none.
#[async_trait]
pub trait Dispatcher: Send + Sync {
    /// Once this has succeeded, the order reaches its host at least once, whatever process dies meanwhile.
    ///
    /// Dispatching an order that is under way does nothing.
    async fn dispatch(&self, order: &Order)
    -> Result<(), Box<dyn std::error::Error + Send + Sync>>;
}
