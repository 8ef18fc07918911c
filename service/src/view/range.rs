//! What the store says of a range. Nothing here observes, or waits for a lock.

use std::collections::BTreeSet;

use plumbline_contracts::net::HostPort;
use plumbline_contracts::operation::{Receipt, State, Status};
use plumbline_contracts::{Address, Digest, EnvelopeIdentity, InstanceName, RangeName};
use plumbline_projection::{Boot, Instance};
use plumbline_runtime::{Error, Journalled, Parent, Record, Runtime, Verification};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::NoteView;

/// How a range stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Standing {
    /// An operation runs.
    Busy,
    /// An operation lost its process.
    Interrupted,
    /// The last observation faulted something.
    Drifted,
    /// Something was touched, and has not been observed since.
    Suspect,
    /// It has never been observed.
    Unverified,
    /// It was as planned when it was last observed.
    Verified,
    /// It is switched off as a whole, and was seen to be.
    Stopped,
    /// Its host, in a fleet, has not been heard from. Nothing is known of how it is now.
    Unreachable,
}

/// A range, in short.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RangeView {
    /// Its name.
    pub range: RangeName,
    /// How it stands.
    pub state: Standing,
    /// The backend that it was built with.
    pub backend: String,
    /// That backend's mode.
    pub mode: String,
    /// Whether no machine runs.
    pub simulation: bool,
    /// The envelope that it was admitted under.
    pub envelope: EnvelopeIdentity,
    /// How many commits it has had.
    pub revision: u64,
    /// Whether somebody has been let in.
    pub entered: bool,
    /// The machines that have been stopped.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub stopped: BTreeSet<InstanceName>,
    /// What it is a fork of, if it is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork_of: Option<Parent>,
    /// The sections of its scenario that are not executed.
    pub not_executed: Vec<String>,
    /// What an operation touched or a check faulted, and nothing has verified since.
    pub suspects: BTreeSet<Address>,
    /// The last observation: `at`, the totals `verified`, `diverged` and `unverified`, what `failed`, and how
    /// any `workloads` fared.
    #[schemars(with = "Option<serde_json::Map<String, Value>>")]
    pub verification: Option<Verification>,
    /// Its newest operation.
    pub last_operation: Option<Status>,
}

/// A range with its machines, as accepted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StatusView {
    /// The range.
    #[serde(flatten)]
    pub range: RangeView,
    /// Its machines.
    pub instances: Vec<InstanceView>,
    /// The ports that the host published when it was last observed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<HostPort>,
    /// What is not as the scenario wrote it.
    pub notes: Vec<NoteView>,
}

/// A machine, as accepted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InstanceView {
    /// Its name.
    pub name: InstanceName,
    /// What it calls itself.
    pub hostname: String,
    /// The node that it is an instance of.
    pub node: Address,
    /// The name of its image, unless it is an appliance.
    pub image_name: Option<String>,
    /// The digest of that image.
    pub image: Option<Digest>,
    /// Its RAM.
    pub memory_mib: u64,
    /// Its processors.
    pub cpus: u32,
    /// Its network interfaces.
    pub nics: Vec<NicView>,
}

/// A network interface, as accepted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NicView {
    /// The switch that it is on.
    pub network: Address,
    /// Its MAC.
    pub mac: String,
    /// Its address and prefix length, unless the switch is plain layer 2.
    pub address: Option<String>,
}

/// One entry of a range's journal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OperationView {
    /// What it is, in a few words, such as `repair` or `restart web`.
    pub kind: String,
    /// The snapshot that a failed backend had reached.
    pub partial_snapshot: Option<Value>,
    /// That it was taken on.
    pub receipt: Receipt,
    /// Where it stands.
    pub status: Status,
}

impl RangeView {
    /// The view of `record`, which is one of `runtime`'s.
    pub(crate) async fn of(runtime: &Runtime, mut record: Record) -> Result<Self, Error> {
        let store = runtime.store();
        let last =
            async |name| Ok::<_, Error>(store.journal(name, 1).await?.pop().map(|it| it.status));
        let is_running =
            |last: &Option<Status>| last.as_ref().is_some_and(|it| it.state == State::Running);
        let name = record.name.clone();
        let mut last_operation = last(&name).await?;
        let mut is_busy = false;
        // An operation may have ended between the reads. Under the lock none can.
        if !record.unreachable && (is_running(&last_operation) || !record.suspects.is_empty()) {
            let was_running = is_running(&last_operation);
            let lock = if was_running { store.try_lock(&name).await? } else { None };
            record = store.record(&name).await?.unwrap_or(record);
            let earlier = std::mem::replace(&mut last_operation, last(&name).await?);
            is_busy = lock.is_none() && (was_running || last_operation != earlier);
        }
        let Record { setup, revision, entered, suspects, verification, unreachable, .. } = record;
        let state = match &verification {
            _ if unreachable => Standing::Unreachable,
            _ if is_busy => Standing::Busy,
            _ if is_running(&last_operation) || setup.is_unfinished_fork => Standing::Interrupted,
            Some(verification) if !verification.failed.is_empty() => Standing::Drifted,
            _ if !suspects.is_empty() => Standing::Suspect,
            None => Standing::Unverified,
            Some(_) if setup.stopped.is_whole_range() => Standing::Stopped,
            Some(_) => Standing::Verified,
        };
        let envelope = &setup.envelope;
        Ok(Self {
            range: name,
            state,
            backend: setup.settings["backend"].as_str().unwrap_or(envelope.backend()).to_owned(),
            mode: envelope.configuration().mode.clone(),
            simulation: envelope.is_simulation(),
            envelope: envelope.identity(),
            revision,
            entered,
            stopped: setup.stopped.machines().clone(),
            fork_of: setup.fork_of.clone(),
            not_executed: setup.not_executed.clone(),
            suspects,
            verification,
            last_operation,
        })
    }
}

impl StatusView {
    /// The view of `runtime`'s range `name`.
    pub(crate) async fn of(runtime: &Runtime, name: &RangeName) -> Result<Self, Error> {
        let record = runtime.record(name).await?;
        let accepted = runtime.accepted(name).await?;
        let blueprint = accepted.blueprint()?;
        Ok(Self {
            ports: record.verification.iter().flat_map(|it| it.ports.clone()).collect(),
            range: RangeView::of(runtime, record).await?,
            instances: blueprint.instances.values().map(InstanceView::of).collect(),
            notes: blueprint.notes.iter().map(NoteView::from).collect(),
        })
    }
}

impl InstanceView {
    pub(super) fn of(instance: &Instance) -> Self {
        let node = &instance.node;
        let nics = instance.nics.iter().map(|nic| NicView {
            network: nic.network.clone(),
            mac: nic.mac.to_string(),
            address: nic.address.map(|address| address.to_string()),
        });
        Self {
            name: instance.name.clone(),
            hostname: instance.hostname.clone(),
            node: node.address.clone(),
            image_name: match &node.boot {
                Boot::Appliance => None,
                Boot::Image { name, .. } => Some(name.clone()),
            },
            image: node.boot.digest().cloned(),
            memory_mib: node.memory_mib,
            cpus: node.cpus,
            nics: nics.collect(),
        }
    }
}

impl From<Journalled> for OperationView {
    fn from(entry: Journalled) -> Self {
        Self {
            kind: entry.kind(),
            partial_snapshot: entry.partial,
            receipt: entry.status.receipt(),
            status: entry.status,
        }
    }
}
