//! A plan that has been admitted, and what a backend may read of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plumbline_contracts::{Address, Envelope, GuestPath, Inputs, InstanceName, Plan, Secrets};
use plumbline_projection::{Blueprint, Impact};

use crate::{Baseline, Check, Drift, Stopped, Subject, Target};

/// A plan that broke no rule. It is all that a backend is given.
///
/// It cannot be built, decoded or changed outside this crate:
///
/// ```compile_fail,E0451
/// # use plumbline_admission::AdmittedPlan;
/// fn forge(admitted: AdmittedPlan, plan: plumbline_contracts::Plan) -> AdmittedPlan {
///     AdmittedPlan { plan, ..admitted }
/// }
/// ```
///
/// ```compile_fail,E0277
/// let forged: plumbline_admission::AdmittedPlan = serde_json::from_str("{}").unwrap();
/// ```
#[derive(Debug)]
pub struct AdmittedPlan {
    pub(super) plan: Plan,
    pub(super) inputs: Inputs,
    pub(super) secrets: Secrets,
    pub(super) envelope: Arc<Envelope>,
    pub(super) baseline: Baseline,
    pub(super) blueprint: Arc<Blueprint>,
    pub(super) previous: Arc<Blueprint>,
    pub(super) impacts: BTreeMap<InstanceName, Impact>,
    pub(super) renewals: BTreeMap<InstanceName, Impact>,
    /// The one machine that the operation is about, if it leaves the others alone.
    pub(super) only: Option<InstanceName>,
    pub(super) as_is: Option<AsIs>,
    pub(super) stopped: Stopped,
    pub(super) switch: Option<PowerChange>,
    pub(super) repairs: Repairs,
}

#[derive(Debug, Default)]
pub(super) struct Repairs {
    pub(super) checks: Vec<Check>,
    pub(super) spared: BTreeMap<InstanceName, BTreeSet<Address>>,
    /// The instances whose host name, addresses, routes and resolver stay as they are found.
    pub(super) spared_settings: BTreeSet<InstanceName>,
    /// The probes with an end at a machine whose drift is left alone, by id.
    pub(super) spared_connections: BTreeSet<String>,
    pub(super) edits: Vec<Edit>,
    /// For each instance, the planned files that a volume may bring with it, and the resources that ask for them.
    pub(super) inherited: BTreeMap<InstanceName, BTreeMap<GuestPath, Address>>,
}

/// Something in a guest that a plan would overwrite or delete, and that may be a participant's work.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edit {
    /// The machine.
    pub instance: InstanceName,
    /// What it is, such as `file /etc/motd`.
    pub subject: Subject,
    /// Whether it was seen. A machine that is off cannot show whether there is one.
    pub seen: bool,
}

impl AdmittedPlan {
    pub(super) fn new(
        target: &Target,
        baseline: &Baseline,
        plan: Plan,
        inputs: Inputs,
        secrets: Secrets,
        blueprint: Arc<Blueprint>,
    ) -> Self {
        let previous = baseline.blueprint().cloned().unwrap_or_default();
        let mut admitted = Self {
            plan,
            inputs,
            secrets,
            envelope: Arc::new(target.envelope().clone()),
            baseline: baseline.clone(),
            impacts: blueprint.impacts(&previous),
            blueprint,
            previous,
            renewals: BTreeMap::new(),
            only: None,
            as_is: None,
            stopped: Stopped::default(),
            switch: None,
            repairs: Repairs::default(),
        };
        admitted.leave_stopped(baseline.stopped());
        admitted
    }

    /// The plan, redacted.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// What the range's resources only name.
    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    /// Their secrets.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// The envelope that it was admitted under.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// The state that it starts from.
    pub fn baseline(&self) -> &Baseline {
        &self.baseline
    }

    /// The whole range, as it should run afterwards.
    pub fn blueprint(&self) -> &Arc<Blueprint> {
        &self.blueprint
    }

    /// The whole range, as it should be running now.
    pub fn previous(&self) -> &Arc<Blueprint> {
        &self.previous
    }

    /// What it costs each instance that it touches, repairs aside.
    pub fn impacts(&self) -> &BTreeMap<InstanceName, Impact> {
        &self.impacts
    }

    /// Whether `instance` gets a new disk, even if it boots the same image.
    pub fn replaces(&self, instance: &InstanceName) -> bool {
        self.impacts.get(instance) == Some(&Impact::Replace)
    }

    /// Whether the operator asked to restart or replace `instance`, although nothing about it changes.
    pub fn renewal(&self, instance: &InstanceName) -> Option<Impact> {
        self.renewals.get(instance).copied()
    }
}

#[derive(Debug)]
pub(super) struct AsIs {
    pub(super) drift: Drift,
    /// Whether the range is being saved, and so goes on changing.
    pub(super) is_live: bool,
}

/// What an operation does that only switches machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PowerChange {
    Off,
    On,
}
