//! What can go wrong on the host, each with what to do next.

use std::io;
use std::path::{Path, PathBuf};

use plumbline_runtime::BackendError;
use plumbline_runtime::fault::Injected;

/// A failure of a real backend or of an image store.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file operation failed.
    #[error("cannot {action} {}", path.display())]
    File {
        /// What was tried.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// A system call failed.
    #[error("cannot {action}")]
    System {
        /// What was tried.
        action: String,
        /// The cause.
        source: io::Error,
    },
    /// A daemon refused a call.
    #[error("{daemon} cannot {action}: {message}")]
    Daemon {
        /// Which one.
        daemon: &'static str,
        /// What was tried.
        action: String,
        /// Its own words.
        message: String,
    },
    /// A helper program ended with an error.
    #[error("{program} failed:\n{output}")]
    Program {
        /// The program's name.
        program: String,
        /// The end of what it printed.
        output: String,
    },
    /// A guest did not come up.
    #[error("{problem}; {}", describe_console(console))]
    NoBoot {
        /// How that showed.
        problem: String,
        /// The last lines of its console.
        console: String,
    },
    /// The range's network failed.
    #[error(transparent)]
    Network(#[from] plumbline_fabric::Error),
    /// A guest's agent failed.
    #[error(transparent)]
    Agent(#[from] plumbline_guest::Error),
    /// The caller asked for a stop.
    #[error("the operation was cancelled")]
    Cancelled,
    /// The host lacks something, or the request cannot be met as it stands.
    #[error("{problem}; {remedy}")]
    Refused {
        /// What is wrong.
        problem: String,
        /// What to do about it.
        remedy: String,
    },
}

/// What a step on the host comes to.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// A refusal, with what to do about it.
    pub fn refused(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Refused { problem: problem.into(), remedy: remedy.into() }
    }
}

fn describe_console(console: &str) -> String {
    let lines: String = console.lines().map(|line| format!("\n  | {line}")).collect();
    if lines.is_empty() {
        "its console is empty".to_owned()
    } else {
        format!("its console ends:{lines}")
    }
}

impl From<Injected> for Error {
    fn from(fault: Injected) -> Self {
        Self::System { action: "go on".to_owned(), source: fault.into() }
    }
}

/// Runs a side effect between two fault points.
pub fn effect<T, E: Into<Error>>(name: &str, run: impl FnOnce() -> Result<T, E>) -> Result<T> {
    plumbline_runtime::fault::around(name, || run().map_err(Into::into))
}

impl From<Error> for BackendError {
    fn from(error: Error) -> Self {
        match error {
            Error::Network(cause) => Self::caused("the range's network failed", cause),
            Error::File { .. } | Error::System { .. } => Self::caused("the host failed", error),
            other => Self::new(chain(&other)),
        }
    }
}

/// Says what was being done when an I/O call failed.
pub trait Context<T> {
    /// Names the action and its file.
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
    /// Names the action.
    fn doing(self, action: impl Into<String>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::File {
            action,
            path: path.as_ref().to_owned(),
            source: source.into(),
        })
    }

    fn doing(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|source| Error::System { action: action.into(), source: source.into() })
    }
}

/// An error and all its causes on one line.
pub fn chain(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
