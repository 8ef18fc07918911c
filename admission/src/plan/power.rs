//! Plans that stop or start machines, and what any plan leaves stopped.

use std::collections::HashSet;
use std::sync::Arc;

use plumbline_contracts::{InstanceName, SecretId, Strength};
use plumbline_projection::{Instance, Placement};

use super::AdmittedPlan;
use super::admitted::PowerChange;
use super::repairs::placed_in;
use crate::{Check, Rule, Stopped, Subject};

impl AdmittedPlan {
    /// What is off afterwards. A backend stops each of these machines that runs, and keeps its disks.
    pub fn stopped(&self) -> &Stopped {
        &self.stopped
    }

    /// Whether it only starts machines. They then stay up, whatever their users have done to their services.
    pub fn is_a_start(&self) -> bool {
        self.switch == Some(PowerChange::On)
    }

    /// Whether it only stops machines.
    pub fn is_a_stop(&self) -> bool {
        self.switch == Some(PowerChange::Off)
    }

    /// Whether it would start `instance` if that were off.
    pub fn brings_up(&self, instance: &Instance) -> bool {
        let name = &instance.name;
        !self.passes_over(name) && !self.spared(name).contains(&instance.node.address)
    }

    /// Has it leave just this off. That must be said before it is told to spare anything else.
    pub fn leave_stopped(&mut self, stopped: &Stopped) {
        self.repairs.spared.retain(|name, _| !self.stopped.has(name));
        self.stopped = stopped.within(&self.blueprint);
        for name in self.stopped.machines().clone() {
            self.spare_whole(&name);
        }
    }

    /// Makes a plan that changes no entry stop `instance`, with those that use its network stack, or else the range.
    pub fn stop(&mut self, instance: Option<&InstanceName>) {
        let blueprint = Arc::clone(&self.blueprint);
        let mut stopped = self.stopped.clone();
        for it in blueprint.instances.values() {
            if instance.is_none_or(|name| it.name == *name || it.networked().name == *name) {
                stopped = stopped.with(&it.name);
            }
        }
        if stopped.machines().len() == blueprint.instances.len() {
            self.leave_stopped(&Stopped::whole(&blueprint));
        } else {
            self.leave_stopped(&stopped);
            instance.into_iter().for_each(|name| self.spare_all_but(name));
        }
        self.switch = Some(PowerChange::Off);
    }

    /// Makes a plan that changes no entry start `instance`, with the machine whose network stack it uses, or else the
    /// range. Nothing is placed anew.
    pub fn start(&mut self, instance: Option<&InstanceName>) {
        let blueprint = Arc::clone(&self.blueprint);
        match instance.and_then(|name| blueprint.instances.get(name)) {
            Some(instance) => {
                let owner = &instance.networked().name;
                self.leave_stopped(&self.stopped.without(&instance.name).without(owner));
                self.spare_all_but(owner);
            }
            None => self.leave_stopped(&Stopped::default()),
        }
        for (name, instance) in &blueprint.instances {
            self.spare(name, placed_in(instance).into_keys().cloned());
            self.repairs.spared_settings.insert(name.clone());
        }
        self.switch = Some(PowerChange::On);
    }

    /// A stopped machine that the plan would change. No change can be made or checked in one.
    pub fn stopped_machine_in_the_way(&self) -> Option<&InstanceName> {
        let changed: HashSet<_> = self.plan.changes().map(|it| it.address()).collect();
        let has_new_contents = |instance: &Instance| {
            let placements = instance.node.placements.iter();
            let generated = instance.node.environment.iter().flat_map(|it| it.generated.values());
            let mut secrets = placements.clone().flat_map(Placement::secrets).chain(generated);
            changed.contains(&instance.node.address)
                || placements.map(Placement::address).any(|it| changed.contains(it))
                || secrets.any(|id| changed.contains(&SecretId::address(id)))
        };
        self.stopped.machines().iter().find(|name| {
            self.impacts.contains_key(*name) || has_new_contents(&self.blueprint.instances[*name])
        })
    }

    fn spare_whole(&mut self, name: &InstanceName) {
        let blueprint = Arc::clone(&self.blueprint);
        let node = &blueprint.instances[name].node;
        let all = node.placements.iter().map(Placement::address);
        self.spare(name, all.chain([&node.address]).cloned());
    }

    /// Whether the result may fail `check`.
    pub(crate) fn may_fail(&self, check: &Check) -> bool {
        let Some(name) = check.instance.as_ref().filter(|name| !self.passes_over(name)) else {
            return self.spares(check);
        };
        let is_about_its_power = check.subject == Subject::Machine;
        if is_about_its_power && self.stopped.has(name) {
            // One that has lost its disk is off all the same.
            return check.rule == Some(Rule::O1) && check.strength != Strength::None;
        }
        self.spares(check) || self.is_a_start() && check.is_about_a_guest() && !is_about_its_power
    }
}
