//! What of a range is switched off on purpose. That is a state, and no drift.

use std::collections::BTreeSet;

use plumbline_contracts::InstanceName;
use plumbline_projection::Blueprint;
use serde::{Deserialize, Serialize};

/// What of a range is switched off on purpose.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stopped {
    machines: BTreeSet<InstanceName>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    whole_range: bool,
}

impl Stopped {
    /// These machines, in a range whose network is up.
    pub fn only(machines: impl IntoIterator<Item = InstanceName>) -> Self {
        Self { machines: machines.into_iter().collect(), whole_range: false }
    }

    pub(crate) fn whole(blueprint: &Blueprint) -> Self {
        Self { machines: blueprint.instances.keys().cloned().collect(), whole_range: true }
    }

    /// The machines.
    pub fn machines(&self) -> &BTreeSet<InstanceName> {
        &self.machines
    }

    /// Whether `instance` is one of them.
    pub fn has(&self, instance: &InstanceName) -> bool {
        self.machines.contains(instance)
    }

    /// Whether every machine is off, and the network too.
    pub fn is_whole_range(&self) -> bool {
        self.whole_range
    }

    /// Whether nothing is off.
    pub fn is_empty(&self) -> bool {
        self.machines.is_empty() && !self.whole_range
    }

    /// The same with `instance` on, and so the network too.
    #[must_use]
    pub fn without(&self, instance: &InstanceName) -> Self {
        Self::only(self.machines.iter().filter(|it| *it != instance).cloned())
    }

    /// The same with `instance` off.
    #[must_use]
    pub fn with(mut self, instance: &InstanceName) -> Self {
        self.machines.insert(instance.clone());
        self
    }

    /// As much of it as `blueprint` has.
    pub(crate) fn within(&self, blueprint: &Blueprint) -> Self {
        let kept = self.machines.iter().filter(|it| blueprint.instances.contains_key(*it));
        Self {
            machines: kept.cloned().collect(),
            whole_range: self.whole_range && !blueprint.is_empty(),
        }
    }
}
