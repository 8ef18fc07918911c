//! Carries out one order, however often Temporal offers it.
//!
//! An operation has no effect until it is journalled, under its order's id. So an order that the journal
//! lacks is run, and one that it has is never run again: the range is observed instead.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use plumbline_contracts::operation::{State, Status};
use plumbline_contracts::{Diagnostic, Fix, OperationId};
use plumbline_control_plane::Loopback;
use plumbline_control_plane::api::Event;
use plumbline_runtime::{
    BackendError, Error, LeftoverFinder, Monitor, Order, Runtime, ServerStore, StoreError, Ticket,
    Token, causes, detach, now,
};
use plumbline_service::view::Outcome;
use plumbline_service::{Backends, ErrorKind, Problem, Verb};
use plumbline_store::{HostReport, SqlStore};
use tokio::sync::watch;

use crate::Key;
use crate::messages::{Answer, HostReply, StoredRequest, problem, text};

/// How often a running order is checked for having been superseded.
const WATCH: Duration = Duration::from_secs(1);
/// The most diagnostics that a status carries.
const MOST_DIAGNOSTICS: usize = 100;

/// What the embedding program knows of a host.
pub trait WorkerHost: Backends {
    /// What replicas place ranges by. It is asked for again with each report.
    fn report(&self) -> Result<HostReport, Box<dyn std::error::Error + Send + Sync>>;

    /// All that may keep something of a range on it.
    fn finders(
        &self,
    ) -> Result<Vec<Arc<dyn LeftoverFinder>>, Box<dyn std::error::Error + Send + Sync>>;
}

pub(crate) struct Executor {
    pub(super) store: SqlStore,
    pub(super) runtime: Runtime,
    pub(super) server: Loopback,
    pub(super) host: Box<dyn WorkerHost>,
    pub(super) key: Key,
    /// Temporal offers an order again to a worker that was only paused, where the first attempt still runs.
    pub(super) turns: Mutex<HashMap<OperationId, Weak<tokio::sync::Mutex<()>>>>,
}

/// What is left to say of an order.
struct Ending {
    events: Vec<Event>,
    answer: Answer,
    /// Whether the server was too busy to look at it.
    is_put_off: bool,
}

impl From<Answer> for Ending {
    fn from(answer: Answer) -> Self {
        Self { events: Vec::new(), answer, is_put_off: false }
    }
}

impl Executor {
    pub(crate) async fn carry_out(self: Arc<Self>, order: Order) -> Result<(), Error> {
        let turn = self.turn(&order.operation);
        let _turn = turn.lock().await;
        let Some((record, sealed)) = self.store.start_order(&order.operation).await? else {
            return Ok(());
        };
        let order = record.order;
        let stored = self.key.open(&order.operation, &sealed).and_then(StoredRequest::read);
        let destroys = stored.as_ref().is_some_and(|(stored, _)| stored.verb == Verb::Destroy);
        let ending = match (self.journalled(&order).await?, stored) {
            (Some(_), _) => None,
            (None, Some((stored, request))) => {
                Some(match self.store.token(&stored.token).await? {
                    Some((caller, _)) => self.run(&order, caller, request).await,
                    None => {
                        Answer::refusal(StatusCode::UNAUTHORIZED, "the token was revoked").into()
                    }
                })
            }
            (None, None) => {
                let reason = "the host cannot open the request; give it the replicas' key";
                Some(Answer::advising(ErrorKind::Unavailable, reason, &[Fix::SetFleetKey]).into())
            }
        };
        if ending.as_ref().is_some_and(|ending| ending.is_put_off) {
            return Err(StoreError::new("the host's server takes no work now").into());
        }
        let journalled = self.journalled(&order).await?;
        // An operation that could not reach the store at its end is as open as one that was killed.
        let is_open = journalled.as_ref().is_some_and(|status| !status.state.is_final());
        let Ending { events, answer, .. } = match ending {
            Some(ending) if !is_open => ending,
            _ => Arc::clone(&self).settle_detached(order.clone(), destroys).await?,
        };
        let status = match self.journalled(&order).await? {
            Some(status) => status,
            None => unjournalled(record.status, &events, &answer),
        };
        let replies = events.into_iter().map(HostReply::Event).chain([HostReply::Answer(answer)]);
        let replies: Vec<_> = replies.map(|reply| text(&reply)).collect();
        Ok(self.store.reply(&order, &replies, Some(&status)).await?)
    }

