//! What a guest says of its node's scripts, and of the files that it has given to a participant.

use std::collections::BTreeMap;

use super::{FileKind, Health};
use crate::{Digest, GuestPath};

/// The default is what a backend that runs no scripts reports.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HookFacts {
    /// The [id](crate::extension::SetupStep::id) of each step that has run on its disk, by its own record.
    pub setup: Option<BTreeMap<String, Digest>>,
    /// What its `health` command says now.
    pub health: Health,
    /// What was placed at each path that is placed once, by its own record.
    pub placed_once: BTreeMap<GuestPath, FileKind>,
}
