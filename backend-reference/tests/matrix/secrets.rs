//! Secrets reach the vault and the backend, and nothing else.

use std::path::Path;

use plumbline_admission::Proposal;
use plumbline_contracts::{Action, Digest, Payload};
use plumbline_runtime::{BackendError, Materials, Options, causes};
use serde_json::json;

use crate::lab::{ALICE, Column, FIRST, FLAG, Lab, PASSWORD, WEB, scenario, second};
use crate::liar::Lie;

fn assert_hidden(place: &str, text: &str) {
    for secret in [PASSWORD, FLAG] {
        assert!(!text.contains(secret), "{place} shows a secret");
        assert!(
            !text.contains(&Digest::of(secret).hex()[..12]),
            "{place} shows the digest of a secret"
        );
    }
}

/// The simulated host is the backend's own, as a guest's disk would be.
fn assert_hidden_on_disk(folder: &Path) {
    for path in std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| !path.ends_with("simulation"))
    {
        if path.is_dir() {
            assert_hidden_on_disk(&path);
        } else if let Ok(bytes) = std::fs::read(&path) {
            assert_hidden(&path.display().to_string(), &String::from_utf8_lossy(&bytes));
        }
    }
}

#[tokio::test]
async fn no_debug_output_report_or_stored_file_shows_a_secret() {
    let lab = Lab::new();
    let mut range = lab.open().await;
    let binding = lab.honest();
    let draft = range.draft(&binding, scenario(FIRST), &Materials::default()).await.unwrap();
    assert!(
        json!(draft.plan()).to_string().contains(PASSWORD),
        "a draft is the one thing that holds them"
    );
    assert_hidden("a draft's Debug", &format!("{draft:?}"));
    let admitted = range.admit(&binding, draft, Options::default()).await.unwrap();
    assert_hidden(
        "an admitted plan",
        &format!("{:?} {}", admitted.plan(), json!(admitted.plan().plan())),
    );
    let applied = range.apply(admitted).await.unwrap();
    assert_hidden(
        "a result",
        &format!(
            "{applied:?} {} {}",
            json!(applied.report()),
            json!(applied.state().stored().snapshot)
        ),
    );
    assert_hidden_on_disk(lab.folder.path());
}

#[tokio::test]
async fn a_failure_that_echoes_a_secret_is_blanked() {
    let lab = Lab::before(Column::Update).await;
    let careless = lab.liar(Lie::Fails(|plan| {
        let mut error = BackendError::caused(
            format!("cannot write {FLAG}"),
            format!("chpasswd: alice:{PASSWORD}: failed"),
        );
        let mut partial = Proposal::of(plan).snapshot;
        partial.entries.get_mut(WEB).unwrap().resource.payload =
            Payload::new(&json!({"log": [PASSWORD]})).unwrap();
        error.partial = Some(partial.into());
        error
    }));
    let error = lab.apply(&second(), &careless).await.unwrap_err();
    assert_eq!(causes(&error), "cannot write [secret]: chpasswd: alice:[secret]: failed");
    assert_hidden_on_disk(lab.folder.path());
}

#[tokio::test]
async fn a_second_plan_is_unchanged_and_a_new_password_is_an_update() {
    let lab = Lab::before(Column::Update).await;
    assert!(
        lab.plan(FIRST)
            .await
            .operations
            .iter()
            .all(|operation| operation.action == Action::Unchanged)
    );
    let rotated = FIRST.replace(PASSWORD, "another-password");
    let applied = lab.apply(&rotated, &lab.honest()).await.unwrap();
    assert_eq!(applied.changed_addresses(), [ALICE.parse().unwrap()]);
    assert!(
        lab.plan(&rotated)
            .await
            .operations
            .iter()
            .all(|operation| operation.action == Action::Unchanged)
    );
}
