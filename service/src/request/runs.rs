//! What a run is asked for with.

use plumbline_contracts::{OperationId, RangeName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The range whose runs a call is about.
#[derive(Clone, Debug)]
pub struct RunTarget {
    /// Its name.
    pub range: RangeName,
    /// The caller's lease, if the range is a pool's copy that is leased.
    pub lease: Option<OperationId>,
}

/// How to run a range's exercise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct RunRequest {
    /// How many times faster than written its scripts run. A run that has begun keeps its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed: Option<f64>,
    /// Go on although the range has drifted.
    pub as_is: bool,
}
