//! What the holder of a lease may do to its copy.

use plumbline_contracts::{OperationId, RangeName};
use plumbline_runtime::pool::{Held, Lease};
use plumbline_runtime::{Binding, CheckpointName, Monitor, async_trait};

use super::state::Local;
use crate::request::LeaseForks;
use crate::view::Outcome;
use crate::{Error, Leases, Result};

#[async_trait]
impl Leases for Local {
    async fn checkpoint_copy(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        name: &CheckpointName,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        let (mut copy, binding) = self.hold(pool, lease, monitor).await?;
        let saved = copy.checkpoint(&binding, name).await?;
        let outcome = Outcome::applied(copy.range(), &binding, &saved)?;
        Ok(Outcome { checkpoint: Some(name.clone()), ..outcome })
    }

    async fn reset_copy(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        name: &CheckpointName,
        monitor: &Monitor,
    ) -> Result<Outcome> {
        let (mut copy, binding) = self.hold(pool, lease, monitor).await?;
        let reset = copy.reset(&binding, name).await?;
        let outcome = Outcome::applied(copy.range(), &binding, &reset)?;
        Ok(Outcome { checkpoint: Some(name.clone()), ..outcome })
    }

    async fn fork_copy(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        request: &LeaseForks,
        monitor: &Monitor,
    ) -> Result<Vec<Lease>> {
        let (mut copy, binding) = self.hold(pool, lease, monitor).await?;
        let forks = copy.fork(&binding, request.count, request.checkpoint.as_ref()).await;
        drop(copy);
        if forks.is_err() && !self.wake_scheduler() {
            // The first failure is the one to tell of. What stays is still due, and `pool status` shows it.
            let _ = self.remove_given_up(pool, &Monitor::default()).await;
        }
        Ok(forks?)
    }
}

impl Local {
    async fn hold(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        monitor: &Monitor,
    ) -> Result<(Held, Binding)> {
        self.own_lease(pool, lease).await?;
        let pools = self.runtime().pools();
        let binding = self.backends.bind(Some(&pools.get(pool).await?.settings));
        Ok((pools.hold(pool, lease, monitor).await?, binding.map_err(Error::no_backend)?))
    }
}
