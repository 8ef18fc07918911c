//! Works out a run's verdicts from its log, one record at a time, in memory that does not grow with the readings.

mod cues;
mod moves;
mod objectives;
mod readings;
mod report;
mod timeline;
mod walk;
mod watches;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use plumbline_contracts::{Address, printable};

pub(crate) use self::cues::{Cues, Period};
use self::objectives::Verdict;
pub(crate) use self::readings::{Evaluation, Probe};
use self::timeline::Timeline;
pub(crate) use self::walk::{Compensation, Phase, Walk};
use crate::log::{Ending, Event, Header, Record};
use crate::truth::Truth;
use crate::{Exercise, Invalid, Millis, Moment, MomentKind, Tone};

/// A record that the log before it does not bear out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} of the run's log {fault}")]
pub struct Unsound {
    /// What kind of claim it is.
    pub flaw: Flaw,
    /// Its line, from 1.
    pub line: u64,
    /// What it is about, or `run`.
    pub address: String,
    /// What is wrong with it.
    pub fault: String,
}

/// How a record can be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// It takes something for true or passed that no reading shows to be.
    NoReading,
    /// It has a workflow or a parallel succeed before its steps have.
    StepsPending,
    /// It begins more attempts than a step allows.
    TooManyAttempts,
    /// It names something that the run's plan lacks.
    OtherPlan,
    /// It cannot follow what came before it.
    OutOfTurn,
}

type Checked = Result<(), Unsound>;

/// All that a log has shown so far. It can be made only by reading one.
#[derive(Debug)]
pub struct Judge {
    header: Header,
    pub(crate) exercise: Arc<Exercise>,
    /// The number of the line that is being taken, or was last.
    line: u64,
    pub(crate) at: Millis,
    /// Each time that the run was resumed, and when that was by the calendar.
    resumptions: Vec<(Millis, Timestamp)>,
    pub(crate) clock: Option<Millis>,
    pub(crate) finishing: Option<Millis>,
    pub(crate) is_cancelling: bool,
    pub(crate) ending: Option<Ending>,
    entered: bool,
    pub(crate) probes: BTreeMap<Address, Probe>,
    /// Each assertion as it was when something last depended on it.
    evaluations: BTreeMap<Address, Evaluation>,
    pub(crate) cues: Cues,
    pub(crate) verdicts: BTreeMap<Address, Verdict>,
    watches: watches::Watches,
    pub(crate) walks: Vec<Walk>,
    /// The walks that are running or compensating.
    pub(crate) live_walks: BTreeSet<usize>,
    last_walks: BTreeMap<Address, usize>,
    timeline: Timeline,
}

impl Judge {
    /// A judge who has read a log's first line.
    pub fn new(header: Header) -> Result<Self, Invalid> {
        let exercise = Arc::new(Exercise::new(&header.definition, header.speed)?);
        Ok(Self {
            line: 1,
            at: 0,
            resumptions: Vec::new(),
            clock: None,
            finishing: None,
            is_cancelling: false,
            ending: None,
            entered: header.entered,
            probes: exercise.conditions.keys().map(|it| (it.clone(), Probe::default())).collect(),
            evaluations: BTreeMap::new(),
            cues: Cues::default(),
            verdicts: exercise.objectives.keys().map(|it| (it.clone(), Verdict::open())).collect(),
            watches: watches::of(&exercise),
            walks: Vec::new(),
            live_walks: BTreeSet::new(),
            last_walks: BTreeMap::new(),
            timeline: Timeline::default(),
            header,
            exercise,
        })
    }

    /// That line.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// What is run.
    pub fn exercise(&self) -> &Arc<Exercise> {
        &self.exercise
    }

    /// The time of the last record.
    pub fn at(&self) -> Millis {
        self.at
    }

    /// Why the run ended, if it has.
    pub fn ending(&self) -> Option<&Ending> {
        self.ending.as_ref()
    }

    /// What has happened so far. It only ever grows.
    pub fn timeline(&self) -> &[Moment] {
        &self.timeline.moments
    }

