//! Process 1 of a container: keeps the server running, starts the image's own entry point once the node has its
//! network and its files, and stops it as Docker would.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};

use crate::container::READY;
use crate::entry_point::{self, Entry, Started};
use crate::failure::{Context, Result, log};
use crate::init::{self, POWER_OFF, REBOOT, Supervised};
use crate::{appliance, process, serve};

pub(crate) const COMMAND: &str = "supervise";

/// Where the host looks for the server.
const SOCKET: &str = "/.plumbline/run/agent.sock";
/// How long processes get to end by themselves, as under Docker.
const GRACE: Duration = Duration::from_secs(10);

/// `words` are the image's user, and then its command. A root that holds only busybox has neither.
///
/// They are moved off the command line, where `pkill -f` of a service would also match process 1.
pub(crate) fn start(words: &[&str]) -> Result {
    init::require_process_one()?;
    let mut agent = process::agent(&[COMMAND.into()]);
    agent.env(entry_point::WORDS, serde_json::to_string(words)?);
    for name in ["PATH", entry_point::STOP_SIGNAL] {
        agent.envs(std::env::var_os(name).map(|value| (name, value)));
    }
    Err(agent.exec()).context("start process 1")
}

pub(crate) fn run() -> Result {
    init::require_process_one()?;
    let halt = Signal::SIGUSR1;
    let signals = SigSet::from_iter([Signal::SIGCHLD, READY, POWER_OFF, REBOOT, halt]);
    signals.thread_block()?;
    // Once this is bound the host makes its folder read-only, so every server is handed the same socket.
    let socket = OwnedFd::from(serve::bind(SOCKET)?);
    let entry = Entry::of_the_image()?;
    if entry.is_none() {
        appliance::furnish()?;
    }
    // The host plugs the NICs in after the container has started, and calls only then.
    let mut server_command = serve::WHEN_CALLED;
    loop {
        let socket = socket.try_clone()?;
        let mut server = Supervised::new(move || {
            let mut server = process::agent(&[server_command.into()]);
            server.stdin(socket.try_clone()?);
            Ok(server)
        });
        let mut is_released = false;
        let mut started: Option<Started> = None;
        entry_point::forget();
        let ending = loop {
            server.keep_running();
            match signals.wait() {
                Ok(READY) if !is_released => {
                    is_released = true;
                    server_command = serve::AT_ONCE;
                    started = entry_point::start(entry.as_ref());
                }
                Ok(READY | Signal::SIGCHLD) | Err(_) => {}
                Ok(ending) => break ending,
            }
            init::reap(|change| {
                server.note(change);
                // The node stays: many images only run a shell, which ends at once.
                started.take_if(|entry| entry.note(change));
            });
        };
        let deadline = Instant::now() + GRACE;
        if let Some(started) = started {
            log(started.stop(deadline));
        }
        init::end_processes(deadline);
        if ending != REBOOT {
            return Ok(());
        }
    }
}
