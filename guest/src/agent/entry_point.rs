//! The entry point of a container's image. Process 1 starts and stops it, and the server says how it fares.

use std::fs;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::fchown;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;

use crate::failure::{Context, Failure, Result, log};
use crate::users::Users;
use crate::wire::EntryPoint;
use crate::{container, disk, init, memory, process, sys};

/// Process 1's variable with the image's user and command, as a JSON list.
pub(crate) const WORDS: &str = "PLUMBLINE_ENTRY_POINT";
/// The variable in which the host gives the number of the image's stop signal.
pub(crate) const STOP_SIGNAL: &str = "PLUMBLINE_STOP_SIGNAL";

/// How process 1 tells the server. It lies in memory, so a full disk does not stop it.
const STATE: &str = "/dev/.entry-point";
const PAUSE: Duration = Duration::from_millis(2);

/// What an image says is to run.
pub(crate) struct Entry {
    /// As the image states it.
    pub(crate) user: String,
    command: Vec<String>,
}

impl Entry {
    /// `None` unless this is a container of an image.
    pub(crate) fn of_the_image() -> Result<Option<Self>> {
        if !container::is_inside() {
            return Ok(None);
        }
        let variables = fs::read("/proc/1/environ").context("/proc/1/environ")?;
        let mut variables = variables.split(|byte| *byte == 0);
        let words = variables.find_map(|it| it.strip_prefix(WORDS.as_bytes())?.strip_prefix(b"="));
        let words: Vec<String> = serde_json::from_slice(words.unwrap_or(b"[]"))?;
        let entry = words.split_first();
        Ok(entry.map(|(user, command)| Self { user: user.clone(), command: command.to_vec() }))
    }

    fn spawn(&self, program: &str, arguments: &[String]) -> Result<Pid> {
        let (user, groups) = Users::as_an_image_states(&self.user)?;
        let mut command = process::command(program);
        command.args(arguments).envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        if user.uid != 0 && container::image_home().is_none() {
            command.env("HOME", &user.home);
        }
        // As a runtime does, so that it can open them again as /dev/stdout and /dev/stderr.
        let _ = fchown(io::stdout(), Some(user.uid), None);
        let _ = fchown(io::stderr(), Some(user.uid), None);
        sys::as_a_workload(sys::in_new_session(&mut command), user.uid, user.gid, &groups);
        match command.spawn() {
            Ok(child) => Ok(process::pid(&child)),
            Err(error) => Err(Failure(format!("{program}: {}", why_not_run(program, &error)))),
        }
    }
}

/// The kernel says "not found" of a program whose interpreter is not found.
fn why_not_run(program: &str, error: &io::Error) -> String {
    let on_the_path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&on_the_path).chain([".".into()]);
    let file = folders.filter_map(|folder| fs::File::open(folder.join(program)).ok()).next();
    let (ErrorKind::NotFound, Some(file)) = (error.kind(), file) else { return error.to_string() };
    let first_line =
        BufReader::new(file.take(256)).split(b'\n').flatten().next().unwrap_or_default();
    match String::from_utf8_lossy(&first_line).strip_prefix("#!") {
        Some(line) if line.ends_with('\r') => "its lines end in CRLF; save it with LF".into(),
        Some(line) => format!("the image lacks its interpreter, {}", line.trim()),
        None => "the image lacks the dynamic loader that it was built for".into(),
    }
}

/// An entry point that runs.
pub(crate) struct Started(Pid);

/// Starts the entry point, if the image has one, and records how that went.
pub(crate) fn start(entry: Option<&Entry>) -> Option<Started> {
    let spawned = entry.and_then(|entry| {
        let (program, arguments) = entry.command.split_first()?;
        Some(entry.spawn(program, arguments))
    });
    record(&match &spawned {
        None => EntryPoint::Finished,
        Some(Ok(_)) => EntryPoint::Running,
        Some(Err(Failure(cause))) => EntryPoint::NotStarted(cause.clone()),
    });
    log(spawned?.context("cannot start the entry point")).map(Started)
}

impl Started {
    /// Whether `change` is its end, which is then recorded.
    pub(crate) fn note(&self, change: WaitStatus) -> bool {
        let how = match change {
            WaitStatus::Exited(pid, code) if pid == self.0 => format!("with status {code}"),
            WaitStatus::Signaled(pid, signal, _) if pid == self.0 => format!("by {signal}"),
            _ => return false,
        };
        if change == WaitStatus::Exited(self.0, 0) {
            record(&EntryPoint::Finished);
        } else {
            let cause = memory::shortage().map(|shortage| format!(", and {shortage}"));
            record(&EntryPoint::Failed(how.clone() + &cause.unwrap_or_default()));
        }
        log::<()>(Err(Failure(format!("the image's entry point has ended {how}"))));
        true
    }

    /// Sends it the image's stop signal, and waits for its end until `deadline`.
    pub(crate) fn stop(self, deadline: Instant) -> Result {
        let stated = std::env::var(STOP_SIGNAL).ok().and_then(|number| number.parse().ok());
        sys::signal(self.0, stated.unwrap_or(nix::libc::SIGTERM))?;
        kill(self.0, Signal::SIGCONT)?;
        while kill(self.0, None).is_ok() && Instant::now() < deadline {
            sleep(PAUSE);
            init::reap(|_| {});
        }
        Ok(())
    }
}

fn record(state: &EntryPoint) {
    let bytes = serde_json::to_vec(state).unwrap_or_default();
    log(disk::ensure(STATE.as_ref(), &bytes, disk::Access::root(0o600)));
}

/// Before a start, nothing is known of it.
pub(crate) fn forget() {
    let _ = fs::remove_file(STATE);
}

/// How it fares once it has had `head_start` in which to fail. `None` if process 1 has not said.
pub(crate) fn state(head_start: Duration) -> Option<EntryPoint> {
    let deadline = Instant::now() + Duration::from_secs(10);
    let read = || serde_json::from_slice(&fs::read(STATE).ok()?).ok();
    while fs::metadata(STATE).is_err() && Instant::now() < deadline {
        sleep(PAUSE);
    }
    if read()? == EntryPoint::Running {
        let age = fs::metadata(STATE).ok()?.modified().ok()?.elapsed().unwrap_or_default();
        sleep(head_start.saturating_sub(age));
    }
    let is_ours = |pid| process::arguments(pid).first().is_none_or(|it| it == process::AGENT_NAME);
    match read()? {
        // It has left a daemon behind.
        EntryPoint::Finished if !process::all().all(is_ours) => Some(EntryPoint::Running),
        state => Some(state),
    }
}
