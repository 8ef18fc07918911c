//! Why a call did not do what was asked, in the same form here and through a server.

use plumbline_admission::{Refusal, Rule, Terms};
use plumbline_contracts::printable;
use plumbline_runtime::pool::PoolError;
use plumbline_runtime::{self as runtime, BackendError, RunError, StoreError, causes};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::view::Failure;

/// What a call comes to.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// RAES's text for a request that does not fit its route.
const INVALID: &str = "request validation failed";

/// Why a call did not do what was asked.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", problem.detail)]
pub struct Error {
    /// What a program decides by.
    pub kind: ErrorKind,
    /// What a person reads.
    pub problem: Box<Problem>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request did not arrive whole.
    Truncated,
    /// The token is missing, unknown or revoked.
    Unauthenticated,
    /// The caller may not do this.
    Forbidden,
    /// There is no such range, machine, checkpoint, operation, pool or lease.
    NotFound,
    /// The request does not fit the present state.
    Conflict,
    /// The work was asked to stop, and did.
    Cancelled,
    /// An earlier operation has this request's idempotency key.
    Repeated,
    /// The request is over a limit.
    TooLarge,
    /// The request is not valid, or admission or the backend refused it.
    Refused,
    /// The caller has too much work pending.
    Throttled,
    /// It may work later.
    Unavailable,
    /// A program or other work began, and then failed.
    Failed,
    /// No answer came from the server.
    Unreachable,
}

/// What went wrong. It is the body of every answer that is not a success.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Problem {
    /// What went wrong. Where RAES has a text for the case, it is that text.
    pub detail: String,
    /// The diagnostics behind it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// What is wrong with a scenario, each with its file, line and column.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Value>,
    /// The plan that was made and then refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    pub plan: Option<Box<RawValue>>,
}

impl ErrorKind {
    /// The HTTP status that a server answers with. There is none for what happens after an answer has begun.
    pub fn status(self) -> Option<u16> {
        match self {
            Self::Truncated => Some(400),
            Self::Unauthenticated => Some(401),
            Self::Forbidden => Some(403),
            Self::NotFound => Some(404),
            Self::Conflict | Self::Cancelled | Self::Repeated => Some(409),
            Self::TooLarge => Some(413),
            Self::Refused => Some(422),
            Self::Throttled => Some(429),
            Self::Unavailable => Some(503),
            Self::Failed | Self::Unreachable => None,
        }
    }

    /// The kind of error that an HTTP status stands for.
    pub fn of_status(status: u16) -> Self {
        let mut kinds = <Self as strum::IntoEnumIterator>::iter();
        kinds.find(|kind| kind.status() == Some(status)).unwrap_or(Self::Unavailable)
    }
}

impl Error {
    /// An error with no diagnostics.
    pub fn new(kind: ErrorKind, detail: impl Into<String>) -> Self {
        Self { kind, problem: Box::new(Problem { detail: detail.into(), ..Problem::default() }) }
    }

    /// An error that says what `failure` says.
    pub fn of(kind: ErrorKind, failure: Failure) -> Self {
        Self::new(kind, failure.text()).with(failure)
    }

    /// A request that is not valid.
    pub fn invalid(reason: impl ToString) -> Self {
        let reason: String = reason.to_string().chars().take(1000).collect();
        Self::new(ErrorKind::Refused, INVALID).with(Failure::usage(printable(&reason)))
    }

    /// Something that may work later.
    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, reason)
    }

    /// A request that does not fit the present state.
    pub fn conflict(reason: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, reason)
    }

    /// An idempotency key that cannot be used, in RAES's words.
    pub fn key_conflict() -> Self {
        Self::conflict("operation conflict")
    }

    /// An operation that does not exist, or is somebody else's.
    pub fn no_such_operation() -> Self {
        Self::new(ErrorKind::NotFound, "operation not found")
    }

    pub(crate) fn forbidden() -> Self {
        Self::new(ErrorKind::Forbidden, "forbidden")
    }

    pub(crate) fn undecodable(refusal: Refusal) -> Self {
        Self::new(ErrorKind::Refused, INVALID).with(Failure::from(&refusal))
    }

    pub(crate) fn no_backend(error: BackendError) -> Self {
        let mut failure = Failure::failed(format!("cannot make the backend: {}", causes(&error)));
        failure.fixes.extend(error.fix.map(|fix| *fix));
        Self::of(ErrorKind::Unavailable, failure)
    }

    pub(crate) fn with(mut self, failure: Failure) -> Self {
        self.problem.failure = Some(failure);
        self
    }

    /// The HTTP status of its [kind](ErrorKind::status).
    pub fn status(&self) -> Option<u16> {
        self.kind.status()
    }
}

impl From<runtime::Error> for Error {
    fn from(error: runtime::Error) -> Self {
        use runtime::Error::*;
        let kind = match &error {
            Refused(refusal) if refusal.first().diagnostic.code == Terms::STALE => {
                ErrorKind::Conflict
            }
            Refused(refusal) if refusal.first().rule == Rule::P5 => ErrorKind::Forbidden,
            Refused(_) | Input(_) | Backend(_) | Contract(_) | NamedTwice(_) | ForkCount(_) => {
                ErrorKind::Refused
            }
            NoSuchRange(_) | NoSuchLease | NoSuchInstance { .. } | NoSuchCheckpoint { .. } => {
                ErrorKind::NotFound
            }
            Run(RunError::NoSuchRun { .. }) => ErrorKind::NotFound,
            Run(RunError::Invalid(_)) => ErrorKind::Refused,
            Run(_) => ErrorKind::Conflict,
            Cancelled => ErrorKind::Cancelled,
            Superseded
            | OtherBackend(_)
            | Outdated { .. }
            | Drifted(_)
            | RangeStopped(_)
            | MachineStopped { .. }
            | InAPool(_)
            | NoDefaultCheckpoint(_)
            | NoConsent(_)
            | VariablesLost
            | Leased(_)
            | Exists(_)
            | UnfinishedFork(_)
            | NeverApplied(_) => ErrorKind::Conflict,
            _ => ErrorKind::Unavailable,
        };
        Self::new(kind, causes(&error)).with(error.into())
    }
}

impl From<PoolError> for Error {
    fn from(error: PoolError) -> Self {
        let kind = match error {
            PoolError::Runtime(error) => return error.into(),
            PoolError::Invalid(_) => ErrorKind::Refused,
            PoolError::NoSuchPool(_) | PoolError::NoSuchLease => ErrorKind::NotFound,
            PoolError::Conflict(_) | PoolError::InUse(_) | PoolError::Stuck(..) => {
                ErrorKind::Conflict
            }
            _ => ErrorKind::Unavailable,
        };
        Self::of(kind, Failure::from(&error))
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        runtime::Error::from(error).into()
    }
}

impl From<BackendError> for Error {
    fn from(error: BackendError) -> Self {
        runtime::Error::from(error).into()
    }
}
