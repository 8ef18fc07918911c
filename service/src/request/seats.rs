//! How a seat's link is asked for.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A new link for a seat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct LinkRequest {
    /// From when it is refused. With none, it ends when the seat's last link was to, if ever.
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<Timestamp>,
}
