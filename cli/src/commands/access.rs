//! `exec`, `cp`, `console` and `logs`: the ways into a machine.

use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use nix::sys::termios::{self, SetArg, Termios};
use plumbline_contracts::{InstanceName, RangeName};
use plumbline_runtime::{Access, Binding, Command, Context, Error, Streams, pool};
use tokio::io::{AsyncReadExt, AsyncWriteExt, stderr, stdin, stdout};

use crate::args::{Exec, Machine, Through};
use crate::failure::{DONE, Failure, Result};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::{app, terminal};

/// Ctrl-].
const ESCAPE: u8 = 0x1d;

struct Door {
    binding: Binding,
    context: Context,
    _watcher: Watcher,
}

impl Door {
    async fn open(
        settings: &Settings,
        Machine { range, instance }: &Machine,
        Through { lease }: &Through,
        enter: bool,
    ) -> Result<Self> {
        let (runtime, record) = app::find(settings, range).await?;
        let (binding, watcher) = (app::recorded_backend(settings, &record)?, Watcher::new());
        if let Some(lease) = lease {
            require_copy(range, &runtime.pools().leased(&pool_of(range)?, lease).await?.range)?;
        }
        access(&binding)?;
        let runtime = runtime.with_lease(lease.clone());
        let context = runtime.reach(range, instance, enter, &watcher.monitor).await?;
        Ok(Self { binding, context, _watcher: watcher })
    }
}

pub(super) fn pool_of(copy: &RangeName) -> Result<RangeName> {
    pool::pool_of(copy)
        .ok_or_else(|| Failure::usage(format!("`{copy}` is no pool's copy; leave `--lease` out")))
}

pub(super) fn require_copy(named: &RangeName, leased: &RangeName) -> Result<()> {
    if named == leased {
        return Ok(());
    }
    Err(Failure::failed(format!("that lease is on `{leased}`, and not on `{named}`")))
}

fn access(binding: &Binding) -> Result<&dyn Access> {
    binding.backend().access().ok_or_else(|| {
        Failure::failed("this range is a simulation, so it has no machine to get into")
    })
}

pub(super) async fn exec(settings: &Settings, exec: Exec) -> Result<u8> {
    let door = Door::open(settings, &exec.machine, &exec.through, true).await?;
    let mut command = Command::new(exec.command);
    (command.user, command.cwd, command.env) = (exec.user, exec.cwd, exec.env);
    command.timeout = exec.timeout.map(|seconds| Duration::from_secs(seconds.get()));
    let (mut input, mut output, mut errors) = (stdin(), stdout(), stderr());
    let streams = Streams { stdin: &mut input, stdout: &mut output, stderr: &mut errors };
    let status =
        access(&door.binding)?.exec(&door.context, &exec.machine.instance, &command, streams).await;
    let flushed = output.flush().await.and(errors.flush().await);
    let status = status.map_err(|error| Failure::from(Error::from(error)).after_the_result())?;
    flushed.map(|()| status).map_err(|error| Failure::of(&error).after_the_result())
}

/// Splits `RANGE:INSTANCE:/path`. A local path that looks like one can be written with `./` in front.
fn guest_path(text: &str) -> Option<(Machine, &str)> {
    let (range, rest) = text.split_once(':')?;
    let (instance, path) = rest.split_once(':')?;
    Some((
        Machine { range: RangeName::new(range).ok()?, instance: InstanceName::new(instance).ok()? },
        path,
    ))
}

/// The two ends of a copy.
pub(super) enum Way<'a> {
    In { machine: Machine, from: &'a Path, to: &'a str },
    Out { machine: Machine, from: &'a str, to: &'a Path },
}

impl<'a> Way<'a> {
    pub(super) fn between(from: &'a str, to: &'a str) -> Result<Self> {
        match (guest_path(from), guest_path(to)) {
            (None, Some((machine, to))) => Ok(Self::In { machine, from: Path::new(from), to }),
            (Some((machine, from)), None) => Ok(Self::Out { machine, from, to: Path::new(to) }),
            _ => Err(Failure::usage(
                "exactly one of the two paths must be in a machine, written RANGE:INSTANCE:/path",
            )),
        }
    }
}

pub(super) async fn copy(
    settings: &Settings,
    from: &str,
    to: &str,
    through: &Through,
) -> Result<u8> {
    let copied = match Way::between(from, to)? {
        Way::In { machine, from, to } => {
            let door = Door::open(settings, &machine, through, true).await?;
            access(&door.binding)?.copy_in(&door.context, &machine.instance, from, to).await
        }
        Way::Out { machine, from, to } => {
            let door = Door::open(settings, &machine, through, false).await?;
            access(&door.binding)?.copy_out(&door.context, &machine.instance, from, to).await
        }
    };
    Ok(copied.map(|()| DONE).map_err(Error::from)?)
}

pub(super) async fn logs(settings: &Settings, machine: &Machine, through: &Through) -> Result<u8> {
    let door = Door::open(settings, machine, through, false).await?;
    let bytes =
        access(&door.binding)?.logs(&door.context, &machine.instance).await.map_err(Error::from)?;
    print_log(&bytes)
}

pub(super) fn print_log(bytes: &[u8]) -> Result<u8> {
    terminal::print(&String::from_utf8_lossy(bytes).replace('\t', "    ")).map(|()| DONE)
}

pub(super) async fn console(
    settings: &Settings,
    machine: &Machine,
    through: &Through,
) -> Result<u8> {
    let door = Door::open(settings, machine, through, true).await?;
    let _raw = std::io::stdin()
        .is_terminal()
        .then(RawTerminal::enter)
        .transpose()
        .map_err(|error| Failure::of(&error))?;
    let (mut keys, mut input) = tokio::io::duplex(4096);
    tokio::spawn(async move {
        let (mut typed, mut buffer) = (stdin(), [0; 1024]);
        while let Ok(length @ 1..) = typed.read(&mut buffer).await {
            let end = buffer[..length].iter().position(|&key| key == ESCAPE);
            if keys.write_all(&buffer[..end.unwrap_or(length)]).await.is_err() || end.is_some() {
                break;
            }
        }
    });
    let streams = Streams { stdin: &mut input, stdout: &mut stdout(), stderr: &mut stderr() };
    access(&door.binding)?
        .console(&door.context, &machine.instance, streams)
        .await
        .map_err(Error::from)?;
    Ok(DONE)
}

/// Passes every key on, Ctrl-C too, until it is dropped.
struct RawTerminal(Termios);

impl RawTerminal {
    fn enter() -> nix::Result<Self> {
        terminal::tell("joined the console: press Enter for a prompt, and Ctrl-] to leave");
        let before = termios::tcgetattr(std::io::stdin())?;
        let mut raw = before.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(std::io::stdin(), SetArg::TCSANOW, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        // A terminal that has gone away needs no restoring.
        let _ = termios::tcsetattr(std::io::stdin(), SetArg::TCSANOW, &self.0);
        terminal::tell("");
    }
}
