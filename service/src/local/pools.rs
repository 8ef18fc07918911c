//! Pools and their leases.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use plumbline_contracts::{OperationId, RangeName};
use plumbline_runtime::pool::{Lease, Phase, PoolError, PoolOptions};
use plumbline_runtime::{
    self as runtime, Materials, Monitor, Progress, Role, Variables, async_trait, source_names,
};
use tokio::time::{sleep, timeout};

use super::state::Local;
use super::upload::{Members, Upload};
use crate::request::{PoolRequest, ScenarioFile, folder_of};
use crate::view::{Evidence, PoolView};
use crate::{Error, Pools, Result};

/// Another process on the same store may change a pool too, and tells nobody.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

#[async_trait]
impl Pools for Local {
    async fn pools(&self) -> Result<Vec<PoolView>> {
        let all = self.runtime.pools().list().await?.into_iter();
        Ok(all.filter(|pool| self.reaches(&pool.name)).map(PoolView::from).collect())
    }

    async fn pool(&self, pool: &RangeName) -> Result<PoolView> {
        Ok(self.runtime.pools().get(pool).await?.into())
    }

    async fn pool_variables(&self, pool: &RangeName) -> Result<Variables> {
        Ok(self.runtime.pools().variables(pool).await?)
    }

    async fn create_pool(
        &self,
        pool: &RangeName,
        options: PoolOptions,
        scenario: ScenarioFile,
        monitor: &Monitor,
    ) -> Result<PoolView> {
        let mut view = self.record_pool(pool, options, scenario).await?;
        while !view.is_built()? {
            self.advance(pool, monitor).await?;
            view = self.pool(pool).await?;
        }
        Ok(view)
    }

    async fn heartbeat(&self, pool: &RangeName, time: Duration) -> Result<PoolView> {
        Ok(self.runtime().pools().heartbeat(pool, time).await?.into())
    }

    async fn destroy_pool(&self, pool: &RangeName, force: bool, monitor: &Monitor) -> Result<()> {
        self.ask_for(pool).await?;
        self.runtime.pools().close(pool, force).await?;
        self.until_removed(pool, monitor).await
    }

    async fn lease(
        &self,
        pool: &RangeName,
        time: Duration,
        wait: Duration,
        monitor: &Monitor,
    ) -> Result<Lease> {
        let pools = self.runtime().pools();
        let started = Instant::now();
        let mut has_told = false;
        self.ask_for(pool).await?;
        loop {
            let stuck = match pools.lease(pool, time).await {
                Ok(Some(lease)) => return Ok(lease),
                Ok(None) => None,
                Err(stuck @ PoolError::Stuck(..)) => Some(stuck),
                Err(error) => return Err(error.into()),
            };
            if self.work_on(pool, monitor).await? {
                continue;
            }
            if let Some(stuck) = stuck {
                return Err(stuck.into());
            }
            let known = pools.get(pool).await?;
            let short = known.fault().map(|fault| PoolError::Short(pool.clone(), fault.to_owned()));
            if started.elapsed() >= wait {
                return Err(short.unwrap_or_else(|| PoolError::Exhausted(pool.clone())).into());
            }
            if let Some(short) = short
                && !std::mem::replace(&mut has_told, true)
            {
                monitor.report(Progress::Message(short.to_string()));
            }
            self.pause().await?;
        }
    }

    async fn renew_lease(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        time: Duration,
    ) -> Result<Lease> {
        self.own_lease(pool, lease).await?;
        Ok(self.runtime.pools().renew(pool, lease, time).await?)
    }

    async fn return_lease(
        &self,
        pool: &RangeName,
        lease: &OperationId,
        monitor: &Monitor,
    ) -> Result<()> {
        let pools = self.runtime.pools();
        let copy = pools.leased(pool, lease).await?.range;
        // An operator who reaches the copy may end anybody's lease.
        if !(self.has_role(Role::Operator) && self.reaches(&copy)) {
            self.own_lease(pool, lease).await?;
        }
        pools.give_back(pool, lease).await?;
        if self.wake_scheduler() {
            return Ok(());
        }
        let finish = async {
            self.maintain_copy(pool, &copy, monitor).await?;
            // Its forks go with it, and so does a temporary pool that it was the last use of.
            self.remove_given_up(pool, monitor).await
        };
        match finish.await {
            Err(PoolError::NoSuchPool(_)) => Ok(()),
            finished => Ok(finished?),
        }
    }
}

impl Local {
    /// Records a pool from what a caller has uploaded. Its copies are built afterwards.
    pub async fn record_uploaded_pool(
        &self,
        pool: &RangeName,
        request: PoolRequest,
    ) -> Result<PoolView> {
        let options = request.options();
        let upload = Upload::new(&self.runtime, request.files)?;
        let pools = self.runtime.pools();
        let earlier = pools.variables(pool);
        let scenario = self
            .read_scenario(
                &upload,
                Members { scenario: &request.scenario, block: request.with.as_deref() },
                request.variables,
                request.reset_variables,
                earlier,
                &mut Vec::new(),
            )
            .await?;
        self.record_pool(pool, options, scenario).await
    }

