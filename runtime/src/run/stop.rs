//! Stops a run from outside, whichever process has it, or if none has.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use plumbline_contracts::RangeName;
use plumbline_exercise::RunSummary;
use plumbline_exercise::log::{Ending, Event, Record};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::files::RunFiles;
use super::reader::Reader;
use super::{RunError, blocking, writer};
use crate::{Admitted, Error, Loss, Range, Runtime, causes};

const RESET: &str = "its range was reset";
pub(crate) const DESTROYED: &str = "its range was destroyed";
const LEASE_ENDED: &str = "its lease ended";
pub(super) const CHANGED: &str = "its range was changed";

const POLL: Duration = Duration::from_millis(100);
const POLLS_TO_A_LOOK_AT_THE_LEASE: u32 = 10;
const STOPPING_TIME: Duration = Duration::from_secs(30);

/// What a controller is told from outside.
pub(super) enum Order {
    Cancel,
    /// It must end at once, for this reason.
    Stop(String),
}

/// Looks for a run's orders until it is dropped.
pub(super) struct Orders {
    heard: mpsc::UnboundedReceiver<Order>,
    _task: JoinSet<()>,
}

impl Orders {
    pub(super) fn watch(runtime: &Runtime, range: &RangeName, run: &RunFiles) -> Self {
        let (orders, heard) = mpsc::unbounded_channel();
        let runtime = runtime.clone();
        let range = range.clone();
        let run = run.clone();
        let mut task = JoinSet::new();
        task.spawn(async move {
            let reason = look(&runtime, &range, &run, || _ = orders.send(Order::Cancel)).await;
            let _ = orders.send(Order::Stop(reason));
        });
        Self { heard, _task: task }
    }

    pub(super) async fn next(&mut self) -> Order {
        match self.heard.recv().await {
            Some(order) => order,
            None => std::future::pending().await,
        }
    }

    pub(super) async fn stop(&mut self) -> String {
        loop {
            if let Order::Stop(reason) = self.next().await {
                return reason;
            }
        }
    }
}

/// Returns why the run must stop, once it must. `cancel` is called if it is cancelled meanwhile.
async fn look(runtime: &Runtime, range: &RangeName, run: &RunFiles, cancel: impl Fn()) -> String {
    let mut was_cancelled = false;
    let mut has_seen_no_reason = false;
    let mut polls = 0;
    loop {
        let files = run.clone();
        let found = blocking(move || Ok((files.reason_to_stop(), files.is_to_be_cancelled())));
        let (reason, is_cancelled) = found.await.unwrap_or_default();
        match reason {
            Some(reason) if !reason.is_empty() => return reason,
            Some(_) if has_seen_no_reason => return CHANGED.to_owned(),
            unwritten => has_seen_no_reason = unwritten.is_some(),
        }
        if is_cancelled && !std::mem::replace(&mut was_cancelled, true) {
            cancel();
        }
        polls = (polls + 1) % POLLS_TO_A_LOOK_AT_THE_LEASE;
        // A store that cannot be read for a while has ended no lease.
        if polls == 0 && matches!(runtime.require_lease(range).await, Err(Error::NoSuchLease)) {
            return LEASE_ENDED.to_owned();
        }
        sleep(POLL).await;
    }
}

impl Admitted {
    /// Why no run could go on after it: it changes what the run is of, or undoes what that has done.
    fn reason_to_end_a_run(&self) -> Option<&'static str> {
        let plan = &self.plan;
        let mut plans = self.exercise.plans.iter().chain([plan.plan()]);
        let changes_an_entry = plans.any(|plan| plan.changes().next().is_some());
        if changes_an_entry || *plan.inputs() != plan.baseline().stored().inputs {
            Some(CHANGED)
        } else if self.task.resets(plan) {
            Some(RESET)
        } else {
            None
        }
    }
}

impl Runtime {
    /// Tells the run of a range that has left this host to end, and does not wait for that.
    pub(crate) fn abandon_run(&self, range: &RangeName) -> Result<(), Error> {
        self.runs_of(range).open_run()?.map_or(Ok(()), |run| run.ask_to_stop(DESTROYED))
    }

