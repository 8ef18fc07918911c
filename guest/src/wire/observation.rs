//! What a guest is asked to look at, and what it saw. A survey names things and holds no planned
//! value, so a report has none to repeat.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Prefix, Script, SeenWorkload, Transport, Volume};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Survey {
    pub(crate) challenge: String,
    pub(crate) names: BTreeSet<String>,
    pub(crate) paths: BTreeSet<String>,
    pub(crate) accounts: BTreeSet<String>,
    pub(crate) packages: BTreeSet<String>,
    pub(crate) mount_points: BTreeSet<String>,
    /// What an earlier plan placed. These are left out of the report if they are the guest's own
    /// again, just as they were before that plan.
    pub(crate) former_paths: BTreeSet<String>,
    pub(crate) former_accounts: BTreeSet<String>,
    /// Names that the agent puts into /etc/hosts.
    #[serde(default)]
    pub(crate) local_names: BTreeSet<String>,
    /// The networks whose routes are wanted.
    #[serde(default)]
    pub(crate) destinations: Vec<Prefix>,
    /// Asks for the workload, which runs its health check, and for a tmpfs at each of these folders.
    #[serde(default)]
    pub(crate) workload: Option<BTreeSet<String>>,
    #[serde(default)]
    pub(crate) inventory: Option<super::InventorySurvey>,
    #[serde(default)]
    pub(crate) health: Option<Script>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Observation {
    pub(crate) challenge: String,
    pub(crate) hostname: String,
    pub(crate) kernel: String,
    pub(crate) architecture: String,
    /// `ID` and `VERSION_ID` from os-release.
    pub(crate) release: Option<(String, String)>,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) cpus: Option<u32>,
    pub(crate) interfaces: Vec<([u8; 6], Vec<Prefix>)>,
    pub(crate) default_routes: BTreeSet<IpAddr>,
    pub(crate) lookups: BTreeMap<String, BTreeSet<IpAddr>>,
    pub(crate) listeners: BTreeSet<(Transport, u16)>,
    pub(crate) paths: BTreeMap<String, Option<SeenPath>>,
    pub(crate) accounts: BTreeMap<String, Option<Login>>,
    pub(crate) packages: BTreeMap<String, Option<String>>,
    pub(crate) volumes: Vec<Volume>,
    // The agent of an earlier release reports nothing below this line.
    #[serde(default)]
    pub(crate) local_lookups: BTreeMap<String, BTreeSet<IpAddr>>,
    /// The servers and the search domains in /etc/resolv.conf.
    #[serde(default)]
    pub(crate) resolver: Option<(Vec<IpAddr>, Vec<String>)>,
    #[serde(default)]
    pub(crate) routes: Option<Vec<SeenRoute>>,
    #[serde(default)]
    pub(crate) mtus: Vec<([u8; 6], u32)>,
    /// Whether the loopback link is up, with its IPv4 address.
    #[serde(default)]
    pub(crate) has_loopback: Option<bool>,
    /// Whether it forwards IPv4, and IPv6.
    #[serde(default)]
    pub(crate) forwards: Option<[bool; 2]>,
    /// Each account's identity as it was set up, and as it is.
    #[serde(default)]
    pub(crate) identities: BTreeMap<String, [Identity; 2]>,
    #[serde(default)]
    pub(crate) workload: Option<SeenWorkload>,
    #[serde(default)]
    pub(crate) binds: BTreeMap<String, super::SeenBind>,
    #[serde(default)]
    pub(crate) inventory: Option<super::SeenInventory>,
    #[serde(default)]
    pub(crate) hooks: Option<SeenHooks>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SeenHooks {
    /// The id of each `setup` step that has run.
    pub(crate) setup: BTreeMap<String, String>,
    /// If the `health` command was run: that it passed, or how it failed.
    pub(crate) health: Option<Result<(), String>>,
    /// The digest of each file that was placed once; `None` for a folder.
    pub(crate) given: BTreeMap<String, Option<String>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SeenRoute {
    pub(crate) to: Prefix,
    pub(crate) via: IpAddr,
    /// The only source address that it holds for.
    pub(crate) from: Option<IpAddr>,
}

/// What an account is beyond what a plan says of it. The ledger stores it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// The id of each of its groups.
    pub(crate) groups: BTreeMap<String, u32>,
    /// The other users that have its id.
    pub(crate) shared_with: BTreeSet<String>,
    pub(crate) home: String,
    /// `None` if no folder is there.
    pub(crate) home_owner: Option<u32>,
    /// Only for making the home again: a change is no drift.
    #[serde(default)]
    pub(crate) home_mode: Option<u32>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct SeenPath {
    pub(crate) kind: PathKind,
    pub(crate) mode: u32,
    pub(crate) owner: String,
    /// Whether it is a folder that the guest had before anything was placed there.
    #[serde(default)]
    pub(crate) was_there: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) enum PathKind {
    File(String),
    Folder,
    Other,
}

/// An account as the guest's databases have it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Login {
    pub(crate) uid: u32,
    pub(crate) primary_group: String,
    pub(crate) groups: BTreeSet<String>,
    pub(crate) shell: String,
    pub(crate) home: String,
    /// The password field, as it stands.
    pub(crate) password: String,
    pub(crate) expired: bool,
    pub(crate) keys: BTreeSet<String>,
}
