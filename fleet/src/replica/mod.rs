//! A server that keeps nothing. Any replica answers any request in the same way.

mod forward;
mod orders;
mod planning;
mod pools;

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use plumbline_contracts::{RangeName, StateId};
use plumbline_control_plane::{Limits, Relay, Relayed, Subject};
use plumbline_runtime::{Dispatcher, async_trait};
use plumbline_store::SqlStore;

use crate::letter::Answer;
use crate::{Error, Key};

/// The routes of a range that only read the store. They answer while its host is away.
const READS: [&str; 6] = [
    "get_status",
    "get_snapshot",
    "get_summary",
    "get_audit",
    "list_operations",
    "list_checkpoints",
];

type Answered = Result<Response, Answer>;

/// Places ranges, accepts operations for their hosts, and passes other calls on. Cloning it is cheap.
#[derive(Clone)]
pub struct Replica {
    store: SqlStore,
    dispatcher: Arc<dyn Dispatcher>,
    key: Key,
    limits: Limits,
    http: reqwest::Client,
}

impl Replica {
    /// A replica on a store that [`SqlStore::oversee`] opened. It trusts the `authorities`, in PEM form, for workers.
    pub fn new(
        store: SqlStore,
        dispatcher: Arc<dyn Dispatcher>,
        key: Key,
        limits: Limits,
        authorities: Option<&[u8]>,
    ) -> Result<Self, Error> {
        let http = forward::client(authorities)
            .map_err(|cause| Error::new("cannot use the workers' certificate authority", cause))?;
        Ok(Self { store, dispatcher, key, limits, http })
    }

    /// The whole body, or a refusal.
    async fn body(&self, call: &Relayed) -> Result<Bytes, Answer> {
        let Limits { body_bytes, body_time, .. } = self.limits;
        let read = axum::body::to_bytes(call.body(), body_bytes);
        match tokio::time::timeout(body_time, read).await {
            Ok(Ok(bytes)) => Ok(bytes),
            Ok(Err(_)) => Err(Answer::refusal(StatusCode::PAYLOAD_TOO_LARGE, "request too large")),
            Err(_) => {
                Err(Answer::unavailable(format!("the body did not arrive within {body_time:?}")))
            }
        }
    }

    /// The host that a range is bound to. For any other range it is one that can say that there is none.
    async fn host_for(&self, range: &RangeName) -> Result<StateId, Answer> {
        let placed = self.store.host_of(range).await?;
        if let Some((host, true)) = placed {
            return Ok(host);
        }
        let mut hosts = self.store.reachable(None).await?;
        let planned = placed.and_then(|(host, _)| hosts.remove_entry(&host));
        planned.or(hosts.pop_first()).map(|(host, _)| host).ok_or_else(no_host)
    }

    /// Has the range's host answer, as the call arrives.
    async fn pass_on(&self, call: Relayed) -> Answered {
        self.forward(&self.host_for(&call.range).await?, &call.parts, call.body()).await
    }
}

fn no_host() -> Answer {
    Answer::unavailable("no host is reachable; start `plumbline worker` on one")
}

#[async_trait]
impl Relay for Replica {
    fn takes(&self, route: &str, subject: Subject) -> bool {
        match subject {
            Subject::Range => !READS.contains(&route),
            Subject::Pool => route != "list_sources",
            _ => route == "list_pools",
        }
    }

    async fn relay(&self, call: Relayed) -> Response {
        let answered = match call.route {
            _ if call.subject != Subject::Range => self.of_pools(call).await,
            "plan" | "authorize" => self.plan(call).await,
            "get_operation" => self.status(call).await,
            "follow" => self.follow(call).await,
            "cancel" => self.cancel(call).await,
            _ if call.journals => self.accept(call).await,
            _ => self.pass_on(call).await,
        };
        answered.into_response()
    }
}
