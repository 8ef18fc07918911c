//! The agent's one error: a sentence for the operator, since it crosses the wire as text.

use std::fmt::Display;

#[derive(Debug)]
pub(crate) struct Failure(pub(crate) String);

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

/// Says what was being done when something failed.
pub(crate) trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Into<Failure>> Context<T> for std::result::Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Failure(format!("{doing}: {}", error.into().0)))
    }
}

impl<T> Context<T> for Option<T> {
    fn context(self, problem: impl Display) -> Result<T> {
        self.ok_or_else(|| Failure(problem.to_string()))
    }
}

/// Tells the console or the journal of a failure that no caller is waiting to hear of.
pub(crate) fn log<T>(result: Result<T>) -> Option<T> {
    use std::io::Write;
    // Not `eprintln!`, which panics when the console has hung up.
    result.map_err(|failure| writeln!(std::io::stderr(), "plumbline-agent: {}", failure.0)).ok()
}
