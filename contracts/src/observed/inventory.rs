//! What a guest says of the things that a node's `runtime` inventory names.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use crate::Digest;
use crate::net::Protocol;

/// Each map has the things that the guest was asked about, with `None` for one that is not there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct InventoryFacts {
    /// Such as `apt`, if it has one that is known.
    pub package_manager: Option<String>,
    /// What stands at each path.
    pub paths: BTreeMap<String, Option<PathFacts>>,
    /// Its users.
    pub users: BTreeMap<String, Option<UserFacts>>,
    /// Its groups.
    pub groups: BTreeMap<String, Option<GroupFacts>>,
    /// Its systemd units, or why systemd did not say.
    pub units: BTreeMap<String, Result<UnitFacts, String>>,
    /// Where it listens, loopback addresses included.
    pub sockets: BTreeSet<(Protocol, SocketAddr)>,
    /// Those of the paths that it was asked about at which a unix socket listens.
    pub unix_sockets: BTreeSet<String>,
    /// The status with which each port answered a `GET` of each path, or why it gave none.
    pub statuses: BTreeMap<(u16, String), Result<u16, String>>,
}

/// What stands at a path, without following a link there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathFacts {
    /// In RAES's words: `file`, `directory`, `symlink`, `device`, `socket` or `fifo`.
    pub kind: String,
    /// Its owner's id, and the name that goes with that.
    pub owner: (u32, String),
    /// The same for its group.
    pub group: (u32, String),
    /// Its permission bits.
    pub mode: u32,
    /// Its length.
    pub size: u64,
    /// Its content, if that was asked for and could be read.
    pub digest: Option<Digest>,
}

/// One row of `/etc/passwd`, with what `/etc/group` and `/etc/shadow` add.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserFacts {
    /// Its user id.
    pub uid: u32,
    /// The id and the name of its primary group.
    pub group: (u32, String),
    /// Its other groups.
    pub groups: BTreeSet<String>,
    /// Its comment.
    pub gecos: String,
    /// Its home.
    pub home: String,
    /// Its shell.
    pub shell: String,
    /// Whether no password works.
    pub is_locked: bool,
    /// Whether it has expired.
    pub is_disabled: bool,
}

/// One row of `/etc/group`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupFacts {
    /// Its id.
    pub gid: u32,
    /// The users that it lists, and those whose primary group it is.
    pub members: BTreeSet<String>,
}

/// One unit, in systemd's words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnitFacts {
    /// Such as `loaded` or `not-found`.
    pub load: String,
    /// Such as `enabled`.
    pub enabled: String,
    /// Such as `active`.
    pub active: String,
    /// Whether systemd has yet to finish starting or stopping it.
    pub is_busy: bool,
}
