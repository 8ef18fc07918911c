//! Runs a command for a client, and ends all that it started if the client or the time runs out.

use std::ffi::CString;
use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{Gid, Uid};

use crate::failure::{Context, Failure, Result};
use crate::line::{Caller, Input};
use crate::subreaper::{Identity, Pipes, Subreaper};
use crate::users::Users;
use crate::wire::frame::{CHUNK, Kind};
use crate::wire::{Command, Exit};
use crate::{container, process, sys, thread_pool};

const TICK: Duration = Duration::from_millis(100);

pub(crate) fn run(request: &Command, caller: &Caller, mut input: Input) -> Result<Exit> {
    let (command, identity) = prepare(request)?;
    let (mut subreaper, pipes) = match Subreaper::start(command, identity) {
        Ok(started) => started,
        Err(error) => return not_started(request, &error, caller),
    };
    let Pipes { mut stdin, stdout, stderr, mut status } = pipes;
    if input.has_ended() {
        drop(stdin);
    } else {
        thread_pool::spawn(move || drop(io::copy(&mut input, &mut stdin)))?;
    }
    let mut outputs = vec![
        Output { pipe: stdout, kind: Kind::Data },
        Output { pipe: stderr, kind: Kind::Stderr },
    ];

    let timed_out = AtomicBool::new(false);
    thread::scope(|scope| {
        let (_relaying, relay_ended) = mpsc::channel();
        if let Some(timeout) = &request.timeout {
            // A thread of its own, because a client that reads slowly holds up the relay.
            let enforce = || enforce(*timeout, relay_ended, &subreaper, &status, &timed_out);
            thread::Builder::new().spawn_scoped(scope, enforce)?;
        }
        relay(&mut outputs, &status, caller)
    })?;
    let mut raw = [0; 4];
    status.read_exact(&mut raw).ok().context("the command's exit status was lost")?;
    let status = ExitStatus::from_raw(i32::from_ne_bytes(raw));
    let exit = if timed_out.into_inner() {
        Exit::TimedOut
    } else {
        subreaper.release();
        status.code().map_or_else(|| Exit::Signal(status.signal().unwrap_or_default()), Exit::Code)
    };
    outputs.into_iter().try_for_each(|output| output.finish(caller))?;
    Ok(exit)
}

/// Kills the command with all that it started, if it still runs after `timeout`.
fn enforce(
    timeout: Duration,
    relay_ended: Receiver<()>,
    subreaper: &Subreaper,
    status: &PipeReader,
    timed_out: &AtomicBool,
) {
    let still_relaying_after =
        |wait| relay_ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
    if !still_relaying_after(timeout) {
        return;
    }
    // The command may have ended long ago, with only its output waiting for the client.
    let mut status = [PollFd::new(status.as_fd(), PollFlags::POLLIN)];
    if poll(&mut status, PollTimeout::ZERO) == Ok(1) {
        return;
    }
    timed_out.store(true, Ordering::Relaxed);
    subreaper.kill_descendants();
    // One of them may have forked just before it was killed.
    while still_relaying_after(TICK) {
        subreaper.kill_descendants();
    }
}

fn prepare(request: &Command) -> Result<(std::process::Command, Identity)> {
    let (program, arguments) = request.argv.split_first().context("the command is empty")?;
    let (user, groups) =
        match request.user.clone().map_or_else(container::image_user, |it| Ok(Some(it)))? {
            Some(stated) if container::is_inside() => Users::as_an_image_states(&stated)?,
            named => Users::to_run_as(named.as_deref())?,
        };
    let home = Path::new(if Path::new(&user.home).is_dir() { user.home.as_str() } else { "/" });
    let stated = if request.user.is_none() { container::image_folder() } else { None };
    let home = stated.as_deref().unwrap_or(home);
    let folder = request.cwd.as_ref().map_or_else(|| home.to_owned(), |cwd| home.join(cwd));
    if !folder.is_dir() {
        return Err(Failure(format!("there is no folder {} to run in", folder.display())));
    }
    let mut command = process::command(program);
    command.args(arguments).env("HOME", &user.home).env("SHELL", &user.shell);
    command.env("USER", &user.name).env("LOGNAME", &user.name).envs(&request.env);
    let identity = Identity {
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
fn relay(outputs: &mut Vec<Output>, status: &PipeReader, caller: &Caller) -> Result {
    let mut buffer = Vec::new();
    while !caller.is_gone() {
        let pipes = outputs.iter().map(|output| output.pipe.as_fd()).chain([status.as_fd()]);
        let mut pipes: Vec<_> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::POLLIN)).collect();
        poll(&mut pipes, PollTimeout::try_from(TICK)?)?;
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
    fn finish(mut self, caller: &Caller) -> Result {
        let mut written = Vec::new();
        (&self.pipe).take(sys::unread(self.pipe.as_fd())?).read_to_end(&mut written)?;
        written.chunks(CHUNK).try_for_each(|chunk| caller.send(self.kind, chunk))?;
        Ok(thread_pool::spawn(move || drop(io::copy(&mut self.pipe, &mut io::sink())))?)
    }
}
