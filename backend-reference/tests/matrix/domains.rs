//! The three runtime domains: each plan may change only its own entries.

use plumbline_admission::Rule;
use plumbline_contracts::snapshot::Carrier;
use plumbline_contracts::{Plan, RuntimeDomain};
use serde_json::json;

use crate::cells::{Row, refusal, row};
use crate::http::assert_refused_alike;
use crate::lab::{Column, Lab, STORY, WEB, plan_of};
use crate::liar::Lie;

const OBJECTIVE: &str = "evaluation.objective.win";

fn objective() -> Plan {
    plan_of(RuntimeDomain::Evaluation, OBJECTIVE, "objective")
}

#[tokio::test]
async fn records_a_plan_the_same_whether_relayed_or_direct() {
    let relayed =
        Plan::from_json(RuntimeDomain::Evaluation, &serde_json::to_vec(&objective()).unwrap())
            .unwrap();
    let mut snapshots = Vec::new();
    for plan in [objective(), relayed] {
        let lab = Lab::before(Column::Update).await;
        let before = lab.accepted().await.1.stored;
        let applied = lab.submit(plan, &lab.honest()).await.unwrap();
        assert!(applied.diagnostics()[0].message.contains("only recorded"));
        let mut after = lab.accepted().await.1.stored;
        snapshots.push(after.snapshot.clone());
        let entry = after.snapshot.entries.remove(OBJECTIVE).unwrap();
        assert_eq!((entry.domain, &*entry.status), (RuntimeDomain::Evaluation, "running"));
        assert_eq!(after, before, "nothing else changes");
        assert_eq!(after.snapshot.entries[STORY].status, "running");
        lab.assert_honesty_works(Column::Update).await;
    }
    assert_eq!(snapshots[0], snapshots[1]);
}

async fn tell_on_evaluation(mut row: Row, rule: Rule, address: &str, lie: Lie) {
    let lab = Lab::before(Column::Update).await;
    let before = lab.accepted().await;
    let refusal = refusal(lab.submit(objective(), &lab.liar(lie)).await);
    row.refused(rule, Column::Apply, ("runtime.backend-contract-invalid", address), &refusal);
    let plan = (RuntimeDomain::Evaluation, json!(objective()));
    assert_refused_alike(&lab, lab.liar(lie), plan, &refusal).await;
    assert_eq!(lab.accepted().await, before);
    lab.submit(objective(), &lab.honest()).await.unwrap();
}

#[tokio::test]
async fn refuses_an_evaluation_that_removes_a_node() {
    let lie = Lie::Result(|proposal, _| drop(proposal.snapshot.entries.remove(WEB)));
    tell_on_evaluation(row!(refuses_an_evaluation_that_removes_a_node), Rule::R3, WEB, lie).await;
}

#[tokio::test]
async fn refuses_an_evaluation_that_changes_the_envelope() {
    let lie = Lie::Result(|proposal, _| proposal.snapshot.envelope = None);
    let address = "runtime.snapshot.realization-envelope";
    tell_on_evaluation(
        row!(refuses_an_evaluation_that_changes_the_envelope),
        Rule::R10,
        address,
        lie,
    )
    .await;
}

#[tokio::test]
async fn refuses_an_evaluation_that_writes_an_orchestration_carrier() {
    let lie = Lie::Result(|proposal, _| {
        drop(
            proposal
                .snapshot
                .carriers
                .insert(Carrier::OrchestrationHistory, json!({OBJECTIVE: []})),
        )
    });
    let address = "runtime.snapshot.orchestration-history";
    tell_on_evaluation(
        row!(refuses_an_evaluation_that_writes_an_orchestration_carrier),
        Rule::R10,
        address,
        lie,
    )
    .await;
}

#[tokio::test]
async fn refuses_an_evaluation_that_brings_its_own_pass() {
    let lie = Lie::Result(|proposal, _| {
        let pass = json!({OBJECTIVE: {"status": "ready", "passed": true}});
        proposal.snapshot.carriers.insert(Carrier::EvaluationResults, pass);
    });
    let row = row!(refuses_an_evaluation_that_brings_its_own_pass);
    tell_on_evaluation(row, Rule::V1, OBJECTIVE, lie).await;
}
