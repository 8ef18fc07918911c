//! Sets of values: what a constraint document, a bound or a substrate constraint accepts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Provenance;
use crate::term::vocabulary;
use crate::{Address, ContractError, Digest};

/// A set of values. Comparison is typed: `true` is not `1`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are RAES's, and are explained with their variant")]
pub enum ValueDomain {
    /// This value.
    Exact { value: Value },
    /// One of these.
    Enum { values: Vec<Value> },
    /// This truth value, or either.
    Boolean { value: Option<bool> },
    /// The numbers between two ends.
    NumericInterval {
        numeric_type: String,
        lower: f64,
        upper: f64,
        #[serde(default = "closed")]
        lower_closed: bool,
        #[serde(default = "closed")]
        upper_closed: bool,
    },
    /// One of these references.
    GovernedReference { authority: String, allowed_refs: Vec<String> },
    /// A record whose fields name other domains.
    Record {
        fields: BTreeMap<String, String>,
        #[serde(default)]
        extra: bool,
    },
}

const fn closed() -> bool {
    true
}

impl ValueDomain {
    /// Whether `value` is in the set. A record names domains that are not at hand, so it accepts nothing.
    pub fn accepts(&self, value: &Value) -> bool {
        match self {
            Self::Exact { value: exact } => exact == value,
            Self::Enum { values } => values.contains(value),
            Self::Boolean { value: wanted } => {
                value.as_bool().is_some_and(|b| wanted.is_none_or(|wanted| wanted == b))
            }
            Self::NumericInterval { numeric_type, lower, upper, lower_closed, upper_closed } => {
                (numeric_type != "integer" || !value.is_f64())
                    && value.as_f64().is_some_and(|n| {
                        (n > *lower || *lower_closed && n == *lower)
                            && (n < *upper || *upper_closed && n == *upper)
                    })
            }
            Self::GovernedReference { allowed_refs, .. } => {
                allowed_refs.iter().any(|allowed| value == allowed)
            }
            Self::Record { .. } => false,
        }
    }
}

/// A limit on part of a constrained value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Bound {
    /// What is allowed there.
    pub domain: ValueDomain,
    /// Which member of a keyed collection it is about.
    pub identity_digest: Option<Digest>,
    /// The part, below the row's pointer.
    pub value_pointer: String,
}

impl Bound {
    /// A limit on the whole value.
    pub fn whole(domain: ValueDomain) -> Self {
        Self { domain, identity_digest: None, value_pointer: String::new() }
    }
}

/// Whether a structured value may have members that its constraint does not name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Closure {
    posture: String,
    profile: Option<String>,
    universe: Option<String>,
}

impl Default for Closure {
    fn default() -> Self {
        Self { posture: "undefined".to_owned(), profile: None, universe: None }
    }
}

/// A `recursive-realization-constraint-v1` document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Document {
    #[serde(default = "document_contract")]
    contract_id: String,
    #[serde(default)]
    default_closure: Closure,
    #[serde(default)]
    definitions: Map<String, Value>,
    root: Value,
    #[serde(default)]
    scopes: Vec<Value>,
    semantic_profile: String,
}

fn document_contract() -> String {
    "recursive-realization-constraint-v1".to_owned()
}

impl Document {
    pub(super) fn new(kind: &str, root: Value) -> Self {
        Self {
            contract_id: document_contract(),
            default_closure: Closure::default(),
            definitions: Map::new(),
            root,
            scopes: Vec::new(),
            semantic_profile: format!("raes/{kind}/v1"),
        }
    }

    /// The digest that ties this document to a planned value.
    pub fn binding(&self, planned: &Value) -> Result<Digest, ContractError> {
        Digest::of_json(&json!({"constraint": self, "source": planned}))
    }

    /// Whether a scalar document accepts `value`. Trees are not evaluated, and accept nothing.
    pub fn accepts(&self, value: &Value) -> bool {
        match self.root["kind"].as_str() {
            // A payload spells an authored null as the empty string.
            Some("literal") => {
                self.root["value"] == *value || self.root["value"].is_null() && value == ""
            }
            Some("domain") => ValueDomain::deserialize(&self.root["domain"])
                .is_ok_and(|domain| domain.accepts(value)),
            Some("knowledge") => true,
            _ => false,
        }
    }
}

vocabulary! {
    /// How tightly an author constrained a choice.
    Posture {
        Open = "open",
        Constrained = "constrained",
        Exact = "exact",
    }
}

vocabulary! {
    /// The one concern that a plan's constraints are about.
    #[derive(Default)]
    ConstrainedConcern {
        #[default]
        ComputeSubstrate = "compute-substrate",
    }
}

/// What a compute node may run on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SubstrateConstraint {
    /// The node.
    pub address: Address,
    concern: ConstrainedConcern,
    /// Where the scenario would state it.
    pub field_path: String,
    /// What governs it.
    pub governing_scope: String,
    /// How tight it is.
    pub posture: Posture,
    /// Who stated it.
    pub provenance: Provenance,
    /// The substrates allowed; any, when there is none.
    pub value_domain: Option<ValueDomain>,
}

impl SubstrateConstraint {
    /// The constraint of the node called `name`, which allows anything.
    pub fn open(address: Address, name: &str) -> Self {
        Self {
            address,
            concern: ConstrainedConcern::ComputeSubstrate,
            field_path: format!("nodes.{name}.realization.compute-substrate"),
            governing_scope: format!("#/nodes/{name}"),
            posture: Posture::Open,
            provenance: Provenance::AuthorDeclared,
            value_domain: None,
        }
    }
}
