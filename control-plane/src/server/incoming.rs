//! A request whose caller is known, and the parts of it that a handler or a relay reads.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Query;
use axum::http::HeaderValue;
use axum::http::request::Parts;
use futures_util::StreamExt;
use plumbline_contracts::{InstanceName, OperationId, RangeName, json};
use plumbline_runtime::pool::PoolError;
use plumbline_runtime::{Ticket, detach};
use plumbline_service::{Error, ErrorKind, Result, Verb};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::Limits;
use super::quota::{Quota, Share};
use crate::api::Event;

const DISCARD_TIME: Duration = Duration::from_secs(10);
/// A body up to this size never waits for memory. The number of connections bounds what such bodies take.
pub(super) const SMALL_BODY: usize = 256 << 10;

/// A request whose caller is known.
#[non_exhaustive]
pub struct Incoming {
    /// What it asks for.
    pub verb: Verb,
    /// The range or the pool that it is about.
    pub range: RangeName,
    /// Who calls. On a public route it has no role.
    pub ticket: Ticket,
    /// Its method, target and headers.
    pub parts: Parts,
    pub(crate) parameters: HashMap<String, String>,
    /// Locked only so that a handler may hold `&Incoming` while it waits.
    pub(crate) body: Mutex<Body>,
    pub(crate) limits: Limits,
    pub(crate) bodies: Quota,
    /// Its body's share of `bodies`, which is kept for as long as what was decoded from it.
    pub(crate) memory: OnceLock<Share>,
}

/// How a caller wants to hear of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// Once it has ended.
    AtTheEnd,
    /// Once it is journalled.
    AtOnce,
    /// As a stream of events.
    Events,
}

impl Incoming {
    /// Whether its path is under that of a lease.
    pub fn is_through_a_lease(&self) -> bool {
        self.parameters.contains_key("lease")
    }

    pub(crate) fn is_a_participants(&self) -> bool {
        self.ticket.caller.participation.is_some()
    }

    /// The lease that its path names.
    pub fn lease(&self) -> Result<OperationId> {
        OperationId::new(self.parameter("lease")).map_err(|_| PoolError::NoSuchLease.into())
    }

    /// The operation that its path names.
    pub fn operation(&self) -> Result<OperationId> {
        OperationId::new(self.parameter("operation")).map_err(|_| Error::no_such_operation())
    }

    pub(crate) fn instance(&self) -> Result<InstanceName> {
        InstanceName::new(self.parameter("instance"))
            .map_err(|error| Error::new(ErrorKind::NotFound, error.to_string()))
    }

    pub(crate) fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    pub(crate) fn query<T: DeserializeOwned>(&self) -> Result<T> {
        Query::try_from_uri(&self.parts.uri).map(|query| query.0).map_err(Error::invalid)
    }

    /// Its `Idempotency-Key`, if it has one.
    pub fn key(&self) -> Result<Option<&str>> {
        let mut keys = self.parts.headers.get_all("idempotency-key").iter();
        let Some(key) = keys.next() else { return Ok(None) };
        let is_valid = |key: &str| {
            (1..=256).contains(&key.len()) && key.bytes().all(|byte| byte.is_ascii_graphic())
        };
        match key.to_str() {
            Ok(key) if is_valid(key) && keys.next().is_none() => Ok(Some(key)),
            _ => Err(Error::key_conflict()),
        }
    }

    /// How its caller wants to hear of its operation.
    pub fn reply(&self) -> Reply {
        if self.lists("accept", "text/event-stream") {
            Reply::Events
        } else if self.lists("prefer", "respond-async") {
            Reply::AtOnce
        } else {
            Reply::AtTheEnd
        }
    }

    /// Whether the comma-separated header `name` lists `item`.
    pub(crate) fn lists(&self, name: &str, item: &str) -> bool {
        let values = self.parts.headers.get_all(name).into_iter().flat_map(HeaderValue::to_str);
        let mut items = values.flat_map(|value| value.split([',', ';']));
        items.any(|given| given.trim().eq_ignore_ascii_case(item))
    }

