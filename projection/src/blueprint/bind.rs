//! The copy that stands for a bind mount.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_contracts::{Address, Digest, GuestPath};

use super::Body;

/// A copy of a file or a folder, which takes the place of what the image has at its path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BindCopy {
    /// The resource that asks for it.
    pub address: Address,
    /// Where it stands.
    pub path: GuestPath,
    /// Whether it must stay as it was copied. If not, it is the workload's from then on.
    pub read_only: bool,
    /// What it holds, by relative path. The empty path is the file or the folder itself.
    pub entries: BTreeMap<String, BindEntry>,
    /// The places inside it that something else has, such as a volume. It leaves them alone.
    pub holes: BTreeSet<GuestPath>,
    /// Changes with any entry. It may give a secret file away, so it is never shown.
    pub version: Digest,
}

/// One member of a [`BindCopy`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BindEntry {
    /// A file or a folder.
    Plain {
        /// What it holds.
        body: Body,
        /// Its permission bits.
        mode: u32,
        /// Whether not even a digest of what it holds may be shown.
        secret: bool,
    },
    /// A symbolic link with this text.
    Link(String),
}

impl BindCopy {
    /// The body of each of its files and folders.
    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.entries.values().filter_map(|entry| match entry {
            BindEntry::Plain { body, .. } => Some(body),
            BindEntry::Link(_) => None,
        })
    }

    /// Whether it is the copy of a folder.
    pub fn is_folder(&self) -> bool {
        self.bodies().next() == Some(&Body::Directory)
    }

    /// The whole path of the entry at `relative`.
    pub fn path_of(&self, relative: &str) -> String {
        format!("{}/{relative}", self.path).trim_end_matches('/').to_owned()
    }
}
