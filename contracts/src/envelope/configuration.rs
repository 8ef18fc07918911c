//! The closed set of fields in which an envelope says what it supports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Concern, Part};
use crate::Digest;

/// Terms for what RAES's fields have no word of their own for.
pub mod terms {
    /// A content type: generated keys, certificates and random values.
    pub const GENERATED_ARTIFACT: &str = "x-plumbline:generated-artifact";
    /// A content type: persistent volumes.
    pub const PERSISTENT_VOLUME: &str = "x-plumbline:persistent-volume";
    /// A content type: content that a service must take in. It is only ever described.
    pub const SERVICE_MATERIALIZATION: &str = "x-plumbline:service-materialization";
    /// A node type: a node whose `runtime` inventory is, in part or in whole, only described.
    pub const RUNTIME_INVENTORY: &str = "x-plumbline:runtime-inventory";
    /// The word of a `network_policy`, between `+` signs, that gives open switches a way out.
    pub const EGRESS: &str = "egress";
    /// The `mode` of a backend that runs no machine.
    pub const SIMULATION_MODE: &str = "in-process";
}

/// The least and the most of a resource that one node may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bounds {
    /// The least.
    #[schemars(range(min = 1))]
    pub minimum: u64,
    /// The most, if there is a limit.
    pub maximum: Option<u64>,
}

impl Bounds {
    /// Whether `amount` is within them.
    pub fn contains(self, amount: u64) -> bool {
        amount >= self.minimum && self.maximum.is_none_or(|maximum| amount <= maximum)
    }
}

/// A distribution that a backend can run and recognize.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OperatingSystem {
    /// Such as `linux`.
    pub family: String,
    /// Such as `debian`.
    pub distribution: String,
    /// Such as `12`.
    #[schemars(length(min = 1))]
    pub versions: Vec<String>,
}

/// What one configuration of a backend supports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Configuration {
    /// The backend's mode.
    pub mode: String,
    pub(super) configuration_digest: Digest,
    /// The architecture of its nodes.
    pub architecture: String,
    /// Where images come from.
    pub image_policy: String,
    /// How networks are made, as words joined by `+`.
    pub network_policy: String,
    /// `compute`, `switch` and extensions.
    #[schemars(length(min = 1))]
    pub supported_node_types: Vec<String>,
    /// Such as `linux`.
    #[schemars(length(min = 1))]
    pub supported_os_families: Vec<String>,
    /// Listed exactly when the operating system is observed in the guest.
    #[serde(default)]
    pub operating_systems: Vec<OperatingSystem>,
    /// `file`, `directory`, `dataset` and extensions.
    #[serde(default)]
    pub supported_content_types: Vec<String>,
    /// `groups`, `shell`, `home`, `disabled`, `auth_method`, `credential_bindings`, `mail` and `spn`.
    #[serde(default)]
    pub supported_account_features: Vec<String>,
    /// `active_directory`.
    #[serde(default)]
    pub supported_domain_profiles: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    process_resource_limits: Vec<Value>,
    /// Whether network rules are accepted.
    #[serde(default)]
    pub supports_acls: bool,
    /// A node's RAM.
    pub memory_mib: Bounds,
    /// A node's CPUs.
    pub vcpus: Bounds,
}

impl Configuration {
    /// A configuration that supports Linux nodes and switches on x86-64, and nothing more.
    pub fn new(mode: &str, image_policy: &str, network_policy: &str) -> Self {
        Self {
            mode: mode.to_owned(),
            configuration_digest: Digest::of(""),
            architecture: "x86_64".to_owned(),
            image_policy: image_policy.to_owned(),
            network_policy: network_policy.to_owned(),
            supported_node_types: vec!["compute".to_owned(), "switch".to_owned()],
            supported_os_families: vec!["linux".to_owned()],
            operating_systems: Vec::new(),
            supported_content_types: Vec::new(),
            supported_account_features: Vec::new(),
            supported_domain_profiles: Vec::new(),
            process_resource_limits: Vec::new(),
            supports_acls: false,
            memory_mib: Bounds { minimum: 1, maximum: None },
            vcpus: Bounds { minimum: 1, maximum: None },
        }
    }

    /// Whether a switch that is not `internal` has a way out of the range.
    pub fn has_egress(&self) -> bool {
        self.network_policy.split('+').any(|word| word == terms::EGRESS)
    }

    /// Accepts `part`, to be recorded and not built.
    pub(super) fn accept(&mut self, part: Part) {
        match part {
            Part::Runtime => add(&mut self.supported_node_types, &[terms::RUNTIME_INVENTORY]),
            Part::IdentityDomain => {
                add(&mut self.supported_domain_profiles, &["active_directory"]);
                add(&mut self.supported_account_features, &["mail", "spn"]);
            }
        }
    }

    pub(super) fn accepts(&self, part: Part) -> bool {
        match part {
            Part::Runtime => {
                self.supported_node_types.iter().any(|kind| kind == terms::RUNTIME_INVENTORY)
            }
            Part::IdentityDomain => !self.supported_domain_profiles.is_empty(),
        }
    }

    /// Accepts every term of `concern`. What is only recorded needs no ability.
    pub fn widen(&mut self, concern: Concern) {
        match concern {
            Concern::OperatingSystem => {
                add(
                    &mut self.supported_os_families,
                    &["linux", "windows", "macos", "freebsd", "other"],
                );
                self.operating_systems.clear();
            }
            Concern::ContentPlacement => {
                let extensions = [
                    terms::GENERATED_ARTIFACT,
                    terms::PERSISTENT_VOLUME,
                    terms::SERVICE_MATERIALIZATION,
                ];
                add(&mut self.supported_content_types, &["file", "directory", "dataset"]);
                add(&mut self.supported_content_types, &extensions);
            }
            Concern::AccountPlacement => {
                let features =
                    ["auth_method", "credential_bindings", "disabled", "groups", "home", "shell"];
                add(&mut self.supported_account_features, &features);
                self.accept(Part::IdentityDomain);
            }
            Concern::FeatureBinding => self.accept(Part::Runtime),
            Concern::Acl => self.supports_acls = true,
            _ => {}
        }
    }
}

fn add(list: &mut Vec<String>, terms: &[&str]) {
    list.extend(terms.iter().map(|&term| term.to_owned()));
    list.sort();
    list.dedup();
}
