//! What only HTTP needs beside the service's requests and views.

mod access;

pub(crate) use access::PIECES;
pub use access::{Copied, ExecEvent, ExecRequest, FileQuery};
use plumbline_contracts::OperationId;
use plumbline_contracts::operation::{Receipt, Status};
use plumbline_service::Problem;
use plumbline_service::view::{Forked, Outcome, ProgressView};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The header that says how many commits a range has had.
pub(crate) const REVISION_HEADER: &str = "x-raes-snapshot-revision";

/// Whether the server can do its work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Health {
    /// `live`, `ready` or `unready`.
    pub status: String,
    /// Why it is not ready: `recovery-required`, `draining` or `durability-poisoned`.
    pub reasons: Vec<String>,
}

/// Settles an indeterminate operation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Resolution {
    /// How.
    pub disposition: Disposition,
}

/// A way to settle an indeterminate operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Disposition {
    /// Accepted state stands. What the operation touched stays suspect until it is observed.
    #[default]
    AcceptCurrentSnapshot,
}

/// One server-sent event. A stream ends with `done`, `forked`, `failed` or `ended`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", content = "data", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Event {
    /// The work is under way, and can be cancelled by this id.
    Accepted {
        /// The id, which the journal will use too.
        operation_id: OperationId,
    },
    /// Something that a person who waits would like to know.
    Progress(ProgressView),
    /// The operation is in the journal, and may have effects from now on.
    Journalled(Box<Receipt>),
    /// The work succeeded.
    Done {
        /// What was verified. A destroy has none.
        outcome: Option<Box<Outcome>>,
    },
    /// Each fork that was asked for has been made, or has failed.
    Forked(Box<Forked>),
    /// The work was refused, failed or was cancelled.
    Failed {
        /// Why.
        problem: Box<Problem>,
    },
    /// The operation had ended before this stream began.
    Ended(Box<Status>),
}

impl Event {
    /// Whether nothing follows it.
    pub fn is_last(&self) -> bool {
        matches!(self, Self::Done { .. } | Self::Forked(_) | Self::Failed { .. } | Self::Ended(_))
    }
}
