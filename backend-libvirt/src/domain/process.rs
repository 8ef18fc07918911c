//! Ends a QEMU of the embedded libvirt sooner than libvirt would.
//!
//! libvirt sleeps for 200 ms whenever it has signalled a QEMU that is not yet gone, and does so as soon as the
//! monitor closes. So the process is killed here, and its sockets are kept open until libvirt has been told.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use plumbline_fabric::subprocess::Process;
use rustix::process::{
    Flock, FlockType, Pid, PidfdFlags, PidfdGetfdFlags, Signal, fcntl_getlk, pidfd_getfd,
    pidfd_open, pidfd_send_signal,
};

/// QEMU has a few dozen, unless a guest controls it.
const MOST_DESCRIPTORS: usize = 128;
const TO_END: Duration = Duration::from_millis(200);

/// Kills the QEMU of the domain `name`, which then writes nothing more to its disks. Returns its sockets.
pub(crate) fn kill(daemon: &Process, name: &str) -> io::Result<Vec<OwnedFd>> {
    let pid_file = File::open(daemon.path(&format!("root/run/libvirt/qemu/{name}.pid")))?;
    let pid = holder(&pid_file)?;
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    // The handle is taken before this check, so both are about the same process.
    if holder(&pid_file)? != pid {
        return Err(io::ErrorKind::NotFound.into());
    }
    let folder = Path::new("/proc").join(pid.as_raw_nonzero().to_string());
    let copy_if_socket = |entry: fs::DirEntry| {
        let number = entry.file_name().to_str()?.parse().ok()?;
        fs::read_link(entry.path()).ok()?.to_str()?.strip_prefix("socket:")?;
        pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok()
    };
    let open = fs::read_dir(folder.join("fd"))?.flatten().take(MOST_DESCRIPTORS);
    let sockets = open.filter_map(copy_if_socket).collect();
    pidfd_send_signal(&process, Signal::KILL)?;
    let deadline = Instant::now() + TO_END;
    while folder.exists() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(sockets)
}

/// The file has QEMU's id inside the daemon's namespace. Its lock, which QEMU holds, gives the id in ours.
fn holder(pid_file: &File) -> io::Result<Pid> {
    let lock = fcntl_getlk(pid_file, &Flock::from(FlockType::WriteLock))?;
    lock.and_then(|lock| lock.pid).ok_or(io::ErrorKind::NotFound.into())
}
