//! The process that is each command's parent. It adopts the command's orphans, so that it can end all that the
//! command started when the time is up, or when the agent hangs up or dies. If a command leaves nothing behind,
//! the same process runs the next: starting one takes longer than a short command does.
#![allow(unsafe_code)]

use std::io::{self, BufRead, BufReader, ErrorKind, IoSliceMut, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::fchown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::thread;
use std::time::{Duration, Instant};

use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::unistd::{self, ForkResult, Gid, Pid, Uid};
use serde::{Deserialize, Serialize};

use crate::failure::{Context, Failure, Result};
use crate::users::User;
use crate::wire::{Command, Confinement, Exit, Ulimit};
use crate::{init, memory, process, sys};

/// The agent's argument that makes it a subreaper. Its standard input is then a socket to the agent.
pub(crate) const COMMAND: &str = "subreaper";

/// A line from the agent. With it come the command's three streams and, if it has input, a [`HeldInput`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) command: Command,
    pub(crate) user: User,
    pub(crate) groups: Vec<u32>,
    /// Where it starts, in place of the user's home.
    pub(crate) folder: Option<PathBuf>,
    pub(crate) limits: Vec<Ulimit>,
    pub(crate) confinement: Confinement,
    /// Whether its streams are a terminal, which it is to control.
    pub(crate) has_terminal: bool,
}

impl Order {
    pub(crate) fn new(command: Command, user: User, groups: Vec<u32>) -> Self {
        let (limits, confinement) = Default::default();
        Self { command, user, groups, folder: None, limits, confinement, has_terminal: false }
    }
}

/// A line to the agent. Only the first for each order counts.
#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    Ended {
        exit: Exit,
        takes_another: bool,
    },
    /// The program could not be loaded. The status is a shell's.
    NotLoaded {
        status: i32,
        reason: String,
    },
    Failed(String),
}

/// Keeps a command from seeing the end of its input merely because the agent has died.
struct HeldInput {
    _writer: OwnedFd,
    /// Gives a byte once the agent has written the whole input, and is closed without one otherwise.
    whole: Option<PipeReader>,
}

pub(crate) fn run() -> Result {
    // The agent may have inherited descriptors from whatever started it.
    close_fds::set_fds_cloexec(3, &[]);
    SigSet::all().thread_set_mask()?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let child_ended = SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_CLOEXEC)?;
    let agent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    while let Some((order, mut streams)) = receive(&agent)? {
        let mut input = held_input(&mut streams);
        let deadline = order.command.timeout.and_then(|time| Instant::now().checked_add(time));
        let ended = start(&order, streams, &agent)
            .and_then(|command| watch(command, deadline, &agent, &child_ended, &mut input));
        // A terminal's hang-up ends those of its programs that are meant to end with it.
        let is_cut_off = ended.is_err() && !order.has_terminal;
        if is_cut_off || matches!(ended, Ok(Exit::TimedOut)) {
            end_descendants();
        }
        let takes_another = ended.is_ok() && !init::reap(|_| {});
        let report = match ended {
            Ok(exit) => Report::Ended { exit, takes_another },
            Err(failure) => Report::Failed(failure.0),
        };
        if send(&agent, &report).is_err() || !takes_another {
            break;
        }
    }
    Ok(())
}

fn send(mut agent: &UnixStream, report: &Report) -> io::Result<()> {
    let mut line = serde_json::to_vec(report)?;
    line.push(b'\n');
    agent.write_all(&line)
}

/// `None` once the agent has hung up.
fn receive(agent: &UnixStream) -> Result<Option<(Order, Vec<OwnedFd>)>> {
    let mut line = vec![0; 1024];
    let mut start = [IoSliceMut::new(&mut line)];
    let mut space = nix::cmsg_space!([RawFd; 5]);
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(agent.as_raw_fd(), &mut start, Some(&mut space), flags)?;
    let mut streams = Vec::new();
    if let Some(ControlMessageOwned::ScmRights(numbers)) = message.cmsgs()?.next() {
        // SAFETY: the kernel has just opened these for this process, so nothing else owns them.
        streams.extend(numbers.into_iter().map(|number| unsafe { OwnedFd::from_raw_fd(number) }));
    }
    let length = message.bytes;
    line.truncate(length);
    match line.last() {
        None => return Ok(None),
        Some(b'\n') => {}
        Some(_) => _ = BufReader::new(agent).read_until(b'\n', &mut line)?,
    }
    Ok(Some((serde_json::from_slice(&line)?, streams)))
}

fn held_input(streams: &mut Vec<OwnedFd>) -> Option<HeldInput> {
    let [writer, whole] = streams.split_off(streams.len().min(3)).try_into().ok()?;
    Some(HeldInput { _writer: writer, whole: Some(whole.into()) })
}

