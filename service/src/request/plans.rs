//! How a server's caller has plans made, authorized and applied.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_contracts::RuntimeDomain;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use smart_default::SmartDefault;

use super::Files;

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

impl Plans {
    /// Where the plan of `domain` goes.
    pub fn slot(&mut self, domain: RuntimeDomain) -> &mut Option<Box<RawValue>> {
        match domain {
            RuntimeDomain::Evaluation => &mut self.evaluation,
            RuntimeDomain::Orchestration => &mut self.orchestration,
            _ => &mut self.provisioning,
        }
    }
}

/// Asks what a scenario, or plans made elsewhere, would do. Give exactly one of `scenario` and `plans`.
#[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct PlanRequest {
    /// The member of `files` that is the scenario.
    pub scenario: Option<String>,
    /// The member of `files` that has the scenario's `x-plumbline` block, if that is in a file of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with: Option<String>,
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
    /// Images that have yet to be pulled or built, and that the plan may name all the same. It needs
    /// `authorize: false`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub assumed_images: BTreeSet<String>,
    /// Answer with the plan of this domain, and not with the first. It needs `authorize: false`. A scenario's
    /// evaluation and orchestration plans need no submitting: they are applied with its provisioning plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<RuntimeDomain>,
    /// Refuse the plan unless there is room for this many new ranges like it. Nothing is reserved for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copies: Option<u32>,
    /// Leave the request's own secrets in the plan. A redacted plan cannot be submitted.
    pub reveal: bool,
    /// Authorize what is admitted, so that it can be submitted.
    #[default(true)]
    pub authorize: bool,
    /// The plan is about to be submitted. If that is within a minute and nothing has happened to the range,
    /// what is observed now serves then too. A range that has been entered is observed again before it is changed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub submit_next: bool,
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
