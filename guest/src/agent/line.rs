//! One serial port or socket: reads its frames, and runs one call at a time on it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use crate::failure::{Result, log};
use crate::wire::Reply;
use crate::wire::frame::{self, CHUNK, Decoder, Flaw, Frame, Kind, MESSAGE_LIMIT, WINDOW};

const TICK_MS: u16 = 100;
const HEARTBEAT: Duration = Duration::from_secs(1);

/// A port's data can overtake the news that a client has connected. So a port counts as
/// abandoned only when it has looked that way this many times in a row.
const ABANDONED_AFTER: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Medium {
    /// Serves one client after another.
    Port,
    /// Ends with its client.
    Socket,
}

/// What answers requests.
#[derive(Clone, Copy)]
pub(crate) struct Handler {
    /// The whole reply, for a request that is not worth a thread.
    pub(crate) answer_at_once: fn(&[u8]) -> Option<Vec<u8>>,
    pub(crate) answer: fn(&[u8], &Caller, Input),
}

struct Line {
    file: File,
    writing: Mutex<()>,
}

impl Line {
    /// Sends a short frame if that takes no waiting, and says whether it went.
    fn offer(&self, call: u64, kind: Kind, payload: &[u8]) -> bool {
        let frame = frame::encode(call, kind, payload);
        self.writing
            .try_lock()
            .is_ok_and(|_turn| (&self.file).write(&frame).ok() == Some(frame.len()))
    }
}

/// The way back to the client of one call.
#[derive(Clone)]
pub(crate) struct Caller {
    line: Arc<Line>,
    call: u64,
    over: Arc<AtomicBool>,
}

impl Caller {
    pub(crate) fn is_gone(&self) -> bool {
        self.over.load(Ordering::Relaxed)
    }

    pub(crate) fn send(&self, kind: Kind, payload: &[u8]) -> io::Result<()> {
        self.write_whole(&frame::encode(self.call, kind, payload))
    }

    pub(crate) fn reply(&self, reply: &Reply) -> io::Result<()> {
        self.write_whole(&frame::encode_message(self.call, &serde_json::to_vec(reply)?))
    }

