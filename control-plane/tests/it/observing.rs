//! How often a range is observed, and what happens to a request meanwhile.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use plumbline_control_plane::Limits;
use serde_json::{Value, json};

use crate::plane::{Caller, LAB, Plane, eventually, upload, with};

async fn built() -> (Plane, Caller) {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    assert_eq!(ann.submit(&ann.plan("", LAB).await).await, "succeeded");
    (plane, ann)
}

fn observations(plane: &Plane) -> usize {
    plane.gate.observations.load(Ordering::SeqCst)
}

async fn plan_to_submit(caller: &Caller, scenario: &str) -> Value {
    let request = with(upload(scenario), json!({"reveal": true, "submit_next": true}));
    caller.post("/plans", &request).await.is(200)["plan"].take()
}

async fn enter(caller: &Caller) {
    caller.post("/instances/web/exec", &json!({"argv": ["true"]})).await.is(200);
}

#[tokio::test]
async fn a_plan_is_applied_by_its_own_observation_unless_it_changes_an_entered_range() {
    let (plane, ann) = built().await;
    let steps = [("one", false, 1), ("two", true, 2), ("two", true, 1), ("three", false, 2)];
    for (flag, enters, expected) in steps {
        let plan = plan_to_submit(&ann, &LAB.replace("hidden", flag)).await;
        if enters {
            enter(&ann).await;
        }
        let before = observations(&plane);
        assert_eq!(ann.submit(&plan).await, "succeeded");
        assert_eq!(observations(&plane) - before, expected, "{flag}, {enters}");
    }
}

#[tokio::test]
async fn an_edit_between_a_plan_and_its_submission_is_not_overwritten_unasked() {
    let (plane, ann) = built().await;
    enter(&ann).await;
    let plan = plan_to_submit(&ann, &LAB.replace("hidden", "other")).await;
    let file = plane.host_file("default");
    let mut host: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    let files = &mut host["machines"]["web"]["files"];
    files["/root/flag"] = files["/srv/page"].clone();
    std::fs::write(&file, host.to_string()).unwrap();
    ann.post(crate::plane::SUBMIT, &plan).await.says(409, "would lose work");
}

#[tokio::test]
async fn a_verify_says_entered_if_somebody_got_in_while_it_ran() {
    let (plane, ann) = built().await;
    plane.gate.blind.send_replace(true);
    let (before, nothing) = (observations(&plane), json!({}));
    let (verified, ()) = tokio::join!(ann.post("/verify", &nothing), async {
        eventually("it observes", async || (observations(&plane) > before).then_some(())).await;
        ann.post("/instances/web/exec", &json!({"argv": ["true"]})).await.is(200);
        plane.gate.blind.send_replace(false);
    });
    assert_eq!(verified.is(200)["entered"], true);
}

#[tokio::test]
async fn an_observation_that_outlasts_its_time_names_the_limit() {
    let (plane, ann) = built().await;
    let mut hasty = Limits::default();
    hasty.operation_time = Duration::from_millis(50);
    let plane = Plane::start(plane.stop().await, hasty).await;
    plane.gate.blind.send_replace(true);
    for (route, body) in [("/verify", json!({})), ("/report", json!({})), ("/plans", upload(LAB))] {
        plane.bearing(&ann.token).post(route, &body).await.says(503, "time limit");
    }
}

#[tokio::test]
async fn a_failure_keeps_its_cause_when_a_cancel_comes_with_it() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    plane.gate.shut.send_replace(true);
    plane.gate.broken.store(true, Ordering::SeqCst);
    let operation = ann.begin("", &ann.plan("", LAB).await).await;
    plane.gate.until_applies(1).await;
    ann.post(&format!("{operation}/cancel"), &json!({})).await.is(202);
    assert_eq!(ann.ending(&operation).await, "failed");
    ann.get(&operation).await.says(200, "the host is out of room");
}

#[test]
fn jobs_that_wait_take_no_thread_that_a_backend_needs() {
    let mut tokio = tokio::runtime::Builder::new_multi_thread();
    let tokio = tokio.max_blocking_threads(2).enable_all().build().unwrap();
    let ended = tokio.block_on(async {
        let (plane, ann) = built().await;
        plane.gate.blind.send_replace(true);
        let nothing = json!({});
        let verifies = join_all((0..4).map(|_| ann.post("/verify", &nothing)));
        let open = async {
            let all_wait = async || {
                ann.get("/metrics").await.is(200).to_string().contains("plumbline_pending 4")
            };
            eventually("four jobs wait", async || all_wait().await.then_some(())).await;
            plane.gate.blind.send_replace(false);
        };
        tokio::time::timeout(Duration::from_secs(120), async { tokio::join!(verifies, open).0 })
            .await
    });
    tokio.shutdown_background();
    assert_eq!(ended.unwrap().iter().map(|it| it.status).collect::<Vec<_>>(), [200; 4]);
}

#[tokio::test]
async fn only_the_first_command_after_a_commit_loads_the_snapshot() {
    let (plane, ann) = built().await;
    let run = async |machine: &str| {
        ann.post(&format!("/instances/{machine}/exec"), &json!({"argv": ["true"]})).await
    };
    run("web").await.is(200);
    run("db").await.is(404);
    let two = LAB.replace("nodes:", "nodes:\n  db: {type: compute}");
    assert_eq!(ann.submit(&ann.plan("", &two).await).await, "succeeded");
    run("db").await.is(200);
    plane.sql("UPDATE states SET snapshot = 'unreadable'");
    run("web").await.is(200);
    ann.get("/snapshot").await.is(503);
}

#[tokio::test]
async fn a_report_reads_the_journal_no_further_back_than_the_last_plan() {
    let (plane, ann) = built().await;
    for _ in 0..100 {
        ann.post("/reset", &json!({})).await.is(200);
    }
    let receipt = ann.post(crate::plane::SUBMIT, &ann.plan("", LAB).await).await.is(200);
    for _ in 0..100 {
        ann.post("/reset", &json!({})).await.is(200);
    }
    plane.sql("UPDATE operations SET intent = 'unreadable' WHERE sequence = 1");
    let plan = ann.status(&receipt).await["context"]["request_commitment"].take();
    let report = ann.post("/report", &json!({})).await.is(200);
    assert_eq!(report["digests"]["plan"], plan, "{report}");
}
