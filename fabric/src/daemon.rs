//! Long-running helpers, known by boot, process id and start time.
//!
//! A process is signalled only while all three match its record, so a reused
//! process id is never mistaken for ours.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::error::{Context, Result, if_present};
use crate::program::{Program, SETSID, SH};
use crate::subprocess;

const FORMAT: &str = "1";
const DEADLINE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(2);

/// The process completes its own record, which it has as stderr, before it becomes the
/// daemon. The record stays locked until then. So there is no moment at which killing
/// plumbline would leave a daemon that the next call cannot find.
const RECORD_THEN_EXEC: &str =
    r#"read -r stat </proc/self/stat && printf '%s\n' "$stat" >&2 && exec "$@" 2>>"$0""#;

/// One helper's place in a fabric's folder.
pub(crate) struct Daemon {
    name: &'static str,
    program: Program,
    record: PathBuf,
    log: PathBuf,
}

/// How to start a helper.
pub(crate) struct Launch {
    pub(crate) command: Vec<OsString>,
    pub(crate) stdin: Stdio,
    /// Where its output goes, if not to its log.
    pub(crate) stdout: Option<Stdio>,
}

/// A recorded helper that is still there.
pub(crate) struct Process {
    pub(crate) pid: i32,
    /// The digest of the settings that it was started with.
    settings: String,
    suspended: bool,
}

impl Daemon {
    pub(crate) fn new(dir: &Path, name: &'static str, program: Program) -> Self {
        Self {
            name,
            program,
            record: dir.join(format!("{name}.process")),
            log: dir.join(format!("{name}.log")),
        }
    }

    pub(crate) fn process(&self) -> Result<Option<Process>> {
        let read = |mut file: File| {
            let mut bytes = Vec::new();
            file.lock_shared()?;
            file.read_to_end(&mut bytes).map(|_| bytes)
        };
        let text = if_present(File::open(&self.record).and_then(read)).on("read", &self.record)?;
        let boot = boot_id()?;
        Ok(text.and_then(|text| living(&String::from_utf8_lossy(&text), &boot)))
    }

    pub(crate) fn is_running(&self) -> Result<bool> {
        Ok(self.process()?.is_some_and(|process| !process.suspended))
    }

    /// Whether it is running, and was started with the settings whose digest is given.
    pub(crate) fn is_running_with(&self, settings: &str) -> Result<bool> {
        let process = self.process()?;
        Ok(process.is_some_and(|process| !process.suspended && process.settings == settings))
    }

    /// Replaces the helper with a new one, in the calling thread's network
    /// namespace, and waits until `ready` says so of its `/proc` folder.
    pub(crate) fn restart(
        &self,
        settings: &str,
        launch: Launch,
        ready: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        self.stop()?;
        let mut child = self.spawn(settings, launch)?;

        let pid = child.id();
        let folder = PathBuf::from(format!("/proc/{pid}"));
        let mut ended = None;
        let settled = wait_until(|| {
            ended = child.try_wait().doing(format!("wait for {}", self.program.name))?;
            Ok(ended.is_some() || ready(&folder))
        });
        // A caller that outlives the helper would otherwise keep it as a zombie.
        thread::spawn(move || child.wait());
        let outcome = match (settled?, ended) {
            (true, None) => match subprocess::leave_session(self.name, pid) {
                Ok(()) => return Ok(()),
                Err(error) => return self.stop().and(Err(error)),
            },
            (_, Some(status)) => status.to_string(),
            (false, None) => format!("not ready after {} s", DEADLINE.as_secs()),
        };
        let said = fs::read_to_string(&self.log).unwrap_or_default();
        self.stop()?;
        Err(self.program.failed("start", format!("{} ({outcome})", said.trim())))
    }