    /// Reads the next line. After an error, the judge is of no further use.
    pub fn take(&mut self, record: &Record) -> Result<(), Unsound> {
        self.line += 1;
        self.in_turn(self.ending.is_none(), "run", "follows the run's end")?;
        self.in_turn(record.at >= self.at, "run", "goes back in time")?;
        self.in_turn(record.at <= Millis::MAX / 4, "run", "has a time that no clock can reach")?;
        self.at = record.at;
        match &record.event {
            Event::Reading(reading) => self.take_reading(reading),
            Event::ClockStarted => self.start_clock(),
            Event::Fired(cue) => self.fire(cue),
            Event::Lapsed(cue) => self.lapse(cue),
            Event::InjectStarted(delivery) => self.start_inject(delivery),
            Event::InjectEnded { delivery, effect } => self.end_inject(delivery, effect),
            Event::Announced { cue, inject } => self.announce(cue, inject),
            Event::Judged { objective, asked } => self.judge(objective, *asked),
            Event::WorkflowStarted { workflow, cause } => self.start_walk(workflow, cause),
            Event::Workflow { walk, moved } => self.move_walk(*walk, moved),
            Event::Finishing => {
                self.in_turn(
                    self.may_finish(self.at),
                    "run",
                    "finishes before its scripts or workflows",
                )?;
                self.finishing = Some(self.at);
                Ok(())
            }
            Event::Cancelling => {
                self.is_cancelling = true;
                self.note(MomentKind::Run, "", "cancelling", "", Tone::Plain);
                Ok(())
            }
            Event::Resumed { time } => {
                self.resume(*time);
                Ok(())
            }
            Event::Ended { ending, entered } => self.end(ending, *entered),
        }
    }

    /// Whether every probe has been read, so that the starting assertions can be told.
    pub(crate) fn has_read_all(&self) -> bool {
        let mut deciding =
            self.exercise.starting_assertions.iter().flat_map(|it| self.exercise.conditions_of(it));
        self.probes.values().all(|probe| probe.count > 0)
            && deciding.all(|it| self.has_counted(it, 0))
    }

    /// The starting assertions that are not true.
    pub(crate) fn unmet_starts(&self) -> impl Iterator<Item = &Address> {
        let all = self.exercise.starting_assertions.iter();
        all.filter(|assertion| self.evaluate(assertion, 0).truth != Truth::TRUE)
    }

    fn start_clock(&mut self) -> Checked {
        self.in_turn(self.clock.is_none() && !self.is_cancelling, "run", "starts the clock again")?;
        if !self.has_read_all() || self.unmet_starts().next().is_some() {
            return Err(self.unsound(Flaw::NoReading, "run", "starts the clock too soon"));
        }
        let exercise = Arc::clone(&self.exercise);
        self.rely_on(&exercise.starting_assertions, 0);
        self.clock = Some(self.at);
        self.note(MomentKind::Run, "", "the clock starts", "", Tone::Plain);
        Ok(())
    }

    /// Whether every script, inject and workflow has ended by `now`.
    pub(crate) fn may_finish(&self, now: Millis) -> bool {
        self.clock.is_some_and(|clock| now >= clock + self.exercise.length())
            && !self.is_cancelling
            && self.cues_are_over()
            && self.unstarted_workflows().next().is_none()
            && self.walks_are_over()
    }

    fn resume(&mut self, time: Timestamp) {
        let before = self.time(self.at);
        let gap = Duration::try_from(time.duration_since(before)).unwrap_or_default();
        self.resumptions.push((self.at, time.max(before)));
        let detail = format!("nothing was read for {} s", gap.as_secs());
        self.note(MomentKind::Run, "", "resumed", &detail, Tone::Unknown);
        self.lose_injects();
        self.doubt_invariants(gap);
    }

    fn end(&mut self, ending: &Ending, entered: bool) -> Checked {
        if *ending == Ending::Completed {
            self.in_turn(self.finishing.is_some(), "run", "completes before it has finished")?;
            self.require_every_verdict()?;
        }
        self.lose_injects();
        self.abandon_walks();
        self.ending = Some(ending.clone());
        self.entered |= entered;
        self.close_objectives();
        let summary = self.summary();
        let tone = if summary.ok { Tone::Good } else { Tone::Bad };
        self.note(MomentKind::Run, "", summary.state, &summary.reason.unwrap_or_default(), tone);
        Ok(())
    }

    /// The calendar's time at `at`.
    pub(crate) fn time(&self, at: Millis) -> Timestamp {
        let resumed = self.resumptions.iter().rfind(|(since, _)| *since <= at);
        let (since, time) = resumed.copied().unwrap_or((0, self.header.started_at));
        time.checked_add(Duration::from_millis(at - since)).unwrap_or(Timestamp::MAX)
    }

    fn unsound(&self, flaw: Flaw, address: impl Display, fault: impl Display) -> Unsound {
        let fault = printable(&fault.to_string());
        Unsound { flaw, line: self.line, address: address.to_string(), fault }
    }

    fn in_turn(&self, holds: bool, address: impl Display, fault: &str) -> Checked {
        if holds { Ok(()) } else { Err(self.unsound(Flaw::OutOfTurn, address, fault)) }
    }

    fn planned<'a, T>(
        &self,
        known: &'a BTreeMap<Address, T>,
        address: &Address,
    ) -> Result<&'a T, Unsound> {
        let fault = format_args!("names {address}, which the run's plan lacks");
        known.get(address).ok_or_else(|| self.unsound(Flaw::OtherPlan, address, fault))
    }
}
