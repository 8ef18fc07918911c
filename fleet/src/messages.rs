//! What passes through the database between a replica and a worker: a request, and the replies to it.

use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use plumbline_contracts::{Fix, printable};
use plumbline_control_plane::api::Event;
use plumbline_runtime::{StoreError, causes};
use plumbline_service::view::Failure;
use plumbline_service::{Error, ErrorKind, Problem, Verb};
use serde::{Deserialize, Serialize};

const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// A request, but for its body.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredRequest {
    #[serde(rename = "route")]
    pub(crate) verb: Verb,
    /// The id of the caller's token. Its text is never stored, and a revoked one runs nothing.
    pub(crate) token: String,
    pub(crate) target: String,
    pub(crate) keys: Vec<String>,
}

impl StoredRequest {
    pub(crate) fn with_body(&self, body: &[u8]) -> Vec<u8> {
        [&serde_json::to_vec(self).expect("strings are JSON"), &b"\n"[..], body].concat()
    }

    pub(crate) fn read(mut bytes: Vec<u8>) -> Option<(Self, Request)> {
        let body = bytes.split_off(bytes.iter().position(|&byte| byte == b'\n')? + 1);
        let stored: Self = serde_json::from_slice(&bytes).ok()?;
        let request = Request::post(&stored.target);
        let request = stored.keys.iter().fold(request, |it, key| it.header(IDEMPOTENCY_KEY, key));
        Some((stored, request.body(Body::from(body)).ok()?))
    }
}

/// Something that a host says of an order. The answer comes last.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum HostReply {
    Event(Event),
    Answer(Answer),
}

/// A whole response in JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) body: String,
}

impl Answer {
    pub(crate) fn json(status: StatusCode, body: &impl Serialize) -> Self {
        Self { status: status.as_u16(), body: text(body) }
    }

    pub(crate) fn refusal(status: StatusCode, detail: impl AsRef<str>) -> Self {
        Self::json(status, &problem(detail.as_ref()))
    }

    pub(crate) fn unavailable(detail: impl AsRef<str>) -> Self {
        Self::refusal(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    /// A refusal that names the way out.
    pub(crate) fn advising(kind: ErrorKind, detail: impl AsRef<str>, fixes: &[Fix]) -> Self {
        let mut failure = Failure::failed(printable(detail.as_ref()));
        failure.fixes = fixes.to_vec();
        Error::of(kind, failure).into()
    }

    pub(crate) async fn of(response: Response) -> Result<Self, Self> {
        let status = response.status().as_u16();
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await;
        let broken = |error| Self::unavailable(format!("the host's answer broke off: {error}"));
        Ok(Self { status, body: String::from_utf8_lossy(&body.map_err(broken)?).into_owned() })
    }

    pub(crate) fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// A refusal becomes an error, to be passed on as it is.
    pub(crate) fn or_refusal(self) -> Result<Self, Self> {
        if self.is_success() { Ok(self) } else { Err(self) }
    }

    /// What went wrong, unless it is a success.
    pub(crate) fn problem(&self) -> Option<Problem> {
        let read = || serde_json::from_str(&self.body).unwrap_or_else(|_| problem(&self.body));
        (!self.is_success()).then(read)
    }
}

pub(crate) fn problem(detail: &str) -> Problem {
    let mut problem = Problem::default();
    problem.detail = printable(detail);
    problem
}

pub(crate) fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("what the server says is JSON")
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        Self { status: error.status().unwrap_or(503), body: text(&error.problem) }
    }
}

impl From<StoreError> for Answer {
    fn from(error: StoreError) -> Self {
        Self::unavailable(causes(&error))
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        let Ok(status) = StatusCode::from_u16(self.status) else {
            return (StatusCode::BAD_GATEWAY, Json(problem(&self.body))).into_response();
        };
        let json = [(header::CONTENT_TYPE, "application/json")];
        let mut response = (status, json, self.body).into_response();
        if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
