//! Frames, and the pool of ports.

use std::time::Duration;

use plumbline_guest::{AGENT, Agent, Command, Error, ports, seed_files};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::frame::{self, CHUNK, Decoder, Flaw, Frame, Kind};
use crate::lab::{Lab, challenge, node_with, sh};

/// Bytes among which the delimiters are common.
fn awkward_bytes() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop_oneof![Just(0xF5), 0..3_u8, any::<u8>()], 0..64)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_frame_survives_one_that_was_cut_short_anywhere(
        lost in awkward_bytes(),
        payload in awkward_bytes(),
        call: u64,
        piece in 1..20_usize,
    ) {
        let lost = frame::encode(1, Kind::Data, &lost);
        for cut in 0..lost.len() {
            let stream = [&lost[..cut], &frame::encode(call, Kind::Message, &payload)].concat();
            let mut decoder = Decoder::default();
            let found: Vec<_> = stream.chunks(piece).flat_map(|bytes| decoder.push(bytes)).collect();
            let whole = Frame { call, kind: Kind::Message, payload: payload.clone() };
            prop_assert_eq!(found, [Ok(whole)]);
        }
    }
}

#[test]
fn a_frame_is_bounded() {
    let decode =
        |length| Decoder::default().push(&frame::encode(1, Kind::Data, &vec![0xF5; length]));
    assert!(decode(CHUNK)[0].is_ok());
    assert_eq!(decode(CHUNK + 1), [Err(Flaw::TooLong)]);
}

async fn first_frame_of(call: u64, line: &mut UnixStream) -> Frame {
    let (mut decoder, mut buffer) = (Decoder::default(), [0; 4096]);
    loop {
        let count = line.read(&mut buffer).await.unwrap();
        assert_ne!(count, 0, "the agent hung up");
        let frames = decoder.push(&buffer[..count]);
        if let Some(frame) = frames.into_iter().flatten().find(|frame| frame.call == call) {
            return frame;
        }
    }
}

#[tokio::test]
async fn the_next_client_on_a_line_ends_the_last_ones_command() {
    let lab = Lab::one_node().await;
    let mut line = UnixStream::connect(lab.path("sockets/a")).await.unwrap();
    let sleep = serde_json::json!({"Exec": Command::new(["sleep", "9000"])}).to_string();
    line.write_all(&frame::encode_message(1, sleep.as_bytes())).await.unwrap();
    lab.eventually("ps | grep '[s]leep 9000'").await;

    line.write_all(&frame::encode(1, Kind::Part, b"half a request")).await.unwrap();
    line.write_all(&frame::encode(1, Kind::Data, b"half a frame")[..20]).await.unwrap();
    let touch = serde_json::json!({"Exec": Command::new(["touch", "/tmp/served"])}).to_string();
    line.write_all(&frame::encode_message(2, touch.as_bytes())).await.unwrap();
    lab.eventually("[ -e /tmp/served ] && ! ps | grep '[s]leep 9000'").await;
}

#[tokio::test]
async fn the_agent_answers_another_version_with_its_own() {
    let lab = Lab::one_node().await;
    let mut line = UnixStream::connect(lab.path("sockets/a")).await.unwrap();
    let mut request = frame::encode_message(5, br#""Hello""#);
    request[2] = frame::VERSION + 1;
    line.write_all(&request).await.unwrap();
    assert_eq!(first_frame_of(5, &mut line).await.kind, Kind::Alive);
}

#[tokio::test]
async fn commands_cannot_take_the_ports_that_observing_needs() {
    let lab = Lab::one_node().await;
    // Longer than a socket's address can be.
    let folder = lab.path(&"long".repeat(40));
    std::fs::create_dir(&folder).unwrap();
    for port in ports(&folder) {
        std::fs::hard_link(lab.path("sockets/a"), port.socket).unwrap();
    }
    let agent = Agent::over_ports(folder);
    let sleep = |agent: Agent| async move { sh(&agent, "exec sleep 9000").await };
    let sleepers: Vec<_> = (0..6).map(|_| tokio::spawn(sleep(agent.clone()))).collect();
    lab.eventually("[ $(ps | grep -c '[s]leep 9000') = 6 ]").await;

    agent.observe(&node_with(""), None, &challenge()).await.unwrap();
    let greeted = agent.clone().greet(Duration::from_secs(120)).await.unwrap();
    let hasty = greeted.with_patience(Duration::from_millis(50));
    assert!(matches!(hasty.output(&Command::new(["true"]), b"").await, Err(Error::Busy)));
    sleepers[0].abort();
    assert_eq!(sh(&agent, "echo free").await, "free\n");
}

#[tokio::test]
async fn a_link_in_place_of_a_socket_is_not_followed() {
    let lab = Lab::one_node().await;
    std::os::unix::fs::symlink(lab.path("sockets/a"), lab.path("link")).unwrap();
    let result = Agent::over_socket(lab.path("link")).output(&Command::new(["true"]), b"").await;
    assert!(matches!(result, Err(Error::Unreachable { .. })), "{result:?}");
}

#[test]
fn a_seed_keeps_an_id_of_digits_as_text_and_carries_the_agent() {
    let files: std::collections::BTreeMap<_, _> = seed_files("52:54:00").into_iter().collect();
    assert_eq!(files["meta-data"], br#"{"dsmode":"local","instance-id":"52:54:00"}"#);
    assert!(
        files["user-data"].starts_with(b"#cloud-config\n") && files["plumbline-agent"] == AGENT
    );
}
