//! The simulated host, and its file. Editing that file is drift, exactly as editing a guest would be.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use ipnet::IpNet;
use plumbline_contracts::extension::DomainPattern;
use plumbline_contracts::net::{Direction, Mac, Protocol, RuleAction};
use plumbline_contracts::{Address, Digest, GuestPath, InstanceName, Username};
use plumbline_node::files::optional;
use plumbline_runtime::{BackendError, Ending, fault};
use serde::{Deserialize, Serialize};

use super::names::Resolver;

/// The extensions of a host that is being written, and of the one that the unsettled operation started from.
pub(super) const UNFINISHED: &str = "part";
pub(super) const SET_ASIDE: &str = "before";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SimulatedHost {
    format: Format,
    pub(super) switches: BTreeMap<Address, Switch>,
    pub(super) machines: BTreeMap<InstanceName, Machine>,
    /// Whether each is retained.
    pub(super) volumes: BTreeMap<Address, bool>,
    /// The protocol and the host's port of each published port, and where it leads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) published: Vec<(Protocol, u16, SocketAddr)>,
    /// The host as it was, by the id of each checkpoint.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) checkpoints: BTreeMap<String, SimulatedHost>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
enum Format {
    #[default]
    #[serde(rename = "plumbline-simulation/v1")]
    V1,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Switch {
    pub(super) gateway: Option<IpNet>,
    pub(super) links: BTreeSet<Address>,
    pub(super) egress: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) domains: Option<BTreeSet<DomainPattern>>,
    pub(super) rules: Vec<Filter>,
}

/// Direction, from, to, protocol, ports, action.
pub(super) type Filter =
    (Direction, Option<Address>, Option<Address>, Protocol, BTreeSet<u16>, RuleAction);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Machine {
    pub(super) running: bool,
    /// How many times its present disk has booted.
    pub(super) boots: u32,
    pub(super) hostname: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) names: Option<Resolver>,
    pub(super) image: Option<Digest>,
    pub(super) memory_mib: u64,
    pub(super) cpus: u32,
    pub(super) nics: Vec<(Address, Mac, Option<IpNet>)>,
    pub(super) routes: Vec<IpAddr>,
    pub(super) rules: Vec<Filter>,
    pub(super) listeners: Vec<(Protocol, u16)>,
    pub(super) files: BTreeMap<GuestPath, Inode>,
    /// What was placed at each path that is placed once. A folder has no content.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) given: BTreeMap<GuestPath, Option<Digest>>,
    pub(super) users: BTreeMap<Username, User>,
    /// The disk's serial number, and whether it is read-only.
    pub(super) mounts: BTreeMap<GuestPath, (String, bool)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) workload: Option<super::workload::Process>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) binds: BTreeMap<GuestPath, Bound>,
    /// The machine whose network stack it uses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) network_of: Option<InstanceName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) router: Option<super::names::Router>,
}

/// The copy that stands for a bind mount.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Bound {
    pub(super) version: String,
    /// The content and the mode of each file. A folder has no content.
    pub(super) files: BTreeMap<String, (Option<Digest>, u32)>,
    pub(super) links: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Inode {
    /// A folder has none.
    pub(super) content: Option<Digest>,
    pub(super) mode: u32,
    pub(super) owner: Username,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct User {
    pub(super) groups: Vec<Username>,
    pub(super) shell: String,
    pub(super) home: String,
    pub(super) password_hash: Option<String>,
    pub(super) keys: Vec<Digest>,
    pub(super) disabled: bool,
}

impl SimulatedHost {
    pub(super) fn load(path: &Path) -> Result<Self, BackendError> {
        let failed = |cause: io::Error| {
            let path = path.display();
            let message =
                format!("cannot read the simulated host {path}; remove it to start afresh");
            BackendError::caused(message, cause)
        };
        match optional(fs::read(path)).map_err(failed)? {
            Some(bytes) => serde_json::from_slice(&bytes).map_err(|error| failed(error.into())),
            None => Ok(Self::default()),
        }
    }

    /// False spares every apply of a large range the cost of decoding its host once more.
    pub(super) fn may_hold_checkpoints(path: &Path) -> bool {
        fs::read_to_string(path).is_ok_and(|text| text.contains("\"checkpoints\""))
    }

    /// A host with nothing on it has no file. Like a real one, a host is not made to survive a power cut.
    pub(super) fn save(&self, path: &Path) -> Result<(), BackendError> {
        if self.switches.is_empty() && self.machines.is_empty() && self.volumes.is_empty() {
            return change("write", path, || unless_missing(fs::remove_file(path)));
        }
        self.write(path, path)
    }

    /// As [`Self::set_aside`], for a host that may have no file yet.
    pub(super) fn put_aside(&self, path: &Path) -> Result<(), BackendError> {
        self.write(path, &path.with_extension(SET_ASIDE))
    }

    /// Writes the host of `path` as the file `to`.
    pub(super) fn write(&self, path: &Path, to: &Path) -> Result<(), BackendError> {
        let attempt = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
            let unfinished = path.with_extension(UNFINISHED);
            let mut file = File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&unfinished)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            fault::point("during", "write the simulated host")?;
            fs::rename(unfinished, to)
        };
        change("write", path, attempt)
    }

    /// Keeps the host as it is until [`Self::settle`], as a real backend keeps a disk that it replaces.
    pub(super) fn set_aside(path: &Path) -> Result<(), BackendError> {
        change("set aside", path, || match fs::hard_link(path, path.with_extension(SET_ASIDE)) {
            // An earlier operation was never undone, so that one is still the accepted host.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            linked => unless_missing(linked),
        })
    }

    /// Drops the host that was set aside, or brings it back.
    pub(super) fn settle(path: &Path, ending: Ending) -> Result<(), BackendError> {
        change("settle", path, || {
            unless_missing(fs::remove_file(path.with_extension(UNFINISHED)))?;
            if ending == Ending::Abandoned {
                unless_missing(fs::rename(path.with_extension(SET_ASIDE), path))?;
            }
            // Renaming does nothing while both names are one file's.
            unless_missing(fs::remove_file(path.with_extension(SET_ASIDE)))
        })
    }
}

fn change(
    verb: &str,
    path: &Path,
    effect: impl FnOnce() -> io::Result<()>,
) -> Result<(), BackendError> {
    let action = format!("{verb} the simulated host");
    fault::around(&action, effect)
        .map_err(|cause| BackendError::caused(format!("cannot {action} {}", path.display()), cause))
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    optional(result).map(drop)
}
