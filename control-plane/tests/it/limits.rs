//! Bodies, pending work and time are bounded, and each refusal says why.

use std::sync::atomic::Ordering;
use std::time::Duration;

use reqwest::{Body, Method};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::plane::{Caller, LAB, Plane, Reply, SUBMIT, eventually, upload};

#[tokio::test(flavor = "multi_thread")]
async fn a_body_over_the_limit_is_413_whether_or_not_it_says_its_length() {
    let plane = Plane::limited(|limits| limits.body_bytes = 1000).await;
    let (ann, nobody) = (plane.operator("ann").await, plane.bearing(""));
    let send =
        |caller: &Caller, body: Body| Reply::to(caller.request(Method::POST, SUBMIT).body(body));
    let chunks = futures_util::stream::iter([" "; 1001].map(std::io::Result::Ok));

    send(&nobody, " ".repeat(4 << 20).into()).await.says(413, "request too large");
    send(&ann, Body::wrap_stream(chunks)).await.says(413, "request too large");
    send(&ann, " ".repeat(1000).into()).await.says(422, "request validation failed");
}

/// Sends all of `plan`, and declares one byte more.
async fn send_short(plane: &Plane, caller: &Caller, plan: &Value) -> TcpStream {
    let (token, plan) = (&caller.token, plan.to_string());
    let head = format!("authorization: Bearer {token}\r\ncontent-length: {}", plan.len() + 1);
    let request = format!("POST {SUBMIT} HTTP/1.1\r\nhost: test\r\n{head}\r\n\r\n{plan}");
    let mut stream = TcpStream::connect(plane.address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

async fn answer(mut stream: TcpStream) -> String {
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_that_breaks_off_begins_no_operation() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    let plan = ann.plan("", LAB).await;
    let mut stream = send_short(&plane, &ann, &plan).await;
    stream.shutdown().await.unwrap();
    answer(stream).await;
    // It would be stale if the first had run.
    assert_eq!((ann.submit(&plan).await, plane.gate.applies()), (json!("succeeded"), 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_that_never_ends_is_503() {
    let plane = Plane::limited(|limits| limits.body_time = Duration::from_millis(50)).await;
    let stream = send_short(&plane, &plane.operator("ann").await, &json!({})).await;
    let answer = answer(stream).await;
    assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("did not arrive"), "{answer}");
}

#[tokio::test(flavor = "multi_thread")]
async fn pending_work_is_bounded_for_each_token_and_for_all_while_reads_go_on() {
    let plane = Plane::limited(|it| (it.pending, it.pending_per_token) = (2, 1)).await;
    let (ann, bob, cy) =
        (plane.operator("ann").await, plane.operator("bob").await, plane.operator("cy").await);
    plane.gate.shut.send_replace(true);
    let first = ann.begin("/ranges/a", &ann.plan("/ranges/a", LAB).await).await;
    let reply = ann.post("/plans", &upload(LAB)).await;
    assert!(reply.headers.contains_key("retry-after"));
    reply.says(429, "this token has 1 requests pending");
    let second = bob.begin("/ranges/b", &bob.plan("/ranges/b", LAB).await).await;
    cy.post("/plans", &upload(LAB)).await.says(503, "the server has 2 requests pending");

    assert_eq!(ann.get("/ranges/a/snapshot").await.is(200)["entries"], json!({}));
    assert_eq!(ann.get("/ranges/a/status").await.is(200)["state"], "busy");
    ann.post(&format!("{first}/cancel"), &json!({})).await.is(202);
    ann.get(&format!("{first}/events")).await.events();
    cy.post("/plans", &upload(LAB)).await.is(200);
    plane.gate.shut.send_replace(false);
    assert_eq!(bob.ending(&second).await, "succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn work_that_outlasts_its_time_is_cancelled_and_undone() {
    let plane = Plane::limited(|limits| limits.operation_time = Duration::from_millis(300)).await;
    let ann = plane.operator("ann").await;
    let plan = ann.plan("", LAB).await;
    plane.gate.shut.send_replace(true);
    assert_eq!(ann.submit(&plan).await, "cancelled");
    assert!(!plane.host_file("default").exists());

    let _held = plane.runtime.open(&"default".parse().unwrap(), &Default::default()).await.unwrap();
    ann.post(SUBMIT, &plan).await.says(503, "time limit");
}

const ENDLESS_COPY: &str = "/instances/web/files?path=/dev/zero";

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_gives_up_its_place_when_its_client_goes() {
    let plane = Plane::limited(|limits| limits.pending = 1).await;
    let ann = plane.operator("ann").await;
    assert_eq!(ann.submit(&ann.plan("", LAB).await).await, "succeeded");
    let begun = async || (plane.gate.entries.load(Ordering::SeqCst) == 1).then_some(());
    tokio::select! {
        reply = ann.get(ENDLESS_COPY) => panic!("{reply:?}"),
        () = eventually("the copy begins", begun) => {}
    }
    let has_room = async || (ann.post("/verify", &json!({})).await.status == 200).then_some(());
    eventually("there is room again", has_room).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_that_outlasts_its_time_is_503() {
    let (plane, mut hasty) = (Plane::new().await, plumbline_control_plane::Limits::default());
    let ann = plane.operator("ann").await;
    assert_eq!(ann.submit(&ann.plan("", LAB).await).await, "succeeded");
    hasty.operation_time = Duration::from_millis(50);
    let plane = Plane::start(plane.stop().await, hasty).await;
    plane.bearing(&ann.token).get(ENDLESS_COPY).await.says(503, "time limit");
}
