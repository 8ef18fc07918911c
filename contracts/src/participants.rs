//! A scenario's entities and agents. They yield no operation, so they travel beside its plans.
//!
//! Ranges and the logs of runs store them, so a new field needs a default.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Address;

/// Who takes part in an exercise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Participants {
    /// The teams and their members. A member is named `team.member`.
    pub entities: BTreeMap<String, Entity>,
    /// The agents.
    pub agents: BTreeMap<String, Agent>,
}

impl Participants {
    /// Whether there is nobody.
    pub fn is_empty(&self) -> bool {
        self.entities.is_empty() && self.agents.is_empty()
    }

    /// All that must be true before a run's clock starts. Nothing else of them bears on a verdict.
    pub fn starting_assertions(&self) -> BTreeSet<&Address> {
        self.agents.values().flat_map(|agent| &agent.starting_assertions).collect()
    }
}

/// A team, or a member of one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Entity {
    /// What the scenario says of it.
    pub description: String,
    /// `white`, `green`, `red` or `blue`.
    pub role: Option<String>,
    /// What it is to do.
    pub mission: String,
    /// What it is told.
    pub facts: BTreeMap<String, String>,
}

/// What one participant is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Agent {
    /// What the scenario says of it.
    pub description: String,
    /// Its own role, or else that of its only affiliation.
    pub role: Option<String>,
    /// The entities that it belongs to.
    pub affiliations: Vec<String>,
    /// The accounts that it holds.
    pub starting_accounts: Vec<Login>,
    /// The switches that it should keep to. Nothing enforces them.
    pub allowed_subnets: Vec<String>,
    /// What it knows of at the start.
    pub initial_knowledge: Knowledge,
    /// What must be true before a run's clock starts.
    pub starting_assertions: Vec<Address>,
}

/// An account, without its credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Login {
    /// The user's name.
    pub username: String,
    /// The node that has the account.
    pub node: String,
}

/// Parts of a scenario, by the names that it gives them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Knowledge {
    /// Compute nodes.
    pub hosts: Vec<String>,
    /// Switches.
    pub subnets: Vec<String>,
    /// Services.
    pub services: Vec<String>,
    /// Accounts.
    pub accounts: Vec<String>,
}
