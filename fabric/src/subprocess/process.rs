//! A process known by its id, its start time and the host's boot, so that a reused id is never hit.

use std::path::PathBuf;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

const END_WITHIN: Timespec = Timespec { tv_sec: 120, tv_nsec: 0 };

/// What tells this boot of the host from any other.
pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

/// One process of the host, which may have ended. Its serialized form is stored in state folders.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pid: u32,
    start_ticks: u64,
    boot: String,
}

impl Process {
    /// The living process with that id.
    pub fn find(pid: u32) -> Option<Self> {
        let stat = Stat::of_living(pid)?;
        Some(Self { pid, start_ticks: stat.start_ticks, boot: boot_id().ok()? })
    }

    /// The process whose `/proc/PID/stat` held `line` during the boot `boot`.
    pub(crate) fn from_stat(line: &str, boot: &str) -> Option<Self> {
        let stat = Stat::parse(line)?;
        Some(Self { pid: stat.pid, start_ticks: stat.start_ticks, boot: boot.to_owned() })
    }

    /// Whether this very process still exists, and is no zombie.
    pub fn is_alive(&self) -> bool {
        Self::find(self.pid).as_ref() == Some(self)
    }

    /// Whether a signal such as SIGSTOP has suspended it.
    pub(crate) fn is_suspended(&self) -> bool {
        Stat::of_living(self.pid).is_some_and(|stat| stat.state == 'T')
    }

    /// A path under the process's folder in `/proc`.
    pub fn path(&self, rest: &str) -> PathBuf {
        format!("/proc/{}/{rest}", self.pid).into()
    }

    /// Kills the process and waits until it has ended.
    pub fn end(&self) -> io::Result<()> {
        let Some(pid) = self.id() else { return Ok(()) };
        // The handle is taken before the check, so both are about the same process.
        let handle = pidfd_open(pid, PidfdFlags::empty());
        if !self.is_alive() {
            return Ok(());
        }
        let handle = handle?;
        match pidfd_send_signal(&handle, Signal::KILL) {
            Err(Errno::SRCH) => return Ok(()),
            sent => sent?,
        }
        let wait = || poll(&mut [PollFd::new(&handle, PollFlags::IN)], Some(&END_WITHIN));
        if retry_on_intr(wait)? == 0 {
            let message = format!(
                "process {pid} was killed and has not ended; look for a stalled disk, then try again"
            );
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        Ok(())
    }

    /// Like [`Self::end`], and also kills the process group that it leads, if any.
    pub(crate) fn end_with_group(&self) -> io::Result<()> {
        if let Some(pid) = self.id()
            && self.is_alive()
        {
            match kill_process_group(pid, Signal::KILL) {
                Ok(()) | Err(Errno::SRCH) => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.end()
    }

    /// Never process 1, as a signal to its group would go to every process.
    fn id(&self) -> Option<Pid> {
        let pid = Pid::from_raw(i32::try_from(self.pid).ok()?)?;
        if pid.is_init() { None } else { Some(pid) }
    }
}

/// The fields of `/proc/PID/stat` that identify a process.
struct Stat {
    pid: u32,
    state: char,
    start_ticks: u64,
}

impl Stat {
    fn of_living(pid: u32) -> Option<Self> {
        let stat = Self::parse(&fs::read_to_string(format!("/proc/{pid}/stat")).ok()?)?;
        if matches!(stat.state, 'Z' | 'X') { None } else { Some(stat) }
    }

    fn parse(line: &str) -> Option<Self> {
        // The name in brackets may itself hold spaces and brackets.
        let (head, tail) = line.rsplit_once(") ")?;
        let mut fields = tail.split(' ');
        Some(Self {
            pid: head.split_once(' ')?.0.parse().ok()?,
            state: fields.next()?.chars().next()?,
            start_ticks: fields.nth(18)?.parse().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ends_its_own_process_and_spares_one_that_reuses_the_id() {
        let mut child = std::process::Command::new("sleep").arg("600").spawn().unwrap();
        let process = Process::find(child.id()).unwrap();
        Process { start_ticks: process.start_ticks - 1, ..process.clone() }.end().unwrap();
        Process { boot: "an earlier boot".into(), ..process.clone() }.end().unwrap();
        assert!(process.is_alive());
        process.end().unwrap();
        assert!(!process.is_alive());
        assert!(!child.wait().unwrap().success());
    }

    #[test]
    fn reads_a_stored_record() {
        let stored = r#"{"pid":7,"start_ticks":9,"boot":"b"}"#;
        let process = Process { pid: 7, start_ticks: 9, boot: "b".into() };
        assert_eq!(serde_json::from_str::<Process>(stored).unwrap(), process);
    }
}
