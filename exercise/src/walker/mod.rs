//! Decides what a run does next. All that it knows is in the log, but for the probes that are under way.

mod objectives;
mod timetable;
mod workflows;

use std::collections::BTreeSet;
use std::sync::Arc;

use plumbline_contracts::Address;

use crate::log::{Delivery, Ending, Event, Record};
use crate::{Exercise, Judge, Millis, Unsound};

/// Something that only the guests can do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    /// Read a condition, and hand in an [`Event::Reading`].
    Read {
        /// Its binding.
        condition: Address,
        /// When the reading should begin.
        due: Millis,
    },
    /// Deliver an inject, and hand in an [`Event::InjectEnded`].
    Inject(Delivery),
}

/// What is to be done now.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Turn {
    /// What to append to the log. It must be on the disk before any inject of `work` starts.
    pub records: Vec<Record>,
    /// What to start.
    pub work: Vec<Work>,
    /// When to take the next turn, unless some work ends first.
    pub wake: Option<Millis>,
    /// How the run ends, if nothing is left but to hand in [`Event::Ended`].
    pub ending: Option<Ending>,
}

/// Walks an exercise's timetable and workflows.
#[derive(Debug)]
pub struct Walker {
    judge: Judge,
    being_read: BTreeSet<Address>,
}

/// One turn, while it is worked out.
struct Planner<'a> {
    judge: &'a mut Judge,
    being_read: &'a mut BTreeSet<Address>,
    exercise: &'a Exercise,
    now: Millis,
    turn: Turn,
    /// The objectives that have been asked for in this pass, and the answers.
    asked: objectives::Asked,
}

type Planned<T = ()> = Result<T, Unsound>;

impl Walker {
    /// Goes on from where `judge` has read to. After a crash, hand in [`Event::Resumed`] first.
    pub fn new(judge: Judge) -> Self {
        Self { judge, being_read: BTreeSet::new() }
    }

    /// What the log has shown.
    pub fn judge(&self) -> &Judge {
        &self.judge
    }

    /// Hands in something that happened outside, and returns the record to append.
    pub fn take(&mut self, now: Millis, event: Event) -> Result<Record, Unsound> {
        if let Event::Reading(reading) = &event {
            self.being_read.remove(&reading.condition);
        }
        let record = Record { at: now, event };
        self.judge.take(&record)?;
        Ok(record)
    }

    /// Does all that can be done at `now`, which never goes back.
    pub fn turn(&mut self, now: Millis) -> Result<Turn, Unsound> {
        let exercise = Arc::clone(&self.judge.exercise);
        let mut planner = Planner {
            judge: &mut self.judge,
            being_read: &mut self.being_read,
            exercise: &exercise,
            now,
            turn: Turn::default(),
            asked: objectives::Asked::new(),
        };
        loop {
            let before = planner.turn.records.len();
            planner.asked.clear();
            planner.pass()?;
            if planner.turn.ending.is_some() {
                return Ok(planner.turn);
            } else if planner.turn.records.len() == before {
                planner.read_what_is_due();
                return Ok(planner.turn);
            }
        }
    }
}

impl Planner<'_> {
    fn pass(&mut self) -> Planned {
        if self.judge.is_cancelling {
            self.walk_workflows()?;
            if self.judge.walks_are_over() && !self.judge.is_injecting() {
                self.turn.ending = Some(Ending::Cancelled);
            }
            return Ok(());
        }
        let Some(clock) = self.judge.clock else { return self.start() };
        self.fire_events()?;
        self.deliver_injects()?;
        let windows_are_closed = self.close_windows()?;
        self.walk_workflows()?;
        if let Some(since) = self.judge.finishing {
            if self.ask_all(self.exercise.objectives.keys(), since, true)? && windows_are_closed {
                self.turn.ending = Some(Ending::Completed);
            }
        } else if self.has_come(clock + self.exercise.length()) && self.judge.may_finish(self.now) {
            self.record(Event::Finishing)?;
        }
        Ok(())
    }

    fn start(&mut self) -> Planned {
        if !self.judge.has_read_all() {
            Ok(())
        } else if self.judge.unmet_starts().next().is_some() {
            self.turn.ending = Some(Ending::NotStarted);
            Ok(())
        } else {
            self.record(Event::ClockStarted)
        }
    }

    fn read_what_is_due(&mut self) {
        for (index, (address, condition)) in (0..).zip(&self.exercise.conditions) {
            let due = match self.judge.probes[address].last {
                Some((_, ended)) => ended + condition.interval,
                None => first_due(index) % condition.interval,
            };
            if !self.being_read.contains(address) && self.has_come(due) {
                self.read(address, due);
            }
        }
    }

    fn read(&mut self, condition: &Address, due: Millis) {
        if self.being_read.insert(condition.clone()) {
            self.turn.work.push(Work::Read { condition: condition.clone(), due });
        }
    }

    /// Whether each probe of `assertions` has been read since `since`. Those that have not are read now.
    fn freshen<'a>(
        &mut self,
        assertions: impl IntoIterator<Item = &'a Address>,
        since: Millis,
    ) -> bool {
        let exercise = self.exercise;
        let mut are_fresh = true;
        for condition in assertions.into_iter().flat_map(|it| exercise.conditions_of(it)) {
            if !self.judge.is_fresh(condition, since) {
                are_fresh = false;
                // It could not begin before its last reading had ended.
                let ended = self.judge.probes[condition].last.map_or(0, |(_, ended)| ended);
                self.read(condition, since.max(ended));
            }
        }
        are_fresh
    }

    /// The same, but a failure in a probe's start period waits for its next readings.
    fn await_values(&mut self, assertions: &[Address], since: Millis) -> bool {
        let exercise = self.exercise;
        let mut probes = assertions.iter().flat_map(|it| exercise.conditions_of(it));
        self.freshen(assertions, since) && probes.all(|probe| self.judge.has_counted(probe, since))
    }

    /// Whether it is `time` yet. If not, there is a turn then.
    fn has_come(&mut self, time: Millis) -> bool {
        if time > self.now {
            self.turn.wake = Some(self.turn.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }

    fn record(&mut self, event: Event) -> Planned {
        let record = Record { at: self.now, event };
        self.judge.take(&record)?;
        self.turn.records.push(record);
        Ok(())
    }
}

/// When the condition with this index is first read. Many that began together would be due together ever after,
/// and would hold each other up each time.
fn first_due(index: u64) -> Millis {
    const AT_ONCE: u64 = 16;
    const APART: Millis = 15;
    index.saturating_sub(AT_ONCE) * APART
}
