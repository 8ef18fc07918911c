//! The commands that make a node's services run what was placed for them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::{Digest, GuestPath};

/// What is run in a node around the placing of its files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Hooks {
    /// Run in order, once on each disk, and again if changed.
    #[serde(skip_serializing_if = "is_default")]
    pub setup: Vec<SetupStep>,
    /// Run after certain files were placed.
    #[serde(skip_serializing_if = "is_default")]
    pub reload: Vec<Reload>,
    /// Says whether the node works.
    #[serde(skip_serializing_if = "is_default")]
    pub health: Option<HealthCommand>,
    /// Files and folders that are placed on a new disk, and are the participant's from then on.
    #[serde(skip_serializing_if = "is_default")]
    pub placed_once: BTreeSet<GuestPath>,
}

impl Hooks {
    /// Whether what stands at `path` is the participant's, once it has been placed.
    pub fn is_placed_once(&self, path: &GuestPath) -> bool {
        self.placed_once.iter().any(|top| path == top || path.is_below(top))
    }
}

/// A script that prepares a disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SetupStep {
    /// Its name, unique in its node.
    pub name: String,
    /// What `/bin/sh` runs.
    pub run: String,
    /// Who runs it, if not root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<String>,
}

impl SetupStep {
    /// Changes with what it runs, and with who runs it.
    pub fn id(&self) -> Digest {
        Digest::of(serde_json::json!([self.run, self.user]).to_string())
    }
}

/// A script that has a service read its files again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reload {
    /// It is run after a file at or below one of these was placed.
    pub when: BTreeSet<GuestPath>,
    /// What `/bin/sh` runs.
    pub run: String,
    /// Who runs it, if not root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<String>,
}

/// A script that exits with 0 if a node works.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HealthCommand {
    /// What `/bin/sh` runs.
    pub run: String,
    /// Who runs it, if not root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<String>,
    /// The pause between two tries, while an operation waits for it to pass.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interval_ms: Option<u64>,
    /// How long one try may take.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_ms: Option<u64>,
}
