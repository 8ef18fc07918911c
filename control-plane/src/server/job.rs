//! Runs work on a locked range, and answers in the way asked for: at its end, once journalled, or as events.

use std::sync::Arc;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use plumbline_contracts::operation::{Receipt, State, Status};
use plumbline_contracts::{Digest, RangeName};
use plumbline_runtime::{Claim, Error, Range};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Shared;
use super::call::{Call, apart};
use super::rejection::{Answer, Rejection};
use crate::api::Event;
use crate::view::Outcome;

/// How work ends, short of an error.
pub(super) enum End {
    Done(Option<Outcome>),
    /// Its idempotency key belongs to this earlier operation.
    Replayed(Box<Status>),
    /// It was refused before it was journalled. RAES says that with a receipt.
    Declined(Box<Receipt>, Rejection),
}

impl Call {
    /// Takes the request's `Idempotency-Key`, if it has one. `request` tells it from others of its route.
    pub(super) fn claim(&mut self, request: Digest) -> Result<(), Rejection> {
        let mut keys = self.parts.headers.get_all("idempotency-key").iter();
        let Some(key) = keys.next() else { return Ok(()) };
        let visible = |key: &&str| key.bytes().all(|byte| byte.is_ascii_graphic());
        let key = key.to_str().ok().filter(|key| (1..=256).contains(&key.len())).filter(visible);
        let key = key.filter(|_| keys.next().is_none()).ok_or_else(Rejection::conflict)?;
        let claim = Claim::new(&self.ticket.caller, &self.range, self.action, key, request);
        self.ticket.claim = Some(claim);
        Ok(())
    }

    /// The operation that has this request's key. A key that came with another request is a conflict.
    async fn claimant(&self) -> Result<Option<Status>, Rejection> {
        let Some(claim) = &self.ticket.claim else { return Ok(None) };
        match self.runtime().store().claimant(&claim.key).await? {
            Some(earlier) if earlier.intent.claim.as_ref() != Some(claim) => {
                Err(Rejection::conflict())
            }
            earlier => Ok(earlier.map(|earlier| earlier.status)),
        }
    }

    /// Runs `work` on the range, locked, and cancels it when its time is up.
    pub(super) async fn locked<T>(
        &self,
        work: impl AsyncFnOnce(&mut Range) -> Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        let (pending, mut ticket) = (Arc::clone(&**self.hold()), self.ticket.clone());
        let (monitor, time) = (pending.monitor.clone(), self.limits().operation_time);
        ticket.on_journalled =
            Arc::new(move |status| pending.say(Event::Journalled(status.receipt().into())));
        let (started, timed) = (Instant::now(), monitor.clone());
        let timer = tokio::spawn(async move {
            tokio::time::sleep(time).await;
            timed.cancel();
        });
        let ended = match self.runtime().with_ticket(ticket).open(&self.range, &monitor).await {
            Ok(mut range) => work(&mut range).await,
            Err(error) => Err(error.into()),
        };
        timer.abort();
        ended.map_err(|rejection| {
            if rejection.problem.detail == Error::Cancelled.to_string() && started.elapsed() >= time
            {
                Rejection::out_of_time(time)
            } else {
                rejection
            }
        })
    }

    async fn once(
        &self,
        work: impl AsyncFnOnce(&Call, &mut Range) -> Result<End, Rejection>,
    ) -> Result<End, Rejection> {
        if let Some(earlier) = self.claimant().await? {
            self.hold().say(Event::Journalled(earlier.receipt().into()));
            if earlier.state.is_final() {
                return Ok(End::Replayed(earlier.into()));
            }
        }
        // A key is scoped to its range, so only the lock's holder can claim it.
        self.locked(async |range| match self.claimant().await? {
            Some(earlier) => Ok(End::Replayed(earlier.into())),
            None => work(self, range).await,
        })
        .await
    }
}

/// Starts `work`, which goes on to its end even if the client goes away.
pub(super) async fn run(
    call: Call,
    work: impl AsyncFnOnce(&Call, &mut Range) -> Result<End, Rejection> + Send + 'static,
) -> Answer {
    let (hold, shared, action) = (call.hold(), Arc::clone(&call.shared), call.action);
    let counting = Arc::clone(&shared);
    let (streams, detaches) =
        (call.lists("accept", "text/event-stream"), call.lists("prefer", "respond-async"));
    let (mut events, range) = (hold.events.subscribe(), call.range.clone());
    hold.say(Event::Accepted { operation_id: call.ticket.id.clone() });
    let running = apart(async move || call.once(work).await);
    let ending = tokio::spawn(async move {
        let ended = running.await;
        let (last, result) = last_event(&ended);
        counting.metrics.worked(action, result);
        // The client may ask for more as soon as it hears, so its place is given up first.
        let work = Arc::clone(&**hold);
        drop(hold);
        work.say(last);
        ended
    });
    if streams {
        return Ok(follow(events));
    }
    if detaches {
        let answerable = |event: &Event| matches!(event, Event::Journalled(_)) || event.is_last();
        drop(events.wait_for(|events| events.iter().any(answerable)).await);
        if let Some(receipt) = receipt_in(&events) {
            let location = format!("/ranges/{range}/operations/{}", receipt.operation_id);
            let applied = header::HeaderName::from_static("preference-applied");
            let headers = [(header::LOCATION, location), (applied, "respond-async".to_owned())];
            return Ok((StatusCode::ACCEPTED, headers, Json(receipt)).into_response());
        }
    }
    let ended = ending.await.map_err(|_| Rejection::unavailable("the server is shutting down"))?;
    match (receipt_in(&events), ended) {
        // A status that does not say `failed` would pass for a success.
        (Some(receipt), Err(rejection)) if !has_failed(&shared, &range, &receipt).await => {
            Err(rejection)
        }
        // Once it is journalled, its status says how it went.
        (Some(receipt), _) | (_, Ok(End::Declined(receipt, _))) => {
            Ok(Json(receipt).into_response())
        }
        (_, Ok(End::Replayed(status))) => Ok(Json(status.receipt()).into_response()),
        (_, Ok(End::Done(Some(outcome)))) => Ok(Json(outcome).into_response()),
        (_, Ok(End::Done(None))) => Ok(StatusCode::NO_CONTENT.into_response()),
        (_, Err(rejection)) => Err(rejection),
    }
}

async fn has_failed(shared: &Shared, range: &RangeName, receipt: &Receipt) -> bool {
    let entry = shared.runtime.store().operation(range, &receipt.operation_id).await;
    matches!(entry, Ok(Some(entry)) if matches!(entry.status.state, State::Failed | State::Cancelled))
}

fn last_event(ended: &Result<End, Rejection>) -> (Event, &'static str) {
    match ended {
        Ok(End::Done(outcome)) => (Event::Done { outcome: outcome.clone().map(Box::new) }, "done"),
        Ok(End::Replayed(status)) => (Event::Ended(status.clone()), "replayed"),
        Ok(End::Declined(_, rejection)) | Err(rejection) => {
            (Event::Failed { problem: rejection.problem.clone() }, "failed")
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
pub(super) fn follow(events: watch::Receiver<Vec<Event>>) -> Response {
    let stream = stream::unfold(Some((events, 0)), async |state| {
        let (mut events, next) = state?;
        let event = events.wait_for(|events| events.len() > next).await.ok()?[next].clone();
        let sent = sse::Event::default().json_data(&event);
        Some((sent, (!event.is_last()).then_some((events, next + 1))))
    });
    Sse::new(stream).keep_alive(KeepAlive::default()).into_response()
}
