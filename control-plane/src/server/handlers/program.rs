//! A program that runs for a caller, as a series of events, until it or the caller's right to it ends.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use axum::body::Bytes;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use plumbline_runtime::{self as runtime, Streams};
use plumbline_service::Program;
use plumbline_service::view::Failure;
use tokio::io::{AsyncRead, DuplexStream, duplex};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::io::ReaderStream;

use crate::api::ExecEvent;
use crate::server::call::Call;

const CHUNK: usize = 64 << 10;
/// How often an idle terminal sends an empty event, so that proxies keep it and a client that is gone is noticed.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(20);

/// How fast a program's streams may flow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Full,
    /// About 1 MB a second each way, so that a flood costs the server little, and a browser keeps up.
    Limited,
}

impl Pace {
    async fn after(self, bytes: usize) {
        if self == Self::Limited && bytes > 0 {
            sleep(Duration::from_micros(bytes as u64)).await;
        }
    }

    /// `chunks`, with the wait after each and not before it, so that a key goes at once.
    pub(super) fn of<T: Stream<Item = io::Result<Bytes>> + Send + Unpin>(
        self,
        chunks: T,
    ) -> impl Stream<Item = io::Result<Bytes>> + Send + Unpin {
        Box::pin(stream::unfold((chunks, 0), move |(mut chunks, sent)| async move {
            self.after(sent).await;
            let chunk = chunks.next().await?;
            let length = chunk.as_ref().map_or(0, Bytes::len);
            Some((chunk, (chunks, length)))
        }))
    }
}

/// Sends all that `program` writes, and returns the event that ends it. There is none if nobody listens any more.
pub(super) async fn run(
    call: &Call,
    program: &Program,
    stdin: &mut (impl AsyncRead + Send + Unpin),
    events: &mpsc::Sender<ExecEvent>,
    pace: Pace,
) -> Option<ExecEvent> {
    let failed = |reason: &str| ExecEvent::Failed(Failure::failed(reason));
    let is_terminal = program.has_terminal();
    // Dropping it ends the program, as it does when a local command is interrupted.
    Some(tokio::select! {
        last = relay(program, stdin, events, pace) => last,
        () = call.monitor.cancelled() => ExecEvent::Failed(runtime::Error::Cancelled.into()),
        error = call.rights_end() => failed(&error.problem.detail),
        () = events.closed() => return None,
        // A terminal would not end by itself in any grace period.
        () = call.shared.pending.draining(), if is_terminal => failed("the server is shutting down"),
        never = keep_alive(events), if is_terminal => match never {},
    })
}

async fn keep_alive(events: &mpsc::Sender<ExecEvent>) -> Infallible {
    loop {
        sleep(KEEP_ALIVE).await;
        // If it is full, the line is not idle.
        let _ = events.try_send(ExecEvent::Stdout(String::new()));
    }
}

async fn relay(
    program: &Program,
    stdin: &mut (impl AsyncRead + Send + Unpin),
    events: &mpsc::Sender<ExecEvent>,
    pace: Pace,
) -> ExecEvent {
    let (mut stdout, output) = duplex(CHUNK);
    let (mut stderr, errors) = duplex(CHUNK);
    let running = async move {
        program.run(Streams { stdin, stdout: &mut stdout, stderr: &mut stderr }).await
    };
    let pass_on = async |from: DuplexStream, event: fn(String) -> ExecEvent| {
        let mut chunks = ReaderStream::with_capacity(from, CHUNK);
        while let Ok(Some(chunk)) = chunks.try_next().await
            && events.send(event(STANDARD.encode(&chunk))).await.is_ok()
        {
            pace.after(chunk.len()).await;
        }
    };
    let (status, (), ()) = tokio::join!(
        running,
        pass_on(output, ExecEvent::Stdout),
        pass_on(errors, ExecEvent::Stderr)
    );
    status
        .map_or_else(|error| ExecEvent::Failed(runtime::Error::from(error).into()), ExecEvent::Exit)
}
