//! Where one walk of a workflow stands, and where an outcome leads.

use std::collections::BTreeMap;

use plumbline_contracts::Address;

use crate::CompensationStatus;
use crate::Millis;
use crate::log::{Move, Outcome, WorkflowStatus};
use crate::model::{Step, Workflow};

/// One run of one workflow.
#[derive(Debug)]
pub(crate) struct Walk {
    pub(crate) workflow: Address,
    pub(crate) started: Millis,
    pub(crate) status: WorkflowStatus,
    /// The steps that it has come to.
    pub(crate) steps: BTreeMap<String, Visit>,
    pub(crate) moves: Vec<(Millis, Move)>,
    /// The walks that compensate for its steps, in order.
    pub(crate) compensations: Vec<usize>,
    /// The step whose failure nothing handled.
    pub(crate) failed_step: Option<String>,
    pub(super) is_at_an_end: bool,
    /// Whether it is part of a compensation, which cancelling does not stop.
    pub(super) compensates: bool,
}

#[derive(Debug)]
pub(crate) struct Visit {
    pub(crate) phase: Phase,
    /// When that phase began.
    pub(crate) since: Millis,
    pub(crate) attempts: u32,
    pub(crate) outcome: Option<Outcome>,
    /// The walk that it has called.
    pub(crate) callee: Option<usize>,
    /// Whether a step inside this parallel has failed.
    pub(super) is_broken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Reached,
    Running,
    Paused,
    Done,
    /// Another branch has failed.
    Dropped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compensation<'a> {
    NotRequired,
    /// That of this step is to start.
    Next(&'a str),
    Running,
    Succeeded,
    Failed,
}

impl Compensation<'_> {
    pub(crate) fn status(self) -> CompensationStatus {
        match self {
            Self::NotRequired => CompensationStatus::NotRequired,
            Self::Next(_) | Self::Running => CompensationStatus::Running,
            Self::Succeeded => CompensationStatus::Succeeded,
            Self::Failed => CompensationStatus::Failed,
        }
    }
}

impl Visit {
    pub(crate) fn is_active(&self) -> bool {
        !matches!(self.phase, Phase::Done | Phase::Dropped)
    }
}

impl Walk {
    pub(crate) fn is_running(&self) -> bool {
        self.status == WorkflowStatus::Running
    }

    /// The time of its last move.
    pub(crate) fn updated(&self) -> Millis {
        self.moves.last().map_or(self.started, |(at, _)| *at)
    }

    pub(super) fn reach<'a>(&mut self, workflow: &'a Workflow, mut step: &'a str, at: Millis) {
        while let Step::Join { next } = &workflow.steps[step] {
            let mut running = self.steps.iter().filter(|(_, visit)| visit.phase == Phase::Running);
            let waits_here = |name: &String| matches!(&workflow.steps[name], Step::Parallel { exits, .. } if exits.success == step);
            // While its parallel runs, only that leads on from a join.
            if running.any(|(name, _)| waits_here(name)) {
                return;
            }
            step = next;
        }
        if matches!(workflow.steps[step], Step::End) {
            self.is_at_an_end = true;
        } else if self.steps.get(step).is_none_or(|visit| visit.phase == Phase::Dropped) {
            let visit = Visit {
                phase: Phase::Reached,
                since: at,
                attempts: 0,
                outcome: None,
                callee: None,
                is_broken: false,
            };
            self.steps.insert(step.to_owned(), visit);
        }
    }

    pub(super) fn enter(&mut self, step: &str, phase: Phase, at: Millis) -> &mut Visit {
        let visit = self.steps.get_mut(step).expect("a move is checked before it is made");
        visit.phase = phase;
        visit.since = at;
        visit
    }

    pub(super) fn complete(
        &mut self,
        workflow: &Workflow,
        name: &str,
        outcome: Outcome,
        at: Millis,
    ) {
        self.enter(name, Phase::Done, at).outcome = Some(outcome);
        let step = &workflow.steps[name];
        if let Step::Parallel { inside, .. } = step {
            let left =
                self.steps.iter_mut().filter(|(name, it)| inside.contains(*name) && it.is_active());
            left.for_each(|(_, visit)| visit.phase = Phase::Dropped);
        }
        let Some(exits) = step.exits() else { return };
        match (outcome, &exits.failure) {
            (Outcome::Succeeded, _) => self.reach(workflow, &exits.success, at),
            (_, Some(handler)) => self.reach(workflow, handler, at),
            (_, None) => self.fail_around(workflow, name),
        }
    }

    /// Fails the innermost parallel that `step` is in, or else the walk.
    fn fail_around(&mut self, workflow: &Workflow, step: &str) {
        let running = self.steps.iter_mut().filter(|(_, visit)| visit.phase == Phase::Running);
        let around = running.filter_map(|(name, visit)| match &workflow.steps[name] {
            Step::Parallel { inside, .. } if inside.contains(step) => Some((inside.len(), visit)),
            _ => None,
        });
        match around.min_by_key(|(size, _)| *size) {
            Some((_, parallel)) => parallel.is_broken = true,
            None => self.failed_step = Some(step.to_owned()),
        }
    }
}
