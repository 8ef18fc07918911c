//! Builds, resets, verifies and removes the pools' copies for as long as a server runs.

use std::collections::HashMap;
use std::num::NonZero;
use std::time::Duration;

use plumbline_contracts::RangeName;
use plumbline_runtime::pool::{Phase, PoolError};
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
    /// Each one's copy, and whether it builds it.
    copies: HashMap<Id, (RangeName, bool)>,
}

impl Local {
    /// Looks after every pool until `stop` is cancelled. Its work is then cancelled, and gets `grace` to clean up.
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
                    tasks.copies.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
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

    async fn start_due(&self, tasks: &mut Tasks, stop: &Monitor) -> Result<(), PoolError> {
        let pools = self.runtime.pools();
        // A boot keeps a processor busy, and more at once would only make each late.
        let most_builds = std::thread::available_parallelism().map_or(1, NonZero::get);
        for pool in pools.list().await? {
            let due = match pools.copies_due(&pool.name).await {
                Err(PoolError::NoSuchPool(_)) => continue,
                due => due?,
            };
            for copy in due {
                let builds = pool.copies.get(&copy).is_none_or(|phase| *phase == Phase::Building);
                let building = tasks.copies.values().filter(|(_, builds)| *builds).count();
                if tasks.copies.len() < MOST_TASKS
                    && !(builds && building >= most_builds)
                    && tasks.copies.values().all(|(known, _)| *known != copy)
                {
                    let span = tracing::info_span!("pool", pool = %pool.name, range = %copy);
                    let task = self.clone().run_task(pool.name.clone(), copy.clone(), stop.clone());
                    let id = tasks.running.spawn(task.instrument(span)).id();
                    tasks.copies.insert(id, (copy, builds));
                }
            }
        }
        Ok(())
    }

    async fn run_task(self, pool: RangeName, copy: RangeName, stop: Monitor) {
        let monitor = stop.reporting_to(|progress| {
            if let Progress::Message(message) = progress {
                tracing::info!(message);
            }
        });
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
