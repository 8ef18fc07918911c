//! One request that has passed the guard, as a handler sees it.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use axum::Json;
use axum::response::{IntoResponse, Response};
use plumbline_contracts::{Digest, OperationId};
use plumbline_runtime::{Monitor, detach};
use plumbline_service::request::Machine;
use plumbline_service::{Error, ErrorKind, Local, Result};
use serde::Serialize;
use serde_json::Value;

use super::metrics::Metrics;
use super::pending::{Pending, Slot};
use super::quota::Quota;
use super::rate::Rates;
use super::{Incoming, Limits, Relay, Xterm};

pub(crate) type Answer = Result<Response>;

/// What every request shares.
pub(crate) struct Shared {
    pub(crate) service: Local,
    pub(crate) limits: Limits,
    pub(crate) pending: Pending,
    /// The bytes of the bodies that are held in memory.
    pub(crate) bodies: Quota,
    /// Those of the answers that have yet to be sent.
    pub(crate) answers: Quota,
    pub(crate) rates: Rates,
    pub(crate) metrics: Metrics,
    pub(crate) relay: Option<Arc<dyn Relay>>,
    pub(crate) xterm: Xterm,
    pub(crate) openapi: LazyLock<Value>,
}

pub(crate) struct Call {
    pub(crate) request: Incoming,
    pub(crate) shared: Arc<Shared>,
    /// The service, narrowed to what the caller may do.
    pub(crate) service: Local,
    /// The lease that the request came to its range through.
    pub(crate) held_lease: Option<OperationId>,
    /// Its place among the pending jobs, if it is one.
    pub(crate) slot: Option<Arc<Slot>>,
    pub(crate) monitor: Monitor,
}

impl Deref for Call {
    type Target = Incoming;

    fn deref(&self) -> &Incoming {
        &self.request
    }
}

impl Call {
    pub(crate) fn machine(&self) -> Result<Machine> {
        Ok(Machine {
            range: self.range.clone(),
            instance: self.instance()?,
            lease: self.held_lease.clone(),
        })
    }

    /// Takes the request's `Idempotency-Key`, if it has one. `request` tells it from others of its route.
    pub(crate) fn take_key(&mut self, request: Digest) -> Result<()> {
        if let Some(key) = self.request.key()? {
            self.service.set_key(&self.request.range, key, request);
        }
        Ok(())
    }

    /// Waits until the caller's token is revoked or its lease has ended.
    pub(crate) fn rights_end(&self) -> impl Future<Output = Error> + Send + use<> {
        let lease = self.held_lease.clone().map(|it| (self.range.clone(), it));
        self.service.clone().rights_end(lease)
    }

    /// Runs `work` on a thread of its own, to its end, and cancels it at the server's time limit.
    ///
    /// Admission computes and a backend may block, and neither must hold up the threads that answer reads.
    pub(crate) fn run<T: Send + 'static, W>(
        self,
        work: W,
    ) -> impl Future<Output = Result<T>> + Send + use<T, W>
    where
        W: AsyncFnOnce(&Self) -> Result<T> + Send + 'static,
    {
        let running = detach(async move || {
            let limit = self.limits.operation_time;
            let monitor = self.monitor.clone();
            let deadline = tokio::time::Instant::now() + limit;
            let timer = tokio::spawn(async move {
                tokio::time::sleep_until(deadline).await;
                monitor.cancel();
            });
            let ended = work(&self).await;
            timer.abort();
            match ended {
                Err(error)
                    if error.kind == ErrorKind::Cancelled
                        && tokio::time::Instant::now() >= deadline =>
                {
                    Err(Error::unavailable(format!(
                        "cancelled at the server's time limit of {limit:?}"
                    )))
                }
                ended => ended,
            }
        });
        async {
            running.await.unwrap_or_else(|error| {
                tracing::error!(%error, "the work ended abruptly");
                Err(Error::unavailable("the work ended abruptly; see the server's log"))
            })
        }
    }
}

pub(crate) fn json(value: impl Serialize) -> Answer {
    Ok(Json(value).into_response())
}
