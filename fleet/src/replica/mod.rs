//! A server that keeps nothing. Any replica answers any request in the same way.

mod forks;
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

#[async_trait]
impl Relay for Replica {
    /// The others need only the store, so they answer while a range's host is away.
    fn takes(&self, request: &Incoming) -> bool {
        use Verb::*;
        let needs_no_host = matches!(
            request.verb,
            GetStatus
                | GetSnapshot
                | GetSummary
                | GetAudit
                | ListOperations
                | ListCheckpoints
                | GetBriefings
                | GetMetrics
                | GetAuditLog
                | ListRanges
                | ListSources
                | ListSeats
                | AddSeat
                | CreateLink
                | RemoveSeat
                | GetParticipation
        );
        request.is_through_a_lease() || !needs_no_host
    }

    async fn relay(&self, call: Incoming, caller: Local) -> Response {
        use Verb::*;
        let answered = match call.verb {
            _ if call.is_through_a_lease() => self.under_lease(call).await,
            Plan | Authorize => self.plan(call).await,
            SubmitProvisioning | SubmitOrchestration | SubmitEvaluation | Resolve | Destroy
            | Stop | Start | Restart | Replace | Checkpoint | Reset => self.accept(call).await,
            OpenTerminal => self.pass_on_upgrade(call).await,
            Fork => self.fork(call).await,
            GetOperation => self.status(call, &caller).await,
            Follow => self.follow(call, &caller).await,
            Cancel => self.cancel(call, &caller).await,
            ListPools => self.list_pools(call).await,
            GetPool => self.pool(&call.range).await,
            CreatePool => self.create_pool(call).await,
            DestroyPool => self.destroy_pool(call).await,
            GetPoolVariables => self.pool_variables(call).await,
            Heartbeat | KeepPool => self.tell_each_share(call).await,
            GrowPool => self.grow_pool(call).await,
            Lease => self.lease(call).await,
            // Any other verb is its range's host's to answer, so a new one needs nothing here.
            _ => self.pass_on(call).await,
        };
        answered.into_response()
    }
}
