//! Accepts an operation for a range's host, and tells of it from the database.
//!
//! An operation is accepted once its order is kept and dispatched. No caller hears of it before that, and
//! nothing after that needs this replica.

use std::time::Duration;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use plumbline_contracts::operation::{State, Status};
use plumbline_contracts::{Diagnostic, OperationId};
use plumbline_control_plane::api::Event;
use plumbline_control_plane::{Incoming, Reply};
use plumbline_runtime::{Order, ServerStore, causes, now};
use plumbline_service::view::ProgressView;
use plumbline_service::{Error, Local, Verb};
use plumbline_store::{OrderRecord, Taken};
use tokio::sync::mpsc;

use super::state::{Answered, Replica};
use crate::messages::{Answer, HostReply, StoredRequest, problem};

/// The pause between looks at an order grows from the first of these to the second.
const PAUSES: (Duration, Duration) = (Duration::from_millis(40), Duration::from_millis(250));

fn ended(mut status: Status, state: State, reason: &str) -> Status {
    status.finish(state, &[Diagnostic::error("fleet.withdrawn", "runtime.apply", reason)], now());
    status
}

/// The answer to a caller who does not wait for the end.
fn under_way(order: &Order, status: &Status) -> Response {
    let location = format!("/ranges/{}/operations/{}", order.range, order.operation);
    (StatusCode::ACCEPTED, [(header::LOCATION, location)], Json(status.receipt())).into_response()
}

impl Replica {
    pub(super) async fn accept(&self, mut call: Incoming) -> Answered {
        let body = call.bytes().await?;
        let (order, mut status, sealed) = self.write_order(&mut call, &body).await?;
        let builds = call.verb == Verb::SubmitProvisioning;
        let most = self.limits.pending as u64;
        match self.store.add_order(&order, &status, &sealed, builds, most).await? {
            Taken::New => self.dispatch(&order, &status).await?,
            Taken::Earlier(earlier) if earlier.order.request != order.request => {
                return Err(Error::key_conflict().into());
            }
            Taken::Earlier(earlier) if earlier.ended => {
                let status = self.standing(*earlier).await?;
                return Ok(if call.reply() == Reply::Events {
                    let event = sse::Event::default().json_data(Event::Ended(status.into()));
                    Sse::new(stream::iter([event])).into_response()
                } else {
                    Json(status.receipt()).into_response()
                });
            }
            // The replica that kept it may have died before dispatching it.
            Taken::Earlier(earlier) => {
                status = earlier.status;
                self.dispatch(&earlier.order, &status).await?;
            }
            Taken::Busy => {
                let host = self.name_of(&order.host).await;
                let reason = format!("the host `{host}` has {most} operations pending; try again");
                return Err(Answer::unavailable(reason));
            }
            _ => {
                let reason = "the room that was reserved for the plan is gone; plan again";
                return Err(Answer::refusal(StatusCode::CONFLICT, reason));
            }
        }
        if call.reply() == Reply::Events {
            return Ok(self.events(order));
        }
        if call.reply() == Reply::AtOnce {
            let applied = [("preference-applied", "respond-async")];
            return Ok((applied, under_way(&order, &status)).into_response());
        }
        tokio::select! {
            answer = self.listen(&order, |_| {}) => Ok(answer?.into_response()),
            () = self.clone().until_gone(order.host.clone()) => Ok(under_way(&order, &status)),
        }
    }

    /// The order for a call, the status that it starts with, and its sealed request.
    async fn write_order(
        &self,
        call: &mut Incoming,
        body: &[u8],
    ) -> Result<(Order, Status, Vec<u8>), Answer> {
        let key = call.key()?.map(str::to_owned);
        // So a request that is sent again, to any replica, comes to the same order.
        if let Some(key) = &key {
            let scope =
                [call.ticket.caller.name.as_str(), call.range.as_str(), call.verb.name(), key];
            let digest = self.key.fingerprint(&scope.map(str::as_bytes));
            call.ticket.id = OperationId::new(&digest.hex()[..32]).expect("it is hexadecimal");
        }
        call.ticket.domain = call.verb.domain();
        let stored = StoredRequest {
            verb: call.verb,
            token: call.ticket.caller.id.clone(),
            target: call.parts.uri.path_and_query().map_or("/", |it| it.as_str()).to_owned(),
            keys: Vec::from_iter(key),
        };
        let request = self.key.fingerprint(&[stored.target.as_bytes(), body]);
        let mut status = call.ticket.status(&call.range, request.clone());
        status.state = State::Accepted;
        let id = &call.ticket.id;
        let host = self.host_for(&call.range).await?;
        let sealed = self.key.seal(id, &stored.with_body(body));
        Ok((Order::new(id.clone(), call.range.clone(), host, request), status, sealed))
    }

    async fn dispatch(&self, order: &Order, status: &Status) -> Result<(), Answer> {
        let Err(error) = self.dispatcher.dispatch(order).await else { return Ok(()) };
        let reason = format!("the operation cannot be sent to its host: {}", causes(&*error));
        // If its host has begun on it, it was sent after all.
        match self
            .store
            .withdraw(&order.range, &ended(status.clone(), State::Failed, &reason))
            .await?
        {
            true => Err(Answer::unavailable(reason)),
            false => Ok(()),
        }
    }

