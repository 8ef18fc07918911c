//! What a request for forks came to.

use plumbline_contracts::RangeName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Failure, Outcome};

/// The forks of one request. Each is whole, or gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Forked {
    /// Whether each was made, and shows what was saved.
    pub ok: bool,
    /// Their parent.
    pub range: RangeName,
    /// Those that were made. One that has its parent's drift is not `ok` itself.
    pub forks: Vec<Outcome>,
    /// The others.
    pub failed: Vec<FailedFork>,
    /// The host's ports that the plan fixes. The parent holds them, so each fork has free ones in their place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced_ports: Vec<u16>,
}

/// A fork that was not made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FailedFork {
    /// Its name.
    pub range: RangeName,
    /// Why not.
    pub failure: Failure,
}
