//! The agent's calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::SigSet;
use nix::unistd::{self, ForkResult, Gid, Uid};

/// Who a command runs as, and where.
pub(crate) struct Identity {
    pub(crate) uid: Uid,
    pub(crate) gid: Gid,
    pub(crate) groups: Vec<Gid>,
    pub(crate) folder: CString,
}

/// Makes `command` start a session of its own, with no signal blocked. If its standard input is a
/// terminal, that becomes its controlling terminal.
pub(crate) fn in_new_session(command: &mut Command) -> &mut Command {
    let detach = || {
        SigSet::empty().thread_set_mask()?;
        unistd::setsid()?;
        // SAFETY: TIOCSCTTY takes an integer, and fails harmlessly on anything but a terminal.
        unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) };
        Ok(())
    };
    // SAFETY: the closure makes system calls only; it neither allocates nor locks.
    unsafe { command.pre_exec(detach) }
}

/// Makes the process that `command` spawns a keeper, and the command itself its child.
///
/// The keeper adopts the command's orphans, so everything that the command starts stays below it.
/// It writes the command's wait status to `status`, and exits when it has no child left.
pub(crate) fn under_keeper(command: &mut Command, identity: Identity, status: BorrowedFd<'_>) {
    let status = status.as_raw_fd();
    let split = move || -> io::Result<()> {
        nix::sys::prctl::set_child_subreaper(true)?;
        // SAFETY: this process has one thread, and both sides go on with system calls only.
        if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
            keep(child.as_raw(), status);
        }
        unistd::setsid()?;
        unistd::setgroups(&identity.groups)?;
        unistd::setgid(identity.gid)?;
        unistd::setuid(identity.uid)?;
        Ok(unistd::chdir(identity.folder.as_c_str())?)
    };
    // SAFETY: the closure makes system calls only; it neither allocates nor locks.
    unsafe { command.pre_exec(split) };
}

fn keep(command: libc::pid_t, status: RawFd) -> ! {
    let _ = SigSet::all().thread_set_mask();
    // SAFETY: this process never returns to code that owns a descriptor, so it may close them all.
    // The only pointers are to `raw`, which outlives the calls.
    unsafe {
        libc::dup2(status, 0);
        if libc::syscall(libc::SYS_close_range, 1, libc::c_uint::MAX, 0) != 0 {
            for descriptor in 1..1024 {
                libc::close(descriptor);
            }
        }
        loop {
            let mut raw: libc::c_int = 0;
            let ended = libc::waitpid(-1, &raw mut raw, 0);
            if ended == command {
                libc::write(0, (&raw const raw).cast(), size_of_val(&raw));
            } else if ended < 0 && Errno::last() != Errno::EINTR {
                libc::_exit(0);
            }
        }
    }
}

/// How many bytes wait in a pipe.
pub(crate) fn unread(pipe: BorrowedFd<'_>) -> io::Result<u64> {
    let mut count: libc::c_int = 0;
    // SAFETY: FIONREAD writes one int, and `count` is one.
    Errno::result(unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &raw mut count) })?;
    Ok(count.unsigned_abs().into())
}

/// Has the kernel draw new keys from its pool at once, in place of within a minute.
pub(crate) fn reseed(urandom: &std::fs::File) -> io::Result<()> {
    const RNDRESEEDCRNG: libc::c_ulong = 0x5207;
    // SAFETY: this request takes no argument.
    Errno::result(unsafe { libc::ioctl(urandom.as_raw_fd(), RNDRESEEDCRNG, 0) })?;
    Ok(())
}

/// Keeps name lookups to /etc/hosts and DNS. For any other source in nsswitch.conf, the C library
/// would load one of the image's shared libraries, which a static program cannot survive.
pub(crate) fn use_built_in_resolver() {
    unsafe extern "C" {
        fn __nss_configure_lookup(
            database: *const libc::c_char,
            sources: *const libc::c_char,
        ) -> libc::c_int;
    }
    // SAFETY: glibc declares this function in <nss.h>; both strings end in NUL and are static.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}
