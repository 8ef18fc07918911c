//! Answers that only a server gives.

use std::collections::BTreeMap;

use plumbline_contracts::{Digest, RuntimeDomain};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::PlanView;

/// A plan that admission would take now.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(rename = "Planned")]
pub struct PlanAnswer {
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

/// What was authorized.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Authorized {
    /// The `runtime_plan_digest` of each plan.
    pub digests: BTreeMap<RuntimeDomain, Digest>,
    /// The revision that they hold for.
    pub revision: u64,
}
