//! Where a range's plan came from. A range remembers that from one apply to the next.

use std::collections::BTreeMap;

use plumbline_contracts::participants::Participants;
use plumbline_contracts::{Entry, Resource, ResourceSet, RuntimeDomain};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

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

/// The exercise of a scenario, which travels beside its provisioning plan. An empty one removes the last scenario's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Wanted {
    entries: Vec<Entry>,
    pub(crate) observation_demands: Vec<Value>,
    pub(crate) participants: Participants,
}

impl Wanted {
    /// Takes it out of `scenario`, unless it needs a domain that is not among the backend's `domains`.
    pub(crate) fn take(scenario: &mut ResourceSet, domains: &[RuntimeDomain]) -> Self {
        let resources = std::mem::take(&mut scenario.exercise);
        if !resources.iter().all(|it| domains.contains(&it.resource_type.domain())) {
            scenario.not_executed.push("the exercise".to_owned());
            return Self::default();
        }
        Self {
            entries: resources.into_iter().map(|it| Entry::new(it, "applied")).collect(),
            observation_demands: scenario.observation_demands.clone(),
            participants: std::mem::take(&mut scenario.participants),
        }
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.entries.iter().map(|entry| &entry.resource)
    }

    pub(crate) fn has_entries(&self) -> bool {
        !self.entries.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.participants.is_empty()
    }
}
