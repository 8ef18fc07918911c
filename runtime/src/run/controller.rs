//! Takes a walker's turns on the host's clock, until its run has ended.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use plumbline_admission::Refusal;
use plumbline_contracts::RangeName;
use plumbline_exercise::log::{Ending, Event};
use plumbline_exercise::{Judge, Millis, RunSummary, Turn, Unsound, Walker, Work};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, timeout};

use super::clock::Clock;
use super::files::RunFiles;
use super::guests::Guests;
use super::stop::{Order, Orders};
use super::writer::{MOST_LOG_BYTES, Writer};
use crate::{BackendError, Error, Monitor, Range, Runtime, causes};

/// How long injects and compensations may go on once a run is being cancelled.
const CANCELLING_TIME: Millis = 60_000;
/// How long injects may go on once the controller must leave.
const LEAVING_TIME: Duration = Duration::from_secs(10);

/// Carries out one run. While it exists the run is live, and if it is dropped first the run is interrupted.
pub struct Controller {
    runtime: Runtime,
    range: RangeName,
    run: RunFiles,
    _held: File,
    writer: Writer,
    walker: Walker,
    guests: Arc<Guests>,
    clock: Clock,
    publishes_ports: bool,
    readings: JoinSet<Event>,
    injects: JoinSet<Event>,
}

impl Controller {
    pub(super) fn new(
        range: &Range,
        run: RunFiles,
        held: File,
        judge: Judge,
        guests: Guests,
    ) -> Result<Self, Error> {
        Ok(Self {
            runtime: range.runtime.clone(),
            range: range.context.range.clone(),
            writer: Writer::new(&held).map_err(Error::file(&run.log()))?,
            run,
            _held: held,
            clock: Clock { base: judge.at(), origin: Instant::now() },
            walker: Walker::new(judge),
            guests: Arc::new(guests),
            publishes_ports: range.publishes_ports(),
            readings: JoinSet::new(),
            injects: JoinSet::new(),
        })
    }

    pub(super) fn resume(&mut self) -> Result<(), Error> {
        if self.walker.judge().ending().is_some() {
            return Ok(());
        }
        self.take(Event::Resumed { time: Timestamp::now() })
    }

    /// Its run in short.
    pub fn summary(&self) -> RunSummary {
        self.walker.judge().summary()
    }

    /// Runs it to its end, and commits its results. Call it once, on a thread that may block.
    ///
    /// If `leave` is cancelled first, that is [`Error::Cancelled`], and the run can be resumed.
    pub async fn drive(&mut self, leave: &Monitor) -> Result<(), Error> {
        if self.walker.judge().ending().is_none() {
            let mut orders = Orders::watch(&self.runtime, &self.range, &self.run);
            let walked = self.walk(&mut orders, leave).await;
            // Each program ends in its guest when its call is dropped.
            self.readings.shutdown().await;
            self.injects.shutdown().await;
            self.end(walked?, &mut orders, leave).await?;
        }
        if matches!(self.walker.judge().ending(), Some(Ending::Superseded(_))) {
            return Ok(());
        }
        let claimed = self.walker.judge().results();
        self.runtime.commit_run(&self.range, &self.run, claimed, leave).await
    }

