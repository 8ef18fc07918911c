//! Why a call did not do what was asked.

use std::io;
use std::path::{Path, PathBuf};

use plumbline_admission::Refusal;
use plumbline_contracts::{ContractError, Diagnostic, Fix, InstanceName, RangeName, RuntimeDomain};
use plumbline_projection::Fault;

use crate::fault::Injected;
use crate::{BackendError, CheckpointName, Loss, StoreError};

/// Why a call did not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Admission refused the plan, the backend's result, or what was observed. Accepted state is as it was.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Something that the plan names could not be had. There was no effect.
    #[error(transparent)]
    Input(#[from] Fault),
    /// The backend failed, and said why. Accepted state is as it was.
    #[error(transparent)]
    Backend(BackendError),
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A document could not be hashed.
    #[error(transparent)]
    Contract(#[from] ContractError),
    /// The host may hold more than accepted state says. Destroying or applying the range again removes it.
    #[error(
        "cleaning up failed, so the range may hold more than it should; apply or destroy it again"
    )]
    NotCleanedUp {
        /// What went wrong first, unless the operation was committed.
        failure: Option<Box<Error>>,
        /// What stopped the cleaning.
        #[source]
        cause: Box<Error>,
    },
    /// The store reported a failure, and could not then say whether it had made the commit. The host is left
    /// as it is, and the range's next operation finds out.
    #[error("it is not known whether the change was stored; apply or destroy the range again")]
    Unconfirmed(#[source] StoreError),
    /// The range may hold something on a backend other than the one that was given.
    #[error("the range belongs to {0}, which alone can clean up after it; destroy it first")]
    OtherBackend(String),
    /// One of the runtime's own files could not be used.
    #[error("cannot use {}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// Why not.
        #[source]
        cause: io::Error,
    },
    /// The store holds no such range.
    #[error("there is no range `{0}`")]
    NoSuchRange(RangeName),
    /// The range has no such instance.
    #[error("there is no instance `{wanted}`; the range has {}", known.join(", "))]
    NoSuchInstance {
        /// The one asked for.
        wanted: InstanceName,
        /// Some of those that it has.
        known: Vec<String>,
    },
    /// The range has no such checkpoint.
    #[error("there is no checkpoint `{wanted}`; the range has {}", or_none(known))]
    NoSuchCheckpoint {
        /// The one asked for.
        wanted: CheckpointName,
        /// Some of those that it has.
        known: Vec<String>,
    },
    /// A reset named no checkpoint, and there is no default one among those that there are. There was no effect.
    #[error("the range has no default checkpoint; name one of {}, or rebuild it", .0.join(", "))]
    NoDefaultCheckpoint(Vec<String>),
    /// The checkpoint holds machines of an earlier plan. There was no effect.
    #[error(
        "the checkpoint `{name}` is from before a change of plan: {reason}; take it again, or delete it"
    )]
    Outdated {
        /// The checkpoint.
        name: CheckpointName,
        /// What has changed.
        reason: String,
    },
    /// The range is not as planned, so no reset to this moment could be verified. There was no effect.
    #[error("the range has drifted ({0}); apply or reset it before taking a checkpoint")]
    Drifted(String),
    /// The range is stopped as a whole. There was no effect.
    #[error("`{0}` is stopped; start it first")]
    RangeStopped(RangeName),
    /// The machine is stopped. There was no effect.
    #[error("{instance} is stopped; start it first")]
    MachineStopped {
        /// Its range.
        range: RangeName,
        /// The machine.
        instance: InstanceName,
    },
    /// A pool's copy was to be stopped. There was no effect.
    #[error("`{0}` is a pool's copy, which must stay ready; make the pool smaller instead")]
    InAPool(RangeName),
    /// A fork was to have the name of a range that exists. There was no effect.
    #[error("there is a range `{0}` already; give the fork another name, or destroy that range")]
    Exists(RangeName),
    /// A fork was to have its parent's name, or another fork's. There was no effect.
    #[error("`{0}` is named twice; give each fork a new name of its own")]
    NamedTwice(RangeName),
    /// No forks were asked for, or too many. There was no effect.
    #[error("{0} forks were asked for; ask for 1 to {most} at a time", most = crate::MOST_FORKS)]
    ForkCount(usize),
    /// The range is a fork that is still being made, or whose process died.
    #[error("the fork `{0}` is not finished; wait for it, or fork again if it was interrupted")]
    UnfinishedFork(RangeName),
    /// No apply of the range has been committed, so it has no plan to go back to.
    #[error("no apply of `{0}` has succeeded yet; apply its scenario")]
    NeverApplied(RangeName),
    /// Of the plans that came together, only the first were applied.
    #[error(
        "`{range}` has only a part of its exercise, since its {domain} plan was never applied; apply that plan, or the scenario"
    )]
    PlanAwaited {
        /// The range.
        range: RangeName,
        /// The first plan that it lacks.
        domain: RuntimeDomain,
    },
    /// The plan would lose something that its submitter has not agreed to. There was no effect.
    #[error(
        "the plan would lose work without consent; plan again, and accept the losses that it lists"
    )]
    NoConsent(Vec<Loss>),
    /// The key that sealed the variables of the last apply is gone.
    #[error(
        "the variables that were given before cannot be read, since their key is lost; give them again, and reset the others"
    )]
    VariablesLost,
    /// The range is a pool's copy that somebody has leased. There was no effect.
    #[error(
        "`{0}` is leased; it can be entered only with its lease, and changed only once that has ended"
    )]
    Leased(RangeName),
    /// The lease that the call came through has ended, or is on another range.
    #[error("there is no such lease: it has expired or was returned; take another")]
    NoSuchLease,
    /// The plan was admitted against a state that the range has since left.
    #[error("the range has changed since this plan was admitted; plan again")]
    Superseded,
    /// A run cannot be started, read or stopped.
    #[error(transparent)]
    Run(#[from] crate::RunError),
    /// The caller asked for a stop.
    #[error("cancelled")]
    Cancelled,
}

