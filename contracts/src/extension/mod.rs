//! What RAES has no word for. A payload holds it under [`KEY`].
//!
//! Snapshots store it, so a new field needs a default, and must be left out when it has that.

mod hooks;
mod network;
mod privileges;
mod routing;
mod workload;

use std::collections::BTreeMap;

pub use hooks::*;
pub use network::{DomainPattern, Names, PublishedPort};
pub use privileges::{CAPABILITIES, DEVICES};
pub use routing::*;
use serde::{Deserialize, Serialize};
pub use workload::{HealthCheck, Limit, Privileges, Restart, Tmpfs, Words, Workload};

use crate::term::vocabulary;
use crate::{Address, GuestPath};

/// The member of a node's or a switch's payload that holds its extension.
pub const KEY: &str = "x-plumbline";

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The extension of a compute node.
#[derive(Clone, derive_more::Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct NodeExtension {
    /// How its container image is run. With one, the node is a Compose service.
    #[serde(skip_serializing_if = "is_default")]
    pub workload: Option<Workload>,
    /// The workload's variables, beside its image's. Any may be a secret, so a redacted payload has only the names.
    /// The [secret words](Workload::hide) of its commands are kept among them.
    #[debug(skip)]
    #[serde(skip_serializing_if = "is_default")]
    pub environment: BTreeMap<String, Option<String>>,
    /// What the workload of each other node must have reached before this one starts.
    #[serde(skip_serializing_if = "is_default")]
    pub depends_on: BTreeMap<Address, Condition>,
    /// What the workload may do to its kernel.
    #[serde(skip_serializing_if = "is_default")]
    pub privileges: Privileges,
    /// The names that it has and knows. With these, it resolves only on the switches that it is on.
    #[serde(skip_serializing_if = "is_default")]
    pub names: Option<Names>,
    /// Its ports that the host's loopback address leads to.
    #[serde(skip_serializing_if = "is_default")]
    pub ports: Vec<PublishedPort>,
    /// The node whose network stack it uses, in place of NICs of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub network_of: Option<Address>,
    /// Its content placements that stand for mounts.
    #[serde(skip_serializing_if = "is_default")]
    pub binds: BTreeMap<Address, Bind>,
    /// Its part in routing, and its other names.
    #[serde(skip_serializing_if = "is_default")]
    pub routing: Routing,
    /// What is run in it around the placing of its files.
    #[serde(skip_serializing_if = "is_default")]
    pub hooks: Hooks,
}

/// The extension of a switch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct SwitchExtension {
    /// The only domains that its way out leads to.
    #[serde(skip_serializing_if = "is_default")]
    pub domains: Option<Vec<DomainPattern>>,
    /// The node that holds its gateway's address. The platform then routes nothing from it.
    #[serde(skip_serializing_if = "is_default")]
    pub gateway: Option<Address>,
}

vocabulary! {
    /// What one workload waits for in another.
    Condition {
        Started = "started",
        Healthy = "healthy",
        Completed = "completed",
    }
}

/// A copy of a file or a folder that stands for a mount of it, and so hides what the image has at its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bind {
    /// Where the copy stands.
    pub target: GuestPath,
    /// Whether it must stay as it was copied. If not, it is the workload's from then on.
    pub read_only: bool,
}
