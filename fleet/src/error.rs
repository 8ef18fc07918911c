//! Why a replica or a worker cannot start or go on.

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a replica or a worker cannot start or go on.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    #[source]
    cause: Cause,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>, cause: impl Into<Cause>) -> Self {
        Self { message: message.into(), cause: cause.into() }
    }
}
