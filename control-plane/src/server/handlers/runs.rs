//! The routes of an exercise's runs.

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use plumbline_service::request::{RunRequest, RunTarget};
use plumbline_service::{Error, ErrorKind, Result, Runs};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::io::ReaderStream;

use super::machines::LINES;
use crate::server::call::{Answer, Call, json};
use crate::server::incoming::decode;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Since {
    /// How many moments of the timeline to leave out: the `next` of an earlier answer.
    since: usize,
}

fn target(call: &Call) -> RunTarget {
    RunTarget { range: call.range.clone(), lease: call.held_lease.clone() }
}

/// The run that the path names, unless that is the last.
fn number(call: &Call) -> Result<Option<u32>> {
    let unknown = |_| Error::new(ErrorKind::NotFound, "name a run by its number, or as `last`");
    match call.parameter("run") {
        "last" => Ok(None),
        number => number.parse().map(Some).map_err(unknown),
    }
}

pub(crate) async fn start(call: Call) -> Answer {
    if call.parts.uri.query().is_some_and(|query| !query.is_empty()) {
        return Err(Error::invalid("this route takes no query; put its options in the body"));
    }
    let body = call.bytes().await?;
    call.run(async move |call| {
        let request: RunRequest = if body.is_empty() { Default::default() } else { decode(&body)? };
        json(call.service.start_run(&target(call), &request, &call.monitor).await?)
    })
    .await
}

pub(crate) async fn cancel(call: Call) -> Answer {
    call.require_nothing().await?;
    call.run(async |call| {
        json(call.service.cancel_run(&target(call), number(call)?, &call.monitor).await?)
    })
    .await
}

pub(crate) async fn list(call: Call) -> Answer {
    json(call.service.runs(&target(&call)).await?)
}

pub(crate) async fn get(call: Call) -> Answer {
    let Since { since } = call.query()?;
    json(call.service.run(&target(&call), number(&call)?, since).await?)
}

pub(crate) async fn log(call: Call) -> Answer {
    let log = call.service.run_log(&target(&call), number(&call)?).await?;
    let body = Body::from_stream(ReaderStream::with_capacity(log, 64 << 10));
    Ok(([(CONTENT_TYPE, LINES)], body).into_response())
}
