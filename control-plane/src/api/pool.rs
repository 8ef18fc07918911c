//! What travels when a caller makes a pool, or leases from one.

use std::collections::BTreeMap;

use plumbline_runtime::pool::{LONGEST_LEASE, MOST_COPIES};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Files;

/// Asks for a pool, or for another size of one that exists.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PoolRequest {
    /// How many copies, leased ones too.
    #[schemars(range(min = 1, max = MOST_COPIES))]
    pub size: u32,
    /// The member of `files` that is the scenario.
    pub scenario: String,
    /// Values for the scenario's variables.
    #[serde(default)]
    pub variables: BTreeMap<String, String>,
    /// The scenario, what it imports, and `sources/`.
    pub files: Files,
}

/// Asks for one of a pool's copies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LeaseRequest {
    /// How long the lease lasts.
    #[schemars(range(min = 1, max = LONGEST_LEASE.as_secs()))]
    pub seconds: u64,
    /// How long to wait for a copy to be ready. The server's time limit for an operation bounds it.
    #[serde(default)]
    pub wait_seconds: u64,
}
