//! Pools: what is leased is verified and clean, whatever happened to it before.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use plumbline_runtime::Role;
use reqwest::{Body, Method};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use crate::plane::{Caller, LAB, Plane, Reply, SUBMIT, eventually, upload, with};

const POOL: &str = "/pools/lab";

async fn put(caller: &Caller, scenario: &str, size: u32) -> Reply {
    let request = with(upload(scenario), json!({"size": size}));
    Reply::to(caller.request(Method::PUT, POOL).json(&request)).await
}

/// Waits until the pool has `size` copies, all ready, and returns their ranges.
async fn warm(caller: &Caller, size: usize) -> Vec<String> {
    eventually("the pool is warm", async || {
        let copies = caller.get(POOL).await.is(200)["copies"].take();
        let range = |copy: &Value| Some(text(&copy["range"])).filter(|_| copy["state"] == "ready");
        let ranges: Option<Vec<_>> = copies.as_array().unwrap().iter().map(range).collect();
        ranges.filter(|ranges| ranges.len() == size)
    })
    .await
}

async fn pool_of(size: u32) -> (Plane, Caller, Vec<String>) {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    put(&ann, LAB, size).await.is(200);
    let ranges = warm(&ann, size as usize).await;
    (plane, ann, ranges)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

async fn ask(caller: &Caller, seconds: u32, wait_seconds: u32) -> Reply {
    let request = json!({"seconds": seconds, "wait_seconds": wait_seconds});
    caller.post(&format!("{POOL}/leases"), &request).await
}

/// The range of a new lease, and the lease's path.
async fn lease(caller: &Caller, seconds: u32) -> (String, String) {
    let lease = ask(caller, seconds, 120).await.is(200);
    (text(&lease["range"]), format!("{POOL}/leases/{}", text(&lease["lease"])))
}

fn host(plane: &Plane, range: &str) -> Value {
    serde_json::from_slice(&std::fs::read(plane.host_file(range)).unwrap()).unwrap()
}

fn files(plane: &Plane, range: &str) -> Value {
    host(plane, range)["machines"]["web"]["files"].clone()
}

/// Does what a participant might: moves a planned file.
fn meddle(plane: &Plane, range: &str) {
    let mut host = host(plane, range);
    let files = host["machines"]["web"]["files"].as_object_mut().unwrap();
    let page = files.remove("/srv/page").unwrap();
    files.insert("/tmp/loot".to_owned(), page);
    std::fs::write(plane.host_file(range), host.to_string()).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_has_one_holder_and_is_reset_when_it_is_returned() {
    let (plane, ann, ranges) = pool_of(2).await;
    let clean = files(&plane, &ranges[0]);
    let replies = join_all((0..6).map(|_| ask(&ann, 600, 0))).await;
    let (granted, refused): (Vec<_>, Vec<_>) = replies.into_iter().partition(|it| it.status == 200);
    refused.into_iter().for_each(|reply| reply.says(503, "no copy of `lab` is ready"));
    let mut leased: Vec<_> = granted.iter().map(|reply| text(&reply.body["range"])).collect();
    leased.sort();
    assert_eq!(leased, ranges);

    let Value::Object(first) = &granted[0].body else { panic!("{granted:?}") };
    let (range, path) = (text(&first["range"]), format!("{POOL}/leases/{}", text(&first["lease"])));
    assert_eq!(ann.get(&format!("{path}/status")).await.is(200)["entered"], true);
    meddle(&plane, &range);
    let (next, _) = tokio::join!(lease(&ann, 600), async { ann.delete(&path).await.is(204) });
    assert_eq!((&next.0, files(&plane, &range)), (&range, clean));
    assert_eq!(plane.gate.applies(), 2, "it was reset, and not built again");
    ann.get(&format!("{path}/status")).await.says(404, "no such lease");
    ann.delete(&path).await.is(404);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expired_lease_loses_its_copy_and_a_running_one_outlives_the_server() {
    let (plane, ann, ranges) = pool_of(1).await;
    let clean = files(&plane, &ranges[0]);
    let (range, expiring) = lease(&ann, 1).await;
    let (again, running) = lease(&ann, 600).await;
    assert_eq!(again, range);
    ann.get(&format!("{expiring}/status")).await.is(404);

    meddle(&plane, &range);
    let plane = plane.restart().await;
    let ann = plane.bearing(&ann.token);
    ann.get(&format!("{running}/status")).await.is(200);
    ask(&ann, 600, 0).await.is(503);
    ann.delete(&running).await.is(204);
    assert_eq!((warm(&ann, 1).await, files(&plane, &range)), (ranges, clean));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_that_fails_verification_is_replaced_and_never_leased() {
    let (plane, ann, ranges) = pool_of(1).await;
    let clean = files(&plane, &ranges[0]);
    meddle(&plane, &ranges[0]);
    let verified = ann.post(&format!("/ranges/{}/verify", ranges[0]), &json!({})).await.is(200);
    assert_eq!(verified["ok"], false);
    let (second, path) = lease(&ann, 600).await;
    assert!(second != ranges[0] && !plane.host_file(&ranges[0]).exists());
    ann.delete(&path).await.is(204);
    warm(&ann, 1).await;

    // Nobody has looked at this one, but a server that starts does, and has only its store to build from.
    meddle(&plane, &second);
    let plane = plane.restart().await;
    let (third, _) = lease(&plane.bearing(&ann.token), 600).await;
    assert_eq!((third != second, files(&plane, &third)), (true, clean));
    let replaced = text(&plane.bearing(&ann.token).get(POOL).await.is(200)["replaced"]);
    assert!(replaced.starts_with(&second) && replaced.contains("/srv/page"), "{replaced}");
    let stored = std::fs::read(plane.folder.path().join("plumbline.db-wal")).unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains("flag{hidden}"));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_done_to_a_copy_behind_the_pool_never_reaches_a_holder() {
    let (plane, ann, ranges) = pool_of(1).await;
    let clean = files(&plane, &ranges[0]);
    plane.runtime.store().enter(&ranges[0].parse().unwrap()).await.unwrap();
    meddle(&plane, &ranges[0]);
    let (range, path) = lease(&ann, 600).await;
    assert_eq!((&range, &files(&plane, &range)), (&ranges[0], &clean));

    let prefix = format!("/ranges/{range}");
    ann.post(&format!("{prefix}/destroy"), &json!({})).await.says(409, "is leased");
    ann.delete(&format!("{prefix}/checkpoints")).await.says(409, "is leased");
    ann.delete(&path).await.is(204);
    warm(&ann, 1).await;
    let changed = ann.plan(&prefix, &LAB.replace("/srv/", "/opt/")).await;
    ann.post(&format!("{prefix}{SUBMIT}?accept_losses=true"), &changed).await.is(200);
    ann.delete(&format!("{prefix}/checkpoints")).await.is(204);
    let (next, _) = lease(&ann, 600).await;
    assert_eq!((next != range, files(&plane, &next)), (true, clean));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_for_a_pool_reaches_a_copy_only_through_its_own_lease() {
    let (plane, ann, _) = pool_of(1).await;
    let bob = plane.caller("bob", &[Role::Operator], Some("lab")).await;
    let (range, path) = lease(&bob, 600).await;
    assert_eq!(bob.get(&format!("{path}/status")).await.is(200)["range"], range);
    bob.get(&format!("/ranges/{range}/status")).await.is(403);
    ann.get(&format!("{path}/status")).await.is(404);
    let dee = plane.caller("dee", &[Role::Operator], Some("lab")).await;
    dee.delete(&path).await.is(404);
    bob.get(&format!("{path}/status")).await.is(200);
    ann.delete(&path).await.is(204);
    let stranger = plane.caller("cy", &[Role::Operator], Some("another")).await;
    assert_eq!(stranger.get("/pools").await.is(200), json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_that_arrives_after_its_lease_has_ended_reaches_no_machine() {
    let (plane, ann, _) = pool_of(1).await;
    for (method, route) in [(Method::POST, "exec"), (Method::PUT, "files?path=/tmp/late")] {
        let (_, path) = lease(&ann, 600).await;
        let (mut late, body) = tokio::io::duplex(64);
        let request = ann.request(method, &format!("{path}/instances/web/{route}"));
        let answer =
            tokio::spawn(Reply::to(request.body(Body::wrap_stream(ReaderStream::new(body)))));
        let id = path.rsplit('/').next().unwrap();
        let is_let_in =
            async || text(&ann.get("/audit-log").await.is(200)[0]["reason"]) == format!("web {id}");
        eventually("its headers are let in", async || is_let_in().await.then_some(())).await;
        ann.delete(&path).await.is(204);
        let range = warm(&ann, 1).await.remove(0);
        late.write_all(br#"{"argv": ["true"]}"#).await.unwrap();
        drop(late);
        answer.await.unwrap().says(404, "no such lease");
        assert_eq!(plane.gate.entries.load(Ordering::SeqCst), 0);
        assert_eq!(ann.get(&format!("/ranges/{range}/status")).await.is(200)["entered"], false);
    }
    let (_, path) = lease(&ann, 600).await;
    ann.post(&format!("{path}/instances/web/exec"), &json!({"argv": ["true"]})).await.is(200);
    assert_eq!(plane.gate.entries.load(Ordering::SeqCst), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_whose_checkpoint_was_deleted_is_rebuilt_only_once() {
    let (plane, ann, ranges) = pool_of(1).await;
    ann.delete(&format!("/ranges/{}/checkpoints", ranges[0])).await.is(204);
    for _ in 0..3 {
        ann.delete(&lease(&ann, 600).await.1).await.is(204);
    }
    assert_eq!((warm(&ann, 1).await, plane.gate.applies()), (ranges, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_grows_shrinks_and_goes_without_a_trace() {
    let (plane, ann, _) = pool_of(1).await;
    put(&ann, &LAB.replace("hidden", "other"), 1).await.says(409, "another scenario");
    put(&ann, LAB, 3).await.is(200);
    assert_eq!(BTreeSet::from_iter(warm(&ann, 3).await).len(), 3);
    put(&ann, LAB, 2).await.is(200);
    warm(&ann, 2).await;
    assert_eq!(ann.client.ranges().await.unwrap().len(), 2);

    lease(&ann, 600).await;
    ann.delete(POOL).await.says(409, "`ann` has a lease");
    ann.delete(&format!("{POOL}?force=true")).await.is(204);
    assert_eq!(
        (ann.get("/pools").await.is(200), ann.get("/ranges").await.is(200)),
        (json!([]), json!([]))
    );
    assert_eq!(std::fs::read_dir(plane.folder.path().join("simulation")).unwrap().count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pool_that_cannot_build_says_why_and_goes_on_once_it_can() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    plane.gate.broken.store(true, Ordering::SeqCst);
    put(&ann, LAB, 1).await.is(200);
    ask(&ann, 600, 120).await.says(409, "the host is out of room");
    plane.gate.broken.store(false, Ordering::SeqCst);
    warm(&ann, 1).await;
    assert_eq!(ann.get(POOL).await.is(200)["fault"], Value::Null);

    // A copy of another image would not be a copy.
    plane.gate.image.store(1, Ordering::SeqCst);
    let range = warm(&ann, 1).await.remove(0);
    ann.post(&format!("/ranges/{range}/destroy"), &json!({})).await.is(200);
    ask(&ann, 600, 120).await.says(409, "an image has changed");
}

#[tokio::test(flavor = "multi_thread")]
async fn refuses_what_no_pool_can_be() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    let retained = "persistent_volumes:\n  data: {lifecycle: retain, access_mode: read_write_once, \
        consumers: [{node: web, mount_destination: /data, access_mode: read_write}]}";
    put(&ann, &format!("{LAB}{retained}"), 1).await.says(422, "is retained");
    put(&ann, LAB, 0).await.says(422, "1 to 256 copies");
    put(&ann, &LAB.replace("target: web", "target: nobody"), 1).await.says(422, "nobody");
    ask(&ann, 0, 0).await.says(422, "a lease lasts");
    ask(&ann, 1, 0).await.says(404, "there is no pool");
}

#[tokio::test]
async fn no_copy_is_leased_to_a_caller_who_was_not_told() {
    let (plane, ann, _) = pool_of(2).await;
    let leased = async || ann.get(POOL).await.is(200).to_string().matches("\"leased\"").count();
    let with_key = async || {
        let request = ann.posting(&format!("{POOL}/leases"), &json!({"seconds": 600}));
        Reply::to(request.header("idempotency-key", "once")).await.is(200)
    };
    assert_eq!(with_key().await, with_key().await);
    assert_eq!(leased().await, 1);

    plane.sql("CREATE TRIGGER t BEFORE UPDATE ON ranges WHEN NEW.entered BEGIN SELECT RAISE(ABORT, 'no'); END");
    ask(&ann, 600, 0).await.is(503);
    assert_eq!(leased().await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lessee_forks_only_its_own_copy_and_gets_its_evidence() {
    let (plane, ann, _) = pool_of(1).await;
    let bob = plane.caller("bob", &[Role::Lessee], Some("lab")).await;
    let (range, path) = lease(&bob, 600).await;
    let evidence = async |path: &str| bob.get(&format!("{path}/evidence")).await.is(200);
    let clean = evidence(&path).await;
    let report = ann.post(&format!("/ranges/{range}/report"), &json!({})).await.is(200);
    for digest in ["envelope", "scenario", "plan", "snapshot", "inputs"] {
        assert_eq!(text(&clean[digest]), report["digests"][digest]);
    }
    assert_eq!(clean["machines"]["web"]["image"], json!(plumbline_contracts::Digest::of("0")));
    assert_eq!(clean["verification"]["before_entry"], true);
    assert_eq!(evidence(&path).await["verification"]["before_entry"], false);

    meddle(&plane, &range);
    for route in ["checkpoints", "reset"] {
        ann.post(&format!("{path}/{route}"), &json!({})).await.says(404, "no such lease");
        bob.post(&format!("{path}/{route}"), &json!({})).await.is(200);
    }
    let forks = bob.post(&format!("{path}/forks"), &json!({"count": 2})).await.is(200);
    let fork = evidence(&format!("{POOL}/leases/{}", text(&forks[1]["lease"]))).await;
    let facts = ["fork", "drifted", "entered", "verification", "plan"].map(|it| &fork[it]);
    assert_eq!(json!(facts), json!([true, true, true, null, clean["plan"]]));

    bob.post(&format!("{path}/renewal"), &json!({"seconds": 1})).await.is(200);
    assert_eq!((warm(&ann, 1).await, ann.client.ranges().await.unwrap().len()), (vec![range], 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_hears_why_a_pool_is_short() {
    let (plane, ann, _) = pool_of(1).await;
    assert_eq!(ann.get(POOL).await.is(200)["machines"], json!(["web"]));
    lease(&ann, 600).await;
    plane.gate.broken.store(true, Ordering::SeqCst);
    ann.post(&format!("{POOL}/growth"), &json!({"size": 2})).await.is(200);
    let fault = async || ann.get(POOL).await.is(200)["fault"].as_str().map(drop);
    eventually("a build fails", fault).await;
    ask(&ann, 600, 0).await.says(503, "the host is out of room");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_removes_a_temporary_pool_that_lapses_without_finishing_its_build() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    plane.gate.shut.send_replace(true);
    let request = with(upload(LAB), json!({"temporary": true, "heartbeat_seconds": 2}));
    let pool = Reply::to(ann.request(Method::PUT, POOL).json(&request)).await.is(200);
    assert_eq!(pool["temporary"], true);
    eventually("the pool goes", async || (ann.get(POOL).await.status == 404).then_some(())).await;
    assert_eq!(ann.get("/ranges").await.is(200), json!([]));
}
