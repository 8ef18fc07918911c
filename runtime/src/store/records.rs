//! What a store keeps of a range and of its operations.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_admission::{AdmittedSnapshot, CheckResults, Stopped, Stored, Verdict};
use plumbline_contracts::net::HostPort;
use plumbline_contracts::operation::{Kind, State, Status};
use plumbline_contracts::participants::Participants;
use plumbline_contracts::{Address, Digest, Envelope, InstanceName, RangeName, RuntimeDomain};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::checkpoint::Parent;
use crate::{Checkpoint, CheckpointAction, Ending};

/// What a range runs on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Setup {
    /// Whatever the embedding program needs to make the same backend again.
    pub settings: Value,
    /// The envelope that the range was admitted under.
    pub envelope: Envelope,
    /// The scenario's file that it was last built from, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The sections of that scenario that are not executed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_executed: Vec<String>,
    /// Who takes part in its exercise.
    #[serde(default, skip_serializing_if = "Participants::is_empty")]
    pub participants: Participants,
    /// Whether its exercise came with a scenario, so that a scenario without one removes it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_scenario_exercise: bool,
    /// The domains of the plans that came with one that it has, and that it still lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaited_plans: Vec<RuntimeDomain>,
    /// Its variables, encrypted under the vault's key, in hexadecimal.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) sealed_variables: String,
    /// What it is a fork of, if it is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork_of: Option<Parent>,
    /// Whether it is a fork that has not been committed. Nothing of it can be used, and all of it can go.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unfinished_fork: bool,
    /// Whether a machine of it was last reset to, or forked from, a range that was saved as it was.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restored_as_is: bool,
    /// What of it is switched off.
    #[serde(default, skip_serializing_if = "Stopped::is_empty")]
    pub stopped: Stopped,
}

/// What is known of a range without loading its state.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Record {
    /// Its name.
    pub name: RangeName,
    /// What it runs on.
    pub setup: Setup,
    /// How many commits the name has had.
    pub revision: u64,
    /// Whether a user has had access to its machines, so that checks made inside them could be faked.
    pub entered: bool,
    /// What an operation touched or a check faulted, and nothing has verified since.
    pub suspects: BTreeSet<Address>,
    /// The last observation of accepted state.
    pub verification: Option<Verification>,
    /// How the last provisioning operation ended, until `Store::settled`. Its `Store::begin` sets
    /// this to abandoned, and its `Store::commit` to committed.
    pub unsettled: Option<Ending>,
    /// Whether it is on another host, which has not been heard from.
    pub unreachable: bool,
    /// What it can be reset to, by name.
    pub checkpoints: Vec<Checkpoint>,
}

impl Record {
    /// The record of a range that nothing has happened to.
    pub fn new(name: RangeName, setup: Setup) -> Self {
        Self {
            name,
            setup,
            revision: 0,
            entered: false,
            suspects: BTreeSet::new(),
            verification: None,
            unsettled: None,
            unreachable: false,
            checkpoints: Vec::new(),
        }
    }
}

/// A report, in short.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verification {
    /// When it was made, in RFC 3339 form.
    pub at: String,
    /// How many checks were verified.
    pub verified: usize,
    /// How many diverged.
    pub diverged: usize,
    /// How many were unverified.
    pub unverified: usize,
    /// The resources with a check that breaks a rule.
    pub failed: BTreeSet<Address>,
    /// How each machine's workload fared, in a few words.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub workloads: BTreeMap<InstanceName, String>,
    /// The ports that the host was seen to publish.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<HostPort>,
}

impl Verification {
    pub(crate) fn of(report: &CheckResults) -> Self {
        Self {
            at: crate::now(),
            verified: report.count(Verdict::Verified),
            diverged: report.count(Verdict::Diverged),
            unverified: report.count(Verdict::Unverified),
            failed: report.failures().map(|check| check.address.clone()).collect(),
            workloads: report.workloads(),
            ports: report.ports().to_vec(),
        }
    }
}

/// A range's accepted state, as it was read. Admission checks it again.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Contents {
    /// The snapshot, and what travels beside it.
    pub stored: Stored,
    /// The range's secrets, encrypted under a key that the store never sees.
    pub sealed_secrets: Vec<u8>,
}

