//! Starts a run, or takes up the one that is open.

use jiff::Timestamp;
use plumbline_contracts::Digest;
use plumbline_exercise::log::{Ending, Header};
use plumbline_exercise::{Definition, Judge, RunSummary, plan_digest};

use super::controller::Controller;
use super::guests::Guests;
use super::reader::Reader;
use super::stop::CHANGED;
use super::{RunError, blocking};
use crate::machines::require_on;
use crate::resets::first_failure;
use crate::{Binding, Error, Purpose, Range};

/// How a run is started.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// How many times faster than written its scripts run. A run that is taken up keeps its own.
    pub speed: Option<f64>,
    /// Go on although the range has drifted.
    pub as_is: bool,
}

impl RunOptions {
    /// Passes if they do not ask for something that `run`, which has begun, cannot give.
    pub fn fit(&self, run: &RunSummary) -> Result<(), RunError> {
        match self.speed {
            Some(speed) if speed != run.speed => {
                Err(RunError::OtherSpeed { number: run.number, speed: run.speed })
            }
            _ => Ok(()),
        }
    }
}

/// What asking for a run came to.
pub enum Begun {
    /// A new run.
    Started(Controller),
    /// One that had lost its controller.
    Resumed(Controller),
    /// The run with this number has a controller already.
    Live(u32),
}

impl Range {
    /// Takes up the range's open run, or else starts one. Drop the range before driving the controller.
    pub async fn begin_run(
        &mut self,
        binding: &Binding,
        options: RunOptions,
    ) -> Result<Begun, Error> {
        match self.resume_run(binding, options).await? {
            Some(begun) => Ok(begun),
            None => self.start_run(binding, options).await.map(Begun::Started),
        }
    }

    /// Takes up the range's open run, if it has one that can go on.
    pub async fn resume_run(
        &mut self,
        binding: &Binding,
        options: RunOptions,
    ) -> Result<Option<Begun>, Error> {
        self.require_runnable(binding).await?;
        let Some(run) = self.runtime.runs_of(&self.context.range).open_run()? else {
            return Ok(None);
        };
        let Some(held) = run.hold()? else { return Ok(Some(Begun::Live(run.number))) };
        let files = run.clone();
        let reader = blocking(move || Reader::of(&files)).await?;
        let is_void = reader.damage.is_some()
            || matches!(reader.judge.ending(), Some(Ending::Superseded(_)))
            || run.reason_to_stop().is_some()
            || reader.judge.header().plan != self.plan_digest()?;
        if is_void {
            drop(held);
            return self.end_run(CHANGED).await.map(|()| None);
        }
        options.fit(&reader.judge.summary())?;
        held.set_len(reader.length).map_err(Error::file(&run.log()))?;
        self.sweep_after_a_controller().await;
        let guests = Guests::of(self, binding, reader.judge.exercise())?;
        let mut controller = Controller::new(self, run, held, reader.judge, guests)?;
        controller.resume()?;
        Ok(Some(Begun::Resumed(controller)))
    }

    async fn start_run(
        &mut self,
        binding: &Binding,
        options: RunOptions,
    ) -> Result<Controller, Error> {
        let name = self.context.range.clone();
        let definition = self.runnable_exercise()?;
        let speed = options.speed.unwrap_or(1.0);
        let exercise = plumbline_exercise::Exercise::new(&definition, speed);
        let exercise = exercise.map_err(RunError::from)?.into();
        let stopped = self.existing()?.stopped().clone();
        let off = stopped.machines().first();
        if !options.as_is {
            require_on(&name, &stopped, off)?;
        }
        let drift =
            first_failure(&self.verify(&binding.under(self.existing()?.envelope())?).await?);
        if let Some(drift) = drift.clone()
            && !options.as_is
        {
            return Err(RunError::Drifted(drift).into());
        }
        let guests = Guests::of(self, binding, &exercise)?;
        if self.context.monitor.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let folder = self.runtime.runs_of(&name);
        let run = folder.run(folder.numbers()?.last().map_or(1, |last| last + 1));
        let record = self.stored_record().await?;
        let mut header = Header {
            number: run.number,
            range: name,
            revision: record.revision,
            plan: self.plan_digest()?,
            backend: self.existing()?.envelope().backend().to_owned(),
            started_at: Timestamp::now(),
            started_by: self.runtime.actor.clone(),
            speed,
            drifted: drift.is_some() || off.is_some(),
            entered: record.entered,
            definition,
        };
        // The last run's passes leave the snapshot before this one exists.
        let unread = Judge::new(header.clone()).map_err(RunError::from)?;
        self.commit_results(Purpose::StartRun(run.number), &unread, unread.results()).await?;
        self.runtime.trim_runs().await;
        header.started_at = Timestamp::now();
        let held = run.create(&header)?;
        let judge = Judge::new(header).map_err(RunError::from)?;
        Controller::new(self, run, held, judge, guests)
    }

    fn runnable_exercise(&self) -> Result<Definition, Error> {
        let definition = self.exercise()?;
        if definition.is_empty() {
            return Err(RunError::NoExercise(self.context.range.clone()).into());
        }
        Ok(definition)
    }

    async fn require_runnable(&self, binding: &Binding) -> Result<(), Error> {
        let name = &self.context.range;
        let accepted = self.existing()?;
        self.runtime.require_lease(name).await?;
        if self.record().is_some_and(|record| record.setup.is_unfinished_fork) {
            return Err(Error::UnfinishedFork(name.clone()));
        }
        if accepted.stored().snapshot.envelope.is_none() {
            return Err(Error::NeverApplied(name.clone()));
        }
        if binding.backend().access().is_none() {
            return Err(RunError::NoMachines(name.clone()).into());
        }
        self.require_started()?;
        if self.secrets.is_empty()
            && !self.runtime.store().contents(name).await?.sealed_secrets.is_empty()
        {
            return Err(RunError::SecretsLost.into());
        }
        Ok(())
    }

    fn plan_digest(&self) -> Result<Digest, Error> {
        let stored = self.existing()?.stored();
        Ok(plan_digest(&stored.snapshot, &stored.inputs)?)
    }
}
