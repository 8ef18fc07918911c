//! A host's part in a fleet: it reports, runs its orders, and removes what was given up while it was away.

mod executor;

use std::sync::Arc;
use std::time::Duration;

use plumbline_control_plane::Loopback;
use plumbline_runtime::{Dispatcher, Runtime, Store, causes};
use plumbline_store::SqlStore;

pub(crate) use self::executor::Executor;
pub use self::executor::WorkerHost;
use crate::error::{Cause, Error};
use crate::{Key, Temporal};

/// How often a worker looks for what it should remove, and for orders that Temporal may not have.
const CHECK_EVERY: Duration = Duration::from_secs(5);
const TRIM_EVERY: Duration = Duration::from_secs(60 * 60);

/// Runs one host's orders through that host's server.
pub struct Worker {
    executor: Arc<Executor>,
    temporal: Temporal,
    /// How many operations run at once. The rest wait in Temporal.
    pub slots: usize,
    /// How long after its last report the host counts as unreachable.
    pub silence: Duration,
}

impl Worker {
    /// A worker for the host of `store`. `runtime` is on that store, and `server` leads to its server.
    pub fn new(
        store: SqlStore,
        runtime: Runtime,
        server: Loopback,
        host: impl WorkerHost,
        temporal: Temporal,
        key: Key,
    ) -> Self {
        let executor = Arc::new(Executor {
            store,
            runtime,
            server,
            host: Box::new(host),
            key,
            turns: Default::default(),
        });
        Self { executor, temporal, slots: 16, silence: Duration::from_secs(15) }
    }

    /// Tells the fleet of this host.
    pub async fn join(&self) -> Result<(), Error> {
        self.report(self.silence).await.map_err(|cause| Error::new("cannot join the fleet", cause))
    }

    /// Works until `stop` is ready and the orders in hand have ended.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let host = self.executor.store.state_id();
        let executor = Arc::clone(&self.executor);
        // A report that is dropped on its way could reach the database after the last one.
        let reporting = tokio::sync::Mutex::new(());
        let report = || async {
            let _turn = reporting.lock().await;
            self.report(self.silence).await
        };
        let work = async {
            let ended = self.temporal.work(host, executor, self.slots, stop).await;
            (ended, reporting.lock().await)
        };
        let ended = tokio::select! {
            (ended, _last_turn) = work => ended,
            () = repeat(self.silence / 4, "report", report) => Ok(()),
            () = repeat(CHECK_EVERY, "remove what was given up", || self.sweep()) => Ok(()),
            () = repeat(CHECK_EVERY, "dispatch an order again", || self.redispatch()) => Ok(()),
            () = repeat(TRIM_EVERY, "delete old orders", || self.trim()) => Ok(()),
        };
        // Otherwise its last report would stand for a while.
        drop(self.report(Duration::ZERO).await);
        ended.map_err(|cause| Error::new("cannot take work from Temporal", cause))
    }

    async fn report(&self, time: Duration) -> Result<(), Cause> {
        Ok(self.executor.store.report(&self.executor.host.report()?, time).await?)
    }

    async fn trim(&self) -> Result<(), Cause> {
        Ok(self.executor.store.trim_orders().await?)
    }

    /// A retained volume stays, as it does after a destroy.
    async fn sweep(&self) -> Result<(), Cause> {
        let Executor { store, runtime, host, .. } = &*self.executor;
        for range in store.abandoned().await? {
            // An operation that was superseded may still be winding up. Then the next round tries again.
            if runtime.remove_leftovers_of(&range, &host.finders()?).await? {
                store.swept(&range).await?;
            }
        }
        Ok(())
    }

    /// A replica may have died between keeping an order and dispatching it, or Temporal may have lost its data.
    async fn redispatch(&self) -> Result<(), Cause> {
        for order in self.executor.store.overdue_orders().await? {
            self.temporal.dispatch(&order).await?;
        }
        Ok(())
    }
}

/// Never ends. A try that hangs on a dead connection is given up for the next.
async fn repeat<F: Future<Output = Result<(), Cause>>>(
    pause: Duration,
    what: &str,
    task: impl Fn() -> F,
) {
    loop {
        let tried = tokio::time::timeout(Duration::from_secs(120), task()).await;
        if let Err(error) = tried.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            tracing::warn!(cause = causes(&*error), "cannot {what}");
        }
        tokio::time::sleep(pause).await;
    }
}
