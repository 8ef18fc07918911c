//! What the judge has found, for people.

use plumbline_contracts::Address;

use super::{Compensation, Judge};
use crate::log::{Ending, WorkflowStatus};
use crate::model::name_of;
use crate::{
    AssertionResult, ConditionResult, ObjectiveResult, RunResult, RunState, RunSummary, StepResult,
    WorkflowResult,
};

impl Judge {
    /// The run in short. A log cannot tell [`RunState::Interrupted`] from [`RunState::Running`].
    pub fn summary(&self) -> RunSummary {
        let (state, reason) = match &self.ending {
            None => (RunState::Running, None),
            Some(Ending::Completed) => (RunState::Completed, None),
            Some(Ending::Cancelled) => (RunState::Cancelled, None),
            Some(Ending::NotStarted) => {
                let unmet: Vec<_> = self.unmet_starts().map(name_of).collect();
                let reason = format!("a starting assertion is not true: {}", unmet.join(", "));
                (RunState::NotStarted, Some(reason))
            }
            Some(Ending::Superseded(reason)) => (RunState::Superseded, Some(reason.clone())),
            Some(Ending::Failed(reason)) => (RunState::Failed, Some(reason.clone())),
        };
        let total = self.exercise.objectives.len();
        let passed = self.exercise.objectives.keys().filter(|it| self.has_passed(it)).count();
        let header = &self.header;
        RunSummary {
            number: header.number,
            range: header.range.clone(),
            ok: state == RunState::Completed && passed == total,
            state,
            reason,
            passed,
            total,
            started_at: header.started_at,
            updated_at: self.time(self.at),
            started_by: header.started_by.clone(),
            speed: header.speed,
            revision: header.revision,
            plan: header.plan.clone(),
            drifted: header.drifted,
            entered: self.entered,
        }
    }

    /// The run, whole.
    pub fn result(&self) -> RunResult {
        let exercise = &self.exercise;
        RunResult {
            summary: self.summary(),
            timed: !(exercise.scripts.is_empty() && exercise.workflows.is_empty()),
            objectives: exercise.objectives.keys().map(|it| self.objective_result(it)).collect(),
            assertions: exercise.assertions.keys().map(|it| self.assertion_result(it)).collect(),
            conditions: exercise.conditions.keys().map(|it| self.condition_result(it)).collect(),
            injects: self.cues.injects.clone(),
            workflows: exercise.workflows.keys().map(|it| self.workflow_result(it)).collect(),
            timeline: self.timeline.moments.clone(),
            omitted_readings: self.timeline.omitted_readings(),
        }
    }

    fn objective_result(&self, address: &Address) -> ObjectiveResult {
        let objective = &self.exercise.objectives[address];
        let judgement = self.judgement(address);
        ObjectiveResult {
            name: name_of(address).to_owned(),
            description: objective.description.clone(),
            owner: objective.owner.clone(),
            agent: objective.agent.clone(),
            standing: self.verdicts[address].standing,
            detail: self.grounds(address),
            judged_at: judgement.map(|judgement| judgement.at),
            evidence: judgement.map(|judgement| judgement.evidence.clone()).unwrap_or_default(),
        }
    }

    fn assertion_result(&self, address: &Address) -> AssertionResult {
        let evaluation = self.last_evaluation(address);
        AssertionResult {
            name: name_of(address).to_owned(),
            role: self.exercise.assertions[address].role.clone(),
            truth: evaluation.truth.value(),
            reason: evaluation.truth.reason(),
            evidence: evaluation.lines().collect(),
        }
    }

    fn condition_result(&self, address: &Address) -> ConditionResult {
        let probe = &self.probes[address];
        let sample = probe.sample.as_ref();
        ConditionResult {
            name: name_of(address).to_owned(),
            passed: sample.and_then(|sample| sample.passed),
            detail: sample.map_or("no reading has counted", |sample| &sample.detail).to_owned(),
            readings: probe.count,
        }
    }

    pub(crate) fn workflow_result(&self, address: &Address) -> WorkflowResult {
        let walk = self.last_walk(address);
        let steps = self.exercise.workflows[address].steps.iter();
        let steps = steps.filter(|(_, step)| step.exits().is_some()).map(|(name, _)| {
            let visit = walk.and_then(|walk| walk.steps.get(name));
            StepResult {
                name: name.clone(),
                attempts: visit.map_or(0, |visit| visit.attempts),
                outcome: visit.and_then(|visit| visit.outcome),
            }
        });
        let compensation = walk.map_or(Compensation::NotRequired, |walk| self.compensation(walk));
        WorkflowResult {
            name: name_of(address).to_owned(),
            status: walk.map_or(WorkflowStatus::Pending, |walk| walk.status),
            compensation: compensation.status(),
            steps: steps.collect(),
        }
    }
}