/// What an operation sets out to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Intent {
    /// The digest of its inputs. That of its redacted plan is its status's request commitment.
    pub inputs: Digest,
    /// The revision that it starts from.
    pub revision: u64,
    /// What it may change.
    pub touched: BTreeSet<Address>,
    /// Its idempotency key. `Store::begin` fails if another operation has claimed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<crate::IdempotencyKey>,
    /// What it does, if it is a checkpoint or a reset.
    #[serde(rename = "episode", default, skip_serializing_if = "Option::is_none")]
    pub checkpoint_action: Option<CheckpointAction>,
    /// What it does, if it applies a provisioning plan or belongs to a run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purpose: Option<Purpose>,
}

/// Why a provisioning plan is applied, or the results of a run are changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Purpose {
    /// To build a range that has nothing yet.
    Build,
    /// To bring a range to its plan, which may have changed.
    Apply,
    /// Only to repair drift.
    Repair,
    /// To repair the network of a range that is about to be saved as it is.
    #[strum(to_string = "repair the network")]
    RepairNetwork,
    /// To restart this machine.
    #[strum(to_string = "restart {0}")]
    Restart(InstanceName),
    /// To replace this machine.
    #[strum(to_string = "replace {0}")]
    Replace(InstanceName),
    /// To stop the range.
    Stop,
    /// To stop this machine.
    #[strum(to_string = "stop {0}")]
    StopMachine(InstanceName),
    /// To start the range.
    Start,
    /// To start this machine.
    #[strum(to_string = "start {0}")]
    StartMachine(InstanceName),
    /// To make an image of this machine.
    #[strum(to_string = "save {0} as an image")]
    SaveImage(InstanceName),
    /// To remove everything.
    Destroy,
    /// To start this run, which takes the last one's results out of the snapshot.
    #[strum(to_string = "start run {0}")]
    StartRun(u32),
    /// To put this run's results into the snapshot.
    #[strum(to_string = "record run {0}")]
    RecordRun(u32),
}

impl Purpose {
    /// Whether it is about machines as they are planned already.
    fn has_no_plan(&self) -> bool {
        use Purpose::*;
        match self {
            RepairNetwork | Restart(_) | Replace(_) | SaveImage(_) => true,
            Stop | StopMachine(_) | Start | StartMachine(_) => true,
            Build | Apply | Repair | Destroy | StartRun(_) | RecordRun(_) => false,
        }
    }
}

/// One entry of the journal.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Journalled {
    /// Where it stands.
    pub status: Status,
    /// What it set out to do.
    pub intent: Intent,
    /// The snapshot that a failed backend had reached.
    pub partial: Option<Value>,
}

impl Journalled {
    /// An entry with no partial snapshot.
    pub fn new(status: Status, intent: Intent) -> Self {
        Self { status, intent, partial: None }
    }

    /// Whether it committed a provisioning plan. A fork commits its parent's.
    pub fn committed_a_plan(&self) -> bool {
        let has_no_plan = self.intent.purpose.as_ref().is_some_and(Purpose::has_no_plan);
        self.status.context.operation_kind == Kind::Provisioning
            && !has_no_plan
            && matches!(self.intent.checkpoint_action, None | Some(CheckpointAction::Fork { .. }))
            && self.status.state == State::Succeeded
    }

    /// The digest of its plan, which for a fork is its parent's.
    pub(crate) fn plan(&self) -> Option<&Digest> {
        match &self.intent.checkpoint_action {
            Some(CheckpointAction::Fork { plan, .. }) => plan.as_ref(),
            _ => Some(&self.status.context.request_commitment),
        }
    }

    /// What it is, in a few words, such as `repair` or `restart web`.
    pub fn kind(&self) -> String {
        match (&self.intent.checkpoint_action, &self.intent.purpose) {
            (Some(action), _) => action.to_string(),
            (None, Some(purpose)) => purpose.to_string(),
            (None, None) => self.status.context.operation_kind.to_string(),
        }
    }
}

/// New accepted state, with all that changes in the same transaction.
#[derive(Debug)]
#[non_exhaustive]
pub struct Commit<'a> {
    /// The state.
    pub admitted: &'a AdmittedSnapshot,
    /// The revision that it follows. A store refuses the commit if the range has moved on.
    pub follows: u64,
    /// What the range runs on from now on.
    pub setup: &'a Setup,
    /// Its secrets.
    pub sealed_secrets: &'a [u8],
    /// Its operation, ended.
    pub status: &'a Status,
    /// What was observed, if the operation observed anything.
    pub verification: Option<&'a Verification>,
    /// The range's checkpoints from now on.
    pub checkpoints: &'a [Checkpoint],
    /// The mark that a reset brings back. It stays set if `Store::enter` was called since `Store::begin`.
    pub entered: Option<bool>,
}
