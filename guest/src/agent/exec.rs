//! Has a subreaper run a command for a client, and passes its streams on.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, IoSlice, PipeReader, PipeWriter, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::failure::{Context, Failure, Result};
use crate::line::{Caller, Input};
use crate::subreaper::{self, Order, Report};
use crate::users::Users;
use crate::wire::frame::{CHUNK, Kind};
use crate::wire::{Command, Exit, Workload};
use crate::{container, memory, process, sys, thread_pool, workload};

pub(crate) const TICK_MS: u16 = 100;

/// How much of a command's output [`capture`] keeps.
const CAPTURED: usize = 1000;

/// Where a command's output goes.
pub(crate) trait Audience {
    fn is_gone(&self) -> bool;
    fn send(&self, kind: Kind, bytes: &[u8]) -> io::Result<()>;
}

impl Audience for Caller {
    fn is_gone(&self) -> bool {
        Self::is_gone(self)
    }

    fn send(&self, kind: Kind, bytes: &[u8]) -> io::Result<()> {
        Self::send(self, kind, bytes)
    }
}

struct Capture<'a> {
    caller: &'a Caller,
    output: RefCell<Vec<u8>>,
}

impl Audience for Capture<'_> {
    fn is_gone(&self) -> bool {
        self.caller.is_gone()
    }

    fn send(&self, _: Kind, bytes: &[u8]) -> io::Result<()> {
        let mut output = self.output.borrow_mut();
        let room = CAPTURED.saturating_sub(output.len());
        output.extend(bytes.iter().take(room));
        Ok(())
    }
}

/// Runs a command with no input for as long as `caller` is there. Returns the start of its output, as one line.
pub(crate) fn capture(command: Command, caller: &Caller) -> Result<(Exit, String)> {
    let capture = Capture { caller, output: RefCell::default() };
    let exit = run(command, &capture, None)?;
    let output = capture.output.into_inner();
    let output = String::from_utf8_lossy(&output);
    Ok((exit, Vec::from_iter(output.lines().map(str::trim)).join(" ").trim().to_owned()))
}

pub(crate) fn run(command: Command, caller: &impl Audience, input: Option<Input>) -> Result<Exit> {
    let order = order(command)?;
    let (stdin_reader, stdin) = io::pipe()?;
    let (stdout, stdout_writer) = io::pipe()?;
    let (stderr, stderr_writer) = io::pipe()?;
    let mut streams = vec![stdin_reader.into(), stdout_writer.into(), stderr_writer.into()];
    if let Some(input) = input
        && !order.command.has_no_input
    {
        let (whole_reader, whole) = io::pipe()?;
        streams.extend([OwnedFd::from(stdin.try_clone()?), whole_reader.into()]);
        thread_pool::spawn(move || feed(input, stdin, whole))?;
    } else {
        drop(stdin);
    }
    let mut outputs = vec![
        Output { pipe: stdout, kind: Kind::Data },
        Output { pipe: stderr, kind: Kind::Stderr },
    ];
    // Made last, so that a failure ends the command before it closes the command's pipes.
    let subreaper = Subreaper::given(&order, streams)?;
    relay(&mut outputs, &subreaper, caller)?;
    let exit = subreaper.exit(caller)?;
    outputs.into_iter().try_for_each(|output| output.finish(caller))?;
    // The command, or the program that its shell ran last, was killed.
    if exit.status() == 128 + Signal::SIGKILL as u8
        && let Some(shortage) = memory::shortage()
    {
        caller.send(Kind::Stderr, format!("plumbline: {shortage}\n").as_bytes())?;
    }
    Ok(exit)
}

pub(crate) fn order(mut command: Command) -> Result<Order> {
    let Some(launch) = workload::planned()? else {
        let (user, groups) =
            Users::as_an_image_states(command.user.as_deref().unwrap_or_default())?;
        return Ok(Order::new(command, user, groups));
    };
    let home = container::image_home().map(|home| ("HOME".to_owned(), home));
    let (user, groups) = launch.identity(command.user.as_ref().unwrap_or(&launch.user))?;
    let mut variables = launch.variables();
    if command.withholds_secrets
        && user.uid != 0
        && user.uid != launch.identity(&launch.user)?.0.uid
    {
        variables.clear();
    }
    for (name, value) in variables.into_iter().chain(home) {
        command.env.entry(name).or_insert(value);
    }
    let folder = match &launch.workload {
        Some(_) if launch.folder.is_dir() => Some(launch.folder),
        None if command.user.is_none() => container::image_folder(),
        _ => None,
    };
    let Workload { ulimits, confinement, .. } = launch.workload.unwrap_or_default();
    Ok(Order { folder, limits: ulimits, confinement, ..Order::new(command, user, groups) })
}

