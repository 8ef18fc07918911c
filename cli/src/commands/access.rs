//! `exec`, `shell`, `cp`, `console` and `logs`: the ways into a machine.

use std::io::IsTerminal;
use std::path::Path;
use std::time::Duration;

use plumbline_contracts::{InstanceName, RangeName};
use plumbline_runtime::{Command, Error, Streams};
use plumbline_service::{Service, request};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, empty, stderr, stdin, stdout};

use crate::args::{Exec, Machine, Through};
use crate::failure::{DONE, Failure, Result};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::tty::{self, Raw};
use crate::{app, terminal};

/// Ctrl-].
const ESCAPE: u8 = 0x1d;

pub(super) async fn exec(settings: &Settings, exec: Exec) -> Result<u8> {
    let service = app::service(settings).await?;
    let machine = exec.machine.through(exec.through);
    let mut command = Command::new(exec.command);
    command.user = exec.user;
    command.cwd = exec.cwd;
    command.env = exec.env;
    command.timeout = exec.timeout.map(|seconds| Duration::from_secs(seconds.get()));
    if exec.tty {
        command.terminal = Some(tty::size());
    }
    run(&*service, &machine, &command, exec.no_stdin).await
}

pub(super) async fn shell(
    settings: &Settings,
    machine: &request::Machine,
    user: Option<String>,
) -> Result<u8> {
    let mut command = Command::default();
    command.user = user;
    command.terminal = Some(tty::size());
    run(&*app::service(settings).await?, machine, &command, false).await
}

async fn run(
    service: &dyn Service,
    machine: &request::Machine,
    command: &Command,
    no_stdin: bool,
) -> Result<u8> {
    let mut output = stdout();
    let mut errors = stderr();
    let input: &mut (dyn AsyncRead + Send + Unpin) =
        if no_stdin { &mut empty() } else { &mut stdin() };
    let watcher = Watcher::new();
    let mut exec = async |stdin: &mut (dyn AsyncRead + Send + Unpin)| {
        let streams = Streams { stdin, stdout: &mut output, stderr: &mut errors };
        service.exec(machine, command, streams, &watcher.monitor).await
    };
    let status = if command.terminal.is_some() {
        let _raw =
            if no_stdin { None } else { Raw::enter().map_err(|error| Failure::of(&error))? };
        let (keys, mut typed) = tokio::io::duplex(4096);
        tokio::select! {
            status = exec(&mut typed) => status,
            fed = tty::feed(input, keys) => {
                let failure = fed.map_or_else(|error| Failure::of(&error), |()| Failure::failed("hung up"));
                return Err(failure.after_the_result());
            }
        }
    } else {
        exec(input).await
    };
    let flushed = output.flush().await.and(errors.flush().await);
    let status = status.map_err(|error| match error.status() {
        Some(_) => Failure::from(error),
        // The program may have written already.
        None => Failure::from(error).after_the_result(),
    })?;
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

pub(super) async fn copy(
    settings: &Settings,
    from: &str,
    to: &str,
    through: Through,
) -> Result<u8> {
    let service = app::service(settings).await?;
    let watcher = Watcher::new();
    match (guest_path(from), guest_path(to)) {
        (None, Some((machine, to))) => {
            service
                .copy_in(&machine.through(through), Path::new(from), to, &watcher.monitor)
                .await?
        }
        (Some((machine, from)), None) => {
            service
                .copy_out(&machine.through(through), from, Path::new(to), &watcher.monitor)
                .await?
        }
        _ => {
            return Err(Failure::usage(
                "exactly one of the two paths must be in a machine, written RANGE:INSTANCE:/path",
            ));
        }
    }
    Ok(DONE)
}

pub(super) async fn logs(settings: &Settings, machine: &request::Machine) -> Result<u8> {
    let bytes = app::service(settings).await?.logs(machine, &Watcher::new().monitor).await?;
    terminal::print(&String::from_utf8_lossy(&bytes).replace('\t', "    ")).map(|()| DONE)
}

pub(super) async fn console(settings: &Settings, machine: &request::Machine) -> Result<u8> {
    let watcher = Watcher::new();
    let guest = app::local(settings).await?.connect(machine, true, &watcher.monitor).await?;
    let is_by_hand = std::io::stdin().is_terminal();
    if is_by_hand {
        terminal::tell("joined the console: press Enter for a prompt, and Ctrl-] to leave");
    }
    let raw = Raw::enter().map_err(|error| Failure::of(&error))?;
    let (mut keys, mut input) = tokio::io::duplex(4096);
    tokio::spawn(async move {
        let mut typed = stdin();
        let mut buffer = [0; 1024];
        while let Ok(length @ 1..) = typed.read(&mut buffer).await {
            let end = buffer[..length].iter().position(|&key| key == ESCAPE);
            if keys.write_all(&buffer[..end.unwrap_or(length)]).await.is_err() || end.is_some() {
                break;
            }
        }
    });
    let streams = Streams { stdin: &mut input, stdout: &mut stdout(), stderr: &mut stderr() };
    guest
        .access()
        .console(&guest.context, &machine.instance, streams)
        .await
        .map_err(Error::from)?;
    drop(raw);
    if is_by_hand {
        terminal::tell("");
    }
    Ok(DONE)
}
