//! The client, against stand-ins for an agent that lies, floods or says nothing.

use std::fs;
use std::time::Duration;

use plumbline_contracts::Secrets;
use plumbline_guest::{Agent, Command, Error, Materials};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

use crate::frame::{CHUNK, Decoder, Kind, encode, encode_message};
use crate::lab::node_with;

/// An agent that answers its first call with `answer` of that call's number, over and over.
fn fake(answer: impl FnOnce(u64) -> Vec<u8> + Send + 'static) -> (Agent, TempDir) {
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("socket");
    let listener = UnixListener::bind(&socket).unwrap();
    tokio::spawn(async move {
        let (mut line, _) = listener.accept().await.unwrap();
        let mut request = vec![0; CHUNK];
        let count = line.read(&mut request).await.unwrap();
        let answer = answer(Decoder::default().push(&request[..count]).remove(0).unwrap().call);
        while line.write_all(&answer).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    });
    (Agent::over_socket(socket), folder)
}

fn reply(call: u64, reply: &Value) -> Vec<u8> {
    encode_message(call, reply.to_string().as_bytes())
}

async fn error_from(agent: Agent) -> Error {
    agent.output(&Command::new(["true"]), b"").await.unwrap_err()
}

#[tokio::test]
async fn silence_noise_and_other_calls_frames_all_meet_the_deadline() {
    let answers: [fn(u64) -> Vec<u8>; 3] =
        [|_| Vec::new(), |_| vec![b'x'; CHUNK], |call| encode(!call, Kind::Alive, &[])];
    for answer in answers {
        let (agent, _folder) = fake(answer);
        let error = error_from(agent.with_patience(Duration::from_millis(200))).await;
        assert!(matches!(error, Error::Silent(_)), "{error}");
    }
}

#[tokio::test]
async fn an_agent_that_only_says_it_is_alive_cannot_outlast_a_timeout() {
    let (agent, _folder) = fake(|call| encode(call, Kind::Alive, &[]));
    let mut command = Command::new(["true"]);
    command.timeout = Some(Duration::ZERO);
    let error =
        agent.with_patience(Duration::from_secs(2)).output(&command, b"").await.unwrap_err();
    assert!(matches!(error, Error::Unfinished(_)), "{error}");
}

#[tokio::test]
async fn whatever_breaks_the_protocol_is_refused() {
    let answers: [fn(u64) -> Vec<u8>; 4] = [
        |call| encode(call, Kind::Data, &[0; CHUNK + 1]),
        |call| encode(call, Kind::Part, &[b' '; CHUNK]),
        |call| encode_message(call, &[b'['; 100_000]),
        |call| reply(call, &json!({"Salt": "unasked"})),
    ];
    for answer in answers {
        let (agent, _folder) = fake(answer);
        let error = error_from(agent).await;
        assert!(matches!(error, Error::Protocol(_)), "{error}");
    }
}

#[tokio::test]
async fn another_version_is_named() {
    let (agent, _folder) = fake(|call| {
        let mut frame = encode(call, Kind::Alive, &[]);
        frame[2] = 9;
        frame
    });
    assert!(matches!(error_from(agent).await, Error::Version(9)));
}

#[tokio::test]
async fn a_restart_in_the_middle_of_a_call_is_noticed() {
    let (agent, _folder) =
        fake(|call| [encode(call, Kind::Alive, &[]), encode(0, Kind::Started, &[])].concat());
    assert!(matches!(error_from(agent).await, Error::Interrupted));
}

#[tokio::test]
async fn a_guests_words_cannot_steer_or_flood_a_terminal() {
    let (agent, _folder) =
        fake(|call| reply(call, &json!({"Failed": "\u{1b}[2J".repeat(100_000)})));
    let message = error_from(agent).await.to_string();
    assert!(message.contains("[2J") && !message.contains('\u{1b}') && message.len() < 20_000);
}

#[tokio::test]
async fn a_guest_gets_no_content_but_that_of_its_own_files() {
    let (agent, folder) = fake(|call| reply(call, &json!({"Want": 1})));
    let node = node_with("content: {f: {type: file, target: a, path: /f, text: one}}");
    let (secrets, leave) = (Secrets::new(), Default::default());
    let result = agent.converge(&node, Materials::new(&secrets, folder.path()), &leave).await;
    assert!(matches!(result, Err(Error::Protocol(_))), "{result:?}");
}