/// Closes `stdin` at the end of the input. If the input is cut short, it stays open until nobody reads it.
fn feed(mut input: Input, mut stdin: PipeWriter, mut whole: PipeWriter) {
    if io::copy(&mut input, &mut stdin).is_ok() {
        let _ = whole.write_all(&[0]);
        return;
    }
    let mut unread = [PollFd::new(stdin.as_fd(), PollFlags::empty())];
    while poll(&mut unread, PollTimeout::NONE) == Err(Errno::EINTR) {}
}

/// The agent's hold on a subreaper. Dropping it ends a command that still runs, with all that it started,
/// or hangs it up if it has a terminal.
pub(crate) struct Subreaper {
    child: Child,
    socket: UnixStream,
}

fn idle() -> MutexGuard<'static, Option<Subreaper>> {
    static IDLE: Mutex<Option<Subreaper>> = Mutex::new(None);
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Subreaper {
    /// The idle one or a new one, which has been given `order`.
    pub(crate) fn given(order: &Order, streams: Vec<OwnedFd>) -> Result<Self> {
        let mut line = serde_json::to_vec(order)?;
        line.push(b'\n');
        let waiting = idle().take();
        // Somebody may have killed it.
        if let Some(waiting) = waiting
            && waiting.send(&line, &streams).is_ok()
        {
            return Ok(waiting);
        }
        let (socket, theirs) = UnixStream::pair()?;
        let child =
            process::agent(&[subreaper::COMMAND.into()]).stdin(OwnedFd::from(theirs)).spawn();
        let new = Self { child: child.context("start the command")?, socket };
        new.send(&line, &streams).context("start the command")?;
        Ok(new)
    }

    fn send(&self, line: &[u8], streams: &[OwnedFd]) -> io::Result<()> {
        self.wake();
        let numbers: Vec<_> = streams.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&numbers)];
        let socket = self.socket.as_raw_fd();
        let sent = sendmsg::<()>(socket, &[IoSlice::new(line)], &rights, MsgFlags::empty(), None)?;
        (&self.socket).write_all(&line[sent..])
    }

    /// Somebody may have stopped it.
    fn wake(&self) {
        let _ = kill(process::pid(&self.child), Signal::SIGCONT);
    }

    /// How the command has ended. Why its program could not be loaded goes to `caller`.
    pub(crate) fn exit(self, caller: &impl Audience) -> Result<Exit> {
        match self.report()? {
            Report::Failed(reason) => Err(Failure(reason)),
            Report::NotLoaded { status, reason } => {
                caller.send(Kind::Stderr, reason.as_bytes())?;
                Ok(Exit::Code(status))
            }
            Report::Ended { exit, takes_another } => {
                if takes_another {
                    *idle() = Some(self);
                }
                Ok(exit)
            }
        }
    }

    fn report(&self) -> Result<Report> {
        let mut line = Vec::new();
        let read = BufReader::new(&self.socket).read_until(b'\n', &mut line);
        let report = read.ok().and_then(|_| serde_json::from_slice(&line).ok());
        report.context("the command's exit status was lost")
    }
}

/// It can be read once there is a report.
impl AsFd for Subreaper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Subreaper {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        self.wake();
        let _ = self.child.wait();
    }
}

/// Passes output on until the subreaper has something to report.
fn relay(outputs: &mut Vec<Output>, subreaper: &Subreaper, caller: &impl Audience) -> Result {
    let mut buffer = Vec::new();
    while !caller.is_gone() {
        let pipes = outputs.iter().map(|it| it.pipe.as_fd()).chain([subreaper.as_fd()]);
        let mut pipes: Vec<_> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::POLLIN)).collect();
        poll(&mut pipes, TICK_MS)?;
        let mut ready: Vec<bool> = pipes.iter().map(|pipe| pipe.any() == Some(true)).collect();
        // A pipe that is empty, and that nobody can write to.
        let has_ended: Vec<_> =
            pipes.iter().map(|it| it.revents() == Some(PollFlags::POLLHUP)).collect();
        let is_over = ready.pop() == Some(true);
        for index in (0..ready.len()).rev().filter(|index| ready[*index]) {
            if has_ended[index] {
                outputs.remove(index);
            } else if !is_over {
                buffer.resize(CHUNK, 0);
                let count = outputs[index].pipe.read(&mut buffer)?;
                caller.send(outputs[index].kind, &buffer[..count])?;
            }
        }
        if is_over {
            return Ok(());
        }
    }
    Err(Failure("the client has gone".into()))
}

struct Output {
    pipe: PipeReader,
    kind: Kind,
}

impl Output {
    /// Sends what was written before the command ended. A daemon may hold the pipe for ever, and
    /// would die if it were closed, so the rest is read and dropped.
    fn finish(mut self, caller: &impl Audience) -> Result {
        let mut written = Vec::new();
        (&self.pipe).take(sys::unread(self.pipe.as_fd())?).read_to_end(&mut written)?;
        written.chunks(CHUNK).try_for_each(|chunk| caller.send(self.kind, chunk))?;
        Ok(thread_pool::spawn(move || drop(io::copy(&mut self.pipe, &mut io::sink())))?)
    }
}
