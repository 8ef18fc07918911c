//! Starts a command below a subreaper: a process that adopts the command's orphans, so that everything the
//! command starts can be found. The subreaper reports the command's status, and exits when it has no child left.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{self, ForkResult, Gid, Pid, Uid};

use crate::process;

/// Who a command runs as, and where.
pub(crate) struct Identity {
    pub(crate) uid: Uid,
    pub(crate) gid: Gid,
    pub(crate) groups: Vec<Gid>,
    pub(crate) folder: CString,
}

/// The agent's ends of a command's streams.
pub(crate) struct Pipes {
    pub(crate) stdin: PipeWriter,
    pub(crate) stdout: PipeReader,
    pub(crate) stderr: PipeReader,
    /// Gives the command's wait status, once it has ended.
    pub(crate) status: PipeReader,
}

/// Dropping it kills the command and everything that it started, unless it was released.
pub(crate) struct Subreaper {
    child: Child,
    is_released: bool,
}

impl Subreaper {
    /// Returns once the command's program has been loaded.
    pub(crate) fn start(mut command: Command, identity: Identity) -> io::Result<(Self, Pipes)> {
        let (stdin_reader, stdin) = io::pipe()?;
        let (stdout, stdout_writer) = io::pipe()?;
        let (stderr, stderr_writer) = io::pipe()?;
        let (status, status_writer) = io::pipe()?;
        command.stdin(stdin_reader).stdout(stdout_writer).stderr(stderr_writer);
        let split = move || {
            SigSet::all().thread_set_mask()?;
            nix::sys::prctl::set_child_subreaper(true)?;
            // SAFETY: this process has one thread, and both sides go on with system calls only.
            match unsafe { unistd::fork() }? {
                ForkResult::Parent { child } => reap(child, status_writer.as_raw_fd()),
                ForkResult::Child => assume(&identity),
            }
        };
        // SAFETY: the closure makes system calls only; it neither allocates nor locks.
        let child = unsafe { command.pre_exec(split) }.spawn()?;
        Ok((Self { child, is_released: false }, Pipes { stdin, stdout, stderr, status }))
    }

    pub(crate) fn kill_descendants(&self) {
        for pid in process::descendants(process::pid(&self.child)) {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }

    /// Lets what the command has started go on running.
    pub(crate) fn release(&mut self) {
        self.is_released = true;
    }
}

impl Drop for Subreaper {
    fn drop(&mut self) {
        // A process that is stuck in the kernel never goes.
        let deadline = Instant::now() + Duration::from_secs(10);
        while !self.is_released
            && matches!(self.child.try_wait(), Ok(None))
            && Instant::now() < deadline
        {
            self.kill_descendants();
            thread::sleep(Duration::from_millis(5));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The subreaper's whole life.
fn reap(command: Pid, status: RawFd) -> ! {
    // SAFETY: this process never returns to code that owns a descriptor, so it may close them.
    // The only pointers are to `raw`, which outlives the calls.
    unsafe {
        close_fds::close_open_fds(0, &[status]);
        loop {
            let mut raw: libc::c_int = 0;
            let ended = libc::waitpid(-1, &raw mut raw, 0);
            if ended == command.as_raw() {
                libc::write(status, (&raw const raw).cast(), size_of_val(&raw));
            } else if ended < 0 && Errno::last() != Errno::EINTR {
                libc::_exit(0);
            }
        }
    }
}

/// Runs in the command's process, before its program is loaded.
fn assume(identity: &Identity) -> io::Result<()> {
    // The agent may have inherited descriptors from whatever started it.
    close_fds::set_fds_cloexec(3, &[]);
    unistd::setsid()?;
    unistd::setgroups(&identity.groups)?;
    unistd::setgid(identity.gid)?;
    let clear_all = libc::c_long::from(libc::PR_CAP_AMBIENT_CLEAR_ALL);
    // SAFETY: this request takes only integers. A kernel that refuses it has no ambient capabilities.
    unsafe { libc::prctl(libc::PR_CAP_AMBIENT, clear_all, 0_i64, 0_i64, 0_i64) };
    // The saved id stays root's until exec overwrites it, so the user cannot trace this copy of the agent's memory.
    unistd::setresuid(identity.uid, identity.uid, Uid::from_raw(0))?;
    unistd::chdir(identity.folder.as_c_str())?;
    Ok(SigSet::empty().thread_set_mask()?)
}
