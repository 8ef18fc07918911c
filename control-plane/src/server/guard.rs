//! What every request passes before its handler, in RAES's order: its size, its token, its role and range.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequestParts, RawPathParams, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::on;
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use plumbline_contracts::RangeName;
use plumbline_runtime::{Monitor, Ticket, Token};
use plumbline_service::{Error, ErrorKind, Result, Verb};
use tracing::Instrument;
use tracing::field::{Empty, display};

use super::Incoming;
use super::call::{Answer, Call, Shared};
use super::connections::Connection;
use super::incoming::Preauthenticated;
use super::incoming::{SMALL_BODY, discard, too_large};
use super::quota::Share;
use super::route::Route;
use super::routes::route;

/// The range that is served at the root.
const DEFAULT_RANGE: &str = "default";
/// How much one token may leave unread, unless it is all one answer. All tokens together may leave twice that.
pub(super) const ANSWER_BYTES_PER_TOKEN: usize = 256 << 20;

pub(super) fn router(shared: &Arc<Shared>) -> Router {
    let mut router = Router::new();
    for verb in Verb::all() {
        let route = Arc::new(route(verb));
        let filter = route.method.clone().try_into().expect("the table has only common methods");
        for path in route.paths(verb) {
            let shared = Arc::clone(shared);
            let route = Arc::clone(&route);
            router = router
                .route(&path, on(filter, move |request| answer(shared, verb, route, request)));
        }
    }
    let refuse = |status, detail| async move { (status, refusal(Error::conflict(detail))) };
    router
        .fallback(move || refuse(StatusCode::NOT_FOUND, "no such route; see /openapi.json"))
        .method_not_allowed_fallback(move || {
            refuse(StatusCode::METHOD_NOT_ALLOWED, "method not allowed")
        })
        .layer(axum::middleware::map_response(async |mut response: Response| {
            let never = HeaderValue::from_static("no-store");
            response.headers_mut().insert(header::CACHE_CONTROL, never);
            response
        }))
}

async fn answer(shared: Arc<Shared>, verb: Verb, route: Arc<Route>, request: Request) -> Response {
    let span = tracing::info_span!(
        "request",
        route = verb.name(),
        range = Empty,
        actor = Empty,
        operation = Empty
    );
    let started = Instant::now();
    let answered = dispatch(&shared, verb, &route, request).instrument(span.clone()).await;
    let _span = span.enter();
    let response = answered.unwrap_or_else(|error| {
        let status = error.status();
        let detail = &error.problem.detail;
        match error.kind {
            ErrorKind::Unavailable => {
                tracing::warn!(route = verb.name(), status, detail, "rejected")
            }
            _ => tracing::info!(status, detail, "rejected"),
        }
        refusal(error)
    });
    shared.metrics.answered(verb.name(), response.status(), started.elapsed());
    response
}

fn refusal(error: Error) -> Response {
    let status = error.status().and_then(|status| StatusCode::from_u16(status).ok());
    let response = (status.unwrap_or(StatusCode::UNPROCESSABLE_ENTITY), Json(error.problem));
    match error.kind {
        ErrorKind::Unauthenticated => {
            ([(header::WWW_AUTHENTICATE, "Bearer")], response).into_response()
        }
        ErrorKind::Throttled | ErrorKind::Unavailable => {
            ([(header::RETRY_AFTER, "1")], response).into_response()
        }
        _ => response.into_response(),
    }
}

async fn dispatch(shared: &Arc<Shared>, verb: Verb, route: &Route, request: Request) -> Answer {
    let request = identify(shared, verb, request).await?;
    let permit = shared.service.permit(
        request.ticket.clone(),
        verb,
        &request.range,
        request.is_through_a_lease(),
    );
    let service = permit.await.inspect_err(|_| discard(request.stream()))?;
    let mut call = Call {
        request,
        shared: Arc::clone(shared),
        service,
        held_lease: None,
        slot: None,
        monitor: Monitor::default(),
    };
    if verb.rule().roles.is_empty() {
        return (route.handler)(call).await;
    }
    let relay = shared.relay.clone().filter(|relay| relay.takes(&call));
    if relay.is_none() {
        begin(route, &mut call).await.inspect_err(|_| discard(call.stream()))?;
    }
    let caller = Arc::clone(&call.ticket.caller);
    let mut rights_end = Box::pin(call.rights_end());
    let ends_itself = route.ends_itself && relay.is_none();
    let answer = match relay {
        Some(relay) => Box::pin(async move { Ok(relay.relay(call.request, call.service).await) }),
        None => (route.handler)(call),
    };
    // An operation goes on apart from its answer, and a program is ended by its own handler.
    let response = tokio::select! {
        answer = answer => answer?,
        error = &mut rights_end => return Err(error),
    };
    let size = response.body().size_hint().exact();
    // An operation has happened by now, so its answer is never withheld.
    if size.is_some_and(|size| size > SMALL_BODY as u64) && !route.journals {
        return counted(shared, &caller.name, response).await;
    }
    if ends_itself || size.is_some() {
        return Ok(response);
    }
    Ok(response.map(|body| broken_off_at(rights_end, body)))
}

/// `response`, whose body counts against the memory for answers until it has been sent.
async fn counted(shared: &Shared, token: &str, response: Response) -> Answer {
    struct Counted {
        bytes: Bytes,
        _share: Share,
    }
    impl AsRef<[u8]> for Counted {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    let (parts, body) = response.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX).await;
    let bytes =
        bytes.map_err(|error| Error::unavailable(format!("the answer broke off: {error}")))?;
    let share = shared.answers.try_take(token, bytes.len().min(ANSWER_BYTES_PER_TOKEN));
    let busy = |_| Error::unavailable("other large answers have yet to be read; try again");
    let counted = Counted { bytes, _share: share.map_err(busy)? };
    Ok(Response::from_parts(parts, Bytes::from_owner(counted).into()))
}