    fn spawn(&self, settings: &str, launch: Launch) -> Result<Child> {
        let create = |path| File::options().append(true).create(true).open(path).on("create", path);
        let (mut record, log) = (create(&self.record)?, create(&self.log)?);
        record.lock().on("lock", &self.record)?;
        writeln!(record, "{FORMAT} {} {settings}", boot_id()?).on("write", &self.record)?;
        let mut command = Command::new(SETSID.path()?);
        command
            .arg(SH.path()?)
            .args(["-c", RECORD_THEN_EXEC])
            .arg(std::path::absolute(&self.log).on("locate", &self.log)?)
            .args(launch.command)
            .env_clear()
            .current_dir("/")
            .stdin(launch.stdin)
            .stdout(launch.stdout.unwrap_or(log.into()))
            .stderr(record);
        subprocess::spawn(&mut command).doing(format!("start {}", self.program.name))
    }

    /// Ends the helper, waits until it is gone, and forgets it.
    pub(crate) fn stop(&self) -> Result<()> {
        if let Some(process) = self.process()? {
            // It leads a group of its own, which holds only its children.
            let pid = Pid::from_raw(process.pid);
            match killpg(pid, Signal::SIGKILL).or_else(|_| kill(pid, Signal::SIGKILL)) {
                Ok(()) | Err(Errno::ESRCH) => {}
                Err(error) => return Err(error).doing(format!("end process {pid}")),
            }
            if !wait_until(|| Ok(self.process()?.is_none()))? {
                return Err(self.program.failed("stop", format!("process {pid} is still there")));
            }
        }
        for file in [&self.record, &self.log] {
            if_present(fs::remove_file(file)).on("remove", file)?;
        }
        Ok(())
    }
}

/// Polls until `done`; false if the deadline came first.
pub(crate) fn wait_until(mut done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !done()? {
        if start.elapsed() > DEADLINE {
            return Ok(false);
        }
        thread::sleep(POLL);
    }
    Ok(true)
}

fn boot_id() -> Result<String> {
    let path = Path::new("/proc/sys/kernel/random/boot_id");
    Ok(fs::read_to_string(path).on("read", path)?.trim().to_owned())
}

/// The process that a record names, if that very process is alive.
fn living(record: &str, boot: &str) -> Option<Process> {
    let (header, stat) = record.split_once('\n')?;
    let settings = header.strip_prefix(&format!("{FORMAT} {boot} "))?;
    let then = Stat::parse(stat)?;
    let now = Stat::parse(&fs::read_to_string(format!("/proc/{}/stat", then.pid)).ok()?)?;
    (now.started == then.started && !matches!(now.state, 'Z' | 'X')).then(|| Process {
        pid: now.pid,
        settings: settings.to_owned(),
        suspended: now.state == 'T',
    })
}

/// The fields of `/proc/PID/stat` that identify a process.
struct Stat {
    pid: i32,
    state: char,
    started: u64,
}

impl Stat {
    fn parse(line: &str) -> Option<Self> {
        // The name in brackets may itself hold spaces and brackets.
        let (head, tail) = line.rsplit_once(") ")?;
        let mut fields = tail.split(' ');
        Some(Self {
            pid: head.split_once(' ')?.0.parse().ok().filter(|pid| *pid > 1)?,
            state: fields.next()?.chars().next()?,
            started: fields.nth(18)?.parse().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own_record() -> String {
        let stat = fs::read_to_string("/proc/self/stat").unwrap();
        format!("{FORMAT} this-boot digest\n{stat}")
    }

    #[test]
    fn knows_a_recorded_process() {
        let process = living(&own_record(), "this-boot").unwrap();
        assert_eq!(process.pid.unsigned_abs(), std::process::id());
        assert_eq!(process.settings, "digest");
    }

    #[test]
    fn disowns_a_process_id_from_another_boot() {
        assert!(living(&own_record(), "next-boot").is_none());
    }

    #[test]
    fn disowns_a_process_id_that_was_reused() {
        let record = own_record();
        let started = Stat::parse(record.lines().nth(1).unwrap()).unwrap().started;
        let earlier = record.replace(&format!(" {started} "), &format!(" {} ", started - 1));
        assert!(living(&earlier, "this-boot").is_none());
    }

    #[test]
    fn disowns_a_record_that_was_never_completed() {
        assert!(living(&format!("{FORMAT} this-boot digest\n"), "this-boot").is_none());
    }
}
