//! The two seams of a fleet: a server that has others answer, and a way into a server from its own process.

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use plumbline_runtime::{Ticket, async_trait};
use plumbline_service::Local;
use tokio::sync::watch;

use super::Incoming;
use super::incoming::Preauthenticated;
use crate::api::Event;

/// Answers in a server's place, once that has checked the caller's token, role and range.
///
/// The server neither counts nor audits such a call: whoever runs it in the end does.
#[async_trait]
pub trait Relay: Send + Sync + 'static {
    /// Whether it answers this request.
    fn takes(&self, request: &Incoming) -> bool;

    /// Answers it. `caller` tells what its caller may see and do.
    async fn relay(&self, request: Incoming, caller: Local) -> Response;
}

/// A way into a server from its own process. Cloning it is cheap.
#[derive(Clone)]
pub struct Loopback(pub(super) watch::Receiver<Option<Router>>);

impl Loopback {
    /// Has the server answer `request` as one of the ticket's caller, and under the ticket's id.
    ///
    /// The caller's role and range are checked as ever. The work adds what it says to `events`.
    pub async fn call(
        &self,
        ticket: Ticket,
        events: watch::Sender<Vec<Event>>,
        mut request: Request,
    ) -> Response {
        let router = self.0.clone().wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        let Some(router) = router else {
            return (StatusCode::SERVICE_UNAVAILABLE, "the server has not started").into_response();
        };
        request.extensions_mut().insert(Preauthenticated { ticket, events });
        TowerToHyperService::new(router).call(request).await.into_response()
    }
}
