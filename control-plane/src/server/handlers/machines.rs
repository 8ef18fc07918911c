//! The ways into a machine: programs and logs. `files` has the copies.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use futures_util::{TryStreamExt, stream};
use plumbline_runtime::Command;
use plumbline_service::{Error, Machines, Result};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt};
use tokio::sync::mpsc;
use tokio_util::io::{ReaderStream, StreamReader};
use tracing::Instrument;

use super::program::{self, Pace};
use crate::api::ExecRequest;
use crate::server::call::{Answer, Call};
use crate::server::incoming;

pub(crate) const BYTES: &str = "application/octet-stream";
pub(crate) const LINES: &str = "application/x-ndjson";
/// Linux lets a program have 2 MiB of arguments.
const LONGEST_REQUEST: u64 = 4 << 20;

pub(crate) async fn logs(call: Call) -> Answer {
    let log = call.service.logs(&call.machine()?, &call.monitor).await?;
    Ok(([(CONTENT_TYPE, BYTES)], log).into_response())
}

pub(crate) async fn exec(call: Call) -> Answer {
    // Most clients send all before they read, and would wait for ever on a program that answers as it reads.
    let is_declared = call.parts.headers.contains_key(CONTENT_LENGTH);
    let body = if is_declared { call.bytes().await?.into() } else { call.stream() };
    let pace = if call.is_a_participants() { Pace::Limited } else { Pace::Full };
    let mut input = StreamReader::new(pace.of(body.into_data_stream().map_err(io::Error::other)));
    // What is refused here still gets a status of its own.
    let ready = async {
        let command = call.in_body_time(command(&mut input)).await??;
        call.service.program(&call.machine()?, command, &call.monitor).await
    };
    let program = match ready.await {
        Ok(program) => program,
        Err(error) => {
            discard(input);
            return Err(error);
        }
    };
    let (events, mut heard) = mpsc::channel(4);
    let work = async move {
        let Some(last) = program::run(&call, &program, &mut input, &events, pace).await else {
            return;
        };
        discard(input);
        drop(call);
        // The caller may have left.
        let _ = events.send(last).await;
    };
    tokio::spawn(work.in_current_span());
    let lines = stream::poll_fn(move |context| {
        heard.poll_recv(context).map(|event| event.map(|event| Ok::<_, Infallible>(line(&event))))
    });
    Ok(([(CONTENT_TYPE, LINES)], Body::from_stream(lines)).into_response())
}

/// Reads the body's first line.
async fn command(input: &mut (impl AsyncBufRead + Unpin)) -> Result<Command> {
    let mut line = Vec::new();
    input.take(LONGEST_REQUEST).read_until(b'\n', &mut line).await.map_err(Error::invalid)?;
    let request: ExecRequest = plumbline_contracts::json::read(&line).map_err(|error| {
        Error::invalid(format!("the body's first line must be the whole request: {error}"))
    })?;
    if request.argv.is_empty() && request.terminal.is_none() {
        return Err(Error::invalid("`argv` must name a program"));
    }
    let mut command = Command::new(request.argv);
    command.user = request.user;
    command.cwd = request.cwd;
    command.env = request.env.into_iter().collect();
    command.timeout = request.timeout_seconds.map(|seconds| Duration::from_secs(seconds.get()));
    command.terminal = request.terminal;
    Ok(command)
}

fn discard(input: impl AsyncRead + Send + 'static) {
    incoming::discard(Body::from_stream(ReaderStream::new(input)));
}

/// One of this crate's own types, as a line of JSON.
pub(crate) fn line(value: &impl serde::Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("plain data can be written");
    line.push(b'\n');
    line
}
