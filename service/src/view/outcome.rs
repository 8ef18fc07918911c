//! What an apply or a verify observed.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_admission::{AdmittedSnapshot, Check, CheckResults, Verdict};
use plumbline_contracts::net::HostPort;
use plumbline_contracts::{Address, Concern, Diagnostic, Fix, InstanceName, RangeName, Strength};
use plumbline_runtime::{Binding, CheckpointName, Error, Parent, Range};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A range as it was observed, after an apply or by a verify.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Outcome {
    /// Whether no check breaks a rule.
    pub ok: bool,
    /// The range.
    pub range: RangeName,
    /// How many commits it has had.
    pub revision: u64,
    /// Whether no machine runs.
    pub simulation: bool,
    /// Whether a user has had access to its machines, so that checks made inside them could be faked.
    pub entered: bool,
    /// What an apply changed. A verify has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_addresses: Option<Vec<Address>>,
    /// Every check.
    pub checks: Vec<CheckView>,
    /// The ports that the host was seen to publish.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<HostPort>,
    /// How each machine's workload fares, in a few words.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub workloads: BTreeMap<InstanceName, String>,
    /// The sections of its scenario that are not executed, and that no check covers.
    pub not_executed: Vec<String>,
    /// What the backend remarked on.
    pub remarks: Vec<Diagnostic>,
    /// After an apply, a machine that can be entered.
    pub entrance: Option<InstanceName>,
    /// The checkpoint that was taken, or that the range was reset to.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub checkpoint: Option<CheckpointName>,
    /// What it is a fork of, if it is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork_of: Option<Parent>,
    /// Whether a machine of it was last reset to, or forked from, a range that was saved as it was.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restored_as_is: bool,
    /// The machines that have been stopped. Nothing in them was checked.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub stopped: BTreeSet<InstanceName>,
    /// Whether the whole range has been stopped, with its network.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub range_stopped: bool,
}

/// One planned value beside what was observed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CheckView {
    /// The resource that asks for it.
    pub address: Address,
    /// The machine that it was made on, if it was made on one.
    pub instance: Option<InstanceName>,
    /// The concern whose claim it must meet; none for what is only described.
    pub concern: Option<Concern>,
    /// What was checked, such as `RAM` or `file /etc/motd`.
    pub subject: String,
    /// What was planned.
    pub expected: String,
    /// What the host or the guest said.
    pub observed: String,
    /// `verified`, `diverged` or `unverified`.
    #[schemars(with = "String")]
    pub verdict: Verdict,
    /// Who vouches for the observation.
    pub strength: Strength,
    /// The rule that it breaks, such as `O2`.
    pub rule: Option<String>,
    /// What repairs it, if applying the scenario may not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<Fix>,
}

impl Outcome {
    /// What a verify of `range` reported.
    pub fn verified(range: &Range, report: &CheckResults) -> Result<Self, Error> {
        let record = range.record().ok_or(Error::Superseded)?;
        Ok(Self {
            ok: report.passed(),
            range: record.name.clone(),
            revision: record.revision,
            simulation: record.setup.envelope.is_simulation(),
            entered: record.entered,
            changed_addresses: None,
            checks: report.checks().iter().map(CheckView::from).collect(),
            not_executed: record.setup.not_executed.clone(),
            ports: report.ports().to_vec(),
            workloads: report.workloads(),
            remarks: Vec::new(),
            entrance: None,
            checkpoint: None,
            fork_of: record.setup.fork_of.clone(),
            restored_as_is: record.setup.restored_as_is,
            stopped: record.setup.stopped.machines().clone(),
            range_stopped: record.setup.stopped.is_whole_range(),
        })
    }

    /// Takes in what a `later` plan of another domain committed.
    pub fn add(&mut self, later: Self) {
        self.revision = later.revision;
        self.changed_addresses
            .get_or_insert_default()
            .extend(later.changed_addresses.into_iter().flatten());
        self.remarks.extend(later.remarks);
    }

    /// What an apply to `range` committed.
    pub(crate) fn applied(
        range: &Range,
        binding: &Binding,
        applied: &AdmittedSnapshot,
    ) -> Result<Self, Error> {
        let state = applied.state();
        let mut machines = state.blueprint().into_iter().flat_map(|all| all.instances.keys());
        let first = machines.find(|name| !state.stopped().has(name));
        Ok(Self {
            changed_addresses: Some(applied.changed_addresses().to_vec()),
            remarks: applied.diagnostics().to_vec(),
            entrance: binding.backend().access().and(first).cloned(),
            ..Self::verified(range, applied.report())?
        })
    }
}

impl From<&Check> for CheckView {
    fn from(check: &Check) -> Self {
        Self {
            address: check.address.clone(),
            instance: check.instance.clone(),
            concern: check.concern,
            subject: check.subject.to_string(),
            expected: check.expected.clone(),
            observed: check.observed.clone(),
            verdict: check.verdict,
            strength: check.strength,
            rule: check.rule.map(|rule| rule.id().to_owned()),
            fix: check.fix(),
        }
    }
}
