//! How a server's caller makes a pool, or leases from one.

use std::collections::BTreeMap;
use std::time::Duration;

use plumbline_contracts::RangeName;
use plumbline_runtime::CheckpointName;
use plumbline_runtime::pool::{LONGEST_LEASE, MOST_COPIES, MOST_LEASED_FORKS, PoolOptions};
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
    /// Build one copy, and fork the others from it. They then share its keys and values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<bool>,
    /// Remove the pool once no heartbeat and no lease runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub temporary: Option<bool>,
    /// A heartbeat that is written with the pool. A temporary pool gets a minute otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = LONGEST_LEASE.as_secs()))]
    pub heartbeat_seconds: Option<u64>,
    /// The member of `files` that is the scenario.
    pub scenario: String,
    /// The member of `files` that has the scenario's `x-plumbline` block, if that is in a file of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub with: Option<String>,
    /// Values for the scenario's variables. The others keep those that the pool was made with.
    #[serde(default)]
    pub variables: BTreeMap<String, String>,
    /// Keep no value that the pool was made with.
    #[serde(default)]
    pub reset_variables: bool,
    /// The scenario, what it imports, and `sources/`.
    pub files: Files,
}

impl PoolRequest {
    /// A request for a pool with these options, as yet with no scenario.
    pub fn with(options: PoolOptions) -> Self {
        Self {
            size: options.size,
            fork: options.fork,
            temporary: options.temporary,
            heartbeat_seconds: options.heartbeat.map(|time| time.as_secs()),
            ..Self::default()
        }
    }

    pub(crate) fn options(&self) -> PoolOptions {
        let mut options = PoolOptions::default();
        options.size = self.size;
        options.fork = self.fork;
        options.temporary = self.temporary;
        options.heartbeat = self.heartbeat_seconds.map(Duration::from_secs);
        options
    }
}

/// Asks for more copies. A pool that has as many stays as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Growth {
    /// How many it has at least.
    #[schemars(range(max = MOST_COPIES))]
    pub size: u32,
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

/// Asks for a checkpoint of a leased copy, as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct LeaseCheckpoint {
    /// Its name among the holder's own checkpoints, of at most 58 characters.
    #[schemars(with = "RangeName")]
    pub name: CheckpointName,
}

/// Asks for a reset of a leased copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct LeaseReset {
    /// One of the holder's checkpoints. Unless the holder has taken it, `default` is where the lease began.
    #[schemars(with = "RangeName")]
    pub checkpoint: CheckpointName,
}

/// Asks for forks of a leased copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LeaseForks {
    /// How many.
    #[schemars(range(min = 1, max = MOST_LEASED_FORKS))]
    pub count: u32,
    /// The checkpoint that they start from, as for a reset. With none, they start from the copy as it is now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<RangeName>")]
    pub checkpoint: Option<CheckpointName>,
}
