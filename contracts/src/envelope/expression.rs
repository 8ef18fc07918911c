//! An envelope's expression, which narrows the scenarios that it takes. Ours are empty; others' are
//! decoded so that their digests recompute.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::version::EnvelopeVersion;
use crate::authority::{Posture, ValueDomain};
use crate::term::vocabulary;

vocabulary! {
    /// How much of a scenario a clause covers.
    #[derive(Default)]
    ExpressionScope {
        #[default]
        Scenario = "scenario",
        Topology = "topology",
        App = "app",
        Node = "node",
        Field = "field",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Expression {
    #[serde(default)]
    schema_version: EnvelopeVersion,
    id: String,
    scope: ExpressionScope,
    #[serde(default)]
    domains: BTreeMap<String, ValueDomain>,
    #[serde(default)]
    bindings: Vec<Binding>,
    #[serde(default)]
    closure: Vec<Overlay>,
    witness_policy: Option<WitnessPolicy>,
    source_ref: Option<String>,
    contract_id: Option<String>,
    digest: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Binding {
    path: String,
    scope: ExpressionScope,
    posture: Posture,
    domain: Option<String>,
    #[serde(default)]
    overrideable: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Overlay {
    #[serde(default)]
    path: String,
    scope: ExpressionScope,
    closure: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WitnessPolicy {
    seed: Option<String>,
    #[serde(default)]
    selections: BTreeMap<String, Value>,
}

impl Expression {
    pub(super) fn empty(id: String) -> Self {
        Self { id, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bindings.is_empty() && self.closure.is_empty()
    }
}
