//! One call on a line. Every byte from the agent passes the bounds and the deadlines here.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};

use super::transport::Line;
use crate::Error;
use crate::wire::frame::{self, CHUNK, Decoder, Flaw, Frame, Kind, MESSAGE_LIMIT, WINDOW};
use crate::wire::{Reply, Request};

pub(super) const OUT_OF_TURN: Error = Error::Protocol("an answer that does not fit the request");

/// How long an agent that keeps saying it is alive may go on.
#[derive(Clone, Copy)]
pub(super) enum Limit {
    Total(Duration),
    /// This long without moving any data.
    Stall(Duration),
    /// The caller watches, and ends the call by dropping it.
    None,
}

pub(super) struct Call {
    line: Line,
    id: u64,
    patience: Duration,
    limit: Limit,
    /// From when `limit` is counted.
    since: Instant,
    /// From when `patience` is counted.
    last_heard: Instant,
    is_accepted: bool,
    credit: usize,
    decoder: Decoder,
    frames: VecDeque<Result<Frame, Flaw>>,
    buffer: Vec<u8>,
}

impl Call {
    pub(super) async fn start(
        line: Line,
        request: &Request,
        patience: Duration,
        limit: Limit,
    ) -> Result<Self, Error> {
        let has_no_input = matches!(request, Request::Exec(command) if command.has_no_input);
        let request = serde_json::to_vec(request).map_err(io::Error::from)?;
        if request.len() > MESSAGE_LIMIT {
            return Err(Error::TooLarge);
        }
        let mut call = Self {
            is_accepted: line.is_greeted,
            line,
            id: random()?,
            patience,
            limit,
            since: Instant::now(),
            last_heard: Instant::now(),
            credit: WINDOW,
            decoder: Decoder::default(),
            frames: VecDeque::new(),
            buffer: vec![0; CHUNK],
        };
        let mut frames = frame::encode_message(call.id, &request);
        // An earlier release's agent knows of no other end of the input.
        if has_no_input {
            frames.extend(frame::encode(call.id, Kind::DataEnd, &[]));
        }
        call.send(&frames).await?;
        Ok(call)
    }

    /// The line of a call that has had its last reply.
    pub(super) fn into_line(mut self) -> Line {
        self.line.is_greeted = true;
        self.line
    }

    /// The next reply, in a call that has no streams.
    pub(super) async fn reply(&mut self) -> Result<Reply, Error> {
        self.exchange(None::<io::Empty>, io::sink(), io::sink()).await
    }

    /// Sends `input`, and returns the reply to it.
    pub(super) async fn feed(&mut self, input: impl AsyncRead + Unpin) -> Result<Reply, Error> {
        self.exchange(Some(input), io::sink(), io::sink()).await
    }

    /// Runs the streams until the next reply, which may come before the input has ended.
    pub(super) async fn exchange(
        &mut self,
        mut input: Option<impl AsyncRead + Unpin>,
        mut output: impl AsyncWrite + Unpin,
        mut errors: impl AsyncWrite + Unpin,
    ) -> Result<Reply, Error> {
        let mut message = Vec::new();
        let mut chunk = vec![0; CHUNK];
        self.last_heard = Instant::now();
        loop {
            let source = if self.credit > 0 { input.as_mut() } else { None };
            let Frame { kind, payload, .. } = tokio::select! {
                frame = self.next_frame() => frame?,
                Some(count) = async { Some(source?.read(&mut chunk).await) } => {
                    let chunk = &chunk[..count?];
                    if chunk.is_empty() {
                        input = None;
                    }
                    self.send_input(chunk).await?;
                    continue;
                }
            };
            match kind {
                Kind::Part | Kind::Message if message.len() + payload.len() > MESSAGE_LIMIT => {
                    return Err(Error::Protocol("an answer that is too long"));
                }
                Kind::Part => message.extend(payload),
                Kind::Message => return parse(&[message, payload].concat()),
                Kind::Data => self.pass_on(&payload, &mut output).await?,
                Kind::Stderr => self.pass_on(&payload, &mut errors).await?,
                Kind::Credit => self.credit = WINDOW.min(self.credit + 1),
                Kind::Alive => {}
                Kind::DataEnd | Kind::Started => return Err(OUT_OF_TURN),
            }
        }
    }

