//! Walks workflows: one move for each, in each pass.

use plumbline_contracts::Address;

use super::{Planned, Planner};
use crate::Millis;
use crate::judge::{Compensation, Phase};
use crate::log::{Cause, Event, Move};
use crate::model::Step;

const SHORTEST_PAUSE: Millis = 1000;

impl Planner<'_> {
    pub(super) fn walk_workflows(&mut self) -> Planned {
        if !self.judge.is_cancelling {
            for workflow in self.judge.unstarted_workflows().cloned().collect::<Vec<_>>() {
                self.record(Event::WorkflowStarted { workflow, cause: Cause::Clock })?;
            }
        }
        for index in self.judge.live_walks.clone() {
            if let Some(event) = self.next_event(index)? {
                self.record(event)?;
            }
        }
        Ok(())
    }

    fn next_event(&mut self, index: usize) -> Planned<Option<Event>> {
        let walk = &self.judge.walks[index];
        let workflow = &self.exercise.workflows[&walk.workflow];
        if !walk.is_running() {
            let Compensation::Next(step) = self.judge.compensation(walk) else { return Ok(None) };
            let cause = Cause::Compensation { walk: index, step: step.to_owned() };
            return Ok(Some(Event::WorkflowStarted {
                workflow: workflow.compensations[step].clone(),
                cause,
            }));
        }
        if let Some(status) = self.judge.due_status(walk, self.now) {
            return Ok(Some(Event::Workflow { walk: index, moved: Move::Ended(status) }));
        }
        let active = walk.steps.iter().filter(|(_, visit)| visit.is_active());
        let mut active: Vec<String> = active.map(|(name, _)| name.clone()).collect();
        // A parallel that has failed drops its branches before they make another move.
        active.sort_by_key(|name| !matches!(workflow.steps[name], Step::Parallel { .. }));
        if let Some(timeout) = workflow.timeout {
            self.has_come(walk.started + timeout);
        }
        for name in active {
            if let Some(event) = self.step(index, &workflow.steps[&name], name)? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn step(&mut self, index: usize, step: &Step, name: String) -> Planned<Option<Event>> {
        let visit = &self.judge.walks[index].steps[&name];
        let (phase, since, has_called) = (visit.phase, visit.since, visit.callee.is_some());
        let moved = |moved| Ok(Some(Event::Workflow { walk: index, moved }));
        let is_over = match (step, phase) {
            (Step::Choice { cases, otherwise, .. }, _) => {
                let mut is_known = true;
                for (when, _) in cases {
                    is_known &= self.await_values(&when.assertions, since);
                    is_known &= self.ask_all(&when.objectives, since, false)?;
                }
                if !is_known {
                    return Ok(None);
                }
                let next = self.judge.due_branch(&self.judge.walks[index], &name, cases, otherwise);
                return moved(Move::Chose(name, next.to_owned()));
            }
            (_, Phase::Reached) => return moved(Move::Started(name)),
            (Step::Retry { objective, .. }, Phase::Paused) => {
                let has_rested = self.has_come(since + self.pause_for(objective));
                return if has_rested { moved(Move::Started(name)) } else { Ok(None) };
            }
            (Step::Call { workflow, .. }, _) if !has_called => {
                let cause = Cause::Call { walk: index, step: name };
                return Ok(Some(Event::WorkflowStarted { workflow: workflow.clone(), cause }));
            }
            (Step::Objective { objective, .. }, _) => self.ask(objective, since, true)?,
            (Step::Retry { objective, .. }, _) => self.attempt(objective, since)?,
            _ => true,
        };
        match self.judge.due_outcome(&self.judge.walks[index], &name) {
            Some(outcome) if is_over => moved(Move::Completed(name, outcome)),
            None if is_over && matches!(step, Step::Retry { .. }) => moved(Move::Paused(name)),
            _ => Ok(None),
        }
    }

    /// The longest interval among the probes of `objective`.
    fn pause_for(&self, objective: &Address) -> Millis {
        let assertions = self.exercise.objectives[objective].assertions.iter();
        let conditions = assertions.flat_map(|it| self.exercise.conditions_of(it));
        conditions.map(|it| self.exercise.conditions[it].interval).fold(SHORTEST_PAUSE, Millis::max)
    }
}
