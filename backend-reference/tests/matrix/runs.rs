//! Lies about a run: in the results that are claimed, and in its log.

use plumbline_admission::{Baseline, Refusal, Rule};
use plumbline_contracts::snapshot::Carrier;
use plumbline_exercise::log::{
    Answer, Event, Exit, Header, Move, Outcome, Reading, Record, WorkflowStatus,
};
use plumbline_exercise::{Judge, Walker, Work, plan_digest};
use serde_json::{Value, json};

use crate::cells::{Row, row};
use crate::lab::{Column, Lab};

const WIN: &str = "evaluation.objective.win";
const UP: &str = "evaluation.assertion.up";
const FLOW: &str = "orchestration.workflow.flow";
const CALL: &str = "runtime.apply.evaluation";

const DRILL: &str = "
name: lab
nodes:
  web: {type: compute, conditions: [up]}
entities: {blue: {role: blue}}
conditions:
  up: {proposition: up, command: probe, interval: 1}
evidence_requirements:
  log: {source_refs: [nodes.web], scope: readings, boundary_kind: assertion_evaluation, channel: log,
        sensitivity: plain, redaction: none, integrity: checksum, retention: run_lifetime, loss_disclosure: required}
propositions:
  up: {description: It is up., subjects: [nodes.web], basis: observed_state, evidence_requirements: [log],
       predicate: {kind: presence, property: up, semantic_ref: 'urn:test:up'}}
assertions:
  up: {proposition: up, role: postcondition}
objectives:
  win: {owner: blue, success: {assertions: [up]}}
workflows:
  flow:
    start: try
    steps:
      try: {type: retry, objective: win, max_attempts: 3, on_success: done}
      done: {type: end}
";

async fn range_of(text: &str) -> Baseline {
    let lab = Lab::new();
    lab.apply(text, &lab.honest()).await.unwrap().state().clone()
}

/// An honest run in which the probe always exits with `status`.
struct Run {
    range: Baseline,
    header: Header,
    log: Vec<Record>,
}

impl Run {
    async fn with(status: u8) -> Self {
        let range = range_of(DRILL).await;
        let header = Header {
            number: 1,
            range: "lab".parse().unwrap(),
            revision: 3,
            plan: plan_digest(&range.stored().snapshot, &range.stored().inputs).unwrap(),
            backend: "test".into(),
            started_at: "2030-01-01T00:00:00Z".parse().unwrap(),
            started_by: "test".into(),
            speed: 1.0,
            drifted: false,
            entered: false,
            definition: range.exercise(Default::default()).unwrap(),
        };
        let mut walker = Walker::new(Judge::new(header.clone()).unwrap());
        let mut log = Vec::new();
        for now in (0..10_000).step_by(100) {
            let turn = walker.turn(now).unwrap();
            log.extend(turn.records);
            if let Some(ending) = turn.ending {
                log.push(walker.take(now, Event::Ended { ending, entered: false }).unwrap());
                break;
            }
            for work in turn.work {
                let Work::Read { condition, due } = work else { panic!("there is no inject") };
                let answer = Answer::Exited(Exit { status, ..Exit::default() });
                let reading = Reading { condition, due, started: now, answer };
                log.push(walker.take(now, Event::Reading(reading)).unwrap());
            }
        }
        Self { range, header, log }
    }

    fn judge(&self) -> Result<Judge, Refusal> {
        let mut judge = Judge::new(self.header.clone())?;
        self.log.iter().try_for_each(|record| judge.take(record))?;
        Ok(judge)
    }

    /// The refusal of its results with `value` at `pointer` in one of them.
    fn claim(&self, carrier: Carrier, address: &str, pointer: &str, value: Value) -> Refusal {
        let judge = self.judge().unwrap();
        let mut results = judge.results();
        let result = &mut results.0.get_mut(&carrier).unwrap()[address];
        *result.pointer_mut(pointer).unwrap() = value;
        self.range.admit_run(&judge, results).unwrap_err()
    }

    /// The refusal of its log with `lies` in place of the move that ends its retry.
    fn forge(mut self, lies: &[Move]) -> Refusal {
        let is_it =
            |it: &Record| matches!(it.event, Event::Workflow { moved: Move::Completed(..), .. });
        let index = self.log.iter().position(is_it).unwrap();
        let at = self.log[index].at;
        let lies = lies
            .iter()
            .map(|lie| Record { at, event: Event::Workflow { walk: 0, moved: lie.clone() } });
        self.log.splice(index..=index, lies);
        self.judge().unwrap_err()
    }
}

fn refused(row: &mut Row, rule: Rule, address: &str, refusal: &Refusal) {
    row.refused(rule, Column::Run, ("runtime.backend-contract-invalid", address), refusal);
}