    /// The names under `sources/` that an uploaded scenario uses, going by the request's own variables.
    pub async fn source_names(&self, request: PoolRequest) -> Result<BTreeSet<String>> {
        let upload = Upload::new(&self.runtime, request.files)?;
        let none = async { Ok(Variables::new()) };
        let scenario = self
            .read_scenario(
                &upload,
                Members { scenario: &request.scenario, block: request.with.as_deref() },
                request.variables,
                true,
                none,
                &mut Vec::new(),
            )
            .await?;
        Ok(source_names(scenario.resources.all()))
    }

    /// Has a pool keep at least `size` copies. They are built afterwards.
    pub async fn grow_pool(&self, pool: &RangeName, size: u32) -> Result<PoolView> {
        self.ask_for(pool).await?;
        let grown = self.runtime.pools().grow(pool, size).await?;
        self.wake_scheduler();
        Ok(grown.into())
    }

    /// Has a temporary pool stay until it is destroyed.
    pub async fn keep_pool(&self, pool: &RangeName) -> Result<PoolView> {
        Ok(self.runtime.pools().keep(pool).await?.into())
    }

    /// What the store says of the copy that one of the caller's leases is on.
    pub async fn evidence(&self, pool: &RangeName, lease: &OperationId) -> Result<Evidence> {
        self.own_lease(pool, lease).await?;
        let copy = self.runtime.pools().leased_copy(pool, lease).await?;
        Ok(Evidence::of(&self.runtime, copy).await?)
    }

    /// Removes the temporary pools that have lapsed, and those that were made through this private server.
    pub async fn remove_temporary_pools(&self, monitor: &Monitor) -> Result<()> {
        let mut removed = Ok(());
        for pool in self.runtime.pools().close_temporary().await? {
            monitor.report(Progress::Message(format!("removing the temporary pool `{pool}`")));
            removed = removed.and(self.until_removed(&pool, monitor).await);
        }
        removed
    }

    /// Removes the copies that the pool has given up, and the holders' forks that were never finished.
    pub(super) async fn remove_given_up(
        &self,
        pool: &RangeName,
        monitor: &Monitor,
    ) -> Result<(), PoolError> {
        let pools = self.runtime.pools();
        let forks = pools.get(pool).await?.parents;
        for (copy, phase) in pools.copies_due(pool).await? {
            if phase == Phase::Removing || forks.contains_key(&copy) {
                self.maintain_copy(pool, &copy, monitor).await?;
            }
        }
        Ok(())
    }

    async fn until_removed(&self, name: &RangeName, monitor: &Monitor) -> Result<()> {
        loop {
            match self.runtime.pools().get(name).await {
                Ok(pool) if pool.size == 0 => pool.require_no_fault()?,
                // One that has a size is a new pool of the same name.
                Ok(_) | Err(PoolError::NoSuchPool(_)) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
            self.advance(name, monitor).await?;
        }
    }

    async fn record_pool(
        &self,
        name: &RangeName,
        options: PoolOptions,
        scenario: ScenarioFile,
    ) -> Result<PoolView> {
        let pools = self.runtime().pools();
        let recorded = match pools.get(name).await {
            Err(PoolError::NoSuchPool(_)) => None,
            found => Some(found?.settings),
        };
        let binding = self.backends.bind_for_plan(recorded.as_ref())?;
        let mut materials = Materials::default();
        materials.folder = Some(folder_of(&scenario.path));
        materials.operator_secrets = self.backends.operator_secrets(name, recorded.as_ref());
        materials.origin.variables = Some(scenario.variables);
        let pool = pools.create(name, options, &binding, scenario.resources, &materials).await?;
        self.ask_for(name).await?;
        self.wake_scheduler();
        Ok(pool.into())
    }

    /// Returns once the pool may have changed.
    async fn advance(&self, pool: &RangeName, monitor: &Monitor) -> Result<()> {
        if self.work_on(pool, monitor).await? { Ok(()) } else { self.pause().await }
    }

    /// Does one piece of the pool's work, unless there is none or a scheduler does it. Returns whether it did.
    async fn work_on(&self, pool: &RangeName, monitor: &Monitor) -> Result<bool> {
        if monitor.is_cancelled() {
            return Err(runtime::Error::Cancelled.into());
        }
        if self.wake_scheduler() {
            return Ok(false);
        }
        let worked = async {
            let due = self.runtime.pools().copies_due(pool).await?;
            let Some((copy, _)) = due.into_iter().next() else {
                return Ok(false);
            };
            self.maintain_copy(pool, &copy, monitor).await.map(|()| true)
        };
        match worked.await {
            // Whoever waits on it finds that out next.
            Err(PoolError::NoSuchPool(_)) => Ok(true),
            worked => Ok(worked?),
        }
    }

    /// Returns whether there is one.
    pub(super) fn wake_scheduler(&self) -> bool {
        self.scheduler.as_ref().inspect(|scheduler| scheduler.woken.notify_one()).is_some()
    }

    async fn pause(&self) -> Result<()> {
        match &self.scheduler {
            None => sleep(LOOK_AGAIN).await,
            Some(it) if it.stop.is_cancelled() => {
                return Err(Error::unavailable("the server is shutting down"));
            }
            Some(it) => drop(timeout(LOOK_AGAIN, it.worked.subscribe().changed()).await),
        }
        Ok(())
    }
}
