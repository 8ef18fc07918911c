//! What every request passes before its handler, in RAES's order: its size, its token, its role and range.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, RawPathParams, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::on;
use futures_util::StreamExt;
use plumbline_contracts::RangeName;
use plumbline_runtime::{Ticket, Token};
use tracing::Instrument;
use tracing::field::{Empty, display};

use super::Shared;
use super::call::Call;
use super::rejection::{Answer, Rejection};
use super::relay::Pass;
use super::route::{Class, Route, Scope};
use super::routes::routes;

/// The range that is served at the root.
const DEFAULT_RANGE: &str = "default";
const DISCARD_TIME: Duration = Duration::from_secs(10);

pub(super) fn router(shared: &Arc<Shared>) -> Router {
    let mut router = Router::new();
    for route in routes().into_iter().map(Arc::new) {
        let filter = route.method.clone().try_into().expect("the table has only common methods");
        for path in route.paths() {
            let (shared, route) = (Arc::clone(shared), Arc::clone(&route));
            router = router.route(&path, on(filter, move |request| answer(shared, route, request)));
        }
    }
    let refuse = |status, detail| async move { Rejection::new(status, detail) };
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

async fn answer(shared: Arc<Shared>, route: Arc<Route>, request: Request) -> Response {
    let span = tracing::info_span!(
        "request",
        route = route.name,
        range = Empty,
        actor = Empty,
        operation = Empty
    );
    let started = Instant::now();
    let answered = pass(&shared, &route, request).instrument(span.clone()).await;
    let _span = span.enter();
    match &answered {
        Err(Rejection { status, problem }) if status.is_server_error() => {
            tracing::warn!(
                route = route.name,
                status = status.as_u16(),
                detail = problem.detail,
                "rejected"
            );
        }
        Err(Rejection { status, problem }) => {
            tracing::info!(status = status.as_u16(), detail = problem.detail, "rejected");
        }
        Ok(_) => {}
    }
    let response = answered.into_response();
    shared.metrics.answered(route.name, response.status(), started.elapsed());
    response
}

async fn pass(shared: &Arc<Shared>, route: &Route, request: Request) -> Answer {
    let (mut parts, body) = request.into_parts();
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let identified = if declared > shared.limits.body_bytes {
        Err(Rejection::too_large())
    } else {
        identify(shared, route, &mut parts).await
    };
    let (caller, range, parameters) = match identified {
        Ok(identified) => identified,
        Err(rejection) => {
            discard(body);
            return Err(rejection);
        }
    };
    let passed = parts.extensions.get::<Pass>().map(|pass| pass.ticket.clone());
    let ticket = passed.unwrap_or_else(|| Ticket::new(caller));
    let (shared, body) = (Arc::clone(shared), body.into());
    let span = tracing::Span::current();
    span.record("range", display(&range)).record("actor", display(&ticket.caller.name));
    span.record("operation", display(&ticket.id));
    let action = route.name;
    let mut call = Call { shared, action, range, ticket, parts, parameters, body, hold: None };
    match let_in(route, &mut call).await {
        Ok(()) if route.roles.is_empty() => (route.handler)(call).await,
        Ok(()) => {
            let rights = call.rights();
            let ends_itself = route.ends_itself && call.relay(route).is_none();
            let answer = match call.relay(route) {
                Some(relay) => Box::pin(async move { Ok(relay.relay(call.relayed(route)).await) }),
                None => (route.handler)(call),
            };
            // An operation goes on apart from its answer, and a program is ended by its own handler.
            tokio::select! {
                answer = answer => answer.map(|it| if ends_itself { it } else { rights.bound(it) }),
                rejection = rights.clone().lapse() => Err(rejection),
            }
        }
        Err(rejection) => {
            discard(call.stream());
            Err(rejection)
        }
    }
}

async fn identify(
    shared: &Shared,
    route: &Route,
    parts: &mut Parts,
) -> Result<(Token, RangeName, HashMap<String, String>), Rejection> {
    let caller = if route.roles.is_empty() {
        Token::new("anonymous", [], None)
    } else if let Some(pass) = parts.extensions.get::<Pass>() {
        Token::clone(&pass.ticket.caller)
    } else {
        let token = shared.runtime.authenticate(bearer(parts).unwrap_or_default()).await;
        // The caller is nobody yet, so the cause, which names the server's files, goes only to the log.
        let token = token.map_err(|error| {
            tracing::error!(error = plumbline_runtime::causes(&error), "cannot check a token");
            Rejection::unavailable("the server cannot read its store")
        })?;
        token.ok_or_else(|| Rejection::new(StatusCode::UNAUTHORIZED, "unauthorized"))?
    };
    let missing = |reason: String| Rejection::new(StatusCode::NOT_FOUND, reason);
    let raw = RawPathParams::from_request_parts(parts, &()).await;
    let raw = raw.map_err(|error| missing(error.body_text()))?;
    let parameters: HashMap<_, _> =
        raw.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let named = parameters.get("range").or(parameters.get("pool"));
    let range = RangeName::new(named.map_or(DEFAULT_RANGE, String::as_str));
    Ok((caller, range.map_err(|error| missing(error.to_string()))?, parameters))
}

fn bearer(parts: &Parts) -> Option<&str> {
    let (scheme, token) =
        parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// What cannot be audited is not done.
async fn let_in(route: &Route, call: &mut Call) -> Result<(), Rejection> {
    if route.roles.is_empty() {
        return Ok(());
    }
    let roles = route.roles_at(call.parameters.contains_key("lease"));
    if !roles.into_iter().any(|role| call.has_role(role)) {
        return Err(call.deny(Rejection::forbidden(), "the token lacks the role").await);
    }
    let reaches = match route.scope {
        Scope::Range | Scope::Pool => call.ticket.caller.reaches(&call.range),
        Scope::EveryRange => call.ticket.caller.ranges.is_none(),
        Scope::Server => true,
    };
    if !reaches {
        return Err(call.deny(Rejection::forbidden(), "the token is for other ranges").await);
    }
    if call.relay(route).is_some() {
        return Ok(());
    }
    if route.leasable
        && let Some(range) = call.leased_range().await?
    {
        call.range = range;
    }
    if route.class == Class::Work {
        call.hold = Some(Arc::new(call.shared.pending.take(call, route.occupies)?));
    }
    if route.class == Class::Read { Ok(()) } else { call.allow().await }
}

/// Reads a refused body away. Closing a connection under a client that still writes can lose it the answer.
pub(super) fn discard(body: Body) {
    if !body.is_end_stream() {
        let mut chunks = body.into_data_stream();
        let read = async move { while let Some(Ok(_)) = chunks.next().await {} };
        tokio::spawn(tokio::time::timeout(DISCARD_TIME, read));
    }
}
