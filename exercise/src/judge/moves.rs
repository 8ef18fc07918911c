//! Which moves the walks of workflows may make.

use std::collections::BTreeMap;
use std::sync::Arc;

use plumbline_contracts::Address;

use super::walk::{Compensation, Phase, Visit, Walk};
use super::{Checked, Flaw, Judge, Unsound};
use crate::log::{Cause, Move, Outcome, WorkflowStatus};
use crate::model::{Step, When, name_of};
use crate::{Millis, MomentKind, Standing, Tone};

impl Judge {
    /// The workflows that start with the clock, and have not.
    pub(crate) fn unstarted_workflows(&self) -> impl Iterator<Item = &Address> {
        let roots = self.exercise.workflows.iter().filter(|(_, it)| it.starts_with_the_clock);
        roots.map(|(address, _)| address).filter(|address| self.last_walk(address).is_none())
    }

    pub(crate) fn last_walk(&self, workflow: &Address) -> Option<&Walk> {
        self.last_walks.get(workflow).map(|index| &self.walks[*index])
    }

    pub(crate) fn walks_are_over(&self) -> bool {
        self.live_walks.is_empty()
    }

    fn forget_ended_walks(&mut self) {
        let mut live = std::mem::take(&mut self.live_walks);
        live.retain(|index| {
            let walk = &self.walks[*index];
            walk.is_running()
                || matches!(self.compensation(walk), Compensation::Next(_) | Compensation::Running)
        });
        self.live_walks = live;
    }

    /// Whether a retry is making an attempt at `objective`.
    pub(super) fn is_retried(&self, objective: &Address) -> bool {
        self.live_walks.iter().map(|index| &self.walks[*index]).filter(|walk| walk.is_running()).any(|walk| {
            let steps = &self.exercise.workflows[&walk.workflow].steps;
            let mut running = walk.steps.iter().filter(|(_, visit)| visit.phase == Phase::Running);
            running.any(|(name, _)| matches!(&steps[name], Step::Retry { objective: own, .. } if own == objective))
        })
    }

