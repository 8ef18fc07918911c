//! A process known by its id, its start time and the host's boot, so that a reused id is never hit.

use std::fs;
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};

/// The first process of a daemon.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pid: u32,
    start_ticks: u64,
    boot: String,
}

/// What tells this boot of the host from any other.
pub fn boot_id() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned())
}

impl Process {
    /// The living process with that id.
    pub(super) fn find(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The command's name comes before these fields, and may hold spaces and brackets.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let start_ticks = fields.get(19)?.parse().ok()?;
        let ended = matches!(fields[0], "Z" | "X");
        (!ended).then_some(Self { pid, start_ticks, boot: boot_id()? })
    }

    pub(super) fn is_alive(&self) -> bool {
        Self::find(self.pid).as_ref() == Some(self)
    }

    /// A path under the process's folder in `/proc`.
    pub fn path(&self, rest: &str) -> PathBuf {
        format!("/proc/{}/{rest}", self.pid).into()
    }

    /// Kills the process and waits until it has ended.
    pub(super) fn end(&self) -> Result<()> {
        let action = || format!("end process {}", self.pid);
        let Some(pid) = i32::try_from(self.pid).ok().and_then(Pid::from_raw) else { return Ok(()) };
        // The handle is taken before the check, so both are about the same process.
        let handle = pidfd_open(pid, PidfdFlags::empty());
        if !self.is_alive() {
            return Ok(());
        }
        let handle = handle.doing(action())?;
        match pidfd_send_signal(&handle, Signal::KILL) {
            Err(Errno::SRCH) => return Ok(()),
            sent => sent.doing(action())?,
        }
        let patience = Timespec { tv_sec: 120, tv_nsec: 0 };
        let wait = || poll(&mut [PollFd::new(&handle, PollFlags::IN)], Some(&patience));
        if retry_on_intr(wait).doing(action())? == 0 {
            let problem = format!("process {} was killed and has not ended", self.pid);
            return Err(Error::refused(problem, "look for a stalled disk, then try again"));
        }
        Ok(())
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
}
