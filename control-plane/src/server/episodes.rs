//! The routes that take checkpoints, and reset ranges to them.

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use plumbline_contracts::Digest;
use plumbline_runtime::{CheckpointName, Error};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::call::{Call, apart};
use super::job::{self, End};
use super::operations::recorded_backend;
use super::rejection::{Answer, Rejection};
use crate::view::Outcome;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Named {
    /// The checkpoint. With none it is the default one.
    #[schemars(with = "Option<plumbline_contracts::RangeName>")]
    name: Option<CheckpointName>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct ResetQuery {
    /// The checkpoint. With none it is the default one, and a range that has no checkpoint at all is rebuilt.
    #[schemars(with = "Option<plumbline_contracts::RangeName>")]
    name: Option<CheckpointName>,
    /// Build the range again from its plan, whatever checkpoints it has.
    rebuild: bool,
}

/// The query. A name in a body would be missed, and the default one hit in its place.
async fn query<T: DeserializeOwned>(call: &Call) -> Result<T, Rejection> {
    if !matches!(call.bytes().await?.trim_ascii(), b"" | b"{}") {
        return Err(Rejection::invalid("this route takes no body; write `?name=NAME`"));
    }
    call.query()
}

fn fingerprint(name: Option<&CheckpointName>) -> Digest {
    Digest::of(name.map_or("", CheckpointName::as_str))
}

pub(super) async fn checkpoint(mut call: Call) -> Answer {
    let Named { name } = query(&call).await?;
    call.claim(fingerprint(name.as_ref()))?;
    job::run(call, async move |call, range| {
        let binding = recorded_backend(call, range)?;
        let admitted = range.checkpoint(&binding, name.as_ref()).await?;
        let checkpoint = Some(name.unwrap_or_default());
        Ok(End::Done(Some(Outcome { checkpoint, ..Outcome::applied(range, &binding, &admitted)? })))
    })
    .await
}

pub(super) async fn reset(mut call: Call) -> Answer {
    let ResetQuery { name, rebuild } = query(&call).await?;
    if rebuild && name.is_some() {
        return Err(Rejection::invalid("give `name` or `rebuild`, and not both"));
    }
    // No checkpoint's name has a space.
    call.claim(if rebuild { Digest::of("a rebuild") } else { fingerprint(name.as_ref()) })?;
    job::run(call, async move |call, range| {
        let binding = recorded_backend(call, range)?;
        let reset = if rebuild {
            range.rebuild(&binding).await?
        } else {
            range.reset(&binding, name.as_ref()).await?
        };
        let outcome = Outcome::applied(range, &binding, &reset.admitted)?;
        Ok(End::Done(Some(Outcome { checkpoint: reset.checkpoint.map(|it| it.name), ..outcome })))
    })
    .await
}

pub(super) async fn forget(call: Call) -> Answer {
    let Named { name } = query(&call).await?;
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