fn or_none(names: &[String]) -> String {
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}

impl From<BackendError> for Error {
    fn from(error: BackendError) -> Self {
        if error.is_cancelled() { Self::Cancelled } else { Self::Backend(error) }
    }
}

impl From<Injected> for Error {
    fn from(fault: Injected) -> Self {
        Self::Backend(fault.into())
    }
}

impl Error {
    /// The actions or settings that get past it.
    pub fn fixes(&self) -> Vec<Fix> {
        match self {
            Self::Refused(refusal) => {
                refusal.violations().iter().filter_map(|it| it.fix.clone()).collect()
            }
            Self::Input(fault) => Vec::from_iter(fault.fix().cloned()),
            Self::Backend(error) => Vec::from_iter(error.fix.as_deref().cloned()),
            Self::Store(error) | Self::Unconfirmed(error) => Vec::from_iter(error.fix().cloned()),
            Self::NotCleanedUp { failure, cause } => {
                failure.iter().chain([cause]).flat_map(|error| error.fixes()).collect()
            }
            Self::Run(error) => Vec::from_iter(error.fix()),
            Self::NoSuchRange(_) => vec![Fix::ListRanges],
            Self::NoDefaultCheckpoint(_) => vec![Fix::Rebuild],
            Self::Drifted(_) => vec![Fix::SaveAsIs],
            Self::RangeStopped(range) => {
                vec![Fix::Start { range: range.to_string(), instance: None }]
            }
            Self::MachineStopped { range, instance } => {
                vec![Fix::Start { range: range.to_string(), instance: Some(instance.to_string()) }]
            }
            Self::InAPool(_) => vec![Fix::ListPools],
            Self::VariablesLost => vec![Fix::ResetVariables],
            Self::Leased(_) => vec![Fix::GiveLease],
            _ => Vec::new(),
        }
    }

    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }

    /// What the journal keeps of it.
    pub(crate) fn diagnostics(&self, call: &str) -> Vec<Diagnostic> {
        const MOST: usize = 100;
        match self {
            Self::Refused(refusal) => refusal.diagnostics().into_iter().take(MOST).collect(),
            Self::Backend(error) => {
                let address = error.address.as_ref().map_or(call, |address| address.as_str());
                vec![Diagnostic::error("runtime.backend-call-failed", address, causes(error))]
            }
            other => vec![Diagnostic::error("runtime.operation-failed", call, causes(other))],
        }
    }
}

/// An error and each of its causes, joined by colons.
pub fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
