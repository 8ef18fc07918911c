//! Where a range's plan came from. A range remembers that from one apply to the next.

use std::collections::BTreeMap;

use plumbline_contracts::RuntimeDomain;
use serde::{Deserialize, Serialize, Serializer};

use crate::exercise::Wanted;

/// The values that were given for a scenario's variables. Any of them may be a secret.
pub type Variables = BTreeMap<String, String>;

/// What is known of a plan's making. The range keeps what it has for each part that is left out.
#[derive(Clone, derive_more::Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Origin {
    /// The scenario's file, by a name that tells it from other people's.
    pub file: Option<String>,
    /// What its variables were set to. They are serialized as an empty map.
    #[debug(skip)]
    #[serde(serialize_with = "withheld")]
    pub variables: Option<Variables>,
    /// What came with the plan and is not executed.
    pub not_executed: Option<Vec<String>>,
    /// The domains of the plans that came with it, and that are applied after it as operations of their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub followed_by: Option<Vec<RuntimeDomain>>,
    /// The scenario's exercise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) exercise: Option<Wanted>,
}

fn withheld<S: Serializer>(variables: &Option<Variables>, to: S) -> Result<S::Ok, S::Error> {
    variables.as_ref().map(|_| Variables::new()).serialize(to)
}