    /// The steps of `walk` that are to be compensated for, the last that finished first.
    pub(crate) fn to_compensate<'a>(&self, walk: &'a Walk) -> Vec<&'a str> {
        let workflow = &self.exercise.workflows[&walk.workflow];
        if !workflow.triggers.contains(&walk.status) {
            return Vec::new();
        }
        let succeeded = walk.moves.iter().rev().filter_map(|(_, moved)| match moved {
            Move::Completed(step, Outcome::Succeeded) => Some(step.as_str()),
            _ => None,
        });
        succeeded.filter(|step| workflow.compensations.contains_key(*step)).collect()
    }

    pub(crate) fn compensation<'a>(&self, walk: &'a Walk) -> Compensation<'a> {
        let steps = self.to_compensate(walk);
        let mut begun = walk.compensations.iter().map(|index| &self.walks[*index]);
        if steps.is_empty() {
            return Compensation::NotRequired;
        } else if begun.clone().any(Walk::is_running) {
            return Compensation::Running;
        }
        let has_failed = begun.any(|walk| walk.status != WorkflowStatus::Succeeded);
        let goes_on =
            !has_failed || self.exercise.workflows[&walk.workflow].compensates_after_a_failure;
        match steps.get(walk.compensations.len()) {
            Some(step) if goes_on && self.ending.is_none() => Compensation::Next(step),
            None if !has_failed => Compensation::Succeeded,
            _ => Compensation::Failed,
        }
    }

    /// How `walk` must end at `now`, if it must.
    pub(crate) fn due_status(&self, walk: &Walk, now: Millis) -> Option<WorkflowStatus> {
        let timeout = self.exercise.workflows[&walk.workflow].timeout;
        let is_idle = !walk.steps.values().any(Visit::is_active);
        if walk.failed_step.is_some() {
            Some(WorkflowStatus::Failed)
        } else if is_idle {
            Some(if walk.is_at_an_end { WorkflowStatus::Succeeded } else { WorkflowStatus::Failed })
        } else if self.is_cancelling && !walk.compensates {
            Some(WorkflowStatus::Cancelled)
        } else if timeout.is_some_and(|timeout| now >= walk.started + timeout) {
            Some(WorkflowStatus::TimedOut)
        } else {
            None
        }
    }

    /// The outcome that the running step `name` would have if it completed now, if it could.
    pub(crate) fn due_outcome(&self, walk: &Walk, name: &str) -> Option<Outcome> {
        let visit = &walk.steps[name];
        let of = |succeeded| if succeeded { Outcome::Succeeded } else { Outcome::Failed };
        match &self.exercise.workflows[&walk.workflow].steps[name] {
            Step::Objective { objective, .. } => Some(of(self.is_met(objective))),
            Step::Retry { objective, .. } if self.has_passed(objective) => Some(Outcome::Succeeded),
            Step::Retry { objective, attempts, .. } => {
                let is_missed = self.verdicts[objective].standing != Standing::Blocked
                    && self.is_final(objective);
                (visit.attempts == *attempts || is_missed).then_some(Outcome::Exhausted)
            }
            Step::Call { .. } => {
                let callee = &self.walks[visit.callee?];
                (!callee.is_running()).then(|| of(callee.status == WorkflowStatus::Succeeded))
            }
            Step::Parallel { .. } if visit.is_broken => Some(Outcome::Failed),
            Step::Parallel { inside, .. } => {
                let mut active = walk.steps.iter().filter(|(_, visit)| visit.is_active());
                let is_busy = active.any(|(name, _)| inside.contains(name));
                (!is_busy).then_some(Outcome::Succeeded)
            }
            _ => None,
        }
    }

    /// The step that the choice `name` leads to, by readings that began after it was reached.
    pub(crate) fn due_branch<'a>(
        &self,
        walk: &Walk,
        name: &str,
        cases: &'a [(When, String)],
        otherwise: &'a str,
    ) -> &'a str {
        let first = cases.iter().find(|(when, _)| self.holds(walk, when, walk.steps[name].since));
        first.map_or(otherwise, |(_, next)| next)
    }

    fn holds(&self, walk: &Walk, when: &When, since: Millis) -> bool {
        self.all_hold(&when.assertions, since)
            && when.objectives.iter().all(|objective| self.has_passed(objective))
            && when.steps.iter().all(|test| {
                walk.steps.get(&test.step).is_some_and(|visit| {
                    visit.outcome.is_some_and(|outcome| test.outcomes.contains(&outcome))
                        && visit.attempts >= test.min_attempts.unwrap_or(0)
                })
            })
    }

    pub(super) fn start_walk(&mut self, address: &Address, cause: &Cause) -> Checked {
        let exercise = Arc::clone(&self.exercise);
        let workflow = self.planned(&exercise.workflows, address)?;
        let is_due = match cause {
            Cause::Clock => {
                self.clock.is_some() && self.unstarted_workflows().any(|it| it == address)
            }
            Cause::Call { walk, step } => self.walks.get(*walk).is_some_and(|caller| {
                let called = exercise.workflows[&caller.workflow].steps.get(step);
                matches!(called, Some(Step::Call { workflow, .. }) if workflow == address)
                    && caller
                        .steps
                        .get(step)
                        .is_some_and(|it| it.phase == Phase::Running && it.callee.is_none())
            }),
            Cause::Compensation { walk, step } => self.walks.get(*walk).is_some_and(|ended| {
                self.compensation(ended) == Compensation::Next(step)
                    && exercise.workflows[&ended.workflow].compensations[step] == *address
            }),
        };
        self.in_turn(is_due, address, "starts a workflow out of turn")?;
        let index = self.walks.len();
        let (compensates, detail) = match cause {
            Cause::Clock => (false, String::new()),
            Cause::Call { walk, step } => {
                let caller = &mut self.walks[*walk];
                caller.steps.entry(step.clone()).and_modify(|visit| visit.callee = Some(index));
                (caller.compensates, format!("called by `{step}`"))
            }
            Cause::Compensation { walk, step } => {
                self.walks[*walk].compensations.push(index);
                (true, format!("to compensate for `{step}`"))
            }
        };
        let mut walk = Walk {
            workflow: address.clone(),
            started: self.at,
            status: WorkflowStatus::Running,
            steps: BTreeMap::new(),
            moves: Vec::new(),
            compensations: Vec::new(),
            failed_step: None,
            is_at_an_end: false,
            compensates,
        };
        walk.reach(workflow, &workflow.start, self.at);
        self.walks.push(walk);
        self.live_walks.insert(index);
        self.last_walks.insert(address.clone(), index);
        self.note(MomentKind::Workflow, name_of(address), "started", &detail, Tone::Plain);
        Ok(())
    }

    pub(super) fn move_walk(&mut self, index: usize, moved: &Move) -> Checked {
        let Some(walk) = self.walks.get(index).filter(|walk| walk.is_running()) else {
            return Err(self.unsound(
                Flaw::OutOfTurn,
                "run",
                "moves a workflow that is not running",
            ));
        };
        self.check_move(walk, moved)?;
        self.make_move(index, moved);
        Ok(())
    }

    fn check_move(&self, walk: &Walk, moved: &Move) -> Checked {
        let refuse = |flaw, fault: &str| -> Unsound { self.unsound(flaw, &walk.workflow, fault) };
        let out_of_turn = || refuse(Flaw::OutOfTurn, "moves a workflow out of turn");
        let name = match moved {
            Move::Ended(status) if self.due_status(walk, self.at) == Some(*status) => return Ok(()),
            Move::Ended(WorkflowStatus::Succeeded) => {
                return Err(refuse(
                    Flaw::StepsPending,
                    "has a workflow succeed with steps pending",
                ));
            }
            Move::Ended(_) => return Err(out_of_turn()),
            Move::Started(name)
            | Move::Paused(name)
            | Move::Completed(name, _)
            | Move::Chose(name, _) => name,
        };
        let visit = walk.steps.get(name).ok_or_else(out_of_turn)?;
        let step = &self.exercise.workflows[&walk.workflow].steps[name];
        match (moved, visit.phase, step) {
            (Move::Started(_), ..) if visit.attempts >= step.most_attempts() => {
                Err(refuse(Flaw::TooManyAttempts, "begins more attempts than a step allows"))
            }
            (Move::Started(_), Phase::Reached | Phase::Paused, _) if step.exits().is_some() => {
                Ok(())
            }
            (Move::Paused(_), Phase::Running, Step::Retry { .. }) => Ok(()),
            (Move::Completed(_, outcome), Phase::Running, _) => {
                match (self.due_outcome(walk, name), outcome, step) {
                    (Some(due), ..) if due == *outcome => Ok(()),
                    (_, Outcome::Succeeded, Step::Parallel { .. } | Step::Call { .. }) => {
                        Err(refuse(Flaw::StepsPending, "has a step succeed before those inside it"))
                    }
                    (_, Outcome::Succeeded, _) => Err(refuse(
                        Flaw::NoReading,
                        "has a step succeed whose objective has not passed",
                    )),
                    _ => Err(out_of_turn()),
                }
            }
            (Move::Chose(_, next), Phase::Reached, Step::Choice { cases, otherwise, .. }) => {
                if next == self.due_branch(walk, name, cases, otherwise) {
                    return Ok(());
                }
                Err(refuse(Flaw::NoReading, "takes a branch that the readings do not lead to"))
            }
            _ => Err(out_of_turn()),
        }
    }

    fn make_move(&mut self, index: usize, moved: &Move) {
        let exercise = Arc::clone(&self.exercise);
        let at = self.at;
        let walk = &mut self.walks[index];
        let address = walk.workflow.clone();
        let workflow = &exercise.workflows[&address];
        walk.moves.push((at, moved.clone()));
        let mut doubts = Vec::new();
        let (what, tone) = match moved {
            Move::Started(name) => {
                walk.enter(name, Phase::Running, at).attempts += 1;
                if let Step::Parallel { branches, .. } = &workflow.steps[name] {
                    branches.iter().for_each(|branch| walk.reach(workflow, branch, at));
                }
                return;
            }
            Move::Paused(name) => {
                let attempts = walk.enter(name, Phase::Paused, at).attempts;
                (format!("attempt {attempts} of `{name}` failed"), Tone::Plain)
            }
            Move::Completed(name, outcome) => {
                walk.complete(workflow, name, *outcome, at);
                let tone = if *outcome == Outcome::Succeeded { Tone::Good } else { Tone::Bad };
                (format!("`{name}` {outcome}"), tone)
            }
            Move::Chose(name, next) => {
                let since = walk.steps[name].since;
                walk.enter(name, Phase::Done, at);
                walk.reach(workflow, next, at);
                if let Step::Choice { cases, .. } = &workflow.steps[name] {
                    for (when, _) in cases {
                        doubts.extend(self.rely_on(&when.assertions, since));
                        let unmet = when.objectives.iter().filter(|it| !self.has_passed(it));
                        doubts.extend(unmet.map(|it| {
                            format!("`{}` is {}", name_of(it), self.verdicts[it].standing)
                        }));
                    }
                }
                (format!("`{name}` takes `{next}`"), Tone::Plain)
            }
            Move::Ended(status) => {
                walk.status = *status;
                self.forget_ended_walks();
                let tone =
                    if *status == WorkflowStatus::Succeeded { Tone::Good } else { Tone::Bad };
                (status.to_string(), tone)
            }
        };
        self.note(MomentKind::Workflow, name_of(&address), what, &doubts.join("; "), tone);
    }

    /// Cancels every walk that the run's end cuts short.
    pub(super) fn abandon_walks(&mut self) {
        for index in 0..self.walks.len() {
            if self.walks[index].is_running() {
                self.make_move(index, &Move::Ended(WorkflowStatus::Cancelled));
            }
        }
    }
}