/// Does not wait for the program to be loaded, which can hang as the program itself can.
fn start(order: &Order, streams: Vec<OwnedFd>, agent: &UnixStream) -> Result<Pid> {
    let Order { command: Command { argv, env, .. }, user, .. } = order;
    let (program, arguments) = argv.split_first().context("the command is empty")?;
    if user.uid != 0 {
        // So that it can open them again, as /dev/stdout and the like.
        streams.iter().try_for_each(|stream| fchown(stream, Some(user.uid), None))?;
    }
    let [stdin, stdout, stderr] = streams.try_into().ok().context("the command has no streams")?;
    let terminal = if order.has_terminal { Some(stdin.try_clone()?) } else { None };
    let mut command = process::command(program);
    command.args(arguments).env("HOME", &user.home).env("SHELL", &user.shell);
    command.env("USER", &user.name).env("LOGNAME", &user.name).envs(env);
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    // SAFETY: this process has one thread.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }.context("start the command")? {
        return Ok(child);
    }
    let report = match folder(order) {
        Err(failure) => Report::Failed(failure.0),
        Ok(folder) => {
            let error = assume(order, &folder, terminal).err().unwrap_or_else(|| command.exec());
            let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
            Report::NotLoaded { status, reason: format!("{program:.1024}: {error}\n") }
        }
    };
    let _ = send(agent, &report);
    std::process::exit(1)
}

fn folder(Order { command, user, folder, .. }: &Order) -> Result<PathBuf> {
    let home = || Path::new(if Path::new(&user.home).is_dir() { user.home.as_str() } else { "/" });
    let start = folder.as_deref().unwrap_or_else(home);
    let Some(cwd) = &command.cwd else { return Ok(start.into()) };
    let folder = start.join(cwd);
    if !folder.is_dir() {
        return Err(Failure(format!("there is no folder {} to run in", folder.display())));
    }
    Ok(folder)
}

/// Runs in the command's process, before its program is loaded.
fn assume(
    Order { user, groups, folder: working_folder, limits, confinement, .. }: &Order,
    folder: &Path,
    terminal: Option<OwnedFd>,
) -> io::Result<()> {
    memory::go_before_the_agent();
    unistd::setsid()?;
    terminal.map(rustix::process::ioctl_tiocsctty).transpose()?;
    // As under Docker, every user starts in the image's working folder, even if it is closed to them.
    let has_entered = working_folder.as_deref() == Some(folder) && unistd::chdir(folder).is_ok();
    // A limit that kept the workload from starting must not keep out whoever looks into that.
    limits.iter().for_each(|limit| _ = sys::set_limit(limit));
    confinement.impose()?;
    unistd::setgroups(&groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
    unistd::setgid(Gid::from_raw(user.gid))?;
    let clear_all = libc::c_long::from(libc::PR_CAP_AMBIENT_CLEAR_ALL);
    // SAFETY: this request takes only integers. A kernel that refuses it has no ambient capabilities.
    unsafe { libc::prctl(libc::PR_CAP_AMBIENT, clear_all, 0_i64, 0_i64, 0_i64) };
    // The saved id stays root's until exec overwrites it, so the user cannot trace this copy of our memory.
    let uid = Uid::from_raw(user.uid);
    unistd::setresuid(uid, uid, Uid::from_raw(0))?;
    if !has_entered {
        unistd::chdir(folder)?;
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

/// Waits until the command has ended, or must be ended.
fn watch(
    command: Pid,
    deadline: Option<Instant>,
    agent: &UnixStream,
    child_ended: &SignalFd,
    input: &mut Option<HeldInput>,
) -> Result<Exit> {
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let wait = left.map(|left| left + Duration::from_millis(1));
        let wait = wait.map(|wait| PollTimeout::try_from(wait).unwrap_or(PollTimeout::MAX));
        let whole = input.as_ref().and_then(|input| input.whole.as_ref()).map(AsFd::as_fd);
        let watched = [agent.as_fd(), child_ended.as_fd()].into_iter().chain(whole);
        let mut watched: Vec<_> = watched.map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
        poll(&mut watched, wait.unwrap_or(PollTimeout::NONE))?;
        let [has_hung_up, has_ended, has_news] =
            [0, 1, 2].map(|index| watched.get(index).and_then(PollFd::any) == Some(true));
        if has_hung_up {
            return Err(Failure("the agent has hung up".into()));
        }
        if has_ended {
            child_ended.read_signal()?;
            if let Some(exit) = collect(command) {
                return Ok(exit);
            }
        }
        if left == Some(Duration::ZERO) {
            return Ok(Exit::TimedOut);
        }
        if has_news
            && let Some(mut whole) = input.as_mut().and_then(|input| input.whole.take())
            && whole.read_exact(&mut [0]).is_ok()
        {
            *input = None;
        }
    }
}

/// Collects the children that have ended, up to `command`, and says how that did.
fn collect(command: Pid) -> Option<Exit> {
    loop {
        let mut raw = 0;
        // SAFETY: `raw` outlives the call. The wrapper in nix fails on real-time signals.
        let ended = unsafe { libc::waitpid(-1, &raw mut raw, libc::WNOHANG) };
        if ended <= 0 {
            return None;
        }
        if ended == command.as_raw() {
            let status = ExitStatus::from_raw(raw);
            return status.code().map(Exit::Code).or(status.signal().map(Exit::Signal));
        }
    }
}

fn end_descendants() {
    // A process that is stuck in the kernel never goes.
    let deadline = Instant::now() + Duration::from_secs(10);
    while init::reap(|_| {}) && Instant::now() < deadline {
        let descendants = process::descendants(unistd::getpid());
        // Stopped first, so that none takes the death of another for the end of its input.
        for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
            descendants.iter().for_each(|pid| _ = kill(*pid, signal));
        }
        thread::sleep(Duration::from_millis(5));
    }
}