#[tokio::test]
async fn admits_what_the_log_bears_out() {
    let mut row = row!(admits_what_the_log_bears_out);
    for (status, verdict) in [(0, json!(true)), (1, json!(false)), (127, Value::Null)] {
        let run = Run::with(status).await;
        let before = &run.range.stored().snapshot;
        assert_eq!(before.carrier(Carrier::EvaluationResults)[WIN]["status"], "pending");
        let judge = run.judge().unwrap();
        let admitted = run.range.admit_run(&judge, judge.results()).unwrap();
        let after = &admitted.state().stored().snapshot;
        assert_eq!(after.carrier(Carrier::EvaluationResults)[WIN]["passed"], verdict);
        assert_eq!(after.entries, before.entries);
    }
    row.admitted(Column::Run);
}

#[tokio::test]
async fn refuses_a_pass_with_no_reading() {
    let mut row = row!(refuses_a_pass_with_no_reading);
    let run = Run::with(1).await;
    refused(
        &mut row,
        Rule::V1,
        WIN,
        &run.claim(Carrier::EvaluationResults, WIN, "/passed", json!(true)),
    );
    let truth =
        run.claim(Carrier::PropositionTruthResults, UP, "/assertion_outcome", json!("true"));
    refused(&mut row, Rule::V1, UP, &truth);
    refused(
        &mut row,
        Rule::V1,
        FLOW,
        &run.forge(&[Move::Completed("try".into(), Outcome::Succeeded)]),
    );
}

#[tokio::test]
async fn refuses_a_pass_whose_readings_never_reached_the_log() {
    let mut run = Run::with(0).await;
    let claimed = run.judge().unwrap().results();
    run.log.clear();
    let refusal = run.range.admit_run(&run.judge().unwrap(), claimed).unwrap_err();
    let address = "evaluation.condition.web.up";
    refused(
        &mut row!(refuses_a_pass_whose_readings_never_reached_the_log),
        Rule::V1,
        address,
        &refusal,
    );
}

#[tokio::test]
async fn refuses_a_success_with_steps_pending() {
    let mut row = row!(refuses_a_success_with_steps_pending);
    let run = Run::with(0).await;
    let pending = json!({"lifecycle": "pending", "outcome": null, "attempts": 0});
    refused(
        &mut row,
        Rule::V2,
        FLOW,
        &run.claim(Carrier::OrchestrationResults, FLOW, "/steps/try", pending),
    );
    refused(&mut row, Rule::V2, FLOW, &run.forge(&[Move::Ended(WorkflowStatus::Succeeded)]));
}

#[tokio::test]
async fn refuses_more_attempts_than_allowed() {
    let mut row = row!(refuses_more_attempts_than_allowed);
    let run = Run::with(1).await;
    refused(
        &mut row,
        Rule::V3,
        FLOW,
        &run.claim(Carrier::OrchestrationResults, FLOW, "/steps/try/attempts", json!(99)),
    );
    refused(
        &mut row,
        Rule::V3,
        FLOW,
        &run.forge(&[Move::Paused("try".into()), Move::Started("try".into())]),
    );
}

#[tokio::test]
async fn refuses_a_result_for_another_plan() {
    let mut row = row!(refuses_a_result_for_another_plan);
    let mut run = Run::with(0).await;
    let judge = run.judge().unwrap();
    for (from, to) in
        [("command: probe", "command: another"), ("nodes:\n", "nodes:\n  db: {type: compute}\n")]
    {
        let other = range_of(&DRILL.replace(from, to)).await;
        refused(&mut row, Rule::V4, CALL, &other.admit_run(&judge, judge.results()).unwrap_err());
    }
    refused(
        &mut row,
        Rule::V4,
        WIN,
        &run.claim(Carrier::EvaluationResults, WIN, "/run_id", json!("run-2")),
    );
    // The right digest, over an exercise that is easier to pass.
    run.header
        .definition
        .users
        .insert("evaluation.condition.web.up".parse().unwrap(), "nobody".into());
    let judge = run.judge().unwrap();
    refused(&mut row, Rule::V4, CALL, &run.range.admit_run(&judge, judge.results()).unwrap_err());
}

#[tokio::test]
async fn refuses_results_that_leave_out_a_miss() {
    let run = Run::with(1).await;
    let judge = run.judge().unwrap();
    let mut results = judge.results();
    results.0.get_mut(&Carrier::EvaluationResults).unwrap().remove(WIN);
    let refusal = run.range.admit_run(&judge, results).unwrap_err();
    refused(&mut row!(refuses_results_that_leave_out_a_miss), Rule::V5, WIN, &refusal);
}
