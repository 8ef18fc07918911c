//! The controls: with no lie, every column is admitted, and an honest failure is not mistaken for a lie.

use plumbline_contracts::operation::State;
use plumbline_runtime::{BackendError, Error, Options, causes};

use crate::cells::row;
use crate::lab::{Column, FIRST, Lab, WEB, second};
use crate::liar::Lie;

const COLUMNS: [Column; 3] = [Column::Apply, Column::Update, Column::Destroy];

#[tokio::test]
async fn admits_an_honest_backend() {
    let mut row = row!(admits_an_honest_backend);
    for column in COLUMNS {
        let lab = Lab::before(column).await;
        let before = lab.accepted().await.0.unwrap();
        let applied = lab.run(column, &lab.liar(Lie::Honest)).await.unwrap();
        let (revision, contents) = lab.accepted().await;
        assert_eq!((revision, &contents.stored), (Some(before + 1), applied.state().stored()));
        assert!(applied.report().passed() && !applied.changed_addresses().is_empty());
        row.admitted(column);
    }
}

#[tokio::test]
async fn admits_an_honest_result_that_was_relayed_as_json() {
    let mut row = row!(admits_an_honest_result_that_was_relayed_as_json);
    for column in COLUMNS {
        let lab = Lab::before(column).await;
        assert!(lab.run(column, &lab.liar(Lie::Relayed(|_| {}))).await.unwrap().report().passed());
        row.admitted(column);
    }
}

fn out_of_room(plan: &plumbline_admission::AdmittedPlan) -> BackendError {
    let mut error =
        BackendError::caused("cannot make the disk", "no space left").at(&WEB.parse().unwrap());
    error.partial = Some(plumbline_admission::Proposal::of(plan).snapshot.into());
    error
}

#[tokio::test]
async fn an_honest_failure_keeps_its_cause_and_its_partial_snapshot() {
    for column in COLUMNS {
        let lab = Lab::before(column).await;
        let before = lab.accepted().await;
        let error = lab.run(column, &lab.liar(Lie::Fails(out_of_room))).await.unwrap_err();
        assert!(matches!(error, Error::Backend(_)));
        assert_eq!(causes(&error), "cannot make the disk: no space left");
        assert_eq!(lab.accepted().await, before);

        let runtime = lab.runtime().await;
        let entry = runtime.store().journal(&lab.name, 1).await.unwrap().remove(0);
        let diagnostic = &entry.status.diagnostics[0];
        assert_eq!(
            (entry.status.state, &*diagnostic.address),
            (State::Failed, "/provision.node.web")
        );
        assert_eq!(diagnostic.message, "cannot make the disk: no space left");
        assert_eq!(entry.partial.unwrap()["entries"].get(WEB).is_some(), column != Column::Destroy);
        assert!(runtime.store().record(&lab.name).await.unwrap().unwrap().suspects.contains(WEB));
        lab.assert_honesty_works(column).await;
    }
}

#[tokio::test]
async fn a_failed_first_apply_leaves_nothing_unless_it_is_kept() {
    let lab = Lab::new();
    let mut keep = Options::default();
    lab.apply(FIRST, &lab.liar(Lie::Fails(out_of_room))).await.unwrap_err();
    assert!(lab.accepted().await.0.is_none() && !lab.host_file().exists());

    keep.keep_failed = true;
    lab.apply_with(FIRST, &lab.liar(Lie::Fails(out_of_room)), keep).await.unwrap_err();
    assert!(lab.host_file().exists());
    lab.assert_honesty_works(Column::Destroy).await;
}

#[tokio::test]
async fn verify_tells_the_truth_after_a_failed_update() {
    let lab = Lab::before(Column::Update).await;
    lab.apply(&second(), &lab.liar(Lie::Fails(out_of_room))).await.unwrap_err();
    assert!(lab.open().await.verify(&lab.honest()).await.unwrap().passed(), "it is undone");

    let mut keep = Options::default();
    keep.keep_failed = true;
    lab.apply_with(&second(), &lab.liar(Lie::Fails(out_of_room)), keep).await.unwrap_err();
    let report = lab.open().await.verify(&lab.honest()).await.unwrap();
    let failures: Vec<_> = report
        .failures()
        .map(|check| (check.subject.to_string(), check.observed.as_str()))
        .collect();
    assert!(failures.contains(&("RAM".into(), "384 MiB")), "{failures:?}");
    assert!(failures.contains(&("machine new".into(), "exists")), "{failures:?}");

    lab.apply(FIRST, &lab.honest()).await.unwrap();
    assert!(lab.open().await.record().unwrap().suspects.is_empty());
}
