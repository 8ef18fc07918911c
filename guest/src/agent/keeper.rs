//! Starts a command below a keeper: a process that adopts the command's orphans, so that all which the
//! command starts stays below it. The keeper reports the command's end, and exits when it has no child left.
//!
//! Copying the agent for each of the two would take an emulator longer than running a short command. So both
//! share the agent's memory, the command until it has loaded its program. On that side there are only bare
//! system calls: the C library's would write the `errno` of one of the agent's threads, or act on all of them.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString, c_char, c_int, c_void};
use std::io::{self, PipeReader, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::process;

/// Far more than the two small functions need.
const STACK: usize = 32 * 1024;
/// The keeper's descriptor for the command's wait status, after the command's three streams.
const STATUS: usize = 3;

/// What to run, as whom, and where.
pub(crate) struct Order<'a> {
    pub(crate) argv: &'a [String],
    pub(crate) environment: BTreeMap<OsString, OsString>,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) groups: Vec<u32>,
    pub(crate) folder: std::path::PathBuf,
}

/// The agent's ends of a command's streams.
pub(crate) struct Pipes {
    pub(crate) stdin: PipeWriter,
    pub(crate) stdout: PipeReader,
    pub(crate) stderr: PipeReader,
    /// Gives the command's wait status, once it has ended.
    pub(crate) status: PipeReader,
}

/// All that the two processes read. They write only to what is atomic, and to their stacks.
struct Launch {
    /// Where the program may be, in order.
    places: Vec<CString>,
    /// `/bin/sh`, for a script that names no interpreter; then the arguments, and a null.
    argv: Vec<AtomicPtr<c_char>>,
    envp: Vec<AtomicPtr<c_char>>,
    /// What those two point to.
    _texts: [Vec<CString>; 2],
    uid: u32,
    gid: u32,
    groups: Vec<u32>,
    folder: CString,
    descriptors: [RawFd; STATUS + 1],
    /// Why the command did not start, or 0.
    failure: AtomicI32,
    /// Whether the command has stopped using this memory.
    is_launched: AtomicBool,
    stacks: [Box<[MaybeUninit<u128>]>; 2],
    tops: [*mut c_void; 2],
}

/// Dropping it ends the command with all that it started, unless that is to be spared.
pub(crate) struct Keeper {
    pub(crate) pid: Pid,
    pub(crate) spare_the_rest: bool,
    launch: NonNull<Launch>,
}

impl Keeper {
    pub(crate) fn start(order: Order<'_>) -> io::Result<(Self, Pipes)> {
        let ((input, stdin), (stdout, output)) = (io::pipe()?, io::pipe()?);
        let ((stderr, errors), (status, report)) = (io::pipe()?, io::pipe()?);
        let theirs =
            [input.as_raw_fd(), output.as_raw_fd(), errors.as_raw_fd(), report.as_raw_fd()];
        let launch = Box::new(Launch::of(order, theirs)?);
        let (top, launch) = (launch.tops[0], NonNull::from(Box::leak(launch)));
        // SAFETY: the stack is the keeper's alone, and it and the rest of `launch` outlive both processes: see `drop`.
        let pid = unsafe {
            libc::clone(keep, top, libc::CLONE_VM | libc::SIGCHLD, launch.as_ptr().cast())
        };
        let pid = Errno::result(pid).inspect_err(|_| {
            // SAFETY: it came from a box, and no process was made to share it.
            drop(unsafe { Box::from_raw(launch.as_ptr()) });
        })?;
        let keeper = Self { pid: Pid::from_raw(pid), spare_the_rest: false, launch };
        Ok((keeper, Pipes { stdin, stdout, stderr, status }))
    }

    fn launch(&self) -> &Launch {
        // SAFETY: it is freed only when this is dropped, and nobody has a `&mut` to it.
        unsafe { self.launch.as_ref() }
    }

