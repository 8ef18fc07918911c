//! Process 1 of a container: keeps the server running, and starts the image's own entry point once
//! the node has its network and its files.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Gid, Pid, Uid, setgid, setgroups, setuid};

use crate::failure::{Context, Failure, Result, log};
use crate::init::{self, POWER_OFF, REBOOT, Supervised};
use crate::users::{User, Users};
use crate::{appliance, disk, process, sys, volumes};

/// Where the host mounts this program, and the folder in which it looks for the socket.
const PROGRAM: &str = "/.plumbline/bin/agent";
const SOCKET: &str = "/.plumbline/run/agent.sock";

/// How the server tells process 1 that the node is ready for its entry point.
const READY: Signal = Signal::SIGHUP;

/// Whether this runs in a container, which shares its kernel and its disk with the host.
pub(crate) fn is_inside() -> bool {
    static INSIDE: LazyLock<bool> = LazyLock::new(|| {
        std::env::current_exe().is_ok_and(|it| it.starts_with(Path::new(PROGRAM)))
    });
    *INSIDE
}

/// Lets the entry point start, unless it has already.
pub(crate) fn release() {
    if is_inside() {
        log(kill(Pid::from_raw(1), READY).context("start the entry point"));
    }
}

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
        let (mut started, mut running) = (false, None);
        let ending = loop {
            server.keep_running();
            match signals.wait() {
                Ok(READY) if !started => {
                    (started, plugged) = (true, true);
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

/// Whether the file at `path` is not as the node left it, since the engine keeps it out of the container's layer.
pub(crate) fn has_lost(path: &str) -> bool {
    let is_mounted =
        || volumes::mounts().is_ok_and(|all| all.iter().any(|it| it.path == Path::new(path)));
    is_inside() && (!Path::new(path).exists() || is_mounted())
}

/// The user that the image states, unless that is root or this is no container of an image.
pub(crate) fn image_user() -> Result<Option<String>> {
    if !is_inside() {
        return Ok(None);
    }
    // As `run` was given it, after the program and the word `container`.
    let user = disk::text("/proc/1/cmdline")?.split('\0').nth(2).map(str::to_owned);
    Ok(user.filter(|user| !matches!(user.as_str(), "" | "0")))
}

/// The working folder that the image states.
pub(crate) fn image_folder() -> Option<PathBuf> {
    let folder = std::fs::read_link("/proc/1/cwd").ok()?;
    (is_inside() && folder != Path::new("/") && folder.is_dir()).then_some(folder)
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

/// The numbers in one of the control group's files, under its name in version 2 or in version 1.
fn limits(unified: &str, split: &[&str]) -> Option<Vec<u64>> {
    let read = |name: &&str| disk::text(Path::new("/sys/fs/cgroup").join(name)).ok();
    let text = read(&unified).filter(|text| !text.is_empty());
    let text = text.or_else(|| split.iter().map(read).collect())?;
    text.split_whitespace().map(|word| word.parse().ok()).collect()
}

/// What the kernel lets the container have.
pub(crate) fn memory_bytes() -> Option<u64> {
    limits("memory.max", &["memory/memory.limit_in_bytes"])?.first().copied()
}

/// How many processors' worth of time the kernel lets the container have.
pub(crate) fn cpus() -> Option<u32> {
    let limits = limits("cpu.max", &["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])?;
    let [quota, period] = limits[..] else { return None };
    quota.checked_div(period)?.try_into().ok()
}
