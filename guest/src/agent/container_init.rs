//! Process 1 of a container: keeps the server running, and starts the image's own entry point once
//! the node has its network and its files.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Gid, Pid, Uid, setgid, setgroups, setuid};

use crate::container::READY;
use crate::failure::{Context, Failure, Result, log};
use crate::init::{self, POWER_OFF, REBOOT, Supervised};
use crate::users::{User, Users};
use crate::{appliance, process, sys};

/// Where the host looks for the server.
const SOCKET: &str = "/.plumbline/run/agent.sock";

/// `entry` is the image's user, and then its command. A root that holds only busybox has neither.
pub(crate) fn run(entry: &[&str]) -> Result {
    init::require_process_one()?;
    let halt = Signal::SIGUSR1;
    let signals = SigSet::from_iter([Signal::SIGCHLD, READY, POWER_OFF, REBOOT, halt]);
    signals.thread_block()?;
    if entry.is_empty() {
        appliance::furnish()?;
    }
    // The host plugs the NICs in after the container has started, and calls only then.
    let mut plugged = false;
    loop {
        let server = if plugged { "serve" } else { "serve-when-called" };
        let mut server =
            Supervised::new(move || Ok(process::agent(&[server.into(), SOCKET.into()])));
        let mut started = false;
        let mut running = None;
        let ending = loop {
            server.keep_running();
            match signals.wait() {
                Ok(READY) if !started => {
                    started = true;
                    plugged = true;
                    running = entry.get(1).and_then(|_| log(start(entry)));
                }
                Ok(READY | Signal::SIGCHLD) | Err(_) => {}
                Ok(ending) => break ending,
            }
            init::reap(|ended| {
                server.note_end(ended);
                // The node stays: many images only run a shell, which ends at once.
                if running.take_if(|pid| *pid == ended).is_some() {
                    log::<()>(Err(Failure("the image's entry point has ended".into())));
                }
            });
        };
        init::end_processes();
        if ending != REBOOT {
            return Ok(());
        }
    }
}

fn start(entry: &[&str]) -> Result<Pid> {
    let arguments: Vec<String> = ["entry"].iter().chain(entry).map(|&word| word.into()).collect();
    let child = sys::in_new_session(&mut process::agent(&arguments)).spawn();
    Ok(process::pid(&child.context("start the entry point")?))
}

/// Becomes the entry point. `user` is as an image states it.
pub(crate) fn enter(user: &str, program: &str, arguments: &[&str]) -> Result {
    let (User { uid, gid, home, .. }, groups) =
        Users::as_an_image_states(user).context("start the entry point")?;
    let mut command = Command::new(program);
    // The engine has set root's.
    if uid != 0 && std::env::var_os("HOME").is_none_or(|home| home == "/root") {
        command.env("HOME", home);
    }
    setgroups(&groups.into_iter().map(Gid::from_raw).collect::<Vec<_>>())?;
    setgid(Gid::from_raw(gid))?;
    setuid(Uid::from_raw(uid))?;
    Err(command.args(arguments).exec()).context(format_args!("run the entry point {program}"))
}
