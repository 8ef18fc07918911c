//! The names of stored images in the engine.

use plumbline_contracts::Digest;
use serde::{Deserialize, Serialize};

pub(super) const STORED: &str = "localhost/plumbline";

/// What an image is called in the engine: its archive's digest, or the appliance's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tag(pub(super) String);

impl Tag {
    /// `None` for the appliance.
    pub(super) fn digest(&self) -> Option<Digest> {
        Digest::new(format!("sha256:{}", self.0)).ok()
    }

    pub(super) fn reference(&self) -> String {
        format!("{STORED}:{}", self.0)
    }
}
