//! Runs a command for a client, and ends all that it started if the client or the time runs out.

use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};

use crate::failure::{Context, Failure, Result};
use crate::keeper::{Keeper, Order, Pipes, kill_below};
use crate::line::{Caller, Input};
use crate::users::Users;
use crate::wire::frame::{CHUNK, Kind};
use crate::wire::{Command, Exit};
use crate::{container, process, sys, workers};

const TICK: Duration = Duration::from_millis(100);

pub(crate) fn run(request: &Command, caller: &Caller, mut input: Input) -> Result<Exit> {
    let (mut keeper, Pipes { mut stdin, stdout, stderr, status }) =
        match Keeper::start(prepare(request)?) {
            Ok(started) => started,
            Err(error) => return not_started(request, &error, caller),
        };
    if input.has_ended() {
        drop(stdin);
    } else {
        workers::spawn(move || drop(io::copy(&mut input, &mut stdin)))?;
    }
    let mut outputs = vec![
        Output { pipe: stdout, kind: Kind::Data },
        Output { pipe: stderr, kind: Kind::Stderr },
    ];

    let timed_out = AtomicBool::new(false);
    let status = thread::scope(|scope| {
        let (_running, finished) = mpsc::channel::<()>();
        if let Some(timeout) = request.timeout {
            let (keeper, timed_out) = (keeper.pid, &timed_out);
            // A thread of its own, because a client that reads slowly holds up the relay.
            thread::Builder::new().spawn_scoped(scope, move || {
                // Again and again, since the keeper may not even have started the command.
                let mut wait = timeout;
                while finished.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                    timed_out.store(true, Ordering::Relaxed);
                    kill_below(keeper);
                    wait = TICK;
                }
            })?;
        }
        relay(&mut outputs, status, caller)
    })?;
    keeper.spare_the_rest = !timed_out.into_inner();
    if let Some(error) = keeper.failure() {
        return not_started(request, &error, caller);
    }
    outputs.into_iter().try_for_each(|output| output.finish(caller))?;
    Ok(match status.code() {
        _ if !keeper.spare_the_rest => Exit::TimedOut,
        Some(code) => Exit::Code(code),
        None => Exit::Signal(status.signal().unwrap_or_default()),
    })
}

fn prepare(request: &Command) -> Result<Order<'_>> {
    request.argv.first().context("the command is empty")?;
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
    let mut environment = process::environment();
    let own = [
        ("HOME", &user.home),
        ("SHELL", &user.shell),
        ("USER", &user.name),
        ("LOGNAME", &user.name),
    ];
    let given = request.env.iter().map(|(name, value)| (name.as_str(), value));
    environment
        .extend(own.into_iter().chain(given).map(|(name, value)| (name.into(), value.into())));
    Ok(Order { argv: &request.argv, environment, uid: user.uid, gid: user.gid, groups, folder })
}

/// Answers as a shell would.
fn not_started(request: &Command, error: &io::Error, caller: &Caller) -> Result<Exit> {
    let program: String = request.argv.iter().take(1).flat_map(|p| p.chars()).take(1024).collect();
    caller.send(Kind::Stderr, format!("{program}: {error}\n").as_bytes())?;
    Ok(Exit::Code(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
}

/// Passes output on until the command itself has ended.
fn relay(outputs: &mut Vec<Output>, mut status: PipeReader, caller: &Caller) -> Result<ExitStatus> {
    let mut buffer = Vec::new();
    while !caller.is_gone() {
        let pipes = outputs.iter().map(|output| output.pipe.as_fd()).chain([status.as_fd()]);
        let mut pipes: Vec<_> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::POLLIN)).collect();
        poll(&mut pipes, nix::poll::PollTimeout::try_from(TICK)?)?;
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
            let mut raw = [0; 4];
            status.read_exact(&mut raw).ok().context("the command's exit status was lost")?;
            return Ok(ExitStatus::from_raw(i32::from_ne_bytes(raw)));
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
        Ok(workers::spawn(move || drop(io::copy(&mut self.pipe, &mut io::sink())))?)
    }
}
