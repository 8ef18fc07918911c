//! A host's part in a fleet: it reports, runs its orders, and removes what was given up while it was away.

mod carrier;

use std::sync::Arc;
use std::time::Duration;

use plumbline_control_plane::{Backends, Door};
use plumbline_runtime::{Dispatcher, Keeper, Runtime, Store, causes};
use plumbline_store::{HostReport, SqlStore};

pub(crate) use self::carrier::Carrier;
use crate::{Cause, Error, Key, Temporal};

/// How often a worker looks for what it should remove, and for orders that Temporal may not have.
const CHORES: Duration = Duration::from_secs(5);

/// What the embedding program knows of a host.
pub trait Machine: Backends {
    /// What replicas place ranges by. It is asked for again with each report.
    fn report(&self) -> Result<HostReport, Box<dyn std::error::Error + Send + Sync>>;

    /// All that may keep something of a range on it.
    fn keepers(&self) -> Result<Vec<Arc<dyn Keeper>>, Box<dyn std::error::Error + Send + Sync>>;
}

/// Runs one host's orders through that host's server.
pub struct Worker {
    carrier: Arc<Carrier>,
    temporal: Temporal,
    /// How many operations run at once. The rest wait in Temporal.
    pub slots: usize,
    /// How long after its last report the host counts as unreachable.
    pub silence: Duration,
}

impl Worker {
    /// A worker for the host of `store`. `runtime` is on that store, and `door` leads to its server.
    pub fn new(
        store: SqlStore,
        runtime: Runtime,
        door: Door,
        machine: impl Machine,
        temporal: Temporal,
        key: Key,
    ) -> Self {
        let (machine, turns) = (Box::new(machine), Default::default());
        let carrier = Arc::new(Carrier { store, runtime, door, machine, key, turns });
        Self { carrier, temporal, slots: 16, silence: Duration::from_secs(15) }
    }

    /// Tells the fleet of this host.
    pub async fn join(&self) -> Result<(), Error> {
        self.report(self.silence).await.map_err(|cause| Error::new("cannot join the fleet", cause))
    }

    /// Works until `stop` is ready and the orders in hand have ended.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let (host, carrier) = (self.carrier.store.state_id(), Arc::clone(&self.carrier));
        let ended = tokio::select! {
            ended = self.temporal.work(host, carrier, self.slots, stop) => ended,
            () = repeat(self.silence / 4, "report", || self.report(self.silence)) => Ok(()),
            () = repeat(CHORES, "remove what was given up", || self.sweep()) => Ok(()),
            () = repeat(CHORES, "dispatch an order again", || self.redispatch()) => Ok(()),
        };
        // Otherwise its last report would stand for a while.
        drop(self.report(Duration::ZERO).await);
        ended.map_err(|cause| Error::new("cannot take work from Temporal", cause))
    }

    async fn report(&self, time: Duration) -> Result<(), Cause> {
        Ok(self.carrier.store.report(&self.carrier.machine.report()?, time).await?)
    }

    /// A retained volume stays, as it does after a destroy.
    async fn sweep(&self) -> Result<(), Cause> {
        let Carrier { store, runtime, machine, .. } = &*self.carrier;
        let mut ranges = Vec::new();
        for range in store.abandoned().await? {
            // An operation that was superseded may still be winding up.
            if store.try_lock(&range).await?.is_some() {
                ranges.push(range);
            }
        }
        if ranges.is_empty() {
            return Ok(());
        }
        for leftover in runtime.leftovers(&machine.keepers()?).await? {
            let holding = leftover.holding();
            if holding.retained.is_none()
                && ranges.iter().any(|it| holding.range.as_ref() == Some(it))
            {
                leftover.remove().await?;
            }
        }
        for range in &ranges {
            store.swept(range).await?;
        }
        Ok(())
    }

    /// A replica may have died between keeping an order and dispatching it, or Temporal may have lost its data.
    async fn redispatch(&self) -> Result<(), Cause> {
        for order in self.carrier.store.overdue_orders().await? {
            self.temporal.dispatch(&order).await?;
        }
        Ok(())
    }
}

/// Never ends. A try that hangs on a dead connection is given up for the next.
async fn repeat<F: Future<Output = Result<(), Cause>>>(
    pause: Duration,
    what: &str,
    chore: impl Fn() -> F,
) {
    loop {
        let tried = tokio::time::timeout(Duration::from_secs(120), chore()).await;
        if let Err(error) = tried.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            tracing::warn!(cause = causes(&*error), "cannot {what}");
        }
        tokio::time::sleep(pause).await;
    }
}
