//! The routes of pools and their leases. They change only the pool's record; `keeper` does the work.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use plumbline_contracts::RangeName;
use plumbline_runtime::pool::{Lease, PoolError, Pools};
use plumbline_runtime::{Error, Role, source_names};
use plumbline_sdl::Reader;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, timeout};

use super::call::{Call, apart};
use super::rejection::{Answer, Rejection};
use super::upload::Upload;
use crate::api::{LeaseRequest, PoolRequest, Term};
use crate::view::PoolView;

/// Another process on the same store may change a pool too, and tells nobody.
const LOOK_AGAIN: Duration = Duration::from_millis(500);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct DestroyQuery {
    /// End the leases that still run, and a run's use of the pool.
    force: bool,
}

impl Call {
    fn pools(&self) -> Pools {
        self.runtime().with_ticket(self.ticket.clone()).pools()
    }

    async fn term(&self) -> Result<Duration, Rejection> {
        let Term { seconds } =
            serde_json::from_slice(&self.bytes().await?).map_err(Rejection::invalid)?;
        Ok(Duration::from_secs(seconds))
    }

    /// The lease that the path names, while it lasts. Only its holder learns that it exists.
    async fn own_lease(&self, or_else: impl Fn(&Lease) -> bool) -> Result<Lease, Rejection> {
        let pool = RangeName::new(self.parameter("pool")).map_err(|_| PoolError::NoSuchLease)?;
        let lease = self.pools().leased(&pool, &self.lease()?).await?;
        if lease.holder != self.ticket.caller.name && !or_else(&lease) {
            return Err(self.deny(PoolError::NoSuchLease.into(), "the lease is another's").await);
        }
        Ok(lease)
    }

    /// The range of the lease that the call came through, if it did. It fails once that lease has ended.
    pub(super) async fn leased_range(&self) -> Result<Option<RangeName>, Rejection> {
        if !self.parameters.contains_key("lease") {
            return Ok(None);
        }
        Ok(Some(self.own_lease(|_| false).await?.range))
    }

    /// Asks `attempt` each time that the pools may have changed, until it has an answer or `time` is up.
    async fn await_pool<T, F: Future<Output = Result<Option<T>, PoolError>>>(
        &self,
        time: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<Option<T>, Rejection> {
        let deadline = Instant::now() + time.min(self.limits().operation_time);
        let mut tended = self.shared.keeper.tended();
        loop {
            if let Some(answer) = attempt().await? {
                return Ok(Some(answer));
            }
            self.shared.keeper.wake();
            if self.shared.pending.is_draining() {
                return Err(Rejection::unavailable("the server is shutting down"));
            } else if self.hold().monitor.is_cancelled() {
                return Err(Error::Cancelled.into());
            } else if Instant::now() >= deadline {
                return Ok(None);
            }
            drop(timeout(LOOK_AGAIN, tended.changed()).await);
        }
    }
}

pub(super) async fn list(call: Call) -> Answer {
    let all = call.pools().list().await?.into_iter();
    let reached = all.filter(|pool| call.ticket.caller.reaches(&pool.name));
    Ok(Json(reached.map(PoolView::from).collect::<Vec<_>>()).into_response())
}

pub(super) async fn get(call: Call) -> Answer {
    Ok(Json(PoolView::from(call.pools().get(&call.range).await?)).into_response())
}

pub(super) async fn create(call: Call) -> Answer {
    let body = call.bytes().await?;
    apart(async move || {
        let request: PoolRequest = serde_json::from_slice(&body).map_err(Rejection::invalid)?;
        let (upload, pools) = (Upload::new(&call, request.files)?, call.pools());
        let earlier = (!request.reset_variables).then(|| pools.variables(&call.range));
        let variables =
            upload.variables(&call, &request.scenario, &request.variables, earlier).await?;
        let scenario =
            upload.scenario(&request.scenario, &Reader::new().vars(&variables))?.0.into();
        let binding = match pools.get(&call.range).await {
            Err(PoolError::NoSuchPool(_)) => call.binding(None)?,
            found => call.binding_with(Some(&found?.settings))?,
        };
        let mut materials = upload.materials(&call, None);
        materials.origin.variables = Some(variables);
        let pool = pools.create(&call.range, request.size, &binding, scenario, &materials).await?;
        call.shared.keeper.wake();
        Ok(Json(PoolView::from(pool)).into_response())
    })
    .await
}

/// It goes by the request's own variables, and knows nothing of the pool.
pub(super) async fn sources(call: Call) -> Answer {
    let body = call.bytes().await?;
    apart(async move || {
        let request: PoolRequest = serde_json::from_slice(&body).map_err(Rejection::invalid)?;
        let (upload, reader) =
            (Upload::new(&call, request.files)?, Reader::new().vars(&request.variables));
        let (scenario, _) = upload.scenario(&request.scenario, &reader)?;
        let named = source_names(&scenario.resources().resources).into_iter().map(|(_, name)| name);
        Ok(Json(named.collect::<BTreeSet<_>>()).into_response())
    })
    .await
}

pub(super) async fn variables(call: Call) -> Answer {
    Ok(Json(call.pools().variables(&call.range).await?).into_response())
}

pub(super) async fn heartbeat(call: Call) -> Answer {
    let pool = call.pools().heartbeat(&call.range, call.term().await?).await?;
    Ok(Json(PoolView::from(pool)).into_response())
}

pub(super) async fn renew(call: Call) -> Answer {
    let (time, lease) = (call.term().await?, call.own_lease(|_| false).await?);
    Ok(Json(call.pools().renew(&call.range, &lease.lease, time).await?).into_response())
}

pub(super) async fn destroy(call: Call) -> Answer {
    let (DestroyQuery { force }, pools) = (call.query()?, call.pools());
    pools.close(&call.range, force).await?;
    let is_gone = || async {
        match pools.get(&call.range).await {
            Ok(pool) if pool.size == 0 => pool.require_no_fault().map(|()| None),
            // One that has a size is a new pool of the same name.
            Ok(_) | Err(PoolError::NoSuchPool(_)) => Ok(Some(())),
            Err(error) => Err(error),
        }
    };
    match call.await_pool(Duration::MAX, is_gone).await? {
        Some(()) => Ok(StatusCode::NO_CONTENT.into_response()),
        None => Err(Rejection::unavailable("the pool is still being removed")),
    }
}

pub(super) async fn lease(call: Call) -> Answer {
    let LeaseRequest { seconds, wait_seconds } =
        serde_json::from_slice(&call.bytes().await?).map_err(Rejection::invalid)?;
    let pools = call.pools();
    let lease = || pools.lease(&call.range, Duration::from_secs(seconds));
    match call.await_pool(Duration::from_secs(wait_seconds), lease).await? {
        Some(lease) => Ok(Json(lease).into_response()),
        None => Err(PoolError::Exhausted(call.range.clone()).into()),
    }
}

pub(super) async fn give_back(call: Call) -> Answer {
    call.no_body().await?;
    let oversees =
        |lease: &Lease| call.has_role(Role::Operator) && call.ticket.caller.reaches(&lease.range);
    let lease = call.own_lease(oversees).await?;
    call.pools().give_back(&call.range, &lease.lease).await?;
    call.shared.keeper.wake();
    Ok(StatusCode::NO_CONTENT.into_response())
}
