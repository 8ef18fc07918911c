//! The server. `routes` lists what it answers, and every request passes `guard` first.

mod access;
mod call;
mod episodes;
mod files;
mod guard;
mod job;
mod keeper;
mod listen;
mod metrics;
mod openapi;
mod operations;
mod pages;
mod pending;
mod planning;
mod pools;
mod reads;
mod rejection;
mod relay;
mod revocation;
mod route;
mod routes;
mod summary;
mod upload;

use std::sync::Arc;
use std::time::Duration;

pub use listen::{Tls, TlsError};
pub use openapi::openapi;
use plumbline_contracts::RangeName;
use plumbline_runtime::{
    BackendError, Binding, Error, Monitor, Notary, OperatorSecrets, Runtime, causes,
};
pub use relay::{Door, Relay, Relayed, Subject};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::watch;

/// How the embedding program makes backends. Nothing that a remote caller sends reaches it.
pub trait Backends: Send + Sync + 'static {
    /// The backend for a range with these recorded settings, or for a new range.
    fn bind(&self, recorded: Option<&Value>) -> Result<Binding, BackendError>;

    /// The operator's secrets that `range` may use. A remote caller's scenario chooses which to ask for.
    fn operator_secrets(
        &self,
        _range: &RangeName,
        _recorded: Option<&Value>,
    ) -> Option<OperatorSecrets> {
        None
    }
}

impl<F> Backends for F
where
    F: Fn(Option<&Value>) -> Result<Binding, BackendError> + Send + Sync + 'static,
{
    fn bind(&self, recorded: Option<&Value>) -> Result<Binding, BackendError> {
        self(recorded)
    }
}

/// What a server takes on.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The largest body, in bytes. Beyond it the answer is 413.
    pub body_bytes: usize,
    /// How long a body may take to arrive. Beyond it the answer is 503.
    pub body_time: Duration,
    /// How many pieces of work may run or wait. Beyond it the answer is 503.
    pub pending: usize,
    /// How many of them may be one token's. Beyond it the answer is 429.
    pub pending_per_token: usize,
    /// How long an operation may wait and run before it is cancelled.
    pub operation_time: Duration,
    /// How long work may go on at shutdown before it is cancelled. It then has as long again to clean up.
    pub shutdown_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 64 << 20,
            body_time: Duration::from_secs(120),
            pending: 256,
            pending_per_token: 128,
            operation_time: Duration::from_secs(60 * 60),
            shutdown_time: Duration::from_secs(40),
        }
    }
}

/// A runtime behind HTTP.
pub struct Server {
    runtime: Runtime,
    backends: Box<dyn Backends>,
    limits: Limits,
    relay: Option<Arc<dyn Relay>>,
    door: watch::Sender<Option<axum::Router>>,
}

/// What every request shares.
struct Shared {
    runtime: Runtime,
    backends: Box<dyn Backends>,
    limits: Limits,
    notary: Notary,
    pending: pending::Pending,
    metrics: metrics::Metrics,
    keeper: keeper::Keeper,
    relay: Option<Arc<dyn Relay>>,
}

impl Server {
    /// A server for the ranges and the tokens of `runtime`.
    pub fn new(runtime: Runtime, backends: impl Backends, limits: Limits) -> Self {
        let door = watch::Sender::new(None);
        Self { runtime, backends: Box::new(backends), limits, relay: None, door }
    }

    /// The same, with `relay` answering the routes that it takes.
    #[must_use]
    pub fn relaying(self, relay: impl Relay) -> Self {
        Self { relay: Some(Arc::new(relay)), ..self }
    }

    /// A way in from this process. A call through it waits until the server answers.
    pub fn door(&self) -> Door {
        Door(self.door.subscribe())
    }

    /// Answers on `listener` until `shutdown` is ready and the work in hand has ended.
    pub async fn serve(
        self,
        listener: TcpListener,
        tls: Option<Tls>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let Self { runtime, backends, limits, relay, door } = self;
        let (notary, (pending, metrics, keeper)) = (runtime.notary()?, Default::default());
        let shared =
            Arc::new(Shared { runtime, backends, limits, notary, pending, metrics, keeper, relay });
        for record in shared.runtime.store().ranges().await? {
            // One range that cannot be read must not keep the others from being served.
            if let Err(error) = shared.recover(&record.name).await {
                tracing::error!(range = %record.name, error = causes(&error), "cannot recover");
            }
        }
        if let Err(error) = shared.runtime.sweep_scratch().await {
            tracing::error!(error = causes(&error), "cannot remove an earlier server's uploads");
        }
        // The host may have restarted since a pool's copies were last verified.
        if let Err(error) = shared.runtime.pools().doubt().await {
            tracing::error!(error = causes(&error), "cannot have the pools verified again");
        }
        let stop = Monitor::default();
        let drained = async {
            shutdown.await;
            stop.cancel();
            shared.pending.drain(limits.shutdown_time).await;
        };
        let router = guard::router(&shared);
        door.send_replace(Some(router.clone()));
        let listening = listen::until(listener, tls, router, limits.pending, drained);
        tokio::join!(listening, keeper::keep(&shared, &stop));
        Ok(())
    }
}

impl Shared {
    /// Has the runtime settle an operation that lost its process. It never waits for one that has not.
    async fn recover(&self, range: &RangeName) -> Result<(), Error> {
        let last = self.runtime.store().journal(range, 1).await?.pop();
        if last.is_none_or(|last| last.status.state.is_final()) {
            return Ok(());
        }
        let impatient = Monitor::default();
        impatient.cancel();
        match self.runtime.open(range, &impatient).await {
            Ok(_) | Err(Error::Cancelled) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
