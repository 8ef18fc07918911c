//! An operation's life: its events, its failure, its cancellation, and a server that stops under it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use plumbline_contracts::operation::State;
use plumbline_control_plane::Limits;
use plumbline_runtime::Role;
use serde_json::{Value, json};

use crate::plane::{LAB, Plane, Reply, SUBMIT, eventually, upload};

fn kinds(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| event["event"].as_str().unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_hears_an_operation_from_its_start_to_its_end() {
    let plane = Plane::new().await;
    let (ann, bob) = (plane.operator("ann").await, plane.operator("bob").await);
    plane.gate.shut.send_replace(true);
    let path = ann.begin("", &ann.plan("", LAB).await).await + "/events";
    plane.gate.until_applies(1).await;
    bob.get(&path).await.is(404);
    let following = ann.request(reqwest::Method::GET, &path).send().await.unwrap();
    assert_eq!(following.headers()["content-type"], "text/event-stream");
    plane.gate.shut.send_replace(false);

    let events = Reply::of(following).await.events();
    assert_eq!(kinds(&events), ["accepted", "journalled", "progress", "done"]);
    assert_eq!(events[2]["data"]["message"], "at the gate");
    assert_eq!(events[3]["data"]["outcome"]["ok"], true);
    let late = ann.get(&path).await.events();
    assert_eq!((kinds(&late), &late[0]["data"]["state"]), (vec!["ended"], &json!("succeeded")));
}

#[tokio::test(flavor = "multi_thread")]
async fn work_goes_on_when_its_client_goes_away() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    let plan = ann.plan("", LAB).await;
    plane.gate.shut.send_replace(true);
    tokio::select! {
        reply = ann.post(SUBMIT, &plan) => panic!("{reply:?}"),
        () = plane.gate.until_applies(1) => {}
    }
    let id = ann.get("/operations").await.is(200)[0]["status"]["operation_id"].take();
    plane.gate.shut.send_replace(false);
    assert_eq!(ann.ending(&format!("/operations/{}", id.as_str().unwrap())).await, "succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_operation_is_undone_and_only_an_operator_cancels_another_s() {
    let plane = Plane::new().await;
    let (ann, bob) = (plane.operator("ann").await, plane.operator("bob").await);
    let relay = plane.caller("relay", &[Role::Backend], None).await;
    let plan = ann.plan("", LAB).await;
    plane.gate.shut.send_replace(true);
    let path = ann.begin("", &plan).await;
    plane.gate.until_applies(1).await;
    assert!(plane.host_file("default").exists());

    let cancel = format!("{path}/cancel");
    relay.post(&cancel, &json!({})).await.is(404);
    bob.post(&cancel, &json!({})).await.is(202);
    ann.get(&format!("{path}/events")).await.events();
    assert_eq!(ann.ending(&path).await, "cancelled");
    assert!(!plane.host_file("default").exists());
    ann.post(&cancel, &json!({})).await.says(409, "the operation has ended");
    plane.gate.shut.send_replace(false);
    assert_eq!(ann.submit(&plan).await, "succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_apply_is_failed_and_blocks_nothing() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    let plan = ann.plan("", LAB).await;
    plane.gate.broken.store(true, Ordering::SeqCst);
    let status = ann.status(&ann.post(SUBMIT, &plan).await.is(200)).await;
    assert_eq!(status["state"], "failed");
    assert_eq!(status["diagnostics"][0]["message"], "the host is out of room");
    ann.get("/health/ready").await.is(200);
    plane.gate.broken.store(false, Ordering::SeqCst);
    assert_eq!(ann.submit(&plan).await, "succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_is_asked_to_stop_takes_no_more_and_finishes_what_it_has() {
    let mut plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    let plan = ann.plan("", LAB).await;
    plane.gate.shut.send_replace(true);
    let waiting = tokio::spawn(Reply::to(ann.posting(SUBMIT, &plan)));
    plane.gate.until_applies(1).await;
    plane.ask_to_stop();
    let unready = async || Some(ann.get("/health/ready").await).filter(|it| it.status != 200);
    eventually("it drains", unready).await.says(503, "draining");
    ann.post("/ranges/another/plans", &upload(LAB)).await.says(503, "shutting down");

    plane.gate.shut.send_replace(false);
    let receipt = waiting.await.unwrap().is(200);
    let plane = plane.restart().await;
    assert_eq!(plane.bearing(&ann.token).status(&receipt).await["state"], "succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn work_that_outlasts_a_shutdown_is_cancelled_and_undone() {
    let plane = Plane::limited(|limits| limits.shutdown_time = Duration::from_millis(10)).await;
    let ann = plane.operator("ann").await;
    plane.gate.shut.send_replace(true);
    let path = ann.begin("", &ann.plan("", LAB).await).await;
    plane.gate.until_applies(1).await;
    let plane = Plane::start(plane.stop().await, Limits::default()).await;
    assert_eq!(plane.bearing(&ann.token).ending(&path).await, "cancelled");
    assert!(!plane.host_file("default").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn many_ranges_are_worked_on_at_once() {
    const RANGES: usize = 16;
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    plane.gate.shut.send_replace(true);
    let prefixes: Vec<_> = (0..RANGES).map(|number| format!("/ranges/r{number}")).collect();
    let begin = async |prefix: &String| ann.begin(prefix, &ann.plan(prefix, LAB).await).await;
    let paths = join_all(prefixes.iter().map(begin)).await;
    plane.gate.until_applies(RANGES).await;
    plane.gate.shut.send_replace(false);
    assert_eq!(join_all(paths.iter().map(|path| ann.ending(path))).await, ["succeeded"; RANGES]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clean_up_that_fails_is_answered_and_journalled() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    assert_eq!(ann.submit(&ann.plan("", LAB).await).await, "succeeded");
    let obstacle = plane.folder.path().join("inputs/default/blobs/folder");
    std::fs::create_dir(&obstacle).unwrap();
    ann.post("/destroy", &json!({})).await.says(503, "cleaning up failed");
    let last = ann.get("/operations?limit=1").await.is(200)[0]["status"].take();
    assert_eq!(
        last["diagnostics"].as_array().unwrap().last().unwrap()["code"],
        "runtime.not-cleaned-up"
    );
    std::fs::remove_dir(obstacle).unwrap();
    ann.post("/destroy", &json!({})).await.is(200);
    assert_eq!(ann.get("/ranges").await.is(200), json!([]));
}

/// Makes the last operation one whose process has died, and returns its id.
async fn interrupt(plane: &Plane) -> String {
    let (store, name) = (plane.runtime.store(), "default".parse().unwrap());
    let mut status = store.journal(&name, 1).await.unwrap().remove(0).status;
    status.state = State::Running;
    store.end(&name, &status, None).await.unwrap();
    status.operation_id.to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_range_is_unready_until_each_interrupted_operation_is_resolved_or_made_good() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    let apply = async || assert_eq!(ann.submit(&ann.plan("", LAB).await).await, "succeeded");
    let is_ready = async || ann.get("/health/ready").await.status == 200;
    apply().await;
    let older = interrupt(&plane).await;
    assert!(!is_ready().await);
    ann.post("/operations/evaluation", &json!({"operations": []})).await.is(200);
    assert!(!is_ready().await, "a plan of another domain looks at no machine");
    apply().await;
    assert!(is_ready().await);

    let newer = interrupt(&plane).await;
    let accept = json!({"disposition": "accept-current-snapshot"});
    let unknown = ann.posting(&format!("/operations/{}/resolution", "0".repeat(32)), &accept);
    Reply::to(unknown.header("accept", "text/event-stream")).await.is(404);
    for (id, makes_ready) in [(older, false), (newer, true)] {
        ann.post(&format!("/operations/{id}/resolution"), &accept).await.is(200);
        assert_eq!(is_ready().await, makes_ready);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_range_that_is_worked_on_never_looks_interrupted_or_suspect() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    assert_eq!(ann.submit(&ann.plan("", LAB).await).await, "succeeded");
    ann.post("/instances/nobody/restart", &json!({})).await.says(404, "the range has web");
    let work = async {
        for _ in 0..100 {
            ann.post("/instances/web/restart", &json!({})).await.is(200);
        }
    };
    let watch = async {
        loop {
            let state = ann.get("/ranges").await.is(200)[0]["state"].take();
            assert!(state == "busy" || state == "verified", "{state}");
        }
    };
    tokio::select! { () = work => {} () = watch => {} }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_store_never_holds_an_uploaded_file_in_the_clear() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    ann.plan("", LAB).await;
    let stored = std::fs::read(plane.folder.path().join("plumbline.db-wal")).unwrap();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains(r#""planner":"ann""#) && !stored.contains("a page"));
}