    async fn send_input(&mut self, chunk: &[u8]) -> Result<(), Error> {
        self.credit -= 1;
        self.note_progress();
        let kind = if chunk.is_empty() { Kind::DataEnd } else { Kind::Data };
        self.send(&frame::encode(self.id, kind, chunk)).await
    }

    async fn send(&mut self, bytes: &[u8]) -> Result<(), Error> {
        for chunk in bytes.chunks(CHUNK) {
            let sent = timeout(self.patience, self.line.stream.write_all(chunk)).await;
            sent.map_err(|_| Error::Silent(self.patience))?.map_err(|_| Error::Interrupted)?;
        }
        Ok(())
    }

    /// Time spent waiting for the host's own reader is not held against the agent.
    async fn pass_on(
        &mut self,
        bytes: &[u8],
        to: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        let started = Instant::now();
        to.write_all(bytes).await?;
        to.flush().await?;
        self.since += started.elapsed();
        self.last_heard = Instant::now();
        if !bytes.is_empty() {
            self.note_progress();
        }
        Ok(())
    }

    fn note_progress(&mut self) {
        if matches!(self.limit, Limit::Stall(_)) {
            self.since = Instant::now();
        }
    }

    /// The next frame of this call. It loses nothing if it is cancelled.
    async fn next_frame(&mut self) -> Result<Frame, Error> {
        loop {
            match self.frames.pop_front() {
                Some(Ok(frame)) if frame.call == self.id => {
                    self.is_accepted = true;
                    self.last_heard = Instant::now();
                    return Ok(frame);
                }
                Some(Ok(frame)) if frame.kind == Kind::Started && self.is_accepted => {
                    return Err(Error::Interrupted);
                }
                // What was on its way to the port's last client.
                Some(Ok(_)) => {}
                Some(Err(Flaw::Version { version, .. })) => return Err(Error::Version(version)),
                Some(Err(Flaw::TooLong)) => {
                    return Err(Error::Protocol("a frame that is too long"));
                }
                Some(Err(Flaw::Malformed)) => return Err(Error::Protocol("a malformed frame")),
                None => self.receive().await?,
            }
        }
    }

    async fn receive(&mut self) -> Result<(), Error> {
        let silence = self.last_heard + self.patience;
        let (deadline, late) = match self.limit {
            Limit::Total(limit) | Limit::Stall(limit)
                if self.is_accepted
                    && self.since.checked_add(limit).is_some_and(|end| end < silence) =>
            {
                (self.since + limit, Error::Unfinished(limit))
            }
            _ => (silence, Error::Silent(self.patience)),
        };
        // Checked here as well, because a read that never has to wait never times out.
        if Instant::now() >= deadline {
            return Err(late);
        }
        match timeout_at(deadline, self.line.stream.read(&mut self.buffer)).await {
            Err(_) => Err(late),
            Ok(Ok(0) | Err(_)) => Err(Error::Interrupted),
            Ok(Ok(count)) => {
                self.frames.extend(self.decoder.push(&self.buffer[..count]));
                Ok(())
            }
        }
    }
}

fn parse(message: &[u8]) -> Result<Reply, Error> {
    // The parser's own message is left out: it would quote the guest, password hashes and all.
    match serde_json::from_slice(message).map_err(|_| Error::Protocol("a malformed answer"))? {
        Reply::Failed(reason) => Err(Error::guest(&reason)),
        reply => Ok(reply),
    }
}

pub(super) fn done(reply: Reply) -> Result<(), Error> {
    if matches!(reply, Reply::Done) { Ok(()) } else { Err(OUT_OF_TURN) }
}

pub(super) fn random() -> io::Result<u64> {
    getrandom::u64().map_err(|error| io::Error::other(error.to_string()))
}
