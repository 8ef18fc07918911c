//! `orchestration_results` and `orchestration_history`. They have room for one walk of a workflow: its last.

use plumbline_contracts::snapshot::Carrier;
use serde_json::{Map, Value, json};

use super::Results;
use crate::judge::{Compensation, Walk};
use crate::log::{Move, Outcome, WorkflowStatus};
use crate::model::{Step, Workflow};
use crate::{Judge, Millis, StepResult};

pub(super) fn add(results: &mut Results, judge: &Judge) {
    for (address, workflow) in &judge.exercise.workflows {
        let summary = judge.workflow_result(address);
        let walk = judge.last_walk(address);
        let mut result = json!({
            "state_schema_version": "workflow-step-state/v1",
            "workflow_status": summary.status,
            "run_id": judge.run_id(),
            "started_at": judge.stamp(walk.map_or(0, |walk| walk.started)),
            "updated_at": judge.stamp(walk.map_or(0, Walk::updated)),
            "terminal_reason": walk.and_then(terminal_reason),
            "compensation_status": summary.compensation,
            "compensation_failures": [],
            "steps": summary.steps.into_iter().map(step_state).collect::<Map<_, _>>(),
        });
        let mut history = History { judge, workflow, events: Vec::new() };
        if let Some(walk) = walk {
            history.add(walk.started, "workflow_started", json!({}));
            walk.moves.iter().for_each(|(at, moved)| history.add_move(*at, moved));
            history.add_compensation(walk, &mut result);
        }
        results.add(Carrier::OrchestrationResults, address, result);
        results.add(Carrier::OrchestrationHistory, address, history.events);
    }
}

fn step_state(StepResult { name, attempts, outcome }: StepResult) -> (String, Value) {
    let lifecycle = match (attempts, outcome) {
        (0, _) => "pending",
        (_, None) => "running",
        (_, Some(_)) => "completed",
    };
    (name, json!({"lifecycle": lifecycle, "outcome": outcome, "attempts": attempts}))
}

fn terminal_reason(walk: &Walk) -> Option<String> {
    match (walk.status, &walk.failed_step) {
        (WorkflowStatus::Running, _) => None,
        (WorkflowStatus::Failed, Some(step)) => Some(format!("the step `{step}` failed")),
        (status, _) => Some(format!("workflow {status}")),
    }
}

struct History<'a> {
    judge: &'a Judge,
    workflow: &'a Workflow,
    events: Vec<Value>,
}

impl History<'_> {
    fn add(&mut self, at: Millis, kind: &str, mut fields: Value) {
        fields["event_type"] = json!(kind);
        fields["timestamp"] = json!(self.judge.stamp(at));
        self.events.push(fields);
    }

    fn add_move(&mut self, at: Millis, moved: &Move) {
        let steps = &self.workflow.steps;
        match moved {
            Move::Started(name) => {
                self.add(at, "step_started", json!({"step_name": name}));
                match &steps[name] {
                    Step::Call { workflow, .. } => {
                        let details = json!({"workflow_address": workflow});
                        self.add(
                            at,
                            "call_started",
                            json!({"step_name": name, "details": details}),
                        );
                    }
                    Step::Parallel { branches, .. } => {
                        for branch in branches {
                            self.add(
                                at,
                                "branch_entered",
                                json!({"step_name": name, "branch_name": branch}),
                            );
                        }
                    }
                    _ => {}
                }
            }
            Move::Completed(name, outcome) => {
                let fields = json!({"step_name": name, "outcome": outcome});
                match &steps[name] {
                    Step::Call { .. } => self.add(at, "call_completed", fields.clone()),
                    Step::Parallel { branches, exits, .. } if *outcome == Outcome::Succeeded => {
                        for branch in branches {
                            let fields = json!({"step_name": name, "branch_name": branch, "join_step": exits.success});
                            self.add(at, "branch_converged", fields);
                        }
                    }
                    _ => {}
                }
                self.add(at, "step_completed", fields);
            }
            Move::Chose(name, next)
                if matches!(steps[name], Step::Choice { is_a_switch: true, .. }) =>
            {
                self.add(
                    at,
                    "switch_case_selected",
                    json!({"step_name": name, "details": {"next_step": next}}),
                );
            }
            Move::Chose(..) | Move::Paused(_) => {}
            Move::Ended(status) => {
                let kind = match status {
                    WorkflowStatus::Succeeded => "workflow_completed",
                    WorkflowStatus::Cancelled => "workflow_cancelled",
                    WorkflowStatus::TimedOut => "workflow_timed_out",
                    _ => "workflow_failed",
                };
                self.add(at, kind, json!({}));
            }
        }
    }

    fn add_compensation(&mut self, walk: &Walk, result: &mut Value) {
        let state = self.judge.compensation(walk);
        if state == Compensation::NotRequired {
            return;
        }
        let steps = self.judge.to_compensate(walk);
        let mut at = walk.updated();
        result["compensation_started_at"] = json!(self.judge.stamp(at));
        for step in &steps {
            self.add(at, "compensation_registered", json!({"step_name": step}));
        }
        self.add(at, "compensation_started", json!({}));
        let mut failures = Vec::new();
        for (turn, step) in steps.iter().enumerate() {
            let address = &self.workflow.compensations[*step];
            let failure =
                |reason| json!({"step_name": step, "workflow_address": address, "reason": reason});
            let Some(own) = walk.compensations.get(turn).map(|index| &self.judge.walks[*index])
            else {
                if state == Compensation::Failed {
                    failures.push(failure(Some("it was not run".to_owned())));
                }
                continue;
            };
            let fields = json!({"step_name": step, "details": {"workflow_address": address}});
            self.add(own.started, "compensation_workflow_started", fields.clone());
            at = own.updated();
            match own.status {
                WorkflowStatus::Running => {}
                WorkflowStatus::Succeeded => {
                    self.add(at, "compensation_workflow_completed", fields)
                }
                _ => {
                    self.add(at, "compensation_workflow_failed", fields);
                    failures.push(failure(terminal_reason(own)));
                }
            }
        }
        match state {
            Compensation::Succeeded => self.add(at, "compensation_completed", json!({})),
            Compensation::Failed => self.add(at, "compensation_failed", json!({})),
            _ => {}
        }
        result["compensation_updated_at"] = json!(self.judge.stamp(at));
        result["compensation_failures"] = json!(failures);
    }
}
