//! The routes that only read.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use plumbline_service::{Error, Reads, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::api::{Health, REVISION_HEADER};
use crate::server::call::{Answer, Call, json};
use crate::server::metrics;

const MOST_ENTRIES: u32 = 10_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Page {
    /// How many entries, the newest first.
    #[schemars(range(min = 1, max = MOST_ENTRIES))]
    limit: u32,
}

impl Default for Page {
    fn default() -> Self {
        Self { limit: 100 }
    }
}

fn limit(call: &Call) -> Result<u32> {
    match call.query::<Page>()?.limit {
        limit @ 1..=MOST_ENTRIES => Ok(limit),
        _ => Err(Error::invalid(format_args!("`limit` is from 1 to {MOST_ENTRIES}"))),
    }
}

pub(crate) async fn live(_: Call) -> Answer {
    json(Health { status: "live".to_owned(), reasons: Vec::new() })
}

pub(crate) async fn ready(call: Call) -> Answer {
    let mut reasons = Vec::new();
    match call.shared.service.needs_recovery(&call.range).await {
        Ok(false) => {}
        Ok(true) => reasons.push("recovery-required".to_owned()),
        Err(error) => {
            tracing::error!(%error, "cannot tell whether the range is ready");
            reasons.push("durability-poisoned".to_owned());
        }
    }
    if call.shared.pending.is_draining() {
        reasons.push("draining".to_owned());
    }
    let (code, status) = match reasons[..] {
        [] => (StatusCode::OK, "ready"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "unready"),
    };
    Ok((code, Json(Health { status: status.to_owned(), reasons })).into_response())
}

pub(crate) async fn snapshot(call: Call) -> Answer {
    call.run(async |call| {
        let (snapshot, revision) = call.service.snapshot_and_revision(&call.range).await?;
        Ok(([(REVISION_HEADER, revision)], Json(snapshot)).into_response())
    })
    .await
}

pub(crate) async fn summary(call: Call) -> Answer {
    let (summary, revision) =
        call.run(async |call| call.service.summary(&call.range).await).await?;
    Ok(([(REVISION_HEADER, revision)], Json(summary)).into_response())
}

pub(crate) async fn ranges(call: Call) -> Answer {
    let mut views = call.service.ranges().await?;
    views.iter_mut().for_each(|view| call.shared.pending.mark_if_busy(view));
    json(views)
}

pub(crate) async fn status(call: Call) -> Answer {
    call.run(async |call| {
        let mut view = call.service.status(&call.range).await?;
        call.shared.pending.mark_if_busy(&mut view.range);
        json(view)
    })
    .await
}

pub(crate) async fn checkpoints(call: Call) -> Answer {
    json(call.service.checkpoints(&call.range).await?)
}

pub(crate) async fn variables(call: Call) -> Answer {
    json(call.service.variables(&call.range).await?)
}

pub(crate) async fn operations(call: Call) -> Answer {
    json(call.service.operations(&call.range, limit(&call)?).await?)
}

pub(crate) async fn audit(call: Call) -> Answer {
    json(call.service.audit(Some(&call.range), limit(&call)?).await?)
}

pub(crate) async fn whole_audit(call: Call) -> Answer {
    json(call.service.audit(None, limit(&call)?).await?)
}

pub(crate) async fn briefings(call: Call) -> Answer {
    json(call.service.briefings(&call.range).await?)
}

pub(crate) async fn manifest(call: Call) -> Answer {
    json(call.service.manifest(Some(&call.range)).await?)
}

pub(crate) async fn envelope(call: Call) -> Answer {
    json(call.service.envelope(Some(&call.range)).await?)
}

pub(crate) async fn metrics(call: Call) -> Answer {
    let text = call.shared.metrics.text(call.shared.pending.count());
    Ok(([(header::CONTENT_TYPE, metrics::MEDIA_TYPE)], text).into_response())
}

pub(crate) async fn openapi(call: Call) -> Answer {
    json(&*call.shared.openapi)
}
