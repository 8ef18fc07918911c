//! The agent's calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::SigSet;
use nix::unistd;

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

/// Makes `command` end by SIGALRM if it still runs after this long.
pub(crate) fn ending_after(command: &mut Command, seconds: u32) -> &mut Command {
    let set_alarm = move || {
        SigSet::empty().thread_set_mask()?;
        unistd::alarm::set(seconds);
        Ok(())
    };
    // SAFETY: the closure makes system calls only; it neither allocates nor locks.
    unsafe { command.pre_exec(set_alarm) }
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