async fn identify(shared: &Shared, verb: Verb, request: Request) -> Result<Incoming> {
    let (mut parts, body) = request.into_parts();
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let identified = async {
        // A copy or a context is never held in memory.
        if declared > shared.limits.body_bytes
            && !matches!(verb, Verb::PutFiles | Verb::ObtainImage)
        {
            return Err(too_large());
        }
        let ticket = authenticate(shared, verb, &parts).await?;
        if ticket.caller.participation.is_some() {
            shared.rates.spend(&ticket.caller.name, verb)?;
        }
        if let Some(connection) = parts.extensions.remove::<Arc<Connection>>()
            && !verb.rule().roles.is_empty()
        {
            connection.claim(&ticket.caller)?;
        }
        Ok((ticket, read_path(&mut parts).await?))
    };
    let (ticket, (range, parameters)) = match identified.await {
        Ok(identified) => identified,
        Err(error) => {
            discard(body);
            return Err(error);
        }
    };
    let span = tracing::Span::current();
    span.record("range", display(&range));
    span.record("actor", display(&ticket.caller.name));
    span.record("operation", display(&ticket.id));
    let mut limits = shared.limits;
    // The memory for large bodies is shared, and a few participants could hold it all.
    if ticket.caller.participation.is_some() {
        limits.body_bytes = limits.body_bytes.min(SMALL_BODY);
    }
    Ok(Incoming {
        verb,
        range,
        ticket,
        parts,
        parameters,
        body: body.into(),
        limits,
        bodies: shared.bodies.clone(),
        memory: Default::default(),
    })
}

async fn authenticate(shared: &Shared, verb: Verb, parts: &Parts) -> Result<Ticket> {
    if let Some(known) = parts.extensions.get::<Preauthenticated>() {
        return Ok(known.ticket.clone());
    }
    if verb.rule().roles.is_empty() {
        return Ok(Ticket::new(Token::new("anonymous", [], None)));
    }
    let token = match verb {
        Verb::OpenTerminal => bearer(parts).or_else(|| subprotocol_token(parts)),
        _ => bearer(parts),
    };
    match shared.service.runtime().authenticate(token.unwrap_or_default()).await {
        Ok(Some(token)) => Ok(Ticket::new(token)),
        Ok(None) => Err(Error::new(ErrorKind::Unauthenticated, "unauthorized")),
        // The caller is nobody yet, so the cause, which names the server's files, goes only to the log.
        Err(error) => {
            tracing::error!(error = plumbline_runtime::causes(&error), "cannot check a token");
            Err(Error::unavailable("the server cannot read its store"))
        }
    }
}

fn bearer(parts: &Parts) -> Option<&str> {
    let (scheme, token) =
        parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// A browser's WebSocket can set no other header, and a token in the address would end up in logs.
fn subprotocol_token(parts: &Parts) -> Option<&str> {
    let offered = parts.headers.get(header::SEC_WEBSOCKET_PROTOCOL)?.to_str().ok()?;
    offered.split(',').find_map(|protocol| protocol.trim().strip_prefix("bearer."))
}

/// The range or the pool that the path names, and all its parameters.
async fn read_path(parts: &mut Parts) -> Result<(RangeName, HashMap<String, String>)> {
    let missing = |reason: String| Error::new(ErrorKind::NotFound, reason);
    let raw = RawPathParams::from_request_parts(parts, &()).await;
    let raw = raw.map_err(|error| missing(error.body_text()))?;
    let parameters: HashMap<_, _> =
        raw.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let named = parameters.get("range").or(parameters.get("pool"));
    let range = RangeName::new(named.map_or(DEFAULT_RANGE, String::as_str));
    Ok((range.map_err(|error| missing(error.to_string()))?, parameters))
}

/// Follows the call's lease to its copy, counts the call against the limits, and audits it.
async fn begin(route: &Route, call: &mut Call) -> Result<()> {
    // Before it takes a place, since a participant has some for each machine.
    if !call.parameter("instance").is_empty() {
        call.service.require_own_machine(&call.range, &call.instance()?).await?;
    }
    if call.verb.rule().leasable && call.is_through_a_lease() {
        let lease = call.service.own_lease(&call.range, &call.lease()?).await?;
        call.request.range = lease.range;
        call.held_lease = Some(lease.lease);
    }
    if route.is_job {
        let slot = call.shared.pending.take(call, route.occupies)?;
        let job = Arc::clone(&slot.job);
        call.monitor = job.monitor.clone();
        call.service.on_journalled(move |status| job.journalled(status));
        call.slot = Some(Arc::new(slot));
    }
    let named =
        ["instance", "operation", "run", "lease"].map(|name| call.parameter(name)).join(" ");
    let named = named.split_whitespace().collect::<Vec<_>>().join(" ");
    call.service.record_use(&call.range, &named.chars().take(256).collect::<String>()).await
}

/// `body`, broken off with an error if `end` comes while it still flows.
fn broken_off_at(end: impl Future<Output = Error> + Send + Unpin + 'static, body: Body) -> Body {
    Body::from_stream(stream::unfold(Some((body.into_data_stream(), end)), async |state| {
        let (mut chunks, mut end) = state?;
        tokio::select! {
            chunk = chunks.next() => Some((chunk?.map_err(io::Error::other), Some((chunks, end)))),
            error = &mut end => Some((Err(io::Error::other(error)), None)),
        }
    }))
}
