//! Runs a command for a client, and ends all that it started if the client or the time runs out.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Gid, Pid, Uid};

use crate::failure::{Context, Failure, Result};
use crate::line::{Caller, Input};
use crate::users::Users;
use crate::wire::frame::{CHUNK, Kind};
use crate::wire::{Command, Exit};
use crate::{process, sys};

const TICK: Duration = Duration::from_millis(100);

pub(crate) fn run(request: &Command, caller: &Caller, mut input: Input) -> Result<Exit> {
    let (mut command, identity) = prepare(request)?;
    let (status, status_writer) = io::pipe()?;
    sys::under_keeper(&mut command, identity, status_writer.as_fd());
    let mut keeper = match command.spawn() {
        Ok(child) => Keeper { child, spare_the_rest: false },
        Err(error) => return not_started(request, &error, caller),
    };
    drop(status_writer);

    let mut stdin = keeper.child.stdin.take().context("the command has no input")?;
    thread::Builder::new().spawn(move || io::copy(&mut input, &mut stdin))?;
    let pipe = |pipe: Option<OwnedFd>, kind| pipe.map(|pipe| Output { pipe: pipe.into(), kind });
    let stdout = pipe(keeper.child.stdout.take().map(Into::into), Kind::Data);
    let stderr = pipe(keeper.child.stderr.take().map(Into::into), Kind::Stderr);
    let mut outputs: Vec<Output> = stdout.into_iter().chain(stderr).collect();

    let timed_out = AtomicBool::new(false);
    let status = thread::scope(|scope| {
        let (_running, finished) = mpsc::channel::<()>();
        if let Some(timeout) = request.timeout {
            let (keeper, timed_out) = (process::pid(&keeper.child), &timed_out);
            // A thread of its own, because a client that reads slowly holds up the relay.
            thread::Builder::new().spawn_scoped(scope, move || {
                if finished.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                    timed_out.store(true, Ordering::Relaxed);
                    kill_below(keeper);
                }
            })?;
        }
        relay(&mut outputs, status, caller)
    })?;
    keeper.spare_the_rest = !timed_out.into_inner();
    outputs.into_iter().try_for_each(|output| output.finish(caller))?;
    Ok(match status.code() {
        _ if !keeper.spare_the_rest => Exit::TimedOut,
        Some(code) => Exit::Code(code),
        None => Exit::Signal(status.signal().unwrap_or_default()),
    })
}

fn prepare(request: &Command) -> Result<(std::process::Command, sys::Identity)> {
    let (program, arguments) = request.argv.split_first().context("the command is empty")?;
    let (user, groups) = Users::to_run_as(request.user.as_deref())?;
    let home = Path::new(if Path::new(&user.home).is_dir() { user.home.as_str() } else { "/" });
    let folder = request.cwd.as_ref().map_or_else(|| home.to_owned(), |cwd| home.join(cwd));
    if !folder.is_dir() {
        return Err(Failure(format!("there is no folder {} to run in", folder.display())));
    }
    let mut command = process::command(program);
    command.args(arguments).env("HOME", &user.home).env("SHELL", &user.shell);
    command.env("USER", &user.name).env("LOGNAME", &user.name).envs(&request.env);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let identity = sys::Identity {
        uid: Uid::from_raw(user.uid),
        gid: Gid::from_raw(user.gid),
        groups: groups.into_iter().map(Gid::from_raw).collect(),
        folder: CString::new(folder.into_os_string().into_encoded_bytes())?,
    };
    Ok((command, identity))
}

/// Answers as a shell would.
fn not_started(request: &Command, error: &io::Error, caller: &Caller) -> Result<Exit> {
    let program: String = request.argv.iter().take(1).flat_map(|p| p.chars()).take(1024).collect();
    caller.send(Kind::Stderr, format!("{program}: {error}\n").as_bytes())?;
    Ok(Exit::Code(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
}

/// Passes output on until the command itself has ended.
fn relay(outputs: &mut Vec<Output>, mut status: PipeReader, caller: &Caller) -> Result<ExitStatus> {
    let mut buffer = vec![0; CHUNK];
    while !caller.is_gone() {
        let pipes = outputs.iter().map(|output| output.pipe.as_fd()).chain([status.as_fd()]);
        let mut pipes: Vec<_> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::POLLIN)).collect();
        poll(&mut pipes, nix::poll::PollTimeout::try_from(TICK)?)?;
        let mut ready: Vec<bool> = pipes.iter().map(|pipe| pipe.any() == Some(true)).collect();
        if ready.pop() == Some(true) {
            let mut raw = [0; 4];
            status.read_exact(&mut raw).ok().context("the command's exit status was lost")?;
            return Ok(ExitStatus::from_raw(i32::from_ne_bytes(raw)));
        }
        for index in (0..ready.len()).rev().filter(|index| ready[*index]) {
            match outputs[index].pipe.read(&mut buffer)? {
                0 => drop(outputs.remove(index)),
                count => caller.send(outputs[index].kind, &buffer[..count])?,
            }
        }
    }
    Err(Failure("the client has gone".into()))
}

struct Output {
    pipe: File,
    kind: Kind,
}

impl Output {
    /// Sends what was written before the command ended. A daemon may hold the pipe for ever, and
    /// would die if it were closed, so the rest is read and dropped.
    fn finish(mut self, caller: &Caller) -> Result {
        let mut written = Vec::new();
        (&self.pipe).take(sys::unread(self.pipe.as_fd())?).read_to_end(&mut written)?;
        written.chunks(CHUNK).try_for_each(|chunk| caller.send(self.kind, chunk))?;
        thread::Builder::new().spawn(move || io::copy(&mut self.pipe, &mut io::sink()))?;
        Ok(())
    }
}

/// The process below which the command and all that it starts are kept.
struct Keeper {
    child: Child,
    spare_the_rest: bool,
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // The keeper exits once nothing is left below it. A process stuck in the kernel never goes.
        let deadline = Instant::now() + Duration::from_secs(10);
        while !self.spare_the_rest
            && matches!(self.child.try_wait(), Ok(None))
            && Instant::now() < deadline
        {
            kill_below(process::pid(&self.child));
            thread::sleep(Duration::from_millis(5));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn kill_below(keeper: Pid) {
    for pid in process::descendants(keeper) {
        let _ = kill(pid, Signal::SIGKILL);
    }
}
