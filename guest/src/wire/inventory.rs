//! The entries of a node's inventory: how they are planned, asked about and seen. What is `None` is not stated.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::Transport;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Entry {
    Path(PathEntry),
    User(LocalUser),
    Group(LocalGroup),
    Unit(Unit),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) name: Option<String>,
    pub(crate) id: Option<u32>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PathEntry {
    pub(crate) path: String,
    /// Whether it is a folder, which is made if it is missing.
    pub(crate) is_made: bool,
    pub(crate) owner: Owner,
    pub(crate) group: Owner,
    pub(crate) mode: Option<u32>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct LocalUser {
    pub(crate) name: String,
    pub(crate) uid: Option<u32>,
    pub(crate) group: Owner,
    pub(crate) groups: BTreeSet<String>,
    pub(crate) gecos: Option<String>,
    pub(crate) home: Option<String>,
    /// Any of these will do.
    pub(crate) shells: Vec<String>,
    pub(crate) is_locked: bool,
    pub(crate) is_disabled: bool,
    pub(crate) is_of_a_package: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct LocalGroup {
    pub(crate) name: String,
    pub(crate) gid: Option<u32>,
    pub(crate) members: BTreeSet<String>,
    pub(crate) is_of_a_package: bool,
}

/// Its states are in systemd's words.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unit {
    pub(crate) name: String,
    pub(crate) enabled: Option<String>,
    pub(crate) active: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct InventorySurvey {
    pub(crate) paths: BTreeSet<String>,
    /// Those of the paths whose content counts.
    pub(crate) digests: BTreeSet<String>,
    pub(crate) users: BTreeSet<String>,
    pub(crate) groups: BTreeSet<String>,
    pub(crate) units: BTreeSet<String>,
    pub(crate) ports: BTreeSet<(Transport, u16)>,
    pub(crate) unix_sockets: BTreeSet<String>,
    /// The port and the path of each `GET` to send to the guest itself.
    pub(crate) routes: BTreeSet<(u16, String)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SeenInventory {
    pub(crate) package_manager: Option<String>,
    pub(crate) paths: BTreeMap<String, Option<SeenEntry>>,
    pub(crate) users: BTreeMap<String, Option<SeenUser>>,
    /// The id and the members of each.
    pub(crate) groups: BTreeMap<String, Option<(u32, BTreeSet<String>)>>,
    pub(crate) units: BTreeMap<String, Result<SeenUnit, String>>,
    pub(crate) sockets: BTreeSet<(Transport, SocketAddr)>,
    pub(crate) unix_sockets: BTreeSet<String>,
    pub(crate) statuses: Vec<((u16, String), Result<u16, String>)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SeenEntry {
    pub(crate) kind: String,
    pub(crate) owner: (u32, String),
    pub(crate) group: (u32, String),
    pub(crate) mode: u32,
    pub(crate) size: u64,
    pub(crate) digest: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SeenUser {
    pub(crate) uid: u32,
    pub(crate) group: (u32, String),
    pub(crate) groups: BTreeSet<String>,
    pub(crate) gecos: String,
    pub(crate) home: String,
    pub(crate) shell: String,
    pub(crate) is_locked: bool,
    pub(crate) is_disabled: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SeenUnit {
    /// Its own name, where it was asked for by an alias.
    pub(crate) id: String,
    pub(crate) load: String,
    pub(crate) enabled: String,
    pub(crate) active: String,
    pub(crate) is_busy: bool,
}