    /// The body as it arrives, with no limit. It can be taken once.
    pub fn stream(&self) -> Body {
        std::mem::take(&mut self.body.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The whole body, or an error. Nothing acts on a part of one.
    pub async fn bytes(&self) -> Result<Bytes> {
        let body = self.stream();
        let most = self.limits.body_bytes;
        let declared = body.size_hint().exact().and_then(|bytes| usize::try_from(bytes).ok());
        let mut chunks = body.into_data_stream();
        let mut whole = Vec::new();
        let mut share = None;
        // What comes through a loopback is in memory already.
        let is_local = self.parts.extensions.get::<Preauthenticated>().is_some();
        let mut deadline = Instant::now() + self.limits.body_time;
        while let Some(chunk) =
            timeout_at(deadline, chunks.next()).await.map_err(|_| self.late())?
        {
            let chunk =
                chunk.map_err(|_| Error::new(ErrorKind::Truncated, "the body broke off"))?;
            let length = whole.len() + chunk.len();
            if length > most {
                discard(Body::from_stream(chunks));
                return Err(too_large());
            }
            if length > SMALL_BODY && share.is_none() && !is_local {
                let asked = Instant::now();
                match self.wait_for_memory(declared.unwrap_or(most)).await {
                    Ok(taken) => share = Some(taken),
                    Err(error) => {
                        discard(Body::from_stream(chunks));
                        return Err(error);
                    }
                }
                deadline += asked.elapsed();
            }
            whole.extend_from_slice(&chunk);
        }
        if let Some(mut share) = share {
            share.shrink_to(whole.len());
            self.memory.get_or_init(|| share);
        } else if !is_local {
            // A short body can be heavy. It counts as a real one of its weight would.
            let counted = (json::weight(&whole) / 8).min(most);
            if counted > SMALL_BODY {
                let share = self.wait_for_memory(counted).await?;
                self.memory.get_or_init(|| share);
            }
        }
        Ok(whole.into())
    }

    async fn wait_for_memory(&self, bytes: usize) -> Result<Share> {
        let taking = self.bodies.take(&self.ticket.caller.name, bytes);
        let busy =
            |_| Error::unavailable("the server is busy with other large requests; try again");
        timeout(self.limits.body_time, taking).await.map_err(busy)
    }

    /// The whole body, decoded away from the threads that answer requests.
    pub async fn json<T: DeserializeOwned + Send + 'static>(&self) -> Result<T> {
        let body = self.bytes().await?;
        let decoded = detach(async move || decode(&body)).await;
        decoded.map_err(|error| Error::unavailable(format!("cannot read the body: {error}")))?
    }

    fn late(&self) -> Error {
        Error::unavailable(format!("the body did not arrive within {:?}", self.limits.body_time))
    }

    pub(crate) async fn in_body_time<T>(&self, read: impl Future<Output = T>) -> Result<T> {
        timeout(self.limits.body_time, read).await.map_err(|_| self.late())
    }

    pub(crate) async fn has_body(&self) -> Result<bool> {
        Ok(!matches!(self.bytes().await?.trim_ascii(), b"" | b"{}"))
    }

    /// Refuses a body or a query on a route that would ignore it.
    pub(crate) async fn require_nothing(&self) -> Result<()> {
        let has_query = self.parts.uri.query().is_some_and(|query| !query.is_empty());
        if self.has_body().await? || has_query {
            return Err(Error::invalid("this route takes no body and no query"));
        }
        Ok(())
    }
}

pub(crate) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    json::read(body).map_err(Error::invalid)
}

pub(crate) fn too_large() -> Error {
    Error::new(ErrorKind::TooLarge, "request too large")
}

/// Reads a refused body away. Closing a connection under a client that still writes can lose it the answer.
pub(crate) fn discard(body: Body) {
    if !body.is_end_stream() {
        let mut chunks = body.into_data_stream();
        let read = async move { while let Some(Ok(_)) = chunks.next().await {} };
        tokio::spawn(timeout(DISCARD_TIME, read));
    }
}

/// What a request that came through a [`Loopback`](super::relay::Loopback) carries. Nothing from a network can.
#[derive(Clone)]
pub(super) struct Preauthenticated {
    pub(super) ticket: Ticket,
    pub(super) events: watch::Sender<Vec<Event>>,
}
