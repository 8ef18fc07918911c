//! The runs that this process carries out.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use plumbline_contracts::RangeName;
use plumbline_exercise::RunSummary;
use plumbline_runtime::{self as runtime, Controller, Monitor, causes, detach};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, Result};

/// How many runs one process carries out at once.
pub(super) const MOST_RUNS: u16 = 256;

pub(super) const MOST_FAULTS: usize = 1024;

/// The runs that this process carries out.
pub(super) struct Controllers {
    pub(super) places: Arc<Semaphore>,
    pub(super) leave: Monitor,
    /// For each range, why its last controller failed. The log cannot say so if it cannot be written.
    faults: Mutex<HashMap<RangeName, (RunSummary, String)>>,
}

impl Default for Controllers {
    fn default() -> Self {
        Self {
            places: Arc::new(Semaphore::new(MOST_RUNS.into())),
            leave: Monitor::default(),
            faults: Mutex::default(),
        }
    }
}

impl Controllers {
    fn faults(&self) -> MutexGuard<'_, HashMap<RangeName, (RunSummary, String)>> {
        self.faults.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn take_a_place(&self) -> Result<OwnedSemaphorePermit> {
        if self.leave.is_cancelled() {
            return Err(Error::unavailable("the server is shutting down"));
        }
        let full = format!("{MOST_RUNS} runs are under way on this host; wait for one to end");
        Arc::clone(&self.places).try_acquire_owned().map_err(|_| Error::unavailable(full))
    }

    pub(super) fn drive(self: Arc<Self>, mut controller: Controller, place: OwnedSemaphorePermit) {
        let run = controller.summary();
        self.faults().remove(&run.range);
        let controllers = Arc::clone(&self);
        let driven = detach(async move || {
            match controller.drive(&controllers.leave).await {
                Ok(()) | Err(runtime::Error::Cancelled) => {}
                Err(error) => controllers.note_fault(controller.summary(), causes(&error)),
            }
            // Only now does the run stop being live, so whoever follows it hears of the fault.
            drop((controller, place));
        });
        tokio::spawn(async move {
            if let Err(error) = driven.await {
                self.note_fault(run, format!("the run has lost its thread: {error}"));
            }
        });
    }

    fn note_fault(&self, run: RunSummary, fault: String) {
        tracing::error!(range = %run.range, run = run.number, fault, "a run cannot go on");
        let mut faults = self.faults();
        if faults.len() >= MOST_FAULTS {
            faults.clear();
        }
        faults.insert(run.range.clone(), (run, fault));
    }

    /// A copy's runs are numbered from 1 for each lease, so the number alone may be another run's.
    pub(super) fn fault_of(&self, run: &RunSummary) -> Option<String> {
        match self.faults().get(&run.range) {
            Some((failed, fault)) if failed.started_at == run.started_at => Some(fault.clone()),
            _ => None,
        }
    }
}
