//! A shell over a WebSocket, since a browser cannot stream a request's body.
//!
//! The client's binary messages are the terminal's input. The server's text messages are the events of `exec`.

use std::io;

use axum::extract::FromRequestParts;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use plumbline_runtime::{Command, TerminalSize};
use plumbline_service::view::Failure;
use plumbline_service::{Error, Program, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::mpsc;
use tokio::time::{interval, timeout};
use tracing::Instrument;

use super::program::{self, KEEP_ALIVE, Pace};
use crate::api::ExecEvent;
use crate::server::call::{Answer, Call};

/// The subprotocol that is spoken.
const PROTOCOL: &str = "plumbline.terminal";
const LONGEST_MESSAGE: usize = 64 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TerminalQuery {
    /// The terminal's height at first.
    rows: u16,
    /// Its width at first.
    columns: u16,
    /// Whose shell it is. With none it is root's, or that of the user that a container's image states.
    #[serde(default)]
    user: Option<String>,
}

pub(crate) async fn open(mut call: Call) -> Answer {
    let TerminalQuery { rows, columns, user } = call.query()?;
    let upgrade = WebSocketUpgrade::from_request_parts(&mut call.request.parts, &()).await;
    let upgrade = upgrade.map_err(|refusal| Error::invalid(refusal.body_text()))?;
    let mut command = Command::default();
    command.user = user;
    command.terminal = Some(TerminalSize { rows, columns });
    let shell = call.service.program(&call.machine()?, command, &call.monitor).await;
    // A browser does not tell its page why a handshake was refused, so only the caller's rights are refused so.
    if let Err(error) = &shell
        && error.kind == plumbline_service::ErrorKind::Forbidden
    {
        return Err(error.clone());
    }
    let upgrade = upgrade.protocols([PROTOCOL]).max_message_size(LONGEST_MESSAGE);
    let upgrade = upgrade.max_frame_size(LONGEST_MESSAGE);
    let span = tracing::Span::current();
    Ok(upgrade.on_upgrade(|socket| converse(call, shell, socket).instrument(span)))
}

async fn converse(call: Call, shell: Result<Program>, socket: WebSocket) {
    let (outgoing, incoming) = socket.split();
    let (events, heard) = mpsc::channel(4);
    let (keys, mut input) = duplex(LONGEST_MESSAGE);
    let work = async move {
        let last = match shell {
            Ok(shell) => tokio::select! {
                last = program::run(&call, &shell, &mut input, &events, Pace::Limited) => last,
                () = receive(incoming, keys) => None,
            },
            Err(error) => Some(ExecEvent::Failed(Failure::failed(error.problem.detail))),
        };
        drop(call);
        if let Some(last) = last {
            // The caller may have left.
            let _ = events.send(last).await;
        }
    };
    tokio::join!(work, send(outgoing, heard));
}

/// Ends when the client has gone. A browser answers pings by itself, so a long silence means that too.
async fn receive(incoming: SplitStream<WebSocket>, mut keys: DuplexStream) {
    let typed = incoming.map(|message| match message {
        Ok(Message::Binary(bytes)) => Ok(bytes),
        Ok(Message::Ping(_) | Message::Pong(_)) => Ok(Default::default()),
        _ => Err(io::ErrorKind::ConnectionAborted.into()),
    });
    let mut typed = Pace::Limited.of(typed);
    while let Ok(Some(Ok(bytes))) = timeout(3 * KEEP_ALIVE, typed.next()).await
        && let Ok(Ok(())) = timeout(3 * KEEP_ALIVE, keys.write_all(&bytes)).await
    {}
}

async fn send(mut outgoing: SplitSink<WebSocket, Message>, mut events: mpsc::Receiver<ExecEvent>) {
    let mut pings = interval(KEEP_ALIVE);
    loop {
        let message = tokio::select! {
            _ = pings.tick() => Message::Ping(Default::default()),
            event = events.recv() => match event {
                Some(event) => Message::text(serde_json::json!(event).to_string()),
                None => return drop(outgoing.close().await),
            },
        };
        if outgoing.send(message).await.is_err() {
            return;
        }
    }
}
