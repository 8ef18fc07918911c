//! Why a statement failed, on either database.

#[cfg(feature = "postgres")]
use plumbline_contracts::Fix;

type Cause = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// Its own cause would only say the same again.
    #[error("{0}")]
    Sqlite(rusqlite::Error),
    #[cfg(feature = "postgres")]
    #[error(transparent)]
    Postgres(#[from] sqlx::Error),
    #[cfg(feature = "postgres")]
    #[error(
        "could not connect within {} seconds; check that the server is up and not overloaded, then try again",
        .0.as_secs()
    )]
    NoConnection(std::time::Duration),
    #[cfg(feature = "postgres")]
    #[error(
        "no answer came within {} seconds, so a change may or may not have been made; \
         check that the server is up and that any pooler has connections to spare, then try again",
        .0.as_secs()
    )]
    NoAnswer(std::time::Duration),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Unwritable(#[from] serde_json::Error),
    #[error("the column `{0}` cannot be read")]
    Unreadable(String, #[source] Cause),
    #[error("a row is missing")]
    NoRow,
    #[error("timed out waiting for the database; look for a stopped process that has it locked")]
    Queued,
    #[error("the store is closed")]
    Closed,
    /// The database works, and what it holds forbids the change.
    #[error("{0}")]
    Refused(String),
    /// The same, with what gets past it.
    #[cfg(feature = "postgres")]
    #[error("{0}")]
    Fixable(String, Fix),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl Error {
    pub(crate) fn unreadable(column: &str, cause: impl Into<Cause>) -> Self {
        Self::Unreadable(column.to_owned(), cause.into())
    }

    pub(crate) fn sqlite(&self) -> Option<&rusqlite::ffi::Error> {
        if let Self::Sqlite(error) = self { error.sqlite_error() } else { None }
    }

    /// What PostgreSQL said, if it refused a value that must be unique.
    #[cfg(feature = "postgres")]
    pub(crate) fn duplicate(&self) -> Option<&sqlx::postgres::PgDatabaseError> {
        let Self::Postgres(error) = self else { return None };
        error.as_database_error().filter(|it| it.is_unique_violation())?.try_downcast_ref()
    }
}
