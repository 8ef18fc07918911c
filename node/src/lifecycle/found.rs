//! A range's machines as they were found, and which of them must make way.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use plumbline_contracts::InstanceName;
use plumbline_projection::{Blueprint, Instance};
use plumbline_runtime::Ending;

use crate::driver::{Machine, Machines, planned_disks};
use crate::error::Result;

pub(super) struct Found<M: Machines> {
    pub(super) machines: M,
    /// The oldest first.
    pub(super) list: Vec<M::Machine>,
}

impl<M: Machines> Found<M> {
    pub(super) fn newest(&self, name: &InstanceName) -> Option<&M::Machine> {
        self.list.iter().rfind(|machine| machine.instance() == Some(name))
    }

    pub(super) fn is_running(&self, name: &InstanceName) -> bool {
        self.newest(name).is_some_and(Machine::is_running)
    }

    /// Undoes the pauses of an operation that was cut short.
    pub(super) async fn resume_those_left_paused(&mut self) -> Result<()> {
        for machine in &mut self.list {
            self.machines.resume_if_left_paused(machine).await?;
        }
        Ok(())
    }

    /// Removes all but one machine for each instance of `wanted`, and returns whether there were others.
    ///
    /// An operation only ever adds a newer machine, so a commit keeps the newest and an abandonment the oldest.
    pub(super) async fn remove_surplus(
        &mut self,
        wanted: &Blueprint,
        ending: Ending,
    ) -> Result<bool> {
        let mut all = std::mem::take(&mut self.list);
        if ending == Ending::Committed {
            all.reverse();
        }
        let mut served = BTreeSet::new();
        let mut surplus = Vec::new();
        for machine in all {
            match planned_instance(wanted, &machine) {
                Some(instance) if machine.can_be(instance) && served.insert(&instance.name) => {
                    self.list.push(machine);
                }
                _ => surplus.push(machine),
            }
        }
        all_of(surplus.iter().map(|machine| self.machines.remove(machine)).collect()).await?;
        Ok(!surplus.is_empty())
    }

    /// Sets aside and forgets each machine that holds a volume's disk which another is about to open.
    pub(super) async fn release_volumes(&mut self, wanted: &Blueprint) -> Result<()> {
        let planned = wanted.instances.values().flat_map(planned_disks);
        let in_demand: BTreeSet<_> = planned.map(|(serial, _)| serial).collect();
        let is_in_the_way = |machine: &mut M::Machine| {
            let own = planned_instance(wanted, machine).map(planned_disks).unwrap_or_default();
            machine.volume_disks().difference(&own).any(|(serial, _)| in_demand.contains(serial))
        };
        let holders: Vec<_> = self.list.extract_if(.., is_in_the_way).collect();
        all_of(holders.iter().map(|machine| self.machines.set_aside(machine, true)).collect()).await
    }
}

fn planned_instance<'a>(wanted: &'a Blueprint, machine: &impl Machine) -> Option<&'a Instance> {
    wanted.instances.get(machine.instance()?)
}

/// Takes all `steps` at once. One that fails does not keep the others from finishing.
pub(super) async fn all_of(steps: Vec<impl Future<Output = Result<()>>>) -> Result<()> {
    join_all(steps).await.into_iter().collect()
}
