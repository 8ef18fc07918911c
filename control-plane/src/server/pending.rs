//! The work in hand: it is counted against the limits, can be found by id, and is drained at shutdown.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use plumbline_contracts::{OperationId, RangeName};
use plumbline_runtime::{Monitor, Ticket};
use tokio::sync::watch;

use super::call::Call;
use super::rejection::Rejection;
use super::relay::Pass;
use crate::api::Event;
use crate::view::{RangeView, Standing};

#[derive(Default)]
struct Table {
    work: HashMap<OperationId, Arc<Work>>,
    draining: bool,
}

pub(super) struct Pending(watch::Sender<Table>);

/// One request that runs or waits.
pub(super) struct Work {
    pub(super) ticket: Ticket,
    pub(super) range: RangeName,
    pub(super) monitor: Monitor,
    /// Whether its range counts as busy meanwhile.
    occupies: bool,
    /// All that it has said so far.
    pub(super) events: watch::Sender<Vec<Event>>,
}

/// Keeps its work pending until it is dropped.
pub(super) struct Hold {
    work: Arc<Work>,
    table: watch::Sender<Table>,
}

impl Default for Pending {
    fn default() -> Self {
        Self(watch::Sender::new(Table::default()))
    }
}

impl Pending {
    pub(super) fn take(&self, call: &Call, occupies: bool) -> Result<Hold, Rejection> {
        let passed = call.parts.extensions.get::<Pass>().map(|pass| pass.events.clone());
        let events = passed.unwrap_or_default();
        let heard = events.clone();
        let monitor = Monitor::new(move |progress| {
            heard.send_modify(|events| events.push(Event::Progress(progress.into())));
        });
        let (ticket, range) = (call.ticket.clone(), call.range.clone());
        let work = Arc::new(Work { ticket, range, monitor, occupies, events });
        let mut room = Ok(());
        self.0.send_modify(|table| {
            room = table.has_room_for(call);
            if room.is_ok() {
                table.work.insert(call.ticket.id.clone(), Arc::clone(&work));
            }
        });
        room.map(|()| Hold { work, table: self.0.clone() })
    }

    pub(super) fn find(&self, range: &RangeName, id: &OperationId) -> Option<Arc<Work>> {
        self.0.borrow().work.get(id).filter(|work| work.range == *range).cloned()
    }

    pub(super) fn of(&self, range: &RangeName) -> Vec<Arc<Work>> {
        self.0.borrow().work.values().filter(|work| work.range == *range).cloned().collect()
    }

    /// An operation is observed and admitted before it is journalled, so the store does not know of it yet.
    pub(super) fn mark_if_busy(&self, view: &mut RangeView) {
        if self.of(&view.range).iter().any(|work| work.occupies) {
            view.state = Standing::Busy;
        }
    }

    pub(super) fn count(&self) -> usize {
        self.0.borrow().work.len()
    }

    pub(super) fn is_draining(&self) -> bool {
        self.0.borrow().draining
    }

    /// Takes no more work, lets the rest run for `grace`, then cancels it and lets it clean up.
    pub(super) async fn drain(&self, grace: Duration) {
        self.0.send_modify(|table| table.draining = true);
        tracing::info!(pending = self.count(), "draining");
        if self.is_idle_within(grace).await {
            return;
        }
        self.0.borrow().work.values().for_each(|work| work.monitor.cancel());
        if !self.is_idle_within(grace.max(Duration::from_secs(10))).await {
            tracing::warn!(pending = self.count(), "leaving work that did not stop");
        }
    }

    async fn is_idle_within(&self, time: Duration) -> bool {
        let mut table = self.0.subscribe();
        tokio::time::timeout(time, table.wait_for(|table| table.work.is_empty())).await.is_ok()
    }
}

impl Table {
    fn has_room_for(&self, call: &Call) -> Result<(), Rejection> {
        let (limits, name) = (call.limits(), &call.ticket.caller.name);
        let own = self.work.values().filter(|work| work.ticket.caller.name == *name).count();
        if self.draining {
            Err(Rejection::unavailable("the server is shutting down"))
        } else if own >= limits.pending_per_token {
            let reason = format!("this token has {own} requests pending; wait for one to end");
            Err(Rejection::new(StatusCode::TOO_MANY_REQUESTS, reason))
        } else if self.work.len() >= limits.pending {
            let reason = format!("the server has {} requests pending; try again", self.work.len());
            Err(Rejection::unavailable(reason))
        } else {
            Ok(())
        }
    }
}

impl Work {
    pub(super) fn say(&self, event: Event) {
        self.events.send_modify(|events| events.push(event));
    }
}

impl Deref for Hold {
    type Target = Arc<Work>;

    fn deref(&self) -> &Arc<Work> {
        &self.work
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.table.send_modify(|table| drop(table.work.remove(&self.work.ticket.id)));
    }
}