    fn write_whole(&self, mut bytes: &[u8]) -> io::Result<()> {
        let _turn = self.line.writing.lock().unwrap_or_else(PoisonError::into_inner);
        while !bytes.is_empty() {
            if self.is_gone() {
                return Err(gone());
            }
            match (&self.line.file).write(bytes) {
                Ok(written) => bytes = &bytes[written..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.wait_for_room()?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn wait_for_room(&self) -> io::Result<()> {
        let mut line = [PollFd::new(self.line.file.as_fd(), PollFlags::POLLOUT)];
        poll(&mut line, TICK_MS)?;
        if line[0].revents().is_some_and(|events| events.contains(PollFlags::POLLHUP)) {
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }
}

impl Write for Caller {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        self.send(Kind::Data, chunk).map(|()| chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn gone() -> io::Error {
    io::Error::new(ErrorKind::ConnectionAborted, "the client has gone")
}

/// What the client sends after its request. A call may read several inputs, each to its end.
pub(crate) struct Input {
    caller: Caller,
    /// An empty chunk ends one input.
    chunks: Receiver<Vec<u8>>,
    chunk: io::Cursor<Vec<u8>>,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            self.chunk = io::Cursor::new(self.chunks.recv().map_err(|_| gone())?);
            // What has arrived is read even if the client has left since.
            let _ = self.caller.send(Kind::Credit, &[]);
        }
        self.chunk.read(buffer)
    }
}

/// The reader's hold on the call in progress. Dropping it tells the call that its client is gone.
struct Running {
    caller: Caller,
    input: SyncSender<Vec<u8>>,
    last_heartbeat: Instant,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.caller.over.store(true, Ordering::Relaxed);
    }
}

struct Reader {
    handler: Handler,
    line: Arc<Line>,
    /// A call's number, and the parts of its request so far.
    request: (u64, Vec<u8>),
    running: Option<Running>,
}

/// Serves `file`, which must not block. It is always being read, so that a hang-up or the next
/// client is noticed whatever the call in progress is doing.
pub(crate) fn serve(file: File, medium: Medium, handler: Handler) -> Result {
    // Edge-triggered, because a port with no client reports a hang-up for as long as it has none.
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    epoll.add(&file, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
    let line = Arc::new(Line { file, writing: Mutex::new(()) });
    line.offer(0, Kind::Started, &[]);
    let mut reader = Reader { handler, line, request: (0, Vec::new()), running: None };
    let mut decoder = Decoder::default();
    let mut buffer = vec![0; CHUNK];
    let mut hang_ups = 0;
    loop {
        reader.heartbeat();
        match (&reader.line.file).read(&mut buffer) {
            Ok(0) if medium == Medium::Socket => return Ok(()),
            Ok(0) => hang_ups += 1,
            Ok(count) => {
                hang_ups = 0;
                decoder.push(&buffer[..count]).into_iter().for_each(|frame| reader.take(frame));
                continue;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => hang_ups = 0,
            Err(error) if error.kind() == ErrorKind::ConnectionReset => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        if hang_ups >= ABANDONED_AFTER {
            reader.running = None;
            hang_ups = 0;
        }
        // An interrupted wait is as good as a finished one.
        let _ = epoll.wait(&mut [EpollEvent::empty()], reader.running.as_ref().map(|_| TICK_MS));
    }
}

impl Reader {
    fn take(&mut self, frame: std::result::Result<Frame, Flaw>) {
        match frame {
            Ok(Frame { call, kind: kind @ (Kind::Part | Kind::Message), payload }) => {
                if self.request.0 != call || self.request.1.len() > MESSAGE_LIMIT {
                    self.request = (call, Vec::new());
                }
                self.request.1.extend(payload);
                if kind == Kind::Message {
                    let request = std::mem::take(&mut self.request.1);
                    self.start(call, request);
                }
            }
            Ok(Frame { call, kind: Kind::Data | Kind::DataEnd, payload }) => {
                let running = self.running.as_ref().filter(|running| running.caller.call == call);
                let sent = running.map(|running| running.input.try_send(payload));
                if matches!(sent, Some(Err(mpsc::TrySendError::Full(_)))) {
                    self.running = None;
                }
            }
            // Any answer carries this agent's version, from which the client explains the rest.
            Err(Flaw::Version { call, .. }) => _ = self.line.offer(call, Kind::Alive, &[]),
            Ok(_) | Err(_) => {}
        }
    }

    fn start(&mut self, call: u64, request: Vec<u8>) {
        self.running = None;
        let Handler { answer_at_once, answer } = self.handler;
        if answer_at_once(&request).is_some_and(|it| self.line.offer(call, Kind::Message, &it)) {
            return;
        }
        let caller = Caller { line: self.line.clone(), call, over: Arc::default() };
        let (sender, chunks) = mpsc::sync_channel(WINDOW);
        let input = Input { caller: caller.clone(), chunks, chunk: io::Cursor::default() };
        self.running =
            Some(Running { caller: caller.clone(), input: sender, last_heartbeat: Instant::now() });
        let work = move || {
            answer(&request, &caller, input);
            caller.over.store(true, Ordering::Relaxed);
        };
        if log(crate::thread_pool::spawn(work).map_err(Into::into)).is_none() {
            self.running = None;
        }
    }

    fn heartbeat(&mut self) {
        self.running.take_if(|running| running.caller.is_gone());
        if let Some(running) = &mut self.running
            && running.last_heartbeat.elapsed() >= HEARTBEAT
        {
            running.last_heartbeat = Instant::now();
            self.line.offer(running.caller.call, Kind::Alive, &[]);
        }
    }
}
