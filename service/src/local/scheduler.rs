//! Builds, resets, verifies and removes the pools' copies for as long as a server runs.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::PoisonError;
use std::time::Duration;

use plumbline_contracts::RangeName;
use plumbline_runtime::pool::{Phase, Pool, PoolError};
use plumbline_runtime::{Monitor, Progress, causes, detach};
use tokio::task::{Id, JoinSet};
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::state::Local;

/// Nothing else notices that a lease has expired.
const ROUND: Duration = Duration::from_secs(1);
/// How long work waits to be tried again when the pool could not even record its failure.
const PAUSE: Duration = Duration::from_secs(5);
/// Each task takes a thread.
const MOST_TASKS: usize = 64;

/// The work on copies that is under way.
#[derive(Default)]
struct Tasks {
    running: JoinSet<()>,
    by_id: HashMap<Id, Task>,
}

struct Task {
    copy: RangeName,
    /// Where the copy stood when the task began.
    phase: Phase,
    monitor: Monitor,
}

impl Tasks {
    fn have_room_for(&self, copy: &RangeName, phase: &Phase) -> bool {
        // A boot keeps a processor busy, and more at once would only make each late.
        let most_builds = std::thread::available_parallelism().map_or(1, NonZero::get);
        let builds = self.by_id.values().filter(|task| task.phase == Phase::Building);
        self.by_id.len() < MOST_TASKS
            && (*phase != Phase::Building || builds.count() < most_builds)
            && self.by_id.values().all(|task| task.copy != *copy)
    }

    /// Stops the work on the copies that `pool` has given up.
    fn cancel_pointless(&self, pool: &Pool) {
        for task in self.by_id.values().filter(|task| task.phase != Phase::Removing) {
            if pool.copies.get(&task.copy) == Some(&Phase::Removing) {
                task.monitor.cancel();
            }
        }
    }
}

impl Local {
    /// Looks after the pools until `stop` is cancelled. Its work is then cancelled, and gets `grace` to clean up.
    pub async fn maintain_pools(&self, stop: &Monitor, grace: Duration) {
        let scheduler = self.scheduler.clone().unwrap_or_default();
        let mut tasks = Tasks::default();
        loop {
            if let Err(error) = self.start_due(&mut tasks, stop).await {
                tracing::error!(error = causes(&error), "cannot review the pools");
            }
            tokio::select! {
                () = stop.cancelled() => break,
                () = scheduler.woken.notified() => {}
                () = sleep(ROUND) => {}
                Some(ended) = tasks.running.join_next_with_id() => {
                    tasks.by_id.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                    scheduler.worked.send_replace(());
                }
            }
        }
        scheduler.stop.cancel();
        if timeout(grace, tasks.running.join_all()).await.is_err() {
            tracing::warn!("leaving a pool's work that did not stop");
        }
    }

    /// Does the next thing that `copy` needs.
    pub(super) async fn maintain_copy(
        &self,
        pool: &RangeName,
        copy: &RangeName,
        monitor: &Monitor,
    ) -> Result<(), PoolError> {
        let pools = self.runtime.pools();
        let binding = self.backends.bind(Some(&pools.get(pool).await?.settings));
        pools.maintain(pool, copy, binding, monitor).await
    }

    /// Has the copies verified again, since the host may have restarted. A private server does that only
    /// for the pools that it is [asked for](Self::ask_for).
    pub(super) async fn take_up_pools(&self) -> Result<(), PoolError> {
        if self.runtime.is_private() {
            return Ok(());
        }
        let pools = self.runtime.pools();
        for pool in pools.list().await?.iter().filter(|pool| pools.looks_after(pool, false)) {
            pools.expire_verifications(&pool.name).await?;
        }
        Ok(())
    }

    /// Has a private server look after `pool` from now on.
    pub(super) async fn ask_for(&self, pool: &RangeName) -> Result<(), PoolError> {
        if let Some(scheduler) = &self.scheduler
            && self.runtime.is_private()
            && !self.was_asked_for(pool)
        {
            self.runtime.pools().expire_verifications(pool).await?;
            scheduler.asked_for.lock().unwrap_or_else(PoisonError::into_inner).insert(pool.clone());
        }
        Ok(())
    }

    fn was_asked_for(&self, pool: &RangeName) -> bool {
        self.scheduler.as_ref().is_some_and(|scheduler| {
            scheduler.asked_for.lock().unwrap_or_else(PoisonError::into_inner).contains(pool)
        })
    }

    async fn start_due(&self, tasks: &mut Tasks, stop: &Monitor) -> Result<(), PoolError> {
        let pools = self.runtime.pools();
        for pool in pools.list().await? {
            if !pools.looks_after(&pool, self.was_asked_for(&pool.name)) {
                continue;
            }
            tasks.cancel_pointless(&pool);
            let due = match pools.copies_due(&pool.name).await {
                Err(PoolError::NoSuchPool(_)) => continue,
                due => due?,
            };
            for (copy, phase) in due {
                if !tasks.have_room_for(&copy, &phase) {
                    continue;
                }
                let span = tracing::info_span!("pool", pool = %pool.name, range = %copy);
                let monitor = stop.reporting_to(log);
                let task = self.clone().run_task(pool.name.clone(), copy.clone(), monitor.clone());
                let id = tasks.running.spawn(task.instrument(span)).id();
                tasks.by_id.insert(id, Task { copy, phase, monitor });
            }
        }
        Ok(())
    }

    async fn run_task(self, pool: RangeName, copy: RangeName, monitor: Monitor) {
        let stop = monitor.clone();
        let error =
            match detach(async move || self.maintain_copy(&pool, &copy, &monitor).await).await {
                Ok(Ok(()) | Err(PoolError::NoSuchPool(_))) => return,
                Ok(Err(error)) => causes(&error),
                Err(error) => causes(&error),
            };
        if !stop.is_cancelled() {
            tracing::error!(error, "the work on a copy failed");
            drop(timeout(PAUSE, stop.cancelled()).await);
        }
    }
}

fn log(progress: Progress) {
    if let Progress::Message(message) = progress {
        tracing::info!(message);
    }
}
