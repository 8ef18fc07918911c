//! How a server's caller makes a pool, or leases from one.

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
    /// How many copies, leased ones too. With none, a pool keeps its size, and a new one has one copy.
    #[serde(default)]
    #[schemars(range(min = 1, max = MOST_COPIES))]
    pub size: Option<u32>,
    /// The member of `files` that is the scenario.
    pub scenario: String,
    /// Values for the scenario's variables. The others keep those that the pool was made with.
    #[serde(default)]
    pub variables: BTreeMap<String, String>,
    /// Keep no value that the pool was made with.
    #[serde(default)]
    pub reset_variables: bool,
    /// The scenario, what it imports, and `sources/`.
    pub files: Files,
}

/// How long a lease or a heartbeat lasts from now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Term {
    /// The time.
    #[schemars(range(min = 1, max = LONGEST_LEASE.as_secs()))]
    pub seconds: u64,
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
