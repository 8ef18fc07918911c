//! One request that has passed the guard, as a handler sees it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use axum::body::{Body, Bytes};
use axum::extract::Query;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use futures_util::StreamExt;
use plumbline_contracts::{InstanceName, OperationId, RangeName};
use plumbline_runtime::pool::PoolError;
use plumbline_runtime::{AuditEntry, Binding, Record, Role, Runtime, Scratch, Ticket, causes};
use serde::de::DeserializeOwned;
use tracing::Instrument;

use super::pending::Hold;
use super::rejection::Rejection;
use super::{Limits, Shared};

pub(super) struct Call {
    pub(super) shared: Arc<Shared>,
    /// The route's name.
    pub(super) action: &'static str,
    /// The range, or the pool.
    pub(super) range: RangeName,
    /// Who calls. On a public route it has no role.
    pub(super) ticket: Ticket,
    pub(super) parts: Parts,
    pub(super) parameters: HashMap<String, String>,
    /// Locked only so that a handler may hold `&Call` while it waits.
    pub(super) body: Mutex<Body>,
    pub(super) hold: Option<Arc<Hold>>,
}

impl Call {
    pub(super) fn runtime(&self) -> &Runtime {
        &self.shared.runtime
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.shared.limits
    }

    /// The request's place among the pending work. It is kept for as long as a clone lives.
    pub(super) fn hold(&self) -> Arc<Hold> {
        Arc::clone(self.hold.as_ref().expect("the route table marks this route as work"))
    }

    pub(super) fn has_role(&self, role: Role) -> bool {
        self.ticket.caller.roles.contains(&role)
    }

    pub(super) fn instance(&self) -> Result<InstanceName, Rejection> {
        InstanceName::new(self.parameter("instance"))
            .map_err(|error| Rejection::new(StatusCode::NOT_FOUND, error.to_string()))
    }

    pub(super) fn operation(&self) -> Result<OperationId, Rejection> {
        OperationId::new(self.parameter("operation")).map_err(|_| Rejection::no_such_operation())
    }

    pub(super) fn lease(&self) -> Result<OperationId, Rejection> {
        OperationId::new(self.parameter("lease")).map_err(|_| PoolError::NoSuchLease.into())
    }

    pub(super) fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    pub(super) fn query<T: DeserializeOwned>(&self) -> Result<T, Rejection> {
        Query::try_from_uri(&self.parts.uri).map(|query| query.0).map_err(Rejection::invalid)
    }

    /// Whether the comma-separated header `name` lists `item`.
    pub(super) fn lists(&self, name: &str, item: &str) -> bool {
        let values = self.parts.headers.get_all(name).into_iter().flat_map(HeaderValue::to_str);
        let mut items = values.flat_map(|value| value.split([',', ';']));
        items.any(|given| given.trim().eq_ignore_ascii_case(item))
    }

    /// The body as it arrives, with no limit.
    pub(super) fn stream(&self) -> Body {
        std::mem::take(&mut self.body.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The whole body, or a rejection. No handler acts on a part of one.
    pub(super) async fn bytes(&self) -> Result<Bytes, Rejection> {
        let Limits { body_bytes, body_time, .. } = *self.limits();
        let (mut chunks, mut whole) = (self.stream().into_data_stream(), Vec::new());
        let read = async {
            while let Some(chunk) = chunks.next().await {
                let broken = |_| Rejection::new(StatusCode::BAD_REQUEST, "the body broke off");
                let chunk = chunk.map_err(broken)?;
                if whole.len() + chunk.len() > body_bytes {
                    super::guard::discard(Body::from_stream(chunks));
                    return Err(Rejection::too_large());
                }
                whole.extend_from_slice(&chunk);
            }
            Ok(whole.into())
        };
        tokio::time::timeout(body_time, read).await.map_err(|_| {
            Rejection::unavailable(format!("the body did not arrive within {body_time:?}"))
        })?
    }

    /// Refuses a body or a query on a route that would ignore it.
    pub(super) async fn no_body(&self) -> Result<(), Rejection> {
        let has_query = self.parts.uri.query().is_some_and(|query| !query.is_empty());
        match self.bytes().await?.trim_ascii() {
            b"" | b"{}" if !has_query => Ok(()),
            _ => Err(Rejection::invalid("this route takes no body and no query")),
        }
    }

    pub(super) fn binding(&self, record: Option<&Record>) -> Result<Binding, Rejection> {
        self.binding_with(record.map(|record| &record.setup.settings))
    }

    /// The backend that has these remembered settings, or the server's own.
    pub(super) fn binding_with(
        &self,
        settings: Option<&serde_json::Value>,
    ) -> Result<Binding, Rejection> {
        self.shared.backends.bind(settings).map_err(|error| {
            Rejection::unavailable(format!(
                "the server cannot make its backend: {}",
                causes(&error)
            ))
        })
    }

    pub(super) fn scratch(&self) -> Result<Scratch, Rejection> {
        self.runtime().scratch().map_err(|error| {
            Rejection::unavailable(format!(
                "the server has no room for an upload: {}",
                causes(&error)
            ))
        })
    }

    /// Records that the caller is let do this, to whatever its path names.
    pub(super) async fn allow(&self) -> Result<(), Rejection> {
        let named = ["instance", "operation", "lease"].map(|name| self.parameter(name)).join(" ");
        let named = named.split_whitespace().collect::<Vec<_>>().join(" ");
        self.audit(true, named.chars().take(256).collect()).await
    }

    /// Records that the caller is not let do this, and returns `rejection`.
    pub(super) async fn deny(&self, rejection: Rejection, reason: &str) -> Rejection {
        self.audit(false, reason.to_owned()).await.err().unwrap_or(rejection)
    }

    async fn audit(&self, allowed: bool, reason: String) -> Result<(), Rejection> {
        let mut entry = AuditEntry::new(&self.ticket.caller.name, self.action, Some(&self.range));
        (entry.allowed, entry.reason) = (allowed, plumbline_contracts::printable(&reason));
        entry.operation_id = self.ticket.id.to_string();
        Ok(self.runtime().store().note(&entry).await?)
    }
}

/// Runs `work` on a thread of its own, to its end, whether or not anybody still waits for it.
///
/// Admission computes and a backend may block, and neither must hold up the threads that answer reads.
pub(super) fn apart<T: Send + 'static>(
    work: impl AsyncFnOnce() -> Result<T, Rejection> + Send + 'static,
) -> impl Future<Output = Result<T, Rejection>> + Send {
    let (runtime, span) = (tokio::runtime::Handle::current(), tracing::Span::current());
    let thread = tokio::task::spawn_blocking(move || runtime.block_on(work().instrument(span)));
    async {
        thread.await.unwrap_or_else(|error| {
            tracing::error!(%error, "the work ended abruptly");
            Err(Rejection::unavailable(
                "the work ended abruptly, which is a fault in plumbline or its backend; see the server's log",
            ))
        })
    }
}
