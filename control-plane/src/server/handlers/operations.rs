//! The routes that plan, and those that begin, follow, cancel and settle operations.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use plumbline_contracts::Digest;
use plumbline_contracts::operation::Status;
use plumbline_runtime::detach;
use plumbline_service::{Error, ErrorKind, Result};
use tokio::sync::watch;

use crate::api::{Event, Resolution};
use crate::server::call::{Answer, Call, json};
use crate::server::incoming::decode;
use crate::server::job::{self, End};

const ELSEWHERE: &str = "another process runs the operation";

pub(crate) async fn plan(call: Call) -> Answer {
    let body = call.bytes().await?;
    call.run(async move |call| {
        json(call.service.plan_upload(&call.range, decode(&body)?, &call.monitor).await?)
    })
    .await
}

pub(crate) async fn authorize(call: Call) -> Answer {
    let body = call.bytes().await?;
    call.run(async move |call| {
        json(call.service.authorize(&call.range, decode(&body)?, &call.monitor).await?)
    })
    .await
}

pub(crate) async fn submit(mut call: Call) -> Answer {
    let body = call.bytes().await?;
    let how = call.query()?;
    let service = call.service.clone();
    let domain = call.verb.domain();
    let plan = body.clone();
    let decoded = detach(async move || service.decode_submission(domain, &plan, how)).await;
    let submission =
        decoded.map_err(|error| Error::unavailable(format!("cannot read the plan: {error}")))??;
    call.take_key(submission.fingerprint().clone())?;
    job::run(call, async move |call| {
        match call.service.submit(&call.range, submission, &call.monitor).await {
            Err(error) if error.kind == ErrorKind::Refused => {
                match call.service.receipt_of_refusal(&call.range, &body, &error) {
                    Some(receipt) => Ok(End::Declined(receipt.into(), error)),
                    None => Err(error),
                }
            }
            applied => applied.map(End::from),
        }
    })
    .await
}

pub(crate) async fn resolve(mut call: Call) -> Answer {
    call.json::<Resolution>().await?;
    let parent = call.service.ended_operation(&call.range, &call.operation()?).await?;
    call.take_key(Digest::of(parent.operation_id.as_str()))?;
    job::run(call, async move |call| {
        call.service.resolve(&call.range, &parent, &call.monitor).await
    })
    .await
}

async fn own(call: &Call) -> Result<Status> {
    let status = call.service.operation(&call.range, &call.operation()?).await?;
    if call.service.is(&status.context.actor_id) {
        Ok(status)
    } else {
        Err(Error::no_such_operation())
    }
}

pub(crate) async fn status(call: Call) -> Answer {
    json(own(&call).await?)
}

pub(crate) async fn events(call: Call) -> Answer {
    if let Some(job) = call.shared.pending.find(&call.range, &call.operation()?)
        && call.service.is(&job.ticket.caller.name)
    {
        return Ok(job::follow(job.events.subscribe()));
    }
    let status = own(&call).await?;
    if !status.state.is_final() {
        return Err(Error::conflict(ELSEWHERE));
    }
    Ok(job::follow(watch::channel(vec![Event::Ended(status.into())]).1))
}

pub(crate) async fn cancel(call: Call) -> Answer {
    let id = call.operation()?;
    if let Some(job) = call.shared.pending.find(&call.range, &id)
        && call.service.may_cancel(&job.ticket.caller.name)
    {
        job.monitor.cancel();
        tracing::info!(cancelled = %id, "asked to stop");
        return Ok(StatusCode::ACCEPTED.into_response());
    }
    Err(match call.service.operation(&call.range, &id).await? {
        status if !call.service.may_cancel(&status.context.actor_id) => Error::no_such_operation(),
        status if status.state.is_final() => {
            Error::conflict(format!("the operation has ended: {}", status.state))
        }
        _ => Error::conflict(ELSEWHERE),
    })
}
