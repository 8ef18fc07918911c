//! What a scenario asks for, before it is compared with any snapshot.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use crate::Resource;
use crate::authority::{Authority, SubstrateConstraint};
use crate::participants::Participants;

/// A scenario, compiled.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ResourceSet {
    /// The scenario's name.
    pub name: String,
    /// Its provisioning resources, in any order, with their secrets still in them.
    pub resources: Vec<Resource>,
    /// How much a backend may choose, per resource and concern.
    pub authority: Authority,
    /// What each compute node may run on.
    pub constraints: Vec<SubstrateConstraint>,
    /// Its evaluation and orchestration resources, in any order.
    pub exercise: Vec<Resource>,
    /// The evidence that it wants collected, as RAES's plans state that.
    pub observation_demands: Vec<Value>,
    /// Who takes part in its exercise.
    pub participants: Participants,
    /// The sections that nothing here executes, such as `clocks`.
    pub not_executed: Vec<String>,
    /// The absolute path of each source that does not lie under `sources/`, by its name.
    pub source_paths: BTreeMap<String, PathBuf>,
    /// What a plan must say of how the files were read: defaults, rounded values and keys with no effect.
    pub remarks: Vec<String>,
}

impl ResourceSet {
    /// Its resources of all three domains.
    pub fn all(&self) -> impl Iterator<Item = &Resource> {
        self.resources.iter().chain(&self.exercise)
    }
}
