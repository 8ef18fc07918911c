//! P5: a submitted plan that is not the one authorized is refused, and no driver is called.

use std::sync::atomic::Ordering;

use plumbline_admission::{Rule, Terms};
use plumbline_contracts::Plan;
use plumbline_runtime::{Authorization, Materials, Options, Submitted};

use crate::cells::{Row, refusal, row};
use crate::lab::{Column, FIRST, Lab, bind, second};
use crate::liar::{Liar, Lie};

const COLUMNS: [Column; 3] = [Column::Apply, Column::Update, Column::Destroy];

async fn authorize(lab: &Lab, plan: Plan) -> Authorization {
    let state_key = lab.runtime().await.state_key().unwrap();
    let range = lab.open().await;
    let fingerprint = state_key.plan(&plan).unwrap();
    let draft = range.draft_plan(&lab.honest(), plan, &Materials::default()).await.unwrap();
    range.vouch(&state_key, fingerprint, &draft, Options::default()).await.unwrap()
}

async fn assert_refused(
    row: &mut Row,
    (lab, column): (&Lab, Column),
    plan: Plan,
    granted: Option<Authorization>,
    code: &str,
) {
    let before = lab.accepted().await;
    let backend = Liar::new(lab, Lie::Honest);
    let calls = backend.calls.clone();
    let binding = bind(backend);
    let submitted = Submitted::new(&lab.runtime().await.state_key().unwrap(), plan).unwrap();
    let range = lab.open().await;
    let outcome =
        range.admit_submitted(&binding, submitted, granted.as_ref(), &Materials::default()).await;
    drop(range);
    row.refused(Rule::P5, column, (code, "runtime.apply.provisioning"), &refusal(outcome));
    assert_eq!(calls.load(Ordering::SeqCst), 0, "the driver was called");
    assert_eq!(lab.accepted().await, before);
    lab.assert_honesty_works(column).await;
}

#[tokio::test]
async fn refuses_a_plan_that_nobody_authorized() {
    let mut row = row!(refuses_a_plan_that_nobody_authorized);
    for column in COLUMNS {
        let lab = Lab::before(column).await;
        let plan = lab.plan_for(column).await;
        assert_refused(&mut row, (&lab, column), plan, None, Terms::MISMATCH).await;
    }
}

#[tokio::test]
async fn refuses_a_plan_under_the_authorization_of_another() {
    let mut row = row!(refuses_a_plan_under_the_authorization_of_another);
    for column in COLUMNS {
        let lab = Lab::before(column).await;
        let other = lab.plan(&second().replace("384 MiB", "512 MiB")).await;
        let plan = lab.plan_for(column).await;
        let granted = authorize(&lab, other).await;
        assert_refused(&mut row, (&lab, column), plan, Some(granted), Terms::MISMATCH).await;
    }
}

#[tokio::test]
async fn refuses_a_plan_that_was_authorized_at_an_older_revision() {
    let mut row = row!(refuses_a_plan_that_was_authorized_at_an_older_revision);
    for column in [Column::Update, Column::Destroy] {
        let lab = Lab::before(column).await;
        let plan = lab.plan_for(column).await;
        let granted = authorize(&lab, plan.clone()).await;
        lab.apply(FIRST, &lab.honest()).await.unwrap();
        assert_refused(&mut row, (&lab, column), plan, Some(granted), Terms::STALE).await;
    }
}
