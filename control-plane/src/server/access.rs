//! The ways into a machine: programs and logs. `files` has the copies.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::{TryStreamExt, stream};
use plumbline_contracts::InstanceName;
use plumbline_runtime::{Access, Binding, Command, Context, Error, Monitor, Streams};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, DuplexStream, duplex};
use tokio::sync::mpsc;
use tokio_util::io::{ReaderStream, StreamReader};
use tracing::Instrument;

use super::call::Call;
use super::rejection::{Answer, Rejection};
use crate::api::{ExecEvent, ExecRequest};
use crate::view::Failure;

pub(super) const BYTES: &str = "application/octet-stream";
pub(super) const LINES: &str = "application/x-ndjson";
const CHUNK: usize = 64 << 10;
/// Linux lets a program have 2 MiB of arguments.
const LONGEST_REQUEST: u64 = 4 << 20;

/// One machine, on a backend that has a way in.
pub(super) struct Door {
    binding: Binding,
    pub(super) context: Context,
    pub(super) instance: InstanceName,
}

impl Door {
    /// With `enter`, the range is first marked as entered.
    ///
    /// The guard saw only the headers, and a lease may have ended while the body arrived. So it is checked
    /// again here, and nothing slow belongs between this and the use of the door.
    pub(super) async fn open(
        call: &Call,
        enter: bool,
        monitor: &Monitor,
    ) -> Result<Self, Rejection> {
        let (runtime, range, instance) = (call.runtime(), &call.range, call.instance()?);
        let record = runtime.store().record(range).await?;
        let binding = call.binding(Some(&record.ok_or(Error::NoSuchRange(range.clone()))?))?;
        if binding.backend().access().is_none() {
            let reason = "this range is a simulation, so it has no machine to get into";
            return Err(Rejection::new(StatusCode::CONFLICT, reason));
        }
        let context =
            runtime.with_lease(call.held_lease()).reach(range, &instance, enter, monitor).await?;
        Ok(Self { binding, context, instance })
    }

    pub(super) fn access(&self) -> &dyn Access {
        self.binding.backend().access().expect("a door opens only where there is access")
    }
}

pub(super) async fn logs(call: Call) -> Answer {
    let door = Door::open(&call, false, &Monitor::default()).await?;
    let log = door.access().logs(&door.context, &door.instance).await.map_err(Error::from)?;
    Ok(([(CONTENT_TYPE, BYTES)], log).into_response())
}

pub(super) async fn exec(call: Call) -> Answer {
    let (hold, patience) = (call.hold(), call.limits().body_time);
    // Most clients send all before they read, and would wait for ever on a program that answers as it reads.
    let is_declared = call.parts.headers.contains_key(CONTENT_LENGTH);
    let body = if is_declared { call.bytes().await?.into() } else { call.stream() };
    let mut input = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let ready = match command(&mut input, patience).await {
        Ok(command) => Door::open(&call, true, &hold.monitor).await.map(|door| (door, command)),
        Err(rejection) => Err(rejection),
    };
    let (door, command) = match ready {
        Ok(ready) => ready,
        Err(rejection) => {
            discard(input);
            return Err(rejection);
        }
    };
    let lapse = call.rights().lapse();
    let (events, mut heard) = mpsc::channel(4);
    let work = async move {
        // Dropping the call ends the program, as it does when a local command is interrupted.
        let last = tokio::select! {
            last = run(&door, &command, &mut input, &events) => last,
            () = hold.monitor.cancelled() => ExecEvent::Failed(Error::Cancelled.into()),
            rejection = lapse => ExecEvent::Failed(Failure::failed(rejection.problem.detail)),
            () = events.closed() => return,
        };
        discard(input);
        drop(hold);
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
async fn command(
    input: &mut (impl AsyncBufRead + Unpin),
    patience: Duration,
) -> Result<Command, Rejection> {
    let (mut head, mut line) = (input.take(LONGEST_REQUEST), Vec::new());
    let late = |_| Rejection::unavailable(format!("the body did not arrive within {patience:?}"));
    let read = tokio::time::timeout(patience, head.read_until(b'\n', &mut line)).await;
    read.map_err(late)?.map_err(Rejection::invalid)?;
    let request: ExecRequest = serde_json::from_slice(&line).map_err(|error| {
        Rejection::invalid(format!("the body's first line must be the whole request: {error}"))
    })?;
    if request.argv.is_empty() {
        return Err(Rejection::invalid("`argv` must name a program"));
    }
    let mut command = Command::new(request.argv);
    (command.user, command.cwd) = (request.user, request.cwd);
    command.env = request.env.into_iter().collect();
    command.timeout = request.timeout_seconds.map(|seconds| Duration::from_secs(seconds.get()));
    Ok(command)
}

/// Sends all that the program writes, and returns the event that ends it.
async fn run(
    door: &Door,
    command: &Command,
    stdin: &mut (impl AsyncRead + Send + Unpin),
    events: &mpsc::Sender<ExecEvent>,
) -> ExecEvent {
    let ((mut stdout, output), (mut stderr, errors)) = (duplex(CHUNK), duplex(CHUNK));
    let program = async move {
        let streams = Streams { stdin, stdout: &mut stdout, stderr: &mut stderr };
        door.access().exec(&door.context, &door.instance, command, streams).await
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
        .map_or_else(|error| ExecEvent::Failed(Failure::from(Error::from(error))), ExecEvent::Exit)
}

fn discard(input: impl AsyncRead + Send + 'static) {
    super::guard::discard(Body::from_stream(ReaderStream::new(input)));
}

/// One of this crate's own types, as a line of JSON.
pub(super) fn line(value: &impl serde::Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("plain data can be written");
    line.push(b'\n');
    line
}
