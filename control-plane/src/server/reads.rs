//! The routes that only read. They take no lock, so they answer while an operation runs.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use plumbline_contracts::Snapshot;
use plumbline_contracts::operation::State;
use plumbline_runtime::{Binding, Error, Journalled, causes};
use schemars::JsonSchema;
use serde::Deserialize;

use super::call::{Call, apart};
use super::rejection::{Answer, Rejection};
use crate::api::{Health, REVISION_HEADER};
use crate::view::{OperationView, RangeView, StatusView};

const MOST_ENTRIES: u32 = 10_000;
/// How many of the newest operations decide whether a range is ready.
const LOOK_BACK: u32 = 64;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Page {
    /// How many entries, the newest first.
    #[schemars(range(min = 1, max = MOST_ENTRIES))]
    limit: u32,
}

impl Default for Page {
    fn default() -> Self {
        Self { limit: 100 }
    }
}

fn limit(call: &Call) -> Result<u32, Rejection> {
    let limit = Some(call.query::<Page>()?.limit).filter(|it| (1..=MOST_ENTRIES).contains(it));
    limit.ok_or_else(|| Rejection::invalid(format_args!("`limit` is from 1 to {MOST_ENTRIES}")))
}

pub(super) async fn live(_: Call) -> Answer {
    Ok(Json(Health { status: "live".to_owned(), reasons: Vec::new() }).into_response())
}

/// Whether an interrupted operation is neither resolved nor followed by one of its domain that succeeded.
async fn needs_recovery(call: &Call) -> Result<bool, Error> {
    call.shared.recover(&call.range).await?;
    let (mut resolved, mut succeeded) = (Vec::new(), Vec::new());
    for Journalled { status, .. } in call.runtime().store().journal(&call.range, LOOK_BACK).await? {
        match (status.state, status.context.parent_operation_id) {
            (State::Succeeded, Some(parent)) => resolved.push(parent),
            (State::Succeeded, None) => succeeded.push(status.domain),
            (State::Indeterminate, _)
                if !resolved.contains(&status.operation_id)
                    && !succeeded.contains(&status.domain) =>
            {
                return Ok(true);
            }
            _ => {}
        }
    }
    Ok(false)
}

pub(super) async fn ready(call: Call) -> Answer {
    let store = match needs_recovery(&call).await {
        Ok(is_needed) => is_needed.then_some("recovery-required"),
        Err(error) => {
            tracing::error!(error = causes(&error), "cannot tell whether the range is ready");
            Some("durability-poisoned")
        }
    };
    let draining = call.shared.pending.is_draining().then_some("draining");
    let reasons: Vec<_> = store.into_iter().chain(draining).map(str::to_owned).collect();
    let (code, status) = match reasons[..] {
        [] => (StatusCode::OK, "ready"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "unready"),
    };
    Ok((code, Json(Health { status: status.to_owned(), reasons })).into_response())
}

/// Accepted state with its own revision. As in RAES, a range that does not exist is empty.
pub(super) async fn accepted(call: &Call) -> Result<(Snapshot, u64), Rejection> {
    let store = call.runtime().store();
    let mut revision = store.revision(&call.range).await?;
    loop {
        let snapshot = match call.runtime().accepted(&call.range).await {
            Err(Error::NoSuchRange(_)) => Snapshot::default(),
            accepted => accepted?.stored().snapshot.clone(),
        };
        match store.revision(&call.range).await? {
            since if since == revision => return Ok((snapshot, revision)),
            since => revision = since,
        }
    }
}

pub(super) async fn snapshot(call: Call) -> Answer {
    apart(async move || {
        let (snapshot, revision) = accepted(&call).await?;
        Ok(([(REVISION_HEADER, revision)], Json(snapshot)).into_response())
    })
    .await
}

pub(super) async fn ranges(call: Call) -> Answer {
    let mut views = Vec::new();
    for record in call.runtime().store().ranges().await? {
        if call.ticket.caller.reaches(&record.name) {
            let mut view = RangeView::of(call.runtime(), record).await?;
            call.shared.pending.mark_if_busy(&mut view);
            views.push(view);
        }
    }
    Ok(Json(views).into_response())
}

pub(super) async fn status(call: Call) -> Answer {
    apart(async move || {
        let mut view = StatusView::of(call.runtime(), &call.range).await?;
        call.shared.pending.mark_if_busy(&mut view.range);
        Ok(Json(view).into_response())
    })
    .await
}

pub(super) async fn variables(call: Call) -> Answer {
    Ok(Json(call.runtime().variables(&call.range).await?).into_response())
}

pub(super) async fn journal(call: Call) -> Answer {
    let entries = call.runtime().store().journal(&call.range, limit(&call)?).await?;
    Ok(Json(entries.into_iter().map(OperationView::from).collect::<Vec<_>>()).into_response())
}

pub(super) async fn audit(call: Call) -> Answer {
    let entries = call.runtime().store().audit(Some(&call.range), limit(&call)?).await?;
    Ok(Json(entries).into_response())
}

pub(super) async fn whole_audit(call: Call) -> Answer {
    Ok(Json(call.runtime().store().audit(None, limit(&call)?).await?).into_response())
}

async fn binding(call: &Call) -> Result<Binding, Rejection> {
    call.binding(call.runtime().store().record(&call.range).await?.as_ref())
}

pub(super) async fn manifest(call: Call) -> Answer {
    Ok(Json(binding(&call).await?.backend().manifest()).into_response())
}

pub(super) async fn envelope(call: Call) -> Answer {
    Ok(Json(binding(&call).await?.backend().envelope()).into_response())
}

pub(super) async fn metrics(call: Call) -> Answer {
    let text = call.shared.metrics.text(call.shared.pending.count());
    Ok(([(header::CONTENT_TYPE, super::metrics::MEDIA_TYPE)], text).into_response())
}

pub(super) async fn document(_: Call) -> Answer {
    static DOCUMENT: std::sync::LazyLock<serde_json::Value> =
        std::sync::LazyLock::new(super::openapi);
    Ok(Json(&*DOCUMENT).into_response())
}
