//! How a command fails: what is said, and with which exit status.

use plumbline_admission::Refusal;
use plumbline_contracts::Diagnostic;
use plumbline_control_plane::view::{self, FaultView};
use plumbline_runtime::{Error, causes};
use plumbline_sdl::{Problem, Problems, SourceMap};
use serde_json::json;

use crate::terminal;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

pub(crate) const DONE: u8 = 0;
/// Refused, failed or diverged.
pub(crate) const FAILED: u8 = 1;
/// Bad usage, or an invalid scenario.
pub(crate) const INVALID: u8 = 2;

/// The most diagnostics that are shown as text. A large range can have thousands that say the same.
const SHOWN: usize = 20;

#[derive(Debug)]
pub(crate) struct Failure {
    status: u8,
    diagnostics: Vec<Diagnostic>,
    /// Faults that have a place in a scenario.
    problems: Vec<Problem>,
    /// Whether stdout already holds the command's result.
    answered: bool,
}

impl Failure {
    fn new(status: u8, diagnostics: Vec<Diagnostic>) -> Self {
        Self { status, diagnostics, problems: Vec::new(), answered: false }
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::new(FAILED, vec![Diagnostic::error("cli.failed", "", message)])
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::new(INVALID, vec![Diagnostic::error("cli.usage", "", message)])
    }

    pub(crate) fn of(error: &dyn std::error::Error) -> Self {
        Self::failed(causes(error))
    }

    /// `error`, with what projection found shown at its line of the scenario.
    pub(crate) fn located(error: impl Into<view::Failure>, map: Option<&SourceMap>) -> Self {
        let failure = error.into();
        let problems = map.map(|map| failure.faults.iter().map(|f| problem(map, f)).collect());
        Self { problems: problems.unwrap_or_default(), ..failure.into() }
    }

    pub(crate) fn after_the_result(self) -> Self {
        Self { answered: true, ..self }
    }

    pub(crate) fn text(&self) -> String {
        self.diagnostics.iter().map(|it| it.message.as_str()).collect::<Vec<_>>().join("; ")
    }

    /// Says it, and returns the exit status.
    pub(crate) fn show(self, json: bool) -> u8 {
        if json && !self.answered {
            // The failure is told on stderr next, whether or not stdout takes it.
            let _ = terminal::json(
                &json!({"ok": false, "diagnostics": self.diagnostics, "problems": self.problems}),
            );
        }
        if !self.problems.is_empty() {
            terminal::tell_raw(
                &self
                    .problems
                    .into_iter()
                    .collect::<Problems>()
                    .render(terminal::colour(), |_| None),
            );
            return self.status;
        }
        for Diagnostic { code, address, message, .. } in self.diagnostics.iter().take(SHOWN) {
            let place = if address.is_empty() || address.starts_with("runtime.") {
                String::new()
            } else {
                format!("{address}: ")
            };
            let code = if code.starts_with("cli.") { String::new() } else { format!("[{code}]") };
            terminal::tell(&format!("error{code}: {place}{message}"));
        }
        if let Some(more @ 1..) = self.diagnostics.len().checked_sub(SHOWN) {
            terminal::tell(&format!("and {more} more; `--json` lists them all"));
        }
        self.status
    }
}

pub(crate) fn problem(map: &SourceMap, fault: &FaultView) -> Problem {
    let mut problem = map.problem_at(&fault.address, &fault.pointer, &fault.message, &fault.hint);
    if fault.unavailable {
        problem.code = "sdl.unavailable".to_owned();
    }
    problem
}

impl From<Problems> for Failure {
    fn from(problems: Problems) -> Self {
        Self { problems: problems.into_iter().collect(), ..Self::new(INVALID, Vec::new()) }
    }
}

impl From<view::Failure> for Failure {
    fn from(failure: view::Failure) -> Self {
        Self::new(if failure.invalid { INVALID } else { FAILED }, failure.diagnostics)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        view::Failure::from(refusal).into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        view::Failure::from(error).into()
    }
}