    /// Waits for an order's answer, and gives `hear` its events on the way.
    async fn listen(&self, order: &Order, mut hear: impl FnMut(Event)) -> Result<Answer, Answer> {
        let mut known = 0;
        let mut pause = PAUSES.0;
        loop {
            tokio::time::sleep(pause).await;
            pause = (pause * 3 / 2).min(PAUSES.1);
            let (replies, is_all) = self.store.replies(&order.operation, known).await?;
            known += replies.len();
            for reply in replies {
                let unreadable = |error| format!("the host's reply cannot be read: {error}");
                match serde_json::from_str(&reply)
                    .map_err(unreadable)
                    .map_err(Answer::unavailable)?
                {
                    HostReply::Answer(answer) => return Ok(answer),
                    HostReply::Event(event) => hear(event),
                }
            }
            if is_all {
                // Another than its host has ended it.
                let record = self.store.order(&order.range, &order.operation).await?;
                let diagnostics = record.into_iter().flat_map(|it| it.status.diagnostics);
                let reason = diagnostics.map(|it| it.message).next().unwrap_or_default();
                return Ok(Answer::refusal(StatusCode::CONFLICT, reason));
            }
        }
    }

    /// An order's events from its first, as server-sent events.
    fn events(&self, order: Order) -> Response {
        let replica = self.clone();
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let say = |event| drop(sender.send(event));
            say(Event::Accepted { operation_id: order.operation.clone() });
            let hear = |event| {
                if !matches!(event, Event::Accepted { .. }) {
                    say(event);
                }
            };
            let absence = async {
                replica.clone().until_gone(order.host.clone()).await;
                let host = replica.name_of(&order.host).await;
                let message =
                    format!("the host `{host}` is unreachable; the operation waits for it");
                say(Event::Progress(ProgressView::Message { message }));
                sender.closed().await;
            };
            let answer = tokio::select! {
                answer = replica.listen(&order, hear) => answer,
                () = absence => return,
                () = sender.closed() => return,
            };
            // This is heard only if no last event came before it.
            let problem = match answer {
                Ok(answer) => answer.problem(),
                Err(lost) => lost.problem().map(|it| {
                    problem(&format!(
                        "the operation may go on, but cannot be followed: {}",
                        it.detail
                    ))
                }),
            };
            problem.into_iter().for_each(|problem| say(Event::Failed { problem: problem.into() }));
        });
        let events = stream::unfold(Some(receiver), async |receiver| {
            let mut receiver = receiver?;
            let event = receiver.recv().await?;
            Some((sse::Event::default().json_data(&event), (!event.is_last()).then_some(receiver)))
        });
        Sse::new(events).keep_alive(KeepAlive::default()).into_response()
    }

    async fn standing(
        &self,
        OrderRecord { order, status, .. }: OrderRecord,
    ) -> Result<Status, Answer> {
        let entry = self.store.operation(&order.range, &order.operation).await?;
        Ok(entry.map_or(status, |entry| entry.status))
    }

    /// The order that the path names, unless its operation came from no replica.
    async fn order_of(&self, call: &Incoming) -> Result<Option<OrderRecord>, Answer> {
        Ok(self.store.order(&call.range, &call.operation()?).await?)
    }

    /// As on one host, nobody but its caller learns even that an operation exists.
    pub(super) async fn status(&self, call: Incoming, caller: &Local) -> Answered {
        let status = match self.order_of(&call).await? {
            Some(record) => Some(self.standing(record).await?),
            None => {
                self.store.operation(&call.range, &call.operation()?).await?.map(|it| it.status)
            }
        };
        let own = status.filter(|status| caller.is(&status.context.actor_id));
        Ok(Json(own.ok_or_else(Error::no_such_operation)?).into_response())
    }

    pub(super) async fn follow(&self, call: Incoming, caller: &Local) -> Answered {
        match self.order_of(&call).await? {
            None => self.pass_on(call).await,
            Some(it) if !caller.is(&it.status.context.actor_id) => {
                Err(Error::no_such_operation().into())
            }
            Some(record) if !record.ended => Ok(self.events(record.order)),
            Some(record) => {
                let event = Event::Ended(self.standing(record).await?.into());
                Ok(Sse::new(stream::iter([sse::Event::default().json_data(event)])).into_response())
            }
        }
    }

    /// An order that still waits is withdrawn here. Any other is its host's to stop.
    pub(super) async fn cancel(&self, call: Incoming, caller: &Local) -> Answered {
        if let Some(record) = self.order_of(&call).await?
            && !record.started
            && caller.may_cancel(&record.status.context.actor_id)
        {
            caller.record_use(&call.range, record.order.operation.as_str()).await?;
            let status =
                ended(record.status, State::Cancelled, "cancelled before its host began on it");
            if self.store.withdraw(&call.range, &status).await? {
                return Ok(StatusCode::ACCEPTED.into_response());
            }
        }
        self.pass_on(call).await
    }
}
