//! What can go wrong on the host, each with what to do next.

use std::io;
use std::path::Path;

use plumbline_contracts::{ContractError, Digest, Fix, InstanceName, RangeName};
use plumbline_fabric::subprocess::{MissingProgram, NotRoot};
use plumbline_runtime::fault::Injected;
use plumbline_runtime::{BackendError, causes};

/// A failure of a real backend or of an image store.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file operation or another system call failed.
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
    #[error("{problem}; {}", describe_output("its console", console))]
    NoBoot {
        /// How that showed.
        problem: String,
        /// The last lines of its console.
        console: String,
        /// The action or setting that may get past it.
        fix: Option<Fix>,
    },
    /// A workload did not come up.
    #[error("{problem}; {}", describe_output(&format!("the log of {instance}"), log))]
    Workload {
        /// How that showed.
        problem: String,
        /// Whose it is.
        instance: InstanceName,
        /// The last lines of its log.
        log: String,
    },
    /// A script or a service in a guest failed.
    #[error("{problem}; {}", describe_output("its output", output))]
    Script {
        /// Which one, and how.
        problem: String,
        /// The last lines that it printed.
        output: String,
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
        /// The action or setting that the remedy speaks of.
        fix: Option<Fix>,
    },
}

/// What a step on the host comes to.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// A refusal, with what to do about it.
    pub fn refused(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Refused { problem: problem.into(), remedy: remedy.into(), fix: None }
    }

    /// Names the action or setting that gets past a refusal or a failed boot.
    #[must_use]
    pub fn fixed_by(mut self, way_out: Fix) -> Self {
        if let Self::Refused { fix, .. } | Self::NoBoot { fix, .. } = &mut self {
            *fix = Some(way_out);
        }
        self
    }

    /// The action or setting that gets past it.
    pub fn fix(&self) -> Option<&Fix> {
        match self {
            Self::Refused { fix, .. } | Self::NoBoot { fix, .. } => fix.as_ref(),
            _ => None,
        }
    }

    /// A machine will not come up because of `problem`. `console` is the end of what it printed.
    pub fn no_boot(problem: impl Into<String>, console: String) -> Self {
        Self::NoBoot { problem: problem.into(), console, fix: None }
    }

    /// The wait for a machine's agent ended with `error`. `console` is the end of what it printed.
    pub fn no_answer(error: plumbline_guest::Error, console: String) -> Self {
        let plumbline_guest::Error::Silent(deadline) = error else {
            return Self::no_boot(error.to_string(), console);
        };
        let seconds = deadline.as_secs();
        let problem = format!(
            "it did not answer within {seconds} s (on a slow host, raise the boot deadline)"
        );
        Self::no_boot(problem, console).fixed_by(Fix::SetBootDeadline)
    }

    /// The wait for the agent of a machine that has been running ended with `error`.
    pub fn unanswered(
        error: plumbline_guest::Error,
        range: &RangeName,
        instance: &InstanceName,
    ) -> Self {
        let plumbline_guest::Error::Silent(waited) = error else { return error.into() };
        let problem = format!(
            "the agent in {instance} did not answer within {} s, so it is stopped or the machine \
             has run out of memory or processes",
            waited.as_secs()
        );
        let fix = Fix::Restart { range: range.to_string(), instance: instance.to_string() };
        Self::refused(problem, "restart the machine, which keeps its files").fixed_by(fix)
    }

    /// The instance is stopped.
    pub fn not_running(range: &RangeName, instance: &InstanceName) -> Self {
        let fix = Fix::Start { range: range.to_string(), instance: Some(instance.to_string()) };
        Self::refused(format!("{instance} is not running"), "start it").fixed_by(fix)
    }

    /// The host does not have the instance.
    pub fn no_machine(range: &RangeName, instance: &InstanceName) -> Self {
        let problem = format!("range {range} has no machine {instance} on this host");
        Self::refused(problem, "the range's status shows those that it has")
            .fixed_by(Fix::ShowStatus)
    }

    /// The image that a plan has pinned is gone.
    pub fn image_lost(name: &str, digest: &Digest) -> Self {
        Self::refused(format!("image `{name}` ({digest}) is not in the store"), "add it again")
            .fixed_by(Fix::AddImage(name.to_owned()))
    }

    /// A checkpoint cannot be brought back, because of `problem`.
    pub fn checkpoint_unusable(problem: impl Into<String>) -> Self {
        let remedy = "if that cannot be fixed, rebuild the range and take the checkpoint again";
        Self::refused(problem, remedy).fixed_by(Fix::Rebuild)
    }

    /// Part of a checkpoint is gone.
    pub fn checkpoint_lost() -> Self {
        Self::checkpoint_unusable("the checkpoint's files are not all on this host")
    }

    /// A driver's settings contradict each other.
    pub fn invalid_envelope(fault: ContractError) -> Self {
        Self::refused(format!("the settings make no valid envelope: {fault}"), "correct them")
    }

    /// The failure `message`, with this as its cause.
    pub(crate) fn explaining(self, message: impl Into<String>) -> BackendError {
        let fix = self.fix().cloned().map(Box::new);
        let mut error = BackendError::caused(message, self);
        error.fix = fix;
        error
    }
}

fn describe_output(name: &str, output: &str) -> String {
    let lines: String = output.lines().map(|line| format!("\n  | {line}")).collect();
    if lines.is_empty() { format!("{name} is empty") } else { format!("{name} ends:{lines}") }
}

impl From<NotRoot> for Error {
    fn from(NotRoot { purpose }: NotRoot) -> Self {
        Self::refused(format!("{purpose} needs root"), "run the command again with sudo")
    }
}

impl From<MissingProgram> for Error {
    fn from(MissingProgram { program, package }: MissingProgram) -> Self {
        let remedy = format!("install it (Debian and Ubuntu: {package})");
        Self::refused(format!("{program} is not installed"), remedy)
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
            Error::System { .. } => Self::caused("the host failed", error),
            Error::Cancelled => Self::cancelled(),
            other => {
                let mut error = Self::new(causes(&other));
                error.fix = other.fix().cloned().map(Box::new);
                error
            }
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
        let action = || format!("{action} {}", path.as_ref().display());
        self.map_err(|source| Error::System { action: action(), source: source.into() })
    }

    fn doing(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|source| Error::System { action: action.into(), source: source.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cancellation_reaches_the_runtime_as_one() {
        assert!(BackendError::from(Error::Cancelled).is_cancelled());
        assert!(!BackendError::from(Error::refused("cancelled", "cancelled")).is_cancelled());
    }

    #[test]
    fn a_fix_survives_being_wrapped() {
        let refusal = || Error::refused("no room", "make some").fixed_by(Fix::Overcommit);
        for error in [refusal().into(), refusal().explaining("cannot bring up web")] {
            assert_eq!(error.fix.as_deref(), Some(&Fix::Overcommit));
        }
    }
}
