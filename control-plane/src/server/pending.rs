//! The jobs that run or wait. They are counted against the limits, can be found by id, and are drained at shutdown.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use plumbline_contracts::operation::Status;
use plumbline_contracts::{OperationId, RangeName};
use plumbline_runtime::{Monitor, Ticket};
use plumbline_service::view::{RangeView, Standing};
use plumbline_service::{Error, ErrorKind, Result};
use tokio::sync::watch;

use super::Incoming;
use super::incoming::Preauthenticated;
use crate::api::Event;

/// How many programs participants may run in one machine. A virtual machine runs six, and one is left for the
/// teacher and the exercise.
const MOST_PER_MACHINE: usize = 5;

#[derive(Default)]
struct Table {
    jobs: HashMap<OperationId, Arc<Job>>,
    draining: bool,
}

pub(crate) struct Pending(watch::Sender<Table>);

/// One request that runs or waits.
pub(crate) struct Job {
    pub(crate) ticket: Ticket,
    pub(crate) range: RangeName,
    /// The machine that its path names, if any.
    instance: String,
    pub(crate) monitor: Monitor,
    /// Whether its range counts as busy meanwhile.
    occupies: bool,
    /// All that it has said so far.
    pub(crate) events: watch::Sender<Vec<Event>>,
}

/// Keeps its job pending until it is dropped.
pub(crate) struct Slot {
    pub(crate) job: Arc<Job>,
    table: watch::Sender<Table>,
}

impl Default for Pending {
    fn default() -> Self {
        Self(watch::Sender::new(Table::default()))
    }
}

impl Pending {
    pub(crate) fn take(&self, call: &Incoming, occupies: bool) -> Result<Slot> {
        let passed =
            call.parts.extensions.get::<Preauthenticated>().map(|pass| pass.events.clone());
        let events = passed.unwrap_or_default();
        let heard = events.clone();
        let monitor = Monitor::new(move |progress| {
            heard.send_modify(|events| events.push(Event::Progress(progress.into())));
        });
        let job = Arc::new(Job {
            ticket: call.ticket.clone(),
            range: call.range.clone(),
            instance: call.parameter("instance").to_owned(),
            monitor,
            occupies,
            events,
        });
        let mut room = Ok(());
        self.0.send_modify(|table| {
            room = table.has_room_for(call);
            if room.is_ok() {
                table.jobs.insert(call.ticket.id.clone(), Arc::clone(&job));
            }
        });
        room.map(|()| Slot { job, table: self.0.clone() })
    }

    pub(crate) fn find(&self, range: &RangeName, id: &OperationId) -> Option<Arc<Job>> {
        self.0.borrow().jobs.get(id).filter(|job| job.range == *range).cloned()
    }

    pub(crate) fn of(&self, range: &RangeName) -> Vec<Arc<Job>> {
        self.0.borrow().jobs.values().filter(|job| job.range == *range).cloned().collect()
    }

    /// An operation is observed and admitted before it is journalled, so the store does not know of it yet.
    pub(crate) fn mark_if_busy(&self, view: &mut RangeView) {
        if self.occupying(&view.range) > 0 {
            view.state = Standing::Busy;
        }
    }

    /// How many jobs make `range` count as busy.
    pub(crate) fn occupying(&self, range: &RangeName) -> usize {
        self.of(range).iter().filter(|job| job.occupies).count()
    }

    /// Waits until it takes no more work.
    pub(crate) async fn draining(&self) {
        // The sender is `self`.
        drop(self.0.subscribe().wait_for(|table| table.draining).await);
    }

    pub(crate) fn count(&self) -> usize {
        self.0.borrow().jobs.len()
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.0.borrow().draining
    }

    /// Takes no more work, lets the rest run for `grace`, then cancels it and lets it clean up.
    pub(crate) async fn drain(&self, grace: Duration) {
        self.0.send_modify(|table| table.draining = true);
        tracing::info!(pending = self.count(), "draining");
        if self.is_idle_within(grace).await {
            return;
        }
        self.0.borrow().jobs.values().for_each(|job| job.monitor.cancel());
        if !self.is_idle_within(grace.max(Duration::from_secs(10))).await {
            tracing::warn!(pending = self.count(), "leaving work that did not stop");
        }
    }

    async fn is_idle_within(&self, time: Duration) -> bool {
        let mut table = self.0.subscribe();
        tokio::time::timeout(time, table.wait_for(|table| table.jobs.is_empty())).await.is_ok()
    }
}

impl Table {
    /// Participants have a limit of their own, and do not count against the others'.
    fn has_room_for(&self, call: &Incoming) -> Result<()> {
        if self.draining {
            return Err(Error::unavailable("the server is shutting down"));
        }
        if call.is_a_participants() {
            let jobs = self.jobs.values().filter(|job| job.ticket.caller.participation.is_some());
            let is_there = |job: &&Arc<Job>| {
                job.range == call.range && job.instance == call.parameter("instance")
            };
            let open = jobs.filter(is_there).count();
            if open < MOST_PER_MACHINE {
                return Ok(());
            }
            let reason = format!("this machine has {open} terminals open; close one");
            return Err(Error::new(ErrorKind::Throttled, reason));
        }
        let name = &call.ticket.caller.name;
        let own = self.jobs.values().filter(|job| job.ticket.caller.name == *name).count();
        let all =
            self.jobs.values().filter(|job| job.ticket.caller.participation.is_none()).count();
        if own >= call.limits.pending_per_token {
            let reason = format!("this token has {own} requests pending; wait for one to end");
            Err(Error::new(ErrorKind::Throttled, reason))
        } else if all >= call.limits.pending {
            Err(Error::unavailable(format!("the server has {all} requests pending; try again")))
        } else {
            Ok(())
        }
    }
}

impl Job {
    pub(crate) fn journalled(&self, status: &Status) {
        self.say(Event::Journalled(status.receipt().into()));
    }

    pub(crate) fn say(&self, event: Event) {
        self.events.send_modify(|events| events.push(event));
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.table.send_modify(|table| drop(table.jobs.remove(&self.job.ticket.id)));
    }
}
