//! One key, one operation.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::plane::{Caller, LAB, Plane, Reply, SUBMIT};

async fn keyed(caller: &Caller, path: &str, key: &str, body: &Value) -> Reply {
    Reply::to(caller.posting(path, body).header("idempotency-key", key)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_that_race_with_one_key_make_one_operation() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    let plan = ann.plan("", LAB).await;
    let replies = join_all((0..8).map(|_| keyed(&ann, SUBMIT, "once", &plan))).await;
    let receipts: Vec<_> = replies.into_iter().map(|reply| reply.is(200)).collect();
    assert!(receipts.iter().all(|receipt| *receipt == receipts[0]), "{receipts:#?}");
    assert_eq!(plane.gate.applies(), 1);

    let plane = plane.restart().await;
    assert_eq!(keyed(&plane.bearing(&ann.token), SUBMIT, "once", &plan).await.is(200), receipts[0]);
    assert_eq!(plane.gate.applies(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_belongs_to_one_caller_one_route_and_one_request() {
    let plane = Plane::new().await;
    let (ann, bob) = (plane.operator("ann").await, plane.operator("bob").await);
    let first = keyed(&ann, SUBMIT, "key", &ann.plan("", LAB).await).await.is(200);
    let larger = ann.plan("", &LAB.replace("256", "384")).await;

    keyed(&ann, SUBMIT, "key", &larger).await.says(409, "operation conflict");
    for malformed in ["two words", "", &"k".repeat(257)] {
        keyed(&ann, SUBMIT, malformed, &larger).await.says(409, "operation conflict");
    }
    let second = keyed(&bob, SUBMIT, "key", &larger).await.is(200);
    let third = keyed(&ann, "/instances/web/restart", "key", &json!({})).await.is(200);
    assert_eq!(keyed(&ann, "/instances/web/restart", "key", &json!({})).await.is(200), third);
    let journal = ann.get("/operations").await.is(200);
    let receipts: Vec<_> = journal.as_array().unwrap().iter().map(|it| &it["receipt"]).collect();
    assert_eq!(receipts, [&third, &second, &first]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_was_turned_down_does_not_spend_its_key() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    let elsewhere = ann.plan("/ranges/another", &LAB.replace("256", "384")).await;
    keyed(&ann, SUBMIT, "key", &elsewhere).await.is(403);
    let receipt = keyed(&ann, SUBMIT, "key", &ann.plan("", LAB).await).await.is(200);
    assert_eq!(ann.status(&receipt).await["state"], "succeeded");
}
