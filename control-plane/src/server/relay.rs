//! The two seams of a fleet: a server that has others answer, and a way into a server from its own process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use plumbline_contracts::RangeName;
use plumbline_runtime::{Ticket, async_trait};
use tokio::sync::watch;

use super::call::Call;
use super::rejection::Rejection;
use super::route::{Route, Scope};
use crate::api::Event;

/// Answers in a server's place, once that has checked the caller's token, role and range.
///
/// The server neither counts nor audits such a call: whoever runs it in the end does.
#[async_trait]
pub trait Relay: Send + Sync + 'static {
    /// Whether it answers the route with this id in the OpenAPI document.
    fn takes(&self, route: &str, subject: Subject) -> bool;

    /// Answers one call.
    async fn relay(&self, call: Relayed) -> Response;
}

/// What a call is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// One range.
    Range,
    /// One pool, or one of its leases.
    Pool,
    /// Neither.
    Server,
}

/// A call for a [`Relay`].
#[non_exhaustive]
pub struct Relayed {
    /// Its route's id.
    pub route: &'static str,
    /// Whether that route journals an operation.
    pub journals: bool,
    /// What it is about.
    pub subject: Subject,
    /// The name of that range or pool.
    pub range: RangeName,
    /// Who calls.
    pub ticket: Ticket,
    /// The parameters of its path.
    pub parameters: HashMap<String, String>,
    /// Its method, target and headers.
    pub parts: Parts,
    /// Locked only so that a relay may hold `&Relayed` while it waits.
    body: Mutex<Body>,
}

impl Relayed {
    /// Its body, still unread. It can be taken once.
    pub fn body(&self) -> Body {
        std::mem::take(&mut self.body.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Call {
    fn subject(&self, route: &Route) -> Subject {
        match route.scope {
            _ if self.parameters.contains_key("pool") => Subject::Pool,
            Scope::Range => Subject::Range,
            _ => Subject::Server,
        }
    }

    /// The relay that answers this call, if one does.
    pub(super) fn relay(&self, route: &Route) -> Option<Arc<dyn Relay>> {
        let takes = |relay: &Arc<dyn Relay>| relay.takes(route.name, self.subject(route));
        self.shared.relay.clone().filter(|_| !route.roles.is_empty()).filter(takes)
    }

    pub(super) fn relayed(self, route: &Route) -> Relayed {
        let (subject, journals) = (self.subject(route), route.journals);
        let Self { range, ticket, parameters, parts, body, .. } = self;
        Relayed { route: route.name, journals, subject, range, ticket, parameters, parts, body }
    }
}

/// A way into a server from its own process. Cloning it is cheap.
#[derive(Clone)]
pub struct Door(pub(super) watch::Receiver<Option<Router>>);

/// What a request that came through a [`Door`] carries. Nothing from a network can.
#[derive(Clone)]
pub(super) struct Pass {
    pub(super) ticket: Ticket,
    pub(super) events: watch::Sender<Vec<Event>>,
}

impl Door {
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
            return Rejection::unavailable("the server has not started").into_response();
        };
        request.extensions_mut().insert(Pass { ticket, events });
        TowerToHyperService::new(router).call(request).await.into_response()
    }
}
