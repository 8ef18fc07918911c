//! The routes that take checkpoints, and reset ranges to them.

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use plumbline_contracts::Digest;
use plumbline_runtime::{CheckpointName, Error};
use schemars::JsonSchema;
use serde::Deserialize;

use super::call::{Call, apart};
use super::job::{self, End};
use super::operations::recorded_backend;
use super::rejection::{Answer, Rejection};
use crate::view::Outcome;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Named {
    /// The checkpoint. With none it is the default one, and a reset without that rebuilds the range.
    #[schemars(with = "Option<plumbline_contracts::RangeName>")]
    name: Option<CheckpointName>,
}

/// The checkpoint that the query names. A name in a body would be missed, and the default one hit in its place.
async fn named(call: &Call) -> Result<Option<CheckpointName>, Rejection> {
    if !matches!(call.bytes().await?.trim_ascii(), b"" | b"{}") {
        return Err(Rejection::invalid("this route takes no body; write `?name=NAME`"));
    }
    Ok(call.query::<Named>()?.name)
}

async fn claimed(call: &mut Call) -> Result<Option<CheckpointName>, Rejection> {
    let name = named(call).await?;
    call.claim(Digest::of(name.as_ref().map_or("", CheckpointName::as_str)))?;
    Ok(name)
}

pub(super) async fn checkpoint(mut call: Call) -> Answer {
    let name = claimed(&mut call).await?;
    job::run(call, async move |call, range| {
        let binding = recorded_backend(call, range)?;
        let admitted = range.checkpoint(&binding, name.as_ref()).await?;
        let all = range.record().into_iter().flat_map(|record| &record.checkpoints);
        let name = name.unwrap_or_default();
        let checkpoint = all.map(|it| it.name.clone()).find(|saved| *saved == name);
        Ok(End::Done(Some(Outcome { checkpoint, ..Outcome::applied(range, &binding, &admitted)? })))
    })
    .await
}

pub(super) async fn reset(mut call: Call) -> Answer {
    let name = claimed(&mut call).await?;
    job::run(call, async move |call, range| {
        let binding = recorded_backend(call, range)?;
        let reset = range.reset(&binding, name.as_ref()).await?;
        let outcome = Outcome::applied(range, &binding, &reset.admitted)?;
        Ok(End::Done(Some(Outcome { checkpoint: reset.checkpoint.map(|it| it.name), ..outcome })))
    })
    .await
}

pub(super) async fn forget(call: Call) -> Answer {
    let name = named(&call).await?;
    apart(async move || {
        call.locked(async |range| {
            range.forget_checkpoint(&recorded_backend(&call, range)?, name.as_ref()).await?;
            Ok(StatusCode::NO_CONTENT.into_response())
        })
        .await
    })
    .await
}

pub(super) async fn list(call: Call) -> Answer {
    let record = call.runtime().store().record(&call.range).await?;
    Ok(Json(record.ok_or(Error::NoSuchRange(call.range))?.checkpoints).into_response())
}
