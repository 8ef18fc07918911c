//! An answer that is not a success: its status, and a body that says why.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use plumbline_admission::{Refusal, Rule, Terms};
use plumbline_contracts::printable;
use plumbline_runtime::pool::PoolError;
use plumbline_runtime::{Error, StoreError, causes};

use crate::api::Problem;
use crate::view::Failure;

pub(super) type Answer = Result<Response, Rejection>;

/// RAES's text for a body that does not fit its route.
const INVALID: &str = "request validation failed";

#[derive(Debug)]
pub(super) struct Rejection {
    pub(super) status: StatusCode,
    pub(super) problem: Box<Problem>,
}

impl Rejection {
    pub(super) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, problem: Box::new(Problem { detail: detail.into(), ..Problem::default() }) }
    }

    /// A request that does not fit its route.
    pub(super) fn invalid(reason: impl ToString) -> Self {
        let reason: String = reason.to_string().chars().take(1000).collect();
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, INVALID).of(Failure::usage(printable(&reason)))
    }

    /// A plan that cannot be decoded.
    pub(super) fn undecodable(refusal: Refusal) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, INVALID).of(refusal.into())
    }

    pub(super) fn unavailable(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason)
    }

    pub(super) fn out_of_time(time: std::time::Duration) -> Self {
        Self::unavailable(format!("cancelled at the server's time limit of {time:?}"))
    }

    pub(super) fn too_large() -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "request too large")
    }

    pub(super) fn forbidden() -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden")
    }

    pub(super) fn no_such_operation() -> Self {
        Self::new(StatusCode::NOT_FOUND, "operation not found")
    }

    pub(super) fn conflict() -> Self {
        Self::new(StatusCode::CONFLICT, "operation conflict")
    }

    pub(super) fn of(mut self, failure: Failure) -> Self {
        self.problem.failure = Some(failure);
        self
    }
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Refused(refusal) if refusal.first().diagnostic.code == Terms::STALE => {
                StatusCode::CONFLICT
            }
            Error::Refused(refusal) if refusal.first().rule == Rule::P5 => StatusCode::FORBIDDEN,
            Error::Refused(_) | Error::Input(_) | Error::Backend(_) | Error::Contract(_) => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            Error::NoSuchRange(_)
            | Error::NoSuchLease
            | Error::NoSuchInstance { .. }
            | Error::NoSuchCheckpoint { .. } => StatusCode::NOT_FOUND,
            Error::Superseded
            | Error::Cancelled
            | Error::OtherBackend(_)
            | Error::Outdated { .. }
            | Error::Drifted(_)
            | Error::NoDefaultCheckpoint(_)
            | Error::NoConsent(_)
            | Error::VariablesLost
            | Error::Leased(_)
            | Error::NeverApplied(_) => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, causes(&error)).of(error.into())
    }
}

impl From<PoolError> for Rejection {
    fn from(error: PoolError) -> Self {
        let status = match error {
            PoolError::Runtime(error) => return error.into(),
            PoolError::Invalid(_) => StatusCode::UNPROCESSABLE_ENTITY,
            PoolError::NoSuchPool(_) | PoolError::NoSuchLease => StatusCode::NOT_FOUND,
            PoolError::Conflict(_) | PoolError::Stuck(..) => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, causes(&error)).of((&error).into())
    }
}

impl From<StoreError> for Rejection {
    fn from(error: StoreError) -> Self {
        Error::from(error).into()
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.problem)).into_response();
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                (header::RETRY_AFTER, "1")
            }
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
