//! What a backend must do to make an image of a machine.

use async_trait::async_trait;
use plumbline_contracts::{Digest, InstanceName, RangeName};
use plumbline_projection::Instance;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BackendError, Context};

/// An image that is to be made of a machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NewImage {
    /// The name that a node's `source` gives.
    pub name: String,
    /// Whether the name may be taken from another image.
    #[serde(default)]
    pub replace: bool,
}

impl NewImage {
    /// The image `name`.
    pub fn new(name: String, replace: bool) -> Self {
        Self { name, replace }
    }
}

/// An image that was made of a machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SavedImage {
    /// Its name.
    pub name: String,
    /// The SHA-256 of its file, in hexadecimal.
    pub sha256: String,
    /// The machine's range.
    pub range: RangeName,
    /// The machine.
    pub instance: InstanceName,
    /// The placed files that it lacks, because they are secret.
    pub secrets_left_out: Vec<String>,
    /// Where the machine has volumes, whose contents it lacks.
    pub volumes_left_out: Vec<String>,
}

/// Making images of machines, which a backend may offer.
#[async_trait]
pub trait Imaging: Send + Sync {
    /// Stores the files of `instance` as an image, without its identity, its credentials and the files at `secrets`.
    ///
    /// The machine keeps all of them. [`Backend::settle`](crate::Backend::settle) follows, also if the process dies.
    async fn save_image(
        &self,
        context: &Context,
        instance: &Instance,
        image: &NewImage,
        secrets: &[String],
    ) -> Result<Digest, BackendError>;
}
