//! A server that keeps nothing. Any replica answers any request in the same way.

mod forward;
mod orders;
mod planning;
mod pools;
mod state;

use axum::response::{IntoResponse, Response};
use plumbline_control_plane::{Incoming, Relay};
use plumbline_runtime::async_trait;
use plumbline_service::{Local, Verb};
pub use state::Replica;

/// Who answers a request.
enum Route {
    /// The replica's own server, from the store. These answer while the range's host is away.
    Here,
    /// The host that has room for the range.
    Place,
    /// The range's host, once Temporal has carried the order there.
    Order,
    Status,
    Follow,
    Cancel,
    /// The range's host, as the request arrives.
    Host,
    /// The host that has the lease's copy.
    LeaseHost,
    ListPools,
    GetPool,
    CreatePool,
    DestroyPool,
    PoolVariables,
    Heartbeat,
    Lease,
}

impl Route {
    fn of(request: &Incoming) -> Self {
        use Verb::*;
        if request.is_through_a_lease() {
            return Self::LeaseHost;
        }
        match request.verb {
            Live | Ready | GetUi | GetOpenapi | GetMetrics | GetAuditLog | ListRanges
            | GetStatus | GetSnapshot | GetSummary | GetAudit | ListOperations
            | ListCheckpoints | ListSources => Self::Here,
            Plan | Authorize => Self::Place,
            SubmitProvisioning | SubmitOrchestration | SubmitEvaluation | Resolve | Destroy
            | Restart | Replace | Checkpoint | Reset => Self::Order,
            GetOperation => Self::Status,
            Follow => Self::Follow,
            Cancel => Self::Cancel,
            GetManifest | GetEnvelope | GetVariables | GetProgress | Verify | Report
            | ForgetCheckpoint | Exec | PutFiles | GetFiles | GetLogs => Self::Host,
            RenewLease | ReturnLease => Self::LeaseHost,
            ListPools => Self::ListPools,
            GetPool => Self::GetPool,
            CreatePool => Self::CreatePool,
            DestroyPool => Self::DestroyPool,
            GetPoolVariables => Self::PoolVariables,
            Heartbeat => Self::Heartbeat,
            Lease => Self::Lease,
        }
    }
}

#[async_trait]
impl Relay for Replica {
    fn takes(&self, request: &Incoming) -> bool {
        !matches!(Route::of(request), Route::Here)
    }

    async fn relay(&self, call: Incoming, caller: Local) -> Response {
        let answered = match Route::of(&call) {
            Route::Here | Route::Host => self.pass_on(call).await,
            Route::Place => self.plan(call).await,
            Route::Order => self.accept(call).await,
            Route::Status => self.status(call, &caller).await,
            Route::Follow => self.follow(call, &caller).await,
            Route::Cancel => self.cancel(call, &caller).await,
            Route::LeaseHost => self.under_lease(call).await,
            Route::ListPools => self.list_pools(call).await,
            Route::GetPool => self.pool(&call.range).await,
            Route::CreatePool => self.create_pool(call).await,
            Route::DestroyPool => self.destroy_pool(call).await,
            Route::PoolVariables => self.pool_variables(call).await,
            Route::Heartbeat => self.heartbeat(call).await,
            Route::Lease => self.lease(call).await,
        };
        answered.into_response()
    }
}
