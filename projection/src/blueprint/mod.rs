//! The typed, backend-neutral reading of a plan. Every backend and the judge read this one.

mod bind;
mod body;
mod instance;
mod inventory;
mod network;
mod placement;
mod publication;
mod workload;

use std::collections::{BTreeMap, BTreeSet};

pub use bind::{BindCopy, BindEntry};
pub use body::Body;
pub use instance::{
    Boot, DOMAIN, Environment, Impact, Instance, Lookup, Nic, Node, Os, Route, Service,
};
pub use inventory::{
    Bound, Entry, HttpRoute, Item, Listener, LocalGroup, LocalUser, Owner, PathEntry, Unit,
};
pub use network::{Expectation, MAX_MTU, MTU, Network, Probe, Rule, Subnet};
pub use placement::{Account, File, Mount, Package, Placement, Volume};
use plumbline_contracts::{Address, InstanceName, SecretId};
pub use publication::Publication;
use serde::{Deserialize, Serialize};
pub use workload::{Goal, MAX_STOP_GRACE_SECONDS};

/// What should run. The default is the empty range.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Blueprint {
    /// Its switches.
    pub networks: BTreeMap<Address, Network>,
    /// Its machines.
    pub instances: BTreeMap<InstanceName, Instance>,
    /// Its volumes.
    pub volumes: BTreeMap<Address, Volume>,
    /// Where it differs from what the scenario says, or might surprise its author.
    pub notes: Vec<Note>,
}

impl Blueprint {
    /// The machines of the node at `address`.
    pub fn instances_of(&self, address: &Address) -> Vec<InstanceName> {
        let own = self.instances.values().filter(|it| it.node.address == *address);
        own.map(|instance| instance.name.clone()).collect()
    }

    /// Whether nothing should run.
    pub fn is_empty(&self) -> bool {
        self.networks.is_empty() && self.instances.is_empty() && self.volumes.is_empty()
    }

    /// One of its volumes that outlive the range, if it has any.
    pub fn retained_volume(&self) -> Option<&Volume> {
        self.volumes.values().find(|volume| volume.retain)
    }

    /// The secrets that it places.
    pub fn secrets(&self) -> BTreeSet<&SecretId> {
        let nodes = || self.instances.values().map(|instance| &instance.node);
        let placed = nodes().flat_map(|node| &node.placements).flat_map(Placement::secrets);
        let environments =
            nodes().filter_map(|node| node.environment.as_deref()).flat_map(Environment::secrets);
        placed.chain(environments).collect()
    }

    /// What getting here from `previous` does to each instance that it touches.
    pub fn impacts(&self, previous: &Self) -> BTreeMap<InstanceName, Impact> {
        let gone = previous.instances.keys().filter(|name| !self.instances.contains_key(*name));
        let present = self.instances.iter().filter_map(|(name, instance)| {
            let before = previous.instances.get(name);
            let mut impact = before.map_or(Some(Impact::Create), |before| instance.impact(before));
            if self.must_complete_again(instance, previous) {
                impact = impact.max(Some(Impact::RestartWorkload));
            }
            Some((name.clone(), impact?))
        });
        gone.map(|name| (name.clone(), Impact::Delete)).chain(present).collect()
    }
}

/// Why a note is worth reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum NoteKind {
    /// It is a part of an inventory that is built, and checked.
    Realized,
    /// It is a part of an inventory that the machine's own software must supply, and is checked.
    Verified,
    /// Something stands in for what was written, or left out.
    Substituted,
    /// It is recorded, and not realized.
    OnlyDescribed,
    /// It is realized as written, which may not be what was meant.
    Warning,
    /// It is where a way out leads.
    Egress,
    /// It is what `x-plumbline` asks for.
    Extension,
}

/// One remark on a resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Note {
    /// Why it is worth reading.
    pub kind: NoteKind,
    /// The resource.
    pub address: Address,
    /// The remark. It leaves out the resource's name, so that equal remarks can be shown once.
    pub text: String,
}