    async fn walk(&mut self, orders: &mut Orders, leave: &Monitor) -> Result<Ending, Error> {
        let mut cancel_by = None;
        // A run that was cancelled while it had no controller must start no inject.
        if self.run.is_to_be_cancelled() {
            self.cancel(&mut cancel_by)?;
        }
        loop {
            if self.writer.is_full() {
                let reason = format!("its log has reached {} MiB", MOST_LOG_BYTES >> 20);
                return Ok(Ending::Failed(reason));
            }
            let now = self.clock.now();
            let mut turn = self.walker.turn(now).map_err(unsound)?;
            turn.records.iter().for_each(|record| self.writer.append(record));
            if let Some(ending) = turn.ending.take() {
                return Ok(ending);
            }
            if cancel_by.is_some_and(|deadline| now >= deadline) {
                return Ok(Ending::Cancelled);
            }
            let wake = turn.wake.into_iter().chain(cancel_by).min().unwrap_or(Millis::MAX);
            self.start(turn);
            tokio::select! {
                biased;
                order = orders.next() => match order {
                    Order::Stop(reason) => return Ok(Ending::Superseded(reason)),
                    Order::Cancel => self.cancel(&mut cancel_by)?,
                },
                error = self.writer.failure() => return Err(Error::file(&self.run.log())(error)),
                () = leave.cancelled() => return self.leave().await.and(Err(Error::Cancelled)),
                Some(done) = self.injects.join_next() => self.take(finished(done)?)?,
                Some(done) = self.readings.join_next() => self.take(finished(done)?)?,
                () = self.clock.reach(wake) => {}
            }
            // A turn looks at every condition, so one serves all the readings that have ended.
            while let Some(done) = self.readings.try_join_next() {
                self.take(finished(done)?)?;
            }
        }
    }

    fn start(&mut self, turn: Turn) {
        for work in turn.work {
            let guests = Arc::clone(&self.guests);
            match work {
                Work::Read { condition, due } => {
                    let clock = self.clock;
                    self.readings.spawn(async move { guests.read(condition, due, clock).await });
                }
                Work::Inject(delivery) => {
                    let start_is_on_the_disk = self.writer.synced();
                    self.injects.spawn(async move {
                        start_is_on_the_disk.await;
                        guests.inject(delivery).await
                    });
                }
            }
        }
    }

    fn take(&mut self, event: Event) -> Result<(), Error> {
        let record = self.walker.take(self.clock.now(), event).map_err(unsound)?;
        self.writer.append(&record);
        Ok(())
    }

    fn cancel(&mut self, deadline: &mut Option<Millis>) -> Result<(), Error> {
        if deadline.is_none() {
            *deadline = Some(self.clock.now() + CANCELLING_TIME);
            self.take(Event::Cancelling)?;
        }
        Ok(())
    }

    /// An inject that is cut short is never started again, so each gets a little time to end.
    async fn leave(&mut self) -> Result<(), Error> {
        let ended = async {
            while let Some(done) = self.injects.join_next().await {
                self.take(finished(done)?)?;
            }
            Ok::<_, Error>(())
        };
        timeout(LEAVING_TIME, ended).await.unwrap_or(Ok(()))?;
        self.writer.flush().await.map_err(Error::file(&self.run.log()))
    }

    async fn end(
        &mut self,
        mut ending: Ending,
        orders: &mut Orders,
        leave: &Monitor,
    ) -> Result<(), Error> {
        let mut may_have_visitors = false;
        if self.publishes_ports && !matches!(ending, Ending::Superseded(_)) {
            // Whoever has the range's lock may be waiting for this run to end.
            tokio::select! {
                reason = orders.stop() => ending = Ending::Superseded(reason),
                looked = self.look_for_visitors(leave) => match looked {
                    Ok(()) => {}
                    Err(Error::Cancelled) => return looked,
                    Err(error) => {
                        tracing::warn!(error = causes(&error), "the run counts as entered");
                        may_have_visitors = true;
                    }
                },
            }
        }
        let record = self.runtime.record(&self.range).await;
        let entered = may_have_visitors || record.map_or(true, |record| record.entered);
        self.take(Event::Ended { ending, entered })?;
        self.writer.flush().await.map_err(Error::file(&self.run.log()))
    }

    /// Only a survey shows that somebody has come in through a published port.
    async fn look_for_visitors(&self, leave: &Monitor) -> Result<(), Error> {
        let range = self.runtime.open(&self.range, leave).await?;
        let accepted = range.existing()?;
        let blueprint = Arc::clone(accepted.blueprint()?);
        range.survey(&self.guests.binding, accepted, blueprint).await.map(drop)
    }
}

fn unsound(unsound: Unsound) -> Error {
    Refusal::from(unsound).into()
}

fn finished(done: Result<Event, JoinError>) -> Result<Event, Error> {
    done.map_err(|cause| BackendError::caused("a probe or an inject ended abruptly", cause).into())
}