    fn turn(&self, id: &OperationId) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(id).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(id.clone(), Arc::downgrade(&turn));
        turn
    }

    async fn journalled(&self, order: &Order) -> Result<Option<Status>, Error> {
        Ok(self.store.operation(&order.range, &order.operation).await?.map(|entry| entry.status))
    }

    /// Has the server answer `request`. It waits for the answer whatever happens to the store meanwhile.
    async fn run(&self, order: &Order, caller: Token, request: Request) -> Ending {
        let mut ticket = Ticket::new(caller.clone());
        let events = watch::Sender::new(Vec::new());
        ticket.id = order.operation.clone();
        let mut said = 0;
        let response = tokio::select! {
            response = self.server.call(ticket, events.clone(), request) => response,
            never = self.pass_on(order, &caller, events.subscribe(), &mut said) => match never {},
        };
        let answer = Answer::of(response).await.unwrap_or_else(|broken| broken);
        let events = events.borrow();
        let is_put_off = events.is_empty() && matches!(answer.status, 429 | 503);
        Ending { events: events[said..].to_vec(), answer, is_put_off }
    }

    /// Records progress as it comes, and cancels the operation once its order has been ended by another.
    async fn pass_on(
        &self,
        order: &Order,
        caller: &Token,
        mut events: watch::Receiver<Vec<Event>>,
        said: &mut usize,
    ) -> std::convert::Infallible {
        loop {
            drop(tokio::time::timeout(WATCH, events.changed()).await);
            // A short operation says all at its end, in one transaction.
            tokio::time::sleep(Duration::from_millis(100)).await;
            let news: Vec<_> = {
                let events = events.borrow_and_update();
                let news = events[*said..].iter().take_while(|event| !event.is_last());
                news.map(|event| text(&HostReply::Event(event.clone()))).collect()
            };
            if !news.is_empty() && self.store.reply(order, &news, None).await.is_ok() {
                *said += news.len();
            }
            if let Ok(Some(record)) = self.store.order(&order.range, &order.operation).await
                && record.ended
            {
                let path = format!("/ranges/{}/operations/{}/cancel", order.range, order.operation);
                let cancel = Request::post(path).body(Body::empty()).expect("names fit in a path");
                let unheard = watch::Sender::new(Vec::new());
                self.server.call(Ticket::new(caller.clone()), unheard, cancel).await;
            }
        }
    }

    /// A backend may block, so it gets a thread of its own.
    async fn settle_detached(
        self: Arc<Self>,
        order: Order,
        destroys: bool,
    ) -> Result<Ending, Error> {
        let ended = detach(async move || self.settle(&order, destroys).await).await;
        ended.map_err(|cause| BackendError::caused("cannot settle the order", cause))?
    }

    /// Ends an order whose operation lost its process. Nothing is applied again.
    async fn settle(&self, order: &Order, destroys: bool) -> Result<Ending, Error> {
        // This marks an operation that is still running as indeterminate.
        let mut range = self.runtime.open(&order.range, &Monitor::default()).await?;
        let entry = self.store.operation(&order.range, &order.operation).await?;
        let entry = entry.ok_or_else(|| Error::NoSuchRange(order.range.clone()))?;
        let status = &entry.status;
        let succeeded = entry.status.state == State::Succeeded;
        let observed = async {
            let Some(record) = range.record().cloned() else { return Ok(None) };
            let binding = self.host.bind(Some(&record.setup.settings))?;
            // A destroy that was committed has only its last traces to remove, unless the name was used again.
            if destroys && succeeded && record.revision == entry.intent.revision + 1 {
                return range.destroy(&binding).await.map(|()| None);
            }
            let report = range.verify(&binding).await?;
            Outcome::verified(&range, &report).map(Some)
        };
        let found = match observed.await {
            Ok(None) if succeeded => Ok(None),
            Ok(Some(outcome)) if succeeded && outcome.ok => Ok(Some(outcome.into())),
            Ok(None) => Err("the range does not exist".to_owned()),
            Ok(Some(outcome)) if outcome.ok => {
                Err("the range is as it was last accepted".to_owned())
            }
            Ok(Some(_)) => Err("the range has drifted from what was last accepted".to_owned()),
            Err(error @ Error::Store(_)) => return Err(error),
            Err(error) => Err(format!("the range cannot be observed ({})", causes(&error))),
        };
        let last = match found {
            Ok(outcome) => Event::Done { outcome },
            Err(found) => {
                let state = status.state;
                let detail = format!(
                    "the host's worker was interrupted; the operation is {state}, and {found}; run it again"
                );
                Event::Failed { problem: problem(&detail).into() }
            }
        };
        Ok(Ending { events: vec![last], ..Answer::json(StatusCode::OK, &status.receipt()).into() })
    }
}

/// The status of an order that ended with nothing in the journal: it was refused, or had nothing to do.
fn unjournalled(mut status: Status, events: &[Event], answer: &Answer) -> Status {
    let failure = match events.last() {
        Some(Event::Failed { problem }) => Some((**problem).clone()),
        _ => answer.problem(),
    };
    let Some(Problem { detail, failure, .. }) = failure else {
        status.finish(State::Succeeded, &[], now());
        return status;
    };
    let mut diagnostics = failure.map(|failure| failure.diagnostics).unwrap_or_default();
    diagnostics.truncate(MOST_DIAGNOSTICS);
    if diagnostics.is_empty() {
        diagnostics.push(Diagnostic::error("fleet.refused", "runtime.apply", detail));
    }
    status.finish(State::Failed, &diagnostics, now());
    status
}
