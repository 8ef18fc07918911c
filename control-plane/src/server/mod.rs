//! The server. `routes` lists what it answers, and every request passes `guard` first.

mod call;
mod connections;
mod guard;
mod handlers;
mod incoming;
mod job;
mod limits;
mod listen;
mod metrics;
mod openapi;
mod pending;
mod quota;
mod rate;
mod relay;
mod route;
mod routes;
mod xterm;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub use incoming::{Incoming, Reply};
pub use limits::Limits;
pub use listen::{Tls, TlsError};
pub use openapi::openapi;
use plumbline_runtime::{Error, Monitor, Runtime};
use plumbline_service::{Backends, Local};
use quota::Quota;
pub use relay::{Loopback, Relay};
use tokio::net::TcpListener;
use tokio::sync::watch;
pub use xterm::Xterm;

/// A runtime behind HTTP.
pub struct Server {
    shared: call::Shared,
    router: watch::Sender<Option<axum::Router>>,
}

impl Server {
    /// A server for the ranges and the tokens of `runtime`.
    pub fn new(runtime: Runtime, backends: impl Backends, limits: Limits) -> Self {
        let shared = call::Shared {
            service: Local::for_server(runtime, backends),
            limits,
            pending: Default::default(),
            bodies: Quota::new(limits.body_bytes.saturating_mul(2)),
            answers: Quota::new(guard::ANSWER_BYTES_PER_TOKEN),
            metrics: Default::default(),
            rates: Default::default(),
            relay: None,
            xterm: Xterm::default(),
            openapi: LazyLock::new(openapi),
        };
        Self { shared, router: watch::Sender::new(None) }
    }

    /// The same, with `relay` answering the requests that it takes.
    #[must_use]
    pub fn relaying(mut self, relay: impl Relay) -> Self {
        self.shared.relay = Some(Arc::new(relay));
        self
    }

    /// The same, with terminals in its pages.
    #[must_use]
    pub fn with_xterm(mut self, xterm: Xterm) -> Self {
        self.shared.xterm = xterm;
        self
    }

    /// A way in from this process. A call through it waits until the server answers.
    pub fn loopback(&self) -> Loopback {
        Loopback(self.router.subscribe())
    }

    /// Answers on `listener` until `shutdown` is ready and the work in hand has ended.
    pub async fn serve(
        self,
        listener: TcpListener,
        tls: Option<Tls>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let shared = Arc::new(self.shared);
        let limits = shared.limits;
        shared.service.recover_all().await?;
        let stop = Monitor::default();
        // A private server ends because its only caller has gone.
        let is_private = shared.service.runtime().is_private();
        let grace = if is_private { Duration::ZERO } else { limits.shutdown_time };
        let drained = async {
            shutdown.await;
            stop.cancel();
            tokio::join!(shared.pending.drain(grace), shared.service.leave_runs());
        };
        let router = guard::router(&shared);
        self.router.send_replace(Some(router.clone()));
        let listening = listen::until(listener, tls, router, limits, drained);
        tokio::join!(listening, shared.service.maintain_pools(&stop, limits.shutdown_time));
        Ok(())
    }
}
