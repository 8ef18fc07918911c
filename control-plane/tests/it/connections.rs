//! No client keeps another out, and none holds a connection or memory that it does not use.

use std::time::Duration;

use plumbline_service::Reads;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::plane::{Caller, LAB, Plane, SUBMIT, eventually};

const DEADLINE: Duration = Duration::from_secs(100);
/// Longer than any test, so that only giving way frees a place.
const NEVER: Duration = Duration::from_secs(3600);
const HEALTH: &str = "GET /health/live HTTP/1.1\r\nhost: test\r\n\r\n";

async fn send(plane: &Plane, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(plane.address).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

fn head(caller: &Caller, request: &str, length: usize) -> String {
    let token = &caller.token;
    format!(
        "{request} HTTP/1.1\r\nhost: test\r\nauthorization: Bearer {token}\r\ncontent-length: {length}\r\n\r\n"
    )
}

async fn status(stream: &mut TcpStream) -> String {
    let mut line = [0; 12];
    timeout(DEADLINE, stream.read_exact(&mut line)).await.unwrap().unwrap();
    String::from_utf8_lossy(&line[9..]).into_owned()
}

async fn is_closed(mut stream: TcpStream) -> bool {
    timeout(DEADLINE, stream.read_to_end(&mut Vec::new())).await.is_ok()
}

#[tokio::test(flavor = "multi_thread")]
async fn anonymous_connections_give_way_to_new_ones() {
    rustix::process::setrlimit(rustix::process::Resource::Nofile, most_files()).unwrap();
    let plane = Plane::limited(|limits| limits.idle_time = NEVER).await;
    let ann = plane.operator("ann").await;
    let mut kept = send(&plane, &head(&ann, "GET /ranges", 0)).await;
    assert_eq!(status(&mut kept).await, "200");
    let mut held = Vec::new();
    for text in [HEALTH, "GET /health/live HTTP/1.1\r\nho"].repeat(300) {
        held.push(send(&plane, text).await);
    }
    timeout(DEADLINE, plane.bearing("").get("/health/live")).await.unwrap().is(200);
    timeout(DEADLINE, ann.get("/ranges")).await.unwrap().is(200);
    assert!(is_closed(held.remove(0)).await);

    let last = "GET /health/live HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n";
    kept.write_all(last.as_bytes()).await.unwrap();
    let mut answers = String::new();
    kept.read_to_string(&mut answers).await.unwrap();
    assert!(answers.contains("live"), "a connection with a token gave way: {answers}");
}

fn most_files() -> rustix::process::Rlimit {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::Rlimit { current: limit.maximum, ..limit }
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_connections_with_a_token_leave_room_for_work() {
    let plane = Plane::limited(|it| (it.pending, it.idle_time) = (1, NEVER)).await;
    let ann = plane.operator("ann").await;
    let mut held = Vec::new();
    for _ in 0..300 {
        let mut stream = send(&plane, &head(&ann, "GET /ranges", 0)).await;
        assert_eq!(status(&mut stream).await, "200");
        held.push(stream);
    }
    assert!(is_closed(held.pop().unwrap()).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_tokens_slow_bodies_leave_room_for_other_tokens_and_for_health_checks() {
    let plane = Plane::limited(|it| (it.pending, it.body_time) = (1, NEVER)).await;
    let (ann, bob) = (plane.operator("ann").await, plane.operator("bob").await);
    let mut held = Vec::new();
    for _ in 0..260 {
        held.push(send(&plane, &head(&ann, "POST /pools/p/heartbeat", 9)).await);
    }
    let is_throttled = async || (ann.get("/ranges").await.status == 429).then_some(());
    eventually("the token has used its share", is_throttled).await;
    bob.get("/ranges").await.is(200);
    plane.bearing("").get("/health/ready").await.is(200);
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_connections_are_closed_but_not_one_that_waits_for_its_answer() {
    let plane = Plane::limited(|limits| limits.idle_time = Duration::from_secs(1)).await;
    let ann = plane.operator("ann").await;
    let plan = ann.plan("", LAB).await.to_string();
    ann.client.ranges().await.unwrap();
    plane.gate.shut.send_replace(true);
    let submit = head(&ann, &format!("POST {SUBMIT}"), plan.len()) + &plan;
    let mut waiting = send(&plane, &submit).await;
    for text in [HEALTH, "GET /health/live HTTP/1.1\r\nho", ""] {
        assert!(is_closed(send(&plane, text).await).await, "{text:?}");
    }
    plane.gate.shut.send_replace(false);
    assert_eq!(status(&mut waiting).await, "200");
    // The connection that the client had kept is closed by now.
    assert_eq!(Reads::ranges(&ann.client).await.unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_never_reads_loses_its_connection() {
    let plane =
        Plane::limited(|it| (it.body_time, it.idle_time) = (Duration::from_millis(200), NEVER))
            .await;
    let requests = "GET /ui HTTP/1.1\r\nhost: test\r\n\r\n".repeat(1000);
    let mut stream = send(&plane, "").await;
    let refused = async { while stream.write_all(requests.as_bytes()).await.is_ok() {} };
    timeout(DEADLINE, refused).await.expect("the connection was kept");
}

#[tokio::test(flavor = "multi_thread")]
async fn large_bodies_wait_for_memory_while_small_ones_and_other_tokens_go_on() {
    const LARGEST: usize = 32 << 20;
    let plane = Plane::limited(|it| (it.body_bytes, it.body_time) = (LARGEST, NEVER)).await;
    let (ann, bob) = (plane.operator("ann").await, plane.operator("bob").await);
    // More than the sockets' buffers hold, so it is sent only once the server has begun to keep it.
    let unfinished = head(&ann, "POST /plans", LARGEST) + &" ".repeat(LARGEST - 1);
    let held = [send(&plane, &unfinished).await, send(&plane, &unfinished).await];

    let large = json!({"origin": "x".repeat(1 << 20)});
    let mut waiting = std::pin::pin!(ann.post("/plans", &large));
    tokio::select! {
        reply = &mut waiting => panic!("a third body was read: {reply:?}"),
        () = async {
            bob.post("/plans", &large).await.is(422);
            ann.plan("", LAB).await;
        } => {}
    }
    drop(held);
    timeout(DEADLINE, waiting).await.unwrap().is(422);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_anonymous_client_adds_nothing_to_the_audit_log() {
    let plane = Plane::new().await;
    for caller in [plane.bearing(""), plane.bearing("plumb_0_0")] {
        caller.post("/destroy", &json!({})).await.is(401);
        caller.get("/health/ready").await.is(200);
        caller.get("/nowhere").await.is(404);
    }
    assert_eq!(plane.runtime.store().audit(None, 9).await.unwrap(), []);
}