    /// Why the command could not start. That is known once its status has come.
    pub(crate) fn failure(&self) -> Option<io::Error> {
        let code = self.launch().failure.load(Ordering::Acquire);
        (code != 0).then(|| io::Error::from_raw_os_error(code))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // The keeper exits once nothing is left below it. A process stuck in the kernel never goes.
        let deadline = Instant::now() + Duration::from_secs(10);
        let mut is_alive = true;
        while !self.spare_the_rest && is_alive && Instant::now() < deadline {
            kill_below(self.pid);
            thread::sleep(Duration::from_millis(5));
            is_alive = waitpid(self.pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive);
        }
        if is_alive {
            let _ = kill(self.pid, Signal::SIGKILL);
            while waitpid(self.pid, None) == Err(Errno::EINTR) {}
        }
        // If the keeper was killed as it started the command, that may still be reading. Then it is leaked.
        if self.launch().is_launched.load(Ordering::Acquire) {
            // SAFETY: it came from a box. The keeper is gone, and the command has memory of its own or is gone.
            drop(unsafe { Box::from_raw(self.launch.as_ptr()) });
        }
    }
}

pub(crate) fn kill_below(keeper: Pid) {
    for pid in process::descendants(keeper) {
        let _ = kill(pid, Signal::SIGKILL);
    }
}

impl Launch {
    fn of(order: Order<'_>, descriptors: [RawFd; STATUS + 1]) -> io::Result<Self> {
        let Order { argv, environment, uid, gid, groups, folder } = order;
        let text = |text: &OsStr| Ok(CString::new(text.as_bytes())?);
        let program = argv.first().map_or("", String::as_str);
        let search =
            environment.get(OsStr::new("PATH")).map_or(OsStr::new(""), OsString::as_os_str);
        let places = match program {
            _ if program.is_empty() || program.contains('/') => vec![program.into()],
            _ => std::env::split_paths(search).map(|folder| folder.join(program)).collect(),
        };
        let arguments = ["/bin/sh"].into_iter().chain(argv.iter().map(String::as_str));
        let arguments = arguments.map(|it| text(it.as_ref())).collect::<io::Result<Vec<_>>>()?;
        let variables =
            environment.iter().map(|(name, value)| text(&[&**name, value].join("=".as_ref())));
        let variables = variables.collect::<io::Result<Vec<_>>>()?;
        let pointers = |texts: &[CString]| {
            let all = texts.iter().map(|it| it.as_ptr().cast_mut()).chain([null_mut()]);
            all.map(AtomicPtr::new).collect()
        };
        let stacks = [(); 2].map(|()| Box::new_uninit_slice(STACK / size_of::<u128>()));
        let mut launch = Self {
            places: places.iter().map(|it| text(Path::as_os_str(it))).collect::<io::Result<_>>()?,
            argv: pointers(&arguments),
            envp: pointers(&variables),
            _texts: [arguments, variables],
            uid,
            gid,
            groups,
            folder: text(folder.as_os_str())?,
            descriptors,
            failure: AtomicI32::new(0),
            is_launched: AtomicBool::new(false),
            stacks,
            tops: [null_mut(); 2],
        };
        launch.tops = launch.stacks.each_mut().map(|stack| stack.as_mut_ptr_range().end.cast());
        Ok(launch)
    }
}

/// A system call that leaves `errno` alone. A failure is its code.
///
/// # Safety
///
/// Each argument must be what the call takes, and a pointer among them valid for what the call does with it.
unsafe fn call<const N: usize>(number: libc::c_long, given: [usize; N]) -> Result<usize, c_int> {
    let [a, b, c, d] = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    let result: isize;
    // SAFETY: this is Linux's calling convention on x86-64, and the caller vouches for the rest.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") 0,
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    usize::try_from(result).map_err(|_| c_int::try_from(result.unsigned_abs()).unwrap_or(libc::EIO))
}

const fn word(value: c_int) -> usize {
    value.cast_unsigned() as usize
}

fn address<T: ?Sized>(value: &T) -> usize {
    std::ptr::from_ref(value).expose_provenance()
}

fn block_signals(mask: u64) -> Result<usize, c_int> {
    // SAFETY: the kernel reads one mask, of the size that is given.
    unsafe {
        call(
            libc::SYS_rt_sigprocmask,
            [word(libc::SIG_SETMASK), address(&mask), 0, size_of_val(&mask)],
        )
    }
}

