//! A server takes at most ten times a body's size to refuse it, and that plus 16 MiB to read it, whatever its shape.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use super::Served;
use crate::user::User;

const SIZE: usize = 4 << 20;
const SUBMIT: &str = "/operations/provisioning";
const TOO_DENSE: &str = "so many small values";

impl Served<'_> {
    fn post(&self, path: &str, body: &str) -> String {
        let mut stream = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        let head =
            format!("authorization: Bearer {}\r\ncontent-length: {}", self.token, body.len());
        write!(stream, "POST {path} HTTP/1.0\r\n{head}\r\n\r\n{body}").unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    fn peak_bytes(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    }
}

/// Each body goes to a new server, whose peak is then its own.
#[track_caller]
fn assert_light(path: &str, body: &str, words: &str) {
    assert_within(path, body, words, 10 * body.len());
}

#[track_caller]
fn assert_within(path: &str, body: &str, words: &str, most: usize) {
    let user = User::simulating();
    let server = Served::start(&user);
    server.post(path, "{}");
    let before = server.peak_bytes();
    let answer = server.post(path, body);
    assert!(answer.contains(words), "{body:.80}: {answer:.500}");
    let taken = server.peak_bytes() - before;
    assert!(taken <= most, "{body:.80} of {} bytes took {taken}", body.len());
}

fn repeated(item: &str, bytes: usize) -> String {
    vec![item; bytes / (item.len() + 1)].join(",")
}

fn plan_with(items: &str) -> String {
    format!(r#"{{"realization_authority":[],"diagnostics":[{{"a":[{items}]}}]}}"#)
}

#[test]
fn a_body_of_tiny_values_is_refused_unread() {
    for item in [r#"{"a":0}"#, "0", "[]"] {
        assert_light(SUBMIT, &plan_with(&repeated(item, SIZE)), TOO_DENSE);
    }
    assert_light(SUBMIT, &plan_with(&"[".repeat(SIZE)), "recursion limit");
    let variables: Vec<_> = (0..SIZE / 10).map(|name| format!(r#""{name:x}":"""#)).collect();
    assert_light("/plans", &format!(r#"{{"variables":{{{}}}}}"#, variables.join(",")), TOO_DENSE);
}

#[test]
fn a_body_that_is_only_just_read_stays_within_the_bound() {
    let padded = repeated(r#"{"a":0}"#, SIZE / 36) + &" ".repeat(SIZE);
    assert_within(SUBMIT, &plan_with(&padded), r#""accepted":false"#, 10 * SIZE + (16 << 20));
    let quoted = json!({"operations": "\u{80}".repeat(SIZE / 2)});
    assert_light(SUBMIT, &quoted.to_string(), "invalid type");
}

#[test]
fn a_scenario_with_too_many_values_is_refused_before_it_is_built() {
    let text = format!("name: a\nx-a: [{}]", repeated("0", SIZE));
    let request = json!({"scenario": "s", "files": {"s": {"text": text}}});
    assert_light("/plans", &request.to_string(), "1,000,000 YAML nodes");
}
