//! Has objectives judged: when their windows close, and when something asks for them.

use std::collections::BTreeMap;

use plumbline_contracts::Address;

use super::{Planned, Planner};
use crate::Millis;
use crate::judge::Period;
use crate::log::Event;

pub(super) type Asked = BTreeMap<(Address, Millis, bool), bool>;

impl Planner<'_> {
    /// Judges each timed objective whose window has closed. Says whether all have been.
    pub(super) fn close_windows(&mut self) -> Planned<bool> {
        let mut all = true;
        for (address, objective) in &self.exercise.objectives {
            if objective.window.is_some() {
                all &= self.close(address)?;
                if let Some(judgement) = self.judge.judgement(address).filter(|it| it.is_final) {
                    self.ask_all(&objective.depends_on, judgement.asked, true)?;
                }
            }
        }
        Ok(all)
    }

    /// Whether a timed objective has had its last judgement.
    fn close(&mut self, objective: &Address) -> Planned<bool> {
        let exercise = self.exercise;
        let assertions = &exercise.objectives[objective].assertions;
        let asked = match self.judge.period(objective) {
            _ if self.judge.is_final(objective) => return Ok(true),
            _ if self.judge.is_cancelling => return Ok(false),
            Period::Timed { closes, .. }
                if self.has_come(closes) && self.freshen(assertions, closes) =>
            {
                closes
            }
            Period::Timed { opens, .. } if self.has_come(opens) => {
                // An invariant is watched from its window's first moment, however slow its probes' turn.
                self.freshen(
                    assertions.iter().filter(|it| exercise.assertions[*it].is_invariant()),
                    opens,
                );
                return Ok(false);
            }
            Period::Never => self.now,
            _ => return Ok(false),
        };
        self.record(Event::Judged { objective: objective.clone(), asked })?;
        Ok(true)
    }

    /// Whether `objective` has been judged by readings that began no sooner than `since`.
    fn judge_since(&mut self, objective: &Address, since: Millis) -> Planned<bool> {
        if self.judge.judgement(objective).is_some_and(|it| it.is_final || it.asked >= since) {
            return Ok(true);
        }
        let are_in = self.await_values(&self.exercise.objectives[objective].assertions, since);
        if are_in {
            self.record(Event::Judged { objective: objective.clone(), asked: since })?;
        }
        Ok(are_in)
    }

    pub(super) fn ask_all<'a>(
        &mut self,
        objectives: impl IntoIterator<Item = &'a Address>,
        since: Millis,
        waits: bool,
    ) -> Planned<bool> {
        let mut all = true;
        for objective in objectives {
            all &= self.ask(objective, since, waits)?;
        }
        Ok(all)
    }

    /// Whether the verdict of `objective` is in for somebody who asked at `since`, and who `waits` for windows or not.
    pub(super) fn ask(&mut self, objective: &Address, since: Millis, waits: bool) -> Planned<bool> {
        let question = (objective.clone(), since, waits);
        if let Some(answer) = self.asked.get(&question) {
            return Ok(*answer);
        }
        let answer = match self.judge.period(objective) {
            _ if self.judge.is_met(objective) => true,
            Period::Always => self.judge_after_dependencies(objective, since, waits)?,
            _ if self.close(objective)? => {
                let closed = self.judge.judgement(objective).map_or(since, |it| it.asked);
                self.ask_all(
                    &self.exercise.objectives[objective].depends_on,
                    since.max(closed),
                    waits,
                )?
            }
            // No window closes once the run is being cancelled.
            _ if self.judge.is_cancelling => true,
            Period::Timed { closes, .. } if closes <= self.now => false,
            _ => !waits,
        };
        self.asked.insert(question, answer);
        Ok(answer)
    }

    fn judge_after_dependencies(
        &mut self,
        objective: &Address,
        since: Millis,
        waits: bool,
    ) -> Planned<bool> {
        let dependencies = &self.exercise.objectives[objective].depends_on;
        if !self.ask_all(dependencies, since, waits)? {
            return Ok(false);
        } else if !self.judge.is_unblocked(objective) {
            return Ok(true);
        }
        let passed = dependencies.iter().filter_map(|it| self.judge.judgement(it)).map(|it| it.at);
        self.judge_since(objective, passed.fold(since, Millis::max))
    }

    /// Whether a retry's attempt, begun at `since`, has its verdict. It does not wait for a window to close.
    pub(super) fn attempt(&mut self, objective: &Address, since: Millis) -> Planned<bool> {
        match self.judge.period(objective) {
            _ if self.judge.has_passed(objective) => Ok(true),
            Period::Timed { opens, .. } if !self.has_come(opens) => Ok(self.judge.is_cancelling),
            Period::Timed { opens, closes } if self.now < closes => {
                self.judge_after_dependencies(objective, since.max(opens), true)
            }
            _ => self.ask(objective, since, true),
        }
    }
}
