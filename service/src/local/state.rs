//! What every call in this process starts from: the runtime, the backends, and who asks.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use plumbline_contracts::{Digest, RangeName};
use plumbline_runtime::{Binding, Monitor, Observation, Record, Runtime, Ticket};
use tokio::sync::{Notify, watch};

use super::controllers::Controllers;
use super::turns::Turns;
use crate::{Backends, Error, Result, Verb};

/// The service on this host. Cloning it is cheap.
///
/// It may do anything, until [`Local::permit`] narrows it to what one caller of a server may do.
#[derive(Clone)]
pub struct Local {
    pub(super) runtime: Runtime,
    pub(super) backends: Arc<dyn Backends>,
    pub(super) caller: Option<Caller>,
    /// With none, a call that waits on a pool does the pool's work itself.
    pub(super) scheduler: Option<Arc<Scheduler>>,
    /// For each range, the plan that is about to be submitted, and what was observed for it.
    pub(super) observations: Arc<Mutex<HashMap<RangeName, (Digest, Observation)>>>,
    pub(super) turns: Arc<Turns>,
    pub(super) controllers: Arc<Controllers>,
}

/// One request to a server.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) ticket: Ticket,
    pub(super) verb: Verb,
}

/// How calls talk to [`Local::maintain_pools`].
#[derive(Default)]
pub(super) struct Scheduler {
    pub(super) woken: Notify,
    /// Changes whenever work on a copy has ended.
    pub(super) worked: watch::Sender<()>,
    pub(super) stop: Monitor,
    /// The pools that a private server's caller has made, or has leased from.
    pub(super) asked_for: Mutex<HashSet<RangeName>>,
}

impl Local {
    /// The service for a command, which leaves no process behind to look after pools.
    pub fn new(runtime: Runtime, backends: impl Backends) -> Self {
        Self {
            runtime,
            backends: Arc::new(backends),
            caller: None,
            scheduler: None,
            observations: Arc::default(),
            turns: Arc::default(),
            controllers: Arc::default(),
        }
    }

    /// The service for a server, which must run [`Self::maintain_pools`].
    pub fn for_server(runtime: Runtime, backends: impl Backends) -> Self {
        Self { scheduler: Some(Arc::default()), ..Self::new(runtime, backends) }
    }

    /// Its runtime, acting as its caller.
    pub fn runtime(&self) -> Runtime {
        match &self.caller {
            Some(caller) => self.runtime.with_ticket(caller.ticket.clone()),
            None => self.runtime.clone(),
        }
    }

    /// The backend that a range was built with.
    pub(super) fn backend_of(&self, record: &Record) -> Result<Binding> {
        self.backends.bind(Some(&record.setup.settings)).map_err(Error::no_backend)
    }
}
