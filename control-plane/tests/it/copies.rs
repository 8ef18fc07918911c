//! Copies and input on their way through the server.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use futures_util::stream;
use plumbline_guest::tree;
use plumbline_runtime::{Command, Monitor, Streams};
use plumbline_service::Machines;
use plumbline_service::request::Machine;
use reqwest::{Body, Method};
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex, sink};
use tokio::net::TcpStream;

use crate::plane::{Caller, LAB, Plane, Reply, eventually};

const LIMIT: usize = 100_000;

/// A server, its operator, and the folder that stands for its machine's disk.
async fn served(streams: bool) -> (Plane, Caller, PathBuf) {
    let plane = Plane::limited(|limits| limits.body_bytes = LIMIT).await;
    let ann = plane.operator("ann").await;
    assert_eq!(ann.submit(&ann.plan("", LAB).await).await, "succeeded");
    plane.gate.streams.store(streams, Ordering::SeqCst);
    let disk = plane.gate.disk.get_or_init(|| TempDir::new().unwrap()).path().to_owned();
    (plane, ann, disk)
}

fn web() -> Machine {
    Machine { range: "default".parse().unwrap(), instance: "web".parse().unwrap(), lease: None }
}

fn files(query: &str) -> String {
    format!("/instances/web/files?path={query}")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_files_bytes_go_in_and_out_beyond_the_limit_on_bodies() {
    let (_plane, ann, disk) = served(true).await;
    let text = "long ".repeat(5 * LIMIT);
    let chunked = Body::wrap_stream(stream::iter([io::Result::Ok(text.clone())]));
    for (name, body) in [("declared", text.clone().into()), ("chunked", chunked)] {
        let put = Reply::to(ann.request(Method::PUT, &files(name)).body(body)).await;
        assert_eq!(put.is(200), json!({"skipped": []}));
        assert!(fs::read_to_string(disk.join(name)).unwrap() == text);
        let got = ann.get(&files(name)).await;
        assert_eq!(got.headers["content-length"], text.len().to_string());
        assert!(got.is(200) == text);
    }
    ann.get(&files("missing")).await.says(422, "missing");
    ann.get(&files(".")).await.says(422, "this is a folder");
    let put = ann.request(Method::PUT, &files("f&tree=true")).body("no tree\n");
    Reply::to(put).await.says(422, "malformed");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_goes_there_and_back_whether_or_not_the_backend_takes_streams() {
    for streams in [true, false] {
        let (_plane, ann, disk) = served(streams).await;
        let here = TempDir::new().unwrap();
        let [sent, back] = ["sent", "back"].map(|name| here.path().join(name));
        fs::create_dir(&sent).unwrap();
        fs::write(sent.join("f"), "text").unwrap();
        let monitor = Monitor::default();
        ann.client.copy_in(&web(), &sent, ".", &monitor).await.unwrap();
        ann.client.copy_in(&web(), &sent.join("."), ".", &monitor).await.unwrap();
        ann.client.copy_out(&web(), "sent", &back, &monitor).await.unwrap();
        assert!(disk.join("f").is_file());
        assert_eq!(fs::read_to_string(back.join("f")).unwrap(), "text");
        let missing = ann.client.copy_in(&web(), &sent.join("missing"), ".", &monitor).await;
        assert!(missing.unwrap_err().to_string().contains("sent/missing"));

        fs::write(sent.join("big"), vec![1; 20 * LIMIT]).unwrap();
        ann.client.copy_in(&web(), &sent, ".", &monitor).await.unwrap();
        let big = ann.client.copy_out(&web(), "sent/big", &back, &monitor).await;
        assert_eq!(big.err().and_then(|it| it.status()), if streams { None } else { Some(413) });
        assert_eq!(back.join("big").exists(), streams);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_does_not_ask_for_pieces_gets_each_file_whole() {
    let (_plane, ann, disk) = served(true).await;
    fs::File::create(disk.join("holes")).unwrap().set_len(2 << 20).unwrap();
    let answer = ann.request(Method::GET, &files("holes&tree=true")).send().await.unwrap();
    let answer = answer.bytes().await.unwrap();
    let mut rest = answer.strip_prefix(b"{\"skipped\":[]}\n").unwrap();
    assert_eq!(tree::first_line(&mut rest).await.unwrap().1, tree::Top::File(Some(2 << 20)));
    assert_eq!(rest.len(), 2 << 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_that_breaks_off_leaves_the_old_file() {
    let (plane, ann, disk) = served(true).await;
    fs::write(disk.join("f"), "old").unwrap();
    for rest in ["content-length: 9\r\n\r\nhalf", "transfer-encoding: chunked\r\n\r\n4\r\nhalf\r\n"]
    {
        let ended = plane.gate.inputs.lock().unwrap().len();
        let entries = plane.gate.entries.load(Ordering::SeqCst);
        let head = format!(
            "PUT {} HTTP/1.1\r\nhost: h\r\nauthorization: Bearer {}",
            files("f"),
            ann.token
        );
        let mut connection = TcpStream::connect(plane.address).await.unwrap();
        connection.write_all(format!("{head}\r\n{rest}").as_bytes()).await.unwrap();
        let has_begun =
            async || (plane.gate.entries.load(Ordering::SeqCst) > entries).then_some(());
        eventually("the copy begins", has_begun).await;
        drop(connection);
        let has_ended = async || plane.gate.inputs.lock().unwrap().get(ended).copied();
        assert!(!eventually("the copy ends", has_ended).await);
        assert_eq!(fs::read_to_string(disk.join("f")).unwrap(), "old");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_input_of_a_call_that_is_dropped_does_not_end() {
    let (plane, ann, _) = served(true).await;
    let command = Command::new(["cat"]);
    let monitor = Monitor::default();
    let machine = web();
    for round in 0..10 {
        let (mut typed, mut stdin) = duplex(64);
        let (mut stdout, mut shown) = duplex(64);
        typed.write_all(b"half").await.unwrap();
        let streams = Streams { stdin: &mut stdin, stdout: &mut stdout, stderr: &mut sink() };
        tokio::select! {
            ended = ann.client.exec(&machine, &command, streams, &monitor) => panic!("{ended:?}"),
            _ = shown.read_u8() => {}
        }
        let has_ended = async || plane.gate.inputs.lock().unwrap().get(round).copied();
        assert!(!eventually("the program ends", has_ended).await);
    }
}
