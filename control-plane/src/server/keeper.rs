//! Does the pools' chores for as long as the server runs.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use plumbline_contracts::RangeName;
use plumbline_runtime::pool::{Phase, Pool, PoolError};
use plumbline_runtime::{Monitor, Progress, causes};
use tokio::sync::{Notify, watch};
use tokio::task::{Id, JoinSet};
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::Shared;
use super::call::apart;

/// Nothing else notices that a lease has expired.
const ROUND: Duration = Duration::from_secs(1);
/// How long a chore that the pool could not even record waits to be tried again.
const PAUSE: Duration = Duration::from_secs(5);
/// Each chore takes a thread, and requests need some too.
const MOST_CHORES: usize = 64;

#[derive(Default)]
pub(super) struct Keeper {
    woken: Notify,
    tended: watch::Sender<()>,
}

impl Keeper {
    /// Has it look at the pools now.
    pub(super) fn wake(&self) {
        self.woken.notify_one();
    }

    /// Changes after each chore.
    pub(super) fn tended(&self) -> watch::Receiver<()> {
        self.tended.subscribe()
    }
}

/// The chores in hand.
#[derive(Default)]
struct Chores {
    tasks: JoinSet<()>,
    /// Each one's copy, and whether it builds it.
    copies: HashMap<Id, (RangeName, bool)>,
}

/// Keeps every pool until `stop` is cancelled. Its chores are then cancelled too, and get time to clean up.
pub(super) async fn keep(shared: &Arc<Shared>, stop: &Monitor) {
    let mut chores = Chores::default();
    loop {
        if let Err(error) = chores.start_those_due(shared, stop).await {
            tracing::error!(error = causes(&error), "cannot review the pools");
        }
        tokio::select! {
            () = stop.cancelled() => break,
            () = shared.keeper.woken.notified() => {}
            () = sleep(ROUND) => {}
            Some(ended) = chores.tasks.join_next_with_id() => {
                chores.copies.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                shared.keeper.tended.send_replace(());
            }
        }
    }
    if timeout(shared.limits.shutdown_time, chores.tasks.join_all()).await.is_err() {
        tracing::warn!("leaving a pool's work that did not stop");
    }
}

impl Chores {
    async fn start_those_due(
        &mut self,
        shared: &Arc<Shared>,
        stop: &Monitor,
    ) -> Result<(), PoolError> {
        let pools = shared.runtime.pools();
        // A boot keeps a processor busy, and more at once would only make each late.
        let most_builds = std::thread::available_parallelism().map_or(1, NonZero::get);
        for pool in pools.list().await? {
            let due = match pools.chores(&pool.name).await {
                Err(PoolError::NoSuchPool(_)) => continue,
                due => due?,
            };
            for copy in due {
                let builds = pool.copies.get(&copy).is_none_or(|phase| *phase == Phase::Building);
                let building = self.copies.values().filter(|(_, builds)| *builds).count();
                if self.copies.len() < MOST_CHORES
                    && !(builds && building >= most_builds)
                    && self.copies.values().all(|(known, _)| *known != copy)
                {
                    let span = tracing::info_span!("chore", pool = %pool.name, range = %copy);
                    let chore = tend(Arc::clone(shared), pool.clone(), copy.clone(), stop.clone());
                    self.copies
                        .insert(self.tasks.spawn(chore.instrument(span)).id(), (copy, builds));
                }
            }
        }
        Ok(())
    }
}

async fn tend(shared: Arc<Shared>, pool: Pool, copy: RangeName, stop: Monitor) {
    let monitor = Monitor::new(|progress| {
        if let Progress::Message(message) = progress {
            tracing::info!(message);
        }
    });
    let watched = monitor.clone();
    let mut work = std::pin::pin!(apart(async move || {
        let binding = shared.backends.bind(Some(&pool.settings));
        Ok(shared.runtime.pools().tend(&pool.name, &copy, binding, &watched).await?)
    }));
    let done = tokio::select! {
        done = &mut work => done,
        () = stop.cancelled() => {
            monitor.cancel();
            work.await
        }
    };
    if let Some(rejection) = done.err().filter(|_| !stop.is_cancelled()) {
        tracing::error!(error = rejection.problem.detail, "the chore failed");
        drop(timeout(PAUSE, stop.cancelled()).await);
    }
}