fn file(name: &str) -> String {
    format!("{}\nevil", json!({"File": {"name": name.as_bytes(), "mode": 0o644, "size": 4}}))
}

fn folder(name: &str, inside: &str) -> String {
    format!("{}\n{inside}\"Leave\"\n", json!({"Enter": {"name": name.as_bytes(), "mode": 0o755}}))
}

fn link(name: &str, target: &str) -> String {
    format!("{}\n", json!({"Link": {"name": name.as_bytes(), "target": target.as_bytes()}}))
}

#[tokio::test]
async fn a_copy_cannot_write_outside_its_destination() {
    let host = TempDir::new().unwrap();
    let outside = host.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("victim"), "safe").unwrap();
    let victim = outside.join("victim").display().to_string();
    let trees = [
        file("../outside/victim"),
        folder("d", &file("../../outside/victim")),
        folder("d", &file(&victim)),
        folder("d", &folder("..", &folder("..", &folder("outside", &file("victim"))))),
        folder("d", &(link("way", "../../outside") + &folder("way", &file("victim")))),
        folder("d", &(link("way", &victim) + &file("way"))),
        folder("d", &folder("old-folder-link", &file("victim"))),
        folder("d", &file("old-file-link")),
        link("d", &victim),
    ];
    for (index, tree) in trees.into_iter().enumerate() {
        let destination = host.path().join(index.to_string());
        fs::create_dir_all(destination.join("d")).unwrap();
        std::os::unix::fs::symlink(&outside, destination.join("d/old-folder-link")).unwrap();
        std::os::unix::fs::symlink(&victim, destination.join("d/old-file-link")).unwrap();
        let (agent, _folder) = fake(move |call| {
            [encode(call, Kind::Data, tree.as_bytes()), reply(call, &json!("Done"))].concat()
        });
        let result = agent.copy_out("/d", &destination).await;
        assert_eq!(result.is_ok(), [4, 5].contains(&index), "tree {index}: {result:?}");
        assert_eq!(fs::read_to_string(&victim).unwrap(), "safe", "tree {index}");
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 1, "tree {index}");
    }
}

#[tokio::test]
async fn a_copy_that_breaks_off_leaves_the_old_file() {
    let (agent, host) = fake(|call| {
        let cut = file("f").replace("evil", "ev");
        [encode(call, Kind::Data, cut.as_bytes()), reply(call, &json!("Done"))].concat()
    });
    fs::write(host.path().join("f"), "old").unwrap();
    agent.copy_out("/f", host.path()).await.unwrap_err();
    assert_eq!(fs::read_to_string(host.path().join("f")).unwrap(), "old");
    assert_eq!(fs::read_dir(host.path()).unwrap().count(), 2, "the socket and the file");
}

#[tokio::test]
async fn neither_depth_nor_number_of_entries_is_unbounded_on_the_host() {
    let special = format!("{}\n", json!({"Special": {"name": vec![b'x'; 255]}}));
    let deep = (0..1000).fold(String::new(), |inside, _| folder("d", &inside));
    for (tree, words) in [(deep, "deep"), (folder("d", &special.repeat(1500)), "and 500 more")] {
        let (agent, host) = fake(move |call| {
            let frames = tree.as_bytes().chunks(CHUNK).map(|it| encode(call, Kind::Data, it));
            frames.chain([reply(call, &json!("Done"))]).collect::<Vec<_>>().concat()
        });
        let said = match agent.copy_out("/d", host.path()).await {
            Ok(mut copied) => copied.skipped.pop().unwrap(),
            Err(error) => error.to_string(),
        };
        assert!(said.contains(words), "{said}");
    }
}

#[tokio::test]
async fn an_earlier_releases_agent_is_sent_no_stream_that_it_might_not_know() {
    let (agent, _folder) = fake(|call| reply(call, &json!({"Hello": {"boot_id": "1"}})));
    let mut tree = &b"unread"[..];
    assert_eq!(agent.stream_in(&mut tree, "f", "/f").await.unwrap(), None);
    assert_eq!(tree, b"unread");
}