    /// Asks for the run `number`, or the last, to be cancelled. One that has no controller is once it is resumed.
    pub async fn cancel_run(
        &self,
        range: &RangeName,
        number: Option<u32>,
    ) -> Result<RunSummary, Error> {
        use plumbline_exercise::RunState::{Interrupted, Running};
        self.require_lease(range).await?;
        let summary = self.run(range, number).await?.result.summary;
        if !matches!(summary.state, Running | Interrupted) {
            return Err(RunError::Ended(summary.number).into());
        }
        self.runs_of(range).run(summary.number).ask_to_cancel()?;
        Ok(summary)
    }
}

impl Range {
    /// The run that `admitted` would end.
    pub(crate) fn run_lost_by(&self, admitted: &Admitted) -> Result<Option<Loss>, Error> {
        admitted.reason_to_end_a_run().map_or(Ok(None), |_| self.open_run())
    }

    /// The run that has not ended, or whose results are yet to be committed.
    pub(crate) fn open_run(&self) -> Result<Option<Loss>, Error> {
        let open = self.runtime.runs_of(&self.context.range).open_run()?;
        Ok(open.map(|run| Loss::Run { number: run.number }))
    }

    /// Refuses if a controller is at work on a run. One that has none can be resumed later.
    pub(crate) fn require_no_live_run(&self) -> Result<(), Error> {
        match self.runtime.runs_of(&self.context.range).open_run()? {
            Some(run) if run.hold()?.is_none() => Err(RunError::UnderWay(run.number).into()),
            _ => Ok(()),
        }
    }

    /// Ends that run.
    pub(crate) async fn make_way_for(&self, admitted: &Admitted) -> Result<(), Error> {
        match admitted.reason_to_end_a_run() {
            Some(reason) => self.end_run(reason).await,
            None => Ok(()),
        }
    }

    /// Ends the open run, if there is one. It then does nothing more in a guest, and commits no results.
    pub(crate) async fn end_run(&self, reason: &str) -> Result<(), Error> {
        let Some(run) = self.runtime.runs_of(&self.context.range).open_run()? else {
            return Ok(());
        };
        let files = run.clone();
        // A log that cannot be read must not keep its range from being destroyed.
        let mut reader = blocking(move || Reader::of(&files)).await.ok();
        let is_over = |reader: &Option<Reader>| reader.as_ref().is_some_and(Reader::is_over);
        if !is_over(&reader) {
            self.say(&format!("run {} is ended", run.number));
        }
        run.ask_to_stop(reason)?;
        let deadline = Instant::now() + STOPPING_TIME;
        let held = loop {
            let held = run.hold()?;
            reader.iter_mut().try_for_each(Reader::catch_up)?;
            // A controller that has written its end may be waiting for this range.
            if held.is_some() || reader.as_ref().is_some_and(|it| it.judge.ending().is_some()) {
                break held;
            }
            if Instant::now() >= deadline {
                run.withdraw_stop()?;
                return Err(RunError::Unresponsive(run.number).into());
            }
            sleep(POLL / 4).await;
        };
        if let (Some(held), Some(reader)) = (held, &mut reader)
            && !reader.is_over()
            && let Err(error) = self.write_the_end(&run, held, reader, reason)
        {
            self.say(&format!("run {} will show as interrupted: {}", run.number, causes(&error)));
        }
        self.sweep_after_a_controller().await;
        run.close(reader.map(|reader| reader.summary(&run, false)))
    }

    /// One that was killed has left its copies of the sources. If they stay, a prune finds them.
    pub(super) async fn sweep_after_a_controller(&self) {
        let _ = self.runtime.sweep_scratch().await;
    }

    /// For a run that has lost its controller.
    fn write_the_end(
        &self,
        run: &RunFiles,
        mut held: File,
        reader: &mut Reader,
        reason: &str,
    ) -> Result<(), Error> {
        let ending = Ending::Superseded(reason.to_owned());
        let entered = self.record().is_none_or(|record| record.entered);
        let record = Record { at: reader.judge.at(), event: Event::Ended { ending, entered } };
        let mut append = || {
            held.set_len(reader.length)?;
            held.write_all(&writer::line(&record))?;
            held.sync_data()
        };
        append().map_err(Error::file(&run.log()))?;
        reader.catch_up()
    }

    /// Ends the open run, and removes every log. The next holder of a pool's copy must see none.
    pub(crate) async fn forget_runs(&self) -> Result<(), Error> {
        self.end_run(LEASE_ENDED).await?;
        self.runtime.runs_of(&self.context.range).remove()
    }
}
