//! How a command fails: what is said, and with which exit status.

use plumbline_admission::Refusal;
use plumbline_contracts::Fix;
use plumbline_runtime::{self as runtime, BackendError, causes};
use plumbline_sdl::{Problem, Problems, SourceMap};
use plumbline_service::view::{self, FaultView};
use plumbline_service::{Error, ErrorKind};

pub(crate) type Result<T> = std::result::Result<T, Failure>;

pub(crate) const DONE: u8 = 0;
/// Refused, failed or diverged.
pub(crate) const FAILED: u8 = 1;
/// Bad usage, or an invalid scenario.
pub(crate) const INVALID: u8 = 2;

/// The variable that holds the token for a server.
pub(crate) const TOKEN: &str = "PLUMBLINE_TOKEN";

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) what: Box<view::Failure>,
    /// Faults that have a place in a scenario.
    pub(crate) problems: Vec<Problem>,
    /// Whether stdout already holds the command's result.
    pub(crate) answered: bool,
    /// Where the command looked for ranges, such as `in /var/lib/plumbline`.
    pub(crate) place: String,
}

impl Failure {
    pub(crate) fn failed(message: impl Into<String>) -> Self {
        view::Failure::failed(message).into()
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        view::Failure::usage(message).into()
    }

    /// `error` with its causes, and the first way out that one of them names.
    pub(crate) fn of(error: &(dyn std::error::Error + 'static)) -> Self {
        let fix = std::iter::successors(Some(error), |error| error.source()).find_map(|error| {
            let of_host = error.downcast_ref().and_then(plumbline_node::Error::fix);
            of_host.or(error.downcast_ref().and_then(runtime::StoreError::fix))
        });
        Self::failed(causes(error)).fixed_by(fix.cloned())
    }

    pub(crate) fn fixed_by(mut self, fix: Option<Fix>) -> Self {
        self.what.fixes.extend(fix);
        self
    }

    /// The same, with each fault shown at its line of the scenario.
    pub(crate) fn located(mut self, map: Option<&SourceMap>) -> Self {
        if let Some(map) = map {
            self.problems = self.what.faults.iter().map(|fault| problem(map, fault)).collect();
        }
        self
    }

    pub(crate) fn after_the_result(self) -> Self {
        Self { answered: true, ..self }
    }

    pub(crate) fn text(&self) -> String {
        self.what.text()
    }
}

pub(crate) fn problem(map: &SourceMap, fault: &FaultView) -> Problem {
    let mut problem = map.problem_at(&fault.address, &fault.pointer, &fault.message, &fault.hint);
    problem.fix.clone_from(&fault.fix);
    if fault.unavailable {
        problem.code = "sdl.unavailable".to_owned();
    }
    problem
}

impl From<view::Failure> for Failure {
    fn from(what: view::Failure) -> Self {
        Self { what: what.into(), problems: Vec::new(), answered: false, place: String::new() }
    }
}

impl From<Problems> for Failure {
    fn from(problems: Problems) -> Self {
        Self {
            problems: problems.into_iter().collect(),
            ..view::Failure::new(true, Vec::new()).into()
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        view::Failure::from(&refusal).into()
    }
}

impl From<runtime::Error> for Failure {
    fn from(error: runtime::Error) -> Self {
        view::Failure::from(error).into()
    }
}

impl From<Error> for Failure {
    fn from(Error { kind, problem }: Error) -> Self {
        if let Some(failure) = problem.failure {
            return failure.into();
        }
        let cause = problem.detail;
        Self::failed(match kind {
            ErrorKind::Unauthenticated => format!(
                "the server does not take the token in {TOKEN} ({cause}); ask for a new one"
            ),
            ErrorKind::Forbidden => format!(
                "the server forbids this to the token in {TOKEN} ({cause}); ask for one with that role and range"
            ),
            ErrorKind::TooLarge => format!(
                "this is over the server's limit ({cause}); `plumbline serve --max-body-mib` raises it"
            ),
            _ => cause,
        })
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::of(ErrorKind::Refused, *failure.what)
    }
}

impl From<Failure> for BackendError {
    fn from(mut failure: Failure) -> Self {
        let mut error = Self::new(failure.text());
        error.fix = failure.what.fixes.pop().map(Box::new);
        error
    }
}
