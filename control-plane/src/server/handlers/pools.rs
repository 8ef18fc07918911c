//! The routes of pools and their leases.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use plumbline_contracts::Digest;
use plumbline_service::request::{Growth, LeaseCheckpoint, LeaseRequest, LeaseReset, Term};
use plumbline_service::{Error, Leases, Pools, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;

use super::files::CancelOnDrop;
use crate::server::call::{Answer, Call, json};
use crate::server::incoming::decode;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct DestroyQuery {
    /// End the leases that still run, and a run's use of the pool.
    force: bool,
}

async fn term(call: &Call) -> Result<Duration> {
    Ok(Duration::from_secs(call.json::<Term>().await?.seconds))
}

pub(crate) async fn list(call: Call) -> Answer {
    json(call.service.pools().await?)
}

pub(crate) async fn get(call: Call) -> Answer {
    json(call.service.pool(&call.range).await?)
}

pub(crate) async fn create(call: Call) -> Answer {
    let body = call.bytes().await?;
    call.run(async move |call| {
        json(call.service.record_uploaded_pool(&call.range, decode(&body)?).await?)
    })
    .await
}

pub(crate) async fn sources(call: Call) -> Answer {
    let body = call.bytes().await?;
    call.run(async move |call| json(call.service.source_names(decode(&body)?).await?)).await
}

pub(crate) async fn variables(call: Call) -> Answer {
    json(call.service.pool_variables(&call.range).await?)
}

pub(crate) async fn heartbeat(call: Call) -> Answer {
    json(call.service.heartbeat(&call.range, term(&call).await?).await?)
}

pub(crate) async fn grow(call: Call) -> Answer {
    let Growth { size } = call.json().await?;
    json(call.service.grow_pool(&call.range, size).await?)
}

pub(crate) async fn keep(call: Call) -> Answer {
    call.require_nothing().await?;
    json(call.service.keep_pool(&call.range).await?)
}

pub(crate) async fn evidence(call: Call) -> Answer {
    call.run(async |call| json(call.service.evidence(&call.range, &call.lease()?).await?)).await
}

pub(crate) async fn destroy(call: Call) -> Answer {
    let DestroyQuery { force } = call.query()?;
    let removed = call.service.destroy_pool(&call.range, force, &call.monitor);
    let late = |_| Error::unavailable("the pool is still being removed");
    timeout(call.limits.operation_time, removed).await.map_err(late)??;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(crate) async fn lease(mut call: Call) -> Answer {
    let request: LeaseRequest = call.json().await?;
    call.take_key(Digest::of(""))?;
    let time = Duration::from_secs(request.seconds);
    let wait = Duration::from_secs(request.wait_seconds).min(call.limits.operation_time);
    json(call.service.lease(&call.range, time, wait, &call.monitor).await?)
}

pub(crate) async fn renew(call: Call) -> Answer {
    let time = term(&call).await?;
    json(call.service.renew_lease(&call.range, &call.lease()?, time).await?)
}

pub(crate) async fn give_back(call: Call) -> Answer {
    call.require_nothing().await?;
    call.service.return_lease(&call.range, &call.lease()?, &call.monitor).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(crate) async fn checkpoint(call: Call) -> Answer {
    let LeaseCheckpoint { name } = call.json().await?;
    call.run(async move |call| {
        json(call.service.checkpoint_copy(&call.range, &call.lease()?, &name, &call.monitor).await?)
    })
    .await
}

pub(crate) async fn reset(call: Call) -> Answer {
    let LeaseReset { checkpoint } = call.json().await?;
    call.run(async move |call| {
        json(
            call.service
                .reset_copy(&call.range, &call.lease()?, &checkpoint, &call.monitor)
                .await?,
        )
    })
    .await
}

pub(crate) async fn fork(call: Call) -> Answer {
    let request = call.json().await?;
    // A caller that has left would never learn of its forks.
    let _waiting = CancelOnDrop(call.monitor.clone());
    call.run(async move |call| {
        json(call.service.fork_copy(&call.range, &call.lease()?, &request, &call.monitor).await?)
    })
    .await
}
