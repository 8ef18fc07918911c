//! Why a call failed, in full.

use plumbline_admission::{Refusal, Rule};
use plumbline_contracts::{Address, Diagnostic, Fix};
use plumbline_projection::{Fault, FaultKind};
use plumbline_runtime::pool::PoolError;
use plumbline_runtime::{Error, causes};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most diagnostics of a first failure that stand before the news that cleaning up failed too.
const BEFORE_CLEAN_UP: usize = 19;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Failure {
    /// Whether the request is at fault, so that no host could carry it out.
    pub invalid: bool,
    /// What went wrong.
    pub diagnostics: Vec<Diagnostic>,
    /// The same as places in the scenario's resources, if each has one.
    pub faults: Vec<FaultView>,
    /// The actions or settings that get past it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fixes: Vec<Fix>,
}

/// A fault at a place in a resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FaultView {
    /// The resource.
    pub address: Address,
    /// A JSON Pointer into its payload.
    pub pointer: String,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub hint: String,
    /// Whether it could be built with an image, a file or an ability that is missing.
    pub unavailable: bool,
    /// The action or setting that the hint speaks of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<Fix>,
}

impl Failure {
    /// The code that says that a pool is short of copies, because it cannot make them.
    pub const BUILD_FAILED: &str = "pool.build-failed";

    /// A sound request that was refused, or that failed.
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(false, vec![Diagnostic::error("cli.failed", "", message)])
    }

    /// A request that is at fault.
    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(true, vec![Diagnostic::error("cli.usage", "", message)])
    }

    /// A failure with no place in a scenario.
    pub fn new(invalid: bool, diagnostics: Vec<Diagnostic>) -> Self {
        Self { invalid, diagnostics, faults: Vec::new(), fixes: Vec::new() }
    }

    /// Names an action or a setting that gets past it.
    #[must_use]
    pub fn fixed_by(mut self, fix: Fix) -> Self {
        self.fixes.push(fix);
        self
    }

    /// Its messages on one line.
    pub fn text(&self) -> String {
        self.diagnostics.iter().map(|it| it.message.as_str()).collect::<Vec<_>>().join("; ")
    }
}

impl From<&Fault> for FaultView {
    fn from(fault: &Fault) -> Self {
        Self {
            address: fault.address.clone(),
            pointer: fault.pointer.clone(),
            message: fault.message.clone(),
            hint: fault.hint.clone(),
            unavailable: fault.kind == FaultKind::Unavailable,
            fix: fault.fix().cloned(),
        }
    }
}

impl From<&Refusal> for Failure {
    fn from(refusal: &Refusal) -> Self {
        let faults = refusal.violations().iter().map(|v| v.fault.as_deref().map(FaultView::from));
        Self {
            invalid: refusal.is_unbuildable() || refusal.first().rule == Rule::E1,
            diagnostics: refusal.diagnostics(),
            faults: faults.collect::<Option<_>>().unwrap_or_default(),
            fixes: refusal.violations().iter().filter_map(|it| it.fix.clone()).collect(),
        }
    }
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        let failure = match error {
            Error::Refused(refusal) => return refusal.into(),
            Error::Input(fault) => Self {
                invalid: fault.kind == FaultKind::Unbuildable,
                diagnostics: vec![Diagnostic::error(
                    "cli.input",
                    &fault.address,
                    fault.to_string(),
                )],
                faults: vec![fault.into()],
                fixes: Vec::new(),
            },
            Error::Backend(error) => {
                let address = error.address.as_ref().map_or("", |address| address.as_str());
                Self::new(false, vec![Diagnostic::error("cli.backend", address, causes(error))])
            }
            Error::NotCleanedUp { failure: Some(first), .. } => {
                let Self { invalid, mut diagnostics, .. } = Self::from(&**first);
                diagnostics.truncate(BEFORE_CLEAN_UP);
                diagnostics.extend(Self::failed(causes(error)).diagnostics);
                Self::new(invalid, diagnostics)
            }
            Error::NamedTwice(_) | Error::ForkCount(_) => Self::usage(causes(error)),
            other => Self::failed(causes(other)),
        };
        Self { fixes: error.fixes(), ..failure }
    }
}

impl From<&PoolError> for Failure {
    fn from(error: &PoolError) -> Self {
        match error {
            PoolError::Runtime(error) => error.into(),
            PoolError::Invalid(reason) => Self::usage(reason),
            PoolError::NoSuchPool(_) => Self::failed(causes(error)).fixed_by(Fix::ListPools),
            PoolError::Short(..) => {
                Self::new(false, vec![Diagnostic::error(Self::BUILD_FAILED, "", causes(error))])
            }
            PoolError::InUse(_) => Self::failed(causes(error)).fixed_by(Fix::ForcePool),
            other => Self::failed(causes(other)),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}
