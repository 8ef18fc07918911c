//! What a plan only names, pinned by digest so that it can travel beside the plan.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Address, ContractError, Digest, SecretId};

/// The images, source files and secrets that a plan refers to. A changed input is an update.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct Inputs {
    /// The image that each node with a `source` boots.
    pub images: BTreeMap<Address, Digest>,
    /// The nodes with a `runtime` inventory whose image is a container image. That decides what can be realized of it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub container_images: BTreeSet<Address>,
    /// The files behind each placement with a `source`.
    pub sources: BTreeMap<Address, SourceTree>,
    /// A keyed fingerprint of each secret.
    pub secrets: BTreeMap<SecretId, Digest>,
    /// Whether the host picks every published port, as it does for a fork, whose parent holds the fixed ones.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub free_ports: bool,
}

/// A file or a folder from `sources/`, by relative path. The empty path is the file or the folder itself.
pub type SourceTree = BTreeMap<String, SourceEntry>;

/// One member of a [`SourceTree`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
#[non_exhaustive]
pub enum SourceEntry {
    /// A folder.
    Directory,
    /// A regular file.
    File {
        /// The digest under which its bytes are stored.
        digest: Digest,
        /// Whether it may be run.
        executable: bool,
        /// Whether other users of its host could not read it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        private: bool,
        /// Whether it is in a bind, and every user of its host could write to it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        shared: bool,
    },
    /// A folder in a bind to which every user of its host could write.
    SharedDirectory,
    /// A symbolic link inside a bound folder. It is never followed on the host.
    Link {
        /// What it points at, in the guest.
        target: String,
    },
}

impl Inputs {
    /// The resources whose inputs are not the same in `other`.
    pub fn changed_from(&self, other: &Self) -> BTreeSet<Address> {
        let mut changed: BTreeSet<Address> =
            differing(&self.images, &other.images).cloned().collect();
        changed.extend(differing(&self.sources, &other.sources).cloned());
        changed.extend(differing(&self.secrets, &other.secrets).map(SecretId::address));
        changed
    }

    /// One digest over all of them.
    pub fn digest(&self) -> Result<Digest, ContractError> {
        Digest::of_json(&serde_json::to_value(self)?)
    }
}

fn differing<'a, K: Ord, V: PartialEq>(
    a: &'a BTreeMap<K, V>,
    b: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = &'a K> {
    a.keys().chain(b.keys()).filter(|key| a.get(key) != b.get(key))
}
