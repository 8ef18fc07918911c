//! What travels between the server and its clients, beyond the contracts and the views.

mod access;
mod pool;

use std::collections::BTreeMap;

pub use access::{Copied, ExecEvent, ExecRequest, FileQuery};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use plumbline_contracts::operation::{Receipt, Status};
use plumbline_contracts::{Digest, OperationId, RuntimeDomain};
pub use pool::{LeaseRequest, PoolRequest, Term};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::view::{Failure, Outcome, PlanView, ProgressView};

/// The header that says how many commits a range has had.
pub const REVISION_HEADER: &str = "x-raes-snapshot-revision";

/// The body of every answer that is not a success.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Problem {
    /// What went wrong. Where RAES has a text for the case, it is that text.
    pub detail: String,
    /// The diagnostics behind it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// What is wrong with a scenario, each with its file, line and column.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Value>,
    /// The plan that was made and then refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Value>")]
    pub plan: Option<Box<RawValue>>,
}

/// Whether the server can do its work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Health {
    /// `live`, `ready` or `unready`.
    pub status: String,
    /// Why it is not ready: `recovery-required`, `draining` or `durability-poisoned`.
    pub reasons: Vec<String>,
}

/// What stands in a scenario's folder, by relative path. A folder that holds something need not be listed.
pub type Files = BTreeMap<String, File>;

/// One member of [`Files`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum File {
    /// A folder.
    Directory,
    /// A file of text.
    Text(String),
    /// Any file.
    Data {
        /// Its bytes.
        base64: String,
        /// Whether it may be run.
        #[serde(default)]
        executable: bool,
        /// Whether only its owner may read it, in a guest too.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        private: bool,
    },
}

impl File {
    /// A file of these bytes.
    pub fn of(bytes: &[u8], executable: bool, private: bool) -> Self {
        Self::Data { base64: STANDARD.encode(bytes), executable, private }
    }
}

/// The plans that one run of a planner made. They are authorized together, and may be submitted in turn.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Plans {
    /// A `provisioning-plan-v1`.
    #[schemars(with = "Option<Value>")]
    pub provisioning: Option<Box<RawValue>>,
    /// An `evaluation-plan-v1`.
    #[schemars(with = "Option<Value>")]
    pub evaluation: Option<Box<RawValue>>,
    /// An `orchestration-plan-v1`.
    #[schemars(with = "Option<Value>")]
    pub orchestration: Option<Box<RawValue>>,
}

/// Asks what a scenario, or plans made elsewhere, would do. Give exactly one of `scenario` and `plans`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct PlanRequest {
    /// The member of `files` that is the scenario.
    pub scenario: Option<String>,
    /// What tells that scenario's file from other people's, such as its full path. Another than the range was
    /// built from counts as a loss.
    pub origin: Option<String>,
    /// Values for the scenario's variables. The others keep those of the range's last apply.
    pub variables: BTreeMap<String, String>,
    /// Keep no value of the last apply.
    pub reset_variables: bool,
    /// Plans made elsewhere. Only a planner may have them authorized.
    pub plans: Option<Plans>,
    /// The scenario, what it imports, and `sources/`.
    pub files: Files,
    /// Bind the provisioning plan to the backend's envelope first.
    pub bind: bool,
    /// Move the range to the backend's envelope from the one that it was built under.
    pub rebind: bool,
    /// Leave drift in guests alone.
    pub no_repair: bool,
    /// Leave the request's own secrets in the plan. A redacted plan cannot be submitted.
    pub reveal: bool,
    /// Authorize what is admitted, so that it can be submitted.
    pub authorize: bool,
}

impl Default for PlanRequest {
    fn default() -> Self {
        Self {
            scenario: None,
            origin: None,
            variables: BTreeMap::new(),
            reset_variables: false,
            plans: None,
            files: Files::new(),
            bind: false,
            rebind: false,
            no_repair: false,
            reveal: false,
            authorize: true,
        }
    }
}

/// A plan that admission would take now.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Planned {
    /// Its domain.
    pub domain: RuntimeDomain,
    /// The plan, to be submitted to `operations/DOMAIN`.
    #[schemars(with = "Value")]
    pub plan: Box<RawValue>,
    /// The `runtime_plan_digest` of `plan` as it stands here.
    pub digest: Digest,
    /// What it would do.
    pub view: PlanView,
    /// The domains of the request's other plans that the backend takes, in the order to submit them.
    pub others: Vec<RuntimeDomain>,
    /// The scenario's warnings, each with its file, line and column.
    pub warnings: Vec<Value>,
    /// The revision that it was planned against.
    pub revision: u64,
    /// Whether it is now authorized.
    pub authorized: bool,
}

/// A planner vouches for plans made elsewhere. Admission judges each when it is submitted.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AuthorizationRequest {
    /// The plans, exactly as they will be submitted.
    pub plans: Plans,
    /// The `sources/` that they name.
    #[serde(default)]
    pub files: Files,
    /// The revision of the snapshot that they were made from. If the range has moved on, nothing is authorized.
    #[serde(default)]
    pub revision: Option<u64>,
    /// Move the range to the backend's envelope from the one that it was built under.
    #[serde(default)]
    pub rebind: bool,
    /// Leave drift in guests alone.
    #[serde(default)]
    pub no_repair: bool,
}

/// What was authorized.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Authorized {
    /// The `runtime_plan_digest` of each plan.
    pub digests: BTreeMap<RuntimeDomain, Digest>,
    /// The revision that they hold for.
    pub revision: u64,
}

/// How a plan is submitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct SubmitQuery {
    /// After a failure, leave what the operation made, to be looked at.
    pub keep_failed: bool,
    /// Agree to the `losses` that planning listed. Without it, only the machines and volumes that the plan
    /// itself deletes or replaces may be lost.
    pub accept_losses: bool,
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

/// One server-sent event. A stream ends with `done`, `failed` or `ended`.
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
        matches!(self, Self::Done { .. } | Self::Failed { .. } | Self::Ended(_))
    }
}
