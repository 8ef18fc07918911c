//! The ways into a machine: programs and logs. `files` has the copies.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::{TryStreamExt, stream};
use plumbline_contracts::InstanceName;
use plumbline_runtime::{self as runtime, Command, Streams};
use plumbline_service::view::Failure;
use plumbline_service::{Connection, Error, Machines, Result};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, DuplexStream, duplex};
use tokio::sync::mpsc;
use tokio_util::io::{ReaderStream, StreamReader};
use tracing::Instrument;

use crate::api::{ExecEvent, ExecRequest};
use crate::server::call::{Answer, Call};
use crate::server::incoming;

pub(crate) const BYTES: &str = "application/octet-stream";
pub(crate) const LINES: &str = "application/x-ndjson";
const CHUNK: usize = 64 << 10;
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
    let mut input = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    // What is refused here still gets a status of its own.
    let ready = async {
        let command = call.in_body_time(command(&mut input)).await??;
        let machine = call.machine()?;
        let guest = call.service.connect(&machine, true, &call.monitor).await?;
        Ok((guest, machine.instance, command))
    };
    let (guest, instance, command) = match ready.await {
        Ok(ready) => ready,
        Err(error) => {
            discard(input);
            return Err(error);
        }
    };
    let (events, mut heard) = mpsc::channel(4);
    let work = async move {
        // Dropping the call ends the program, as it does when a local command is interrupted.
        let last = tokio::select! {
            last = run(&guest, &instance, &command, &mut input, &events) => last,
            () = call.monitor.cancelled() => ExecEvent::Failed(runtime::Error::Cancelled.into()),
            error = call.rights_end() => ExecEvent::Failed(Failure::failed(error.problem.detail)),
            () = events.closed() => return,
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
    if request.argv.is_empty() {
        return Err(Error::invalid("`argv` must name a program"));
    }
    let mut command = Command::new(request.argv);
    command.user = request.user;
    command.cwd = request.cwd;
    command.env = request.env.into_iter().collect();
    command.timeout = request.timeout_seconds.map(|seconds| Duration::from_secs(seconds.get()));
    Ok(command)
}

/// Sends all that the program writes, and returns the event that ends it.
async fn run(
    guest: &Connection,
    instance: &InstanceName,
    command: &Command,
    stdin: &mut (impl AsyncRead + Send + Unpin),
    events: &mpsc::Sender<ExecEvent>,
) -> ExecEvent {
    let (mut stdout, output) = duplex(CHUNK);
    let (mut stderr, errors) = duplex(CHUNK);
    let program = async move {
        let streams = Streams { stdin, stdout: &mut stdout, stderr: &mut stderr };
        guest.access().exec(&guest.context, instance, command, streams).await
    };
    let relay = async |from: DuplexStream, event: fn(String) -> ExecEvent| {
        let mut chunks = ReaderStream::with_capacity(from, CHUNK);
        while let Ok(Some(chunk)) = chunks.try_next().await
            && events.send(event(STANDARD.encode(chunk))).await.is_ok()
        {}
    };
    let (status, (), ()) =
        tokio::join!(program, relay(output, ExecEvent::Stdout), relay(errors, ExecEvent::Stderr));
    status
        .map_or_else(|error| ExecEvent::Failed(runtime::Error::from(error).into()), ExecEvent::Exit)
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
