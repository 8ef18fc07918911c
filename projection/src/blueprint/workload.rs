//! What is asked of a node's workload.

use plumbline_contracts::extension::{Condition, Tmpfs};
use plumbline_contracts::observed::WorkloadState;
use plumbline_contracts::{Digest, GuestPath};

use super::{Blueprint, Impact, Instance, Node};

/// The longest that a workload is given to stop. A backend waits a little longer for its machine.
pub const MAX_STOP_GRACE_SECONDS: u32 = 100;

/// What a workload must come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// It must end with status 0, because another waits for that.
    Complete,
    /// It must go on running, because it is to be healthy.
    Serve,
    /// It must go on running, because it publishes a port or is to listen on one. It need have no health check.
    Run,
    /// It may do either.
    Either,
}

impl Goal {
    /// Whether any end of the workload is a fault.
    pub fn must_keep_running(self) -> bool {
        matches!(self, Self::Serve | Self::Run)
    }

    /// Whether a workload in this state is as it should be.
    pub fn is_met_by(self, state: &WorkloadState) -> bool {
        match state {
            WorkloadState::Running => self != Self::Complete,
            WorkloadState::Completed { .. } => !self.must_keep_running(),
            _ => false,
        }
    }
}

impl Node {
    /// Names all that its workload is started with, if it has one. It gives no variable's value away.
    pub fn workload_id(&self) -> Option<Digest> {
        let workload = self.workload.as_ref()?;
        let environment = self.environment.as_ref().map(|it| (&it.names, &it.fingerprint));
        let settings = serde_json::to_string(&(workload, &self.privileges, environment));
        Some(Digest::of(settings.expect("its keys are text")))
    }

    /// Whether it differs from `before` in what its machine gets only when it starts.
    pub fn needs_a_start(&self, before: &Self) -> bool {
        self.workload.is_some() != before.workload.is_some()
            || self.privileges != before.privileges
            || self.memory_folders() != before.memory_folders()
            // A volume that a workload has open cannot move.
            || self.workload.is_some() && !self.mount_points().eq(before.mount_points())
    }

    fn mount_points(&self) -> impl Iterator<Item = &GuestPath> {
        self.mounts().map(|mount| &mount.path)
    }

    /// Each tmpfs of its workload, and the size of `/dev/shm`.
    pub fn memory_folders(&self) -> (Vec<(&GuestPath, &Tmpfs)>, Option<u64>) {
        let workload = self.workload.as_ref();
        let folders = workload.into_iter().flat_map(|it| &it.tmpfs);
        (folders.collect(), workload.and_then(|it| it.shm_bytes))
    }

    /// Whether its workload has a health check of its own, whatever its image has.
    pub fn has_health_check(&self) -> bool {
        let test = self.workload.as_ref().and_then(|it| it.health.test.as_ref()?.first());
        test.is_some_and(|kind| kind != "NONE")
    }
}

impl Blueprint {
    /// Whether the work that `instance` completed in `previous` is outdated: it has other files, or a machine that it
    /// worked on is new or has a new volume.
    pub fn must_complete_again(&self, instance: &Instance, previous: &Self) -> bool {
        let node = &instance.node;
        let Some(before) = previous.instances.get(&instance.name) else { return false };
        if node.workload.is_none() || self.goal(node) != Goal::Complete {
            return false;
        }
        let is_new = |other: &Instance| match previous.instances.get(&other.name) {
            Some(before) => {
                let is_known = |volume| before.node.mounts().any(|it| it.volume == volume);
                other.impact(before) == Some(Impact::Replace)
                    || !other.node.mounts().all(|it| is_known(it.volume.clone()))
            }
            None => true,
        };
        let mut awaited =
            self.instances.values().filter(|it| node.depends_on.contains_key(&it.node.address));
        node.placements != before.node.placements || awaited.any(is_new)
    }

    /// What the workload of `node` must come to.
    pub fn goal(&self, node: &Node) -> Goal {
        let is_awaited = |condition: Condition| {
            let mut nodes = self.instances.values().map(|it| &it.node);
            nodes.any(|other| other.depends_on.get(&node.address) == Some(&condition))
        };
        if is_awaited(Condition::Completed) {
            Goal::Complete
        } else if node.has_health_check() || is_awaited(Condition::Healthy) {
            Goal::Serve
        } else if !(node.ports.is_empty() && node.services.is_empty() && node.listeners.is_empty())
        {
            Goal::Run
        } else {
            Goal::Either
        }
    }
}