/// The keeper's whole life.
extern "C" fn keep(shared: *mut c_void) -> c_int {
    // SAFETY: `Keeper::start` passed a `Launch` that outlives this process. The descriptors here are copies that
    // no Rust value owns. The only pointers are to `raw`, which outlives the calls, and to the command's own stack.
    unsafe {
        let launch = &*shared.cast::<Launch>();
        let _ = block_signals(u64::MAX);
        let _ = call(libc::SYS_prctl, [word(libc::PR_SET_CHILD_SUBREAPER), 1]);
        for (to, from) in launch.descriptors.into_iter().enumerate() {
            let flags = if to == STATUS { libc::O_CLOEXEC } else { 0 };
            let _ = call(libc::SYS_dup3, [word(from), to, word(flags)]);
        }
        if call(libc::SYS_close_range, [STATUS + 1, u32::MAX as usize]).is_err() {
            (STATUS + 1..1024).for_each(|descriptor| _ = call(libc::SYS_close, [descriptor]));
        }
        // This one of the C library's writes `errno` only when the guest has no room for a process at all.
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        let command = libc::clone(become_command, launch.tops[1], flags, shared);
        launch.is_launched.store(true, Ordering::Release);
        (0..STATUS).for_each(|stream| _ = call(libc::SYS_close, [stream]));
        let mut raw: c_int = 0;
        let at = (&raw mut raw).expose_provenance();
        if command < 0 {
            launch.failure.store(libc::EAGAIN, Ordering::Release);
            let _ = call(libc::SYS_write, [STATUS, at, size_of::<c_int>()]);
        }
        loop {
            match call(libc::SYS_wait4, [usize::MAX, at]) {
                Ok(ended) if ended == word(command) => {
                    _ = call(libc::SYS_write, [STATUS, at, size_of::<c_int>()])
                }
                Ok(_) | Err(libc::EINTR) => {}
                Err(_) => return 0,
            }
        }
    }
}

extern "C" fn become_command(shared: *mut c_void) -> c_int {
    // SAFETY: `keep` passed its `Launch`, which outlives this process's use of the agent's memory.
    let launch = unsafe { &*shared.cast::<Launch>() };
    let Err(code) = load_program(launch);
    launch.failure.store(code, Ordering::Release);
    127
}

/// Takes on the command's identity, and looks for its program as `execvp` does.
fn load_program(launch: &Launch) -> Result<std::convert::Infallible, c_int> {
    let Launch { places, argv, envp, uid, gid, groups, folder, .. } = launch;
    // SAFETY: every pointer is to a list or a C string of `launch`'s, of the length that is given or ended by a null.
    unsafe {
        // The kernel's `sigaction` for the default: no handler, flag, restorer or mask.
        call(
            libc::SYS_rt_sigaction,
            [word(libc::SIGPIPE), address(&[0_u64; 4]), 0, size_of::<u64>()],
        )?;
        call(libc::SYS_setsid, [])?;
        call(libc::SYS_setgroups, [groups.len(), address(&groups[..])])?;
        call(libc::SYS_setgid, [*gid as usize])?;
        // The saved id stays root's until the program is loaded, which overwrites it and drops every capability.
        // So the user can never trace this process while it has the agent's memory.
        let _ = call(
            libc::SYS_prctl,
            [word(libc::PR_CAP_AMBIENT), word(libc::PR_CAP_AMBIENT_CLEAR_ALL)],
        );
        call(libc::SYS_setresuid, [*uid as usize, *uid as usize, 0])?;
        call(libc::SYS_chdir, [address(folder.as_c_str())])?;
        block_signals(0)?;
        let ([shell, name, ..], envp) = (&argv[..], address(&envp[..])) else {
            return Err(libc::EINVAL);
        };
        let mut failure = libc::ENOENT;
        for place in places {
            match call(libc::SYS_execve, [address(place.as_c_str()), address(&argv[1..]), envp]) {
                Err(libc::ENOEXEC) => {
                    name.store(place.as_ptr().cast_mut(), Ordering::Relaxed);
                    let shell = shell.load(Ordering::Relaxed).expose_provenance();
                    call(libc::SYS_execve, [shell, address(&argv[..]), envp])?;
                }
                Err(libc::EACCES) => failure = libc::EACCES,
                Err(libc::ENOENT | libc::ENOTDIR) if places.len() > 1 => {}
                other => _ = other?,
            }
        }
        Err(failure)
    }
}
