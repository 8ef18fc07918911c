//! Locks, plans that have gone stale, and what a failure leaves for the next operation.

use std::fs;

use plumbline_contracts::operation::State;
use plumbline_runtime::{Ending, Error, Monitor};
use serde_json::{Value, json};

use crate::lab::{Lab, scenario};

fn saying(text: &str) -> Value {
    scenario(json!({"text": text}))
}

#[tokio::test]
async fn a_wait_for_a_range_can_be_cancelled_and_a_reader_does_not_wait() {
    let (lab, name) = (Lab::new().await, "lab".parse().unwrap());
    lab.apply("lab", &saying("one")).await.unwrap();
    let (holder, cancelled) = (lab.open("lab").await, Monitor::default());
    cancelled.cancel();
    assert!(matches!(lab.runtime.open(&name, &cancelled).await, Err(Error::Cancelled)));
    assert_eq!(lab.runtime.accepted(&name).await.unwrap().stored().snapshot.entries.len(), 2);
    drop(holder);
    assert!(lab.runtime.open(&name, &cancelled).await.is_ok());
}

#[tokio::test]
async fn a_plan_is_good_for_one_range_at_one_revision() {
    let lab = Lab::new().await;
    let (mut range, mut other) = (lab.open("lab").await, lab.open("other").await);
    let admit = async |range: &_| lab.admit(range, &saying("one")).await.unwrap();
    let (first, stale, astray) = (admit(&range).await, admit(&range).await, admit(&range).await);
    assert!(matches!(other.apply(astray).await, Err(Error::Superseded)));
    assert!(range.apply(first).await.is_ok());
    assert!(matches!(range.apply(stale).await, Err(Error::Superseded)));
}

#[tokio::test]
async fn a_failed_delete_leaves_the_entries_so_that_destroy_can_be_run_again() {
    let (lab, name) = (Lab::new().await, "lab".parse().unwrap());
    lab.apply("lab", &saying("one")).await.unwrap();
    let (host, store) = (lab.path("state/simulation/lab.json"), lab.runtime.store());
    let (whole, before) = (fs::read(&host).unwrap(), store.contents(&name).await.unwrap());
    fs::write(&host, "unreadable").unwrap();

    let mut range = lab.open("lab").await;
    assert!(range.destroy(&lab.binding).await.is_err());
    assert_eq!(store.contents(&name).await.unwrap(), before);
    assert_eq!(store.journal(&name, 1).await.unwrap()[0].status.state, State::Failed);

    fs::write(&host, whole).unwrap();
    range.destroy(&lab.binding).await.unwrap();
    assert!(!host.exists() && store.record(&name).await.unwrap().is_none());
}

#[tokio::test]
async fn a_clean_up_that_failed_is_remembered_until_one_succeeds() {
    let (lab, name) = (Lab::new().await, "lab".parse().unwrap());
    let unsettled = async || lab.runtime.store().record(&name).await.unwrap().unwrap().unsettled;
    lab.apply("lab", &saying("one")).await.unwrap();
    // A folder, where the simulation writes and then removes a file.
    let obstacle = lab.path("state/simulation/lab.part");
    fs::create_dir(&obstacle).unwrap();
    let failure = lab.apply("lab", &saying("two")).await.unwrap_err();
    assert!(matches!(failure, Error::NotCleanedUp { failure: Some(_), .. }));
    assert_eq!(unsettled().await, Some(Ending::Abandoned));

    fs::remove_dir(obstacle).unwrap();
    assert_eq!(lab.apply("lab", &saying("one")).await.unwrap(), 0);
    assert_eq!(unsettled().await, None);
}

#[tokio::test]
async fn leftovers_count_as_removed_only_if_the_range_s_lock_was_had() {
    let lab = Lab::new().await;
    let name = "lab".parse().unwrap();
    lab.write("state/inputs/lab/vault.key", "left");
    lab.write("state/inputs/other/vault.key", "left");
    let holder = lab.open("lab").await;
    assert!(!lab.runtime.remove_leftovers_of(&name, &[]).await.unwrap());
    assert!(lab.path("state/inputs/lab").exists());
    drop(holder);
    assert!(lab.runtime.remove_leftovers_of(&name, &[]).await.unwrap());
    assert_eq!(
        ["lab", "other"].map(|it| lab.path("state/inputs").join(it).exists()),
        [false, true]
    );
}
