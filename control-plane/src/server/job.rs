//! Runs an operation, and answers in the way asked for: at its end, once it is journalled, or as events.

use std::sync::Arc;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use plumbline_contracts::operation::{Receipt, State, Status};
use plumbline_service::view::{Forked, Outcome};
use plumbline_service::{Error, ErrorKind, Result};
use tokio::sync::watch;

use super::Reply;
use super::call::{Answer, Call, json};
use crate::api::Event;

/// How a job ends, short of an error.
pub(crate) enum End {
    Done(Option<Box<Outcome>>),
    Forked(Box<Forked>),
    /// Its idempotency key belongs to this earlier operation.
    Replayed(Box<Status>),
    /// It was refused before it was journalled. RAES says that with a receipt.
    Declined(Box<Receipt>, Error),
}

impl From<Outcome> for End {
    fn from(outcome: Outcome) -> Self {
        Self::Done(Some(outcome.into()))
    }
}

impl From<Forked> for End {
    fn from(forked: Forked) -> Self {
        Self::Forked(forked.into())
    }
}

impl From<()> for End {
    fn from((): ()) -> Self {
        Self::Done(None)
    }
}

/// Starts `work`, which goes on to its end even if the client goes away.
pub(crate) async fn run<T: Into<End>>(
    call: Call,
    work: impl AsyncFnOnce(&Call) -> Result<T> + Send + 'static,
) -> Answer {
    let job = Arc::clone(&call.slot.as_ref().expect("the route is a job").job);
    let shared = Arc::clone(&call.shared);
    let service = call.service.clone();
    let range = call.range.clone();
    let verb = call.verb;
    let reply = call.reply();
    let mut events = job.events.subscribe();
    job.say(Event::Accepted { operation_id: call.ticket.id.clone() });
    let running = call.run(async move |call| match work(call).await {
        Err(error) if error.kind == ErrorKind::Repeated => {
            Ok(End::Replayed(call.service.earlier_operation().await?.ok_or(error)?.into()))
        }
        ended => ended.map(Into::into),
    });
    // The call has given up its slot by then, so a client may ask for more as soon as it hears.
    let ending = tokio::spawn(async move {
        let ended = running.await;
        let (last, result) = last_event(&ended);
        shared.metrics.worked(verb.name(), result);
        job.say(last);
        ended
    });
    if reply == Reply::Events {
        return Ok(follow(events));
    }
    if reply == Reply::AtOnce {
        let answerable = |event: &Event| matches!(event, Event::Journalled(_)) || event.is_last();
        drop(events.wait_for(|events| events.iter().any(answerable)).await);
        if let Some(receipt) = receipt_in(&events) {
            let location = format!("/ranges/{range}/operations/{}", receipt.operation_id);
            let applied = header::HeaderName::from_static("preference-applied");
            let headers = [(header::LOCATION, location), (applied, "respond-async".to_owned())];
            return Ok((StatusCode::ACCEPTED, headers, Json(receipt)).into_response());
        }
    }
    let ended = ending.await.map_err(|_| Error::unavailable("the server is shutting down"))?;
    match (receipt_in(&events), ended) {
        (Some(receipt), Err(error)) => {
            let entry = service.runtime().store().operation(&range, &receipt.operation_id).await;
            match entry.ok().flatten().map(|entry| entry.status.state) {
                Some(State::Failed | State::Cancelled) => json(receipt),
                // Any other status would pass for a success.
                _ => Err(error),
            }
        }
        // Once it is journalled, its status says how it went.
        (Some(receipt), _) | (_, Ok(End::Declined(receipt, _))) => json(receipt),
        (_, Ok(End::Replayed(status))) => json(status.receipt()),
        (_, Ok(End::Done(Some(outcome)))) => json(outcome),
        (_, Ok(End::Forked(forked))) => json(forked),
        (_, Ok(End::Done(None))) => Ok(StatusCode::NO_CONTENT.into_response()),
        (_, Err(error)) => Err(error),
    }
}

fn last_event(ended: &Result<End>) -> (Event, &'static str) {
    match ended {
        Ok(End::Done(outcome)) => (Event::Done { outcome: outcome.clone() }, "done"),
        Ok(End::Forked(forked)) => {
            (Event::Forked(forked.clone()), if forked.ok { "done" } else { "failed" })
        }
        Ok(End::Replayed(status)) => (Event::Ended(status.clone()), "replayed"),
        Ok(End::Declined(_, error)) | Err(error) => {
            (Event::Failed { problem: error.problem.clone() }, "failed")
        }
    }
}

fn receipt_in(events: &watch::Receiver<Vec<Event>>) -> Option<Box<Receipt>> {
    events.borrow().iter().find_map(|event| match event {
        Event::Journalled(receipt) => Some(receipt.clone()),
        _ => None,
    })
}

/// Every event from the first to the last, as server-sent events.
pub(crate) fn follow(events: watch::Receiver<Vec<Event>>) -> Response {
    let stream = stream::unfold(Some((events, 0)), async |state| {
        let (mut events, next) = state?;
        let event = events.wait_for(|events| events.len() > next).await.ok()?[next].clone();
        let sent = sse::Event::default().json_data(&event);
        Some((sent, (!event.is_last()).then_some((events, next + 1))))
    });
    Sse::new(stream).keep_alive(KeepAlive::default()).into_response()
}
