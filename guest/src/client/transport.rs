//! Getting a line to an agent: a socket of its own, or one of a machine's serial ports.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::libc;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::wire::{PORTS, port_name};

/// The ports that commands and copies may not take, so that they never hold up a verification.
const KEPT_FOR_SHORT_CALLS: usize = 2;
const PAUSE: Duration = Duration::from_millis(10);

/// A virtio-serial port that a virtual machine must have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the guest.
    pub name: String,
    /// The unix socket on which the hypervisor must listen for it.
    pub socket: PathBuf,
}

/// The ports of a machine whose sockets are kept in `folder`.
pub fn ports(folder: &Path) -> Vec<Port> {
    (0..PORTS)
        .map(|index| Port { name: port_name(index), socket: socket_of(folder, index) })
        .collect()
}

fn socket_of(folder: &Path, index: usize) -> PathBuf {
    folder.join(format!("agent-{index}.sock"))
}

#[derive(Clone, Debug)]
pub(super) enum Transport {
    Ports(PathBuf),
    Socket(PathBuf),
}

/// Whether a call lasts as long as its user likes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Length {
    Short,
    Long,
    /// It is short, and the next on its line may be long.
    Greeting,
}

#[derive(Debug)]
pub(super) struct Line {
    pub(super) stream: UnixStream,
    /// A port takes one client at a time. The kernel lets go of this if the process dies.
    _claim: Option<File>,
    /// Whether it is one of those that are kept for short calls.
    is_reserved: bool,
    /// Whether the agent has answered on it.
    pub(super) is_greeted: bool,
}

impl Line {
    pub(super) fn suits(&self, length: Length) -> bool {
        length != Length::Long || !self.is_reserved
    }
}

impl Transport {
    pub(super) async fn open(&self, length: Length, patience: Duration) -> Result<Line, Error> {
        let deadline = Instant::now() + patience;
        let (socket, claim, is_reserved) = match self {
            Self::Socket(socket) => (socket.clone(), None, false),
            Self::Ports(folder) => loop {
                match claim_port(folder, length)? {
                    Some((socket, claim, index)) => {
                        break (socket, Some(claim), index < KEPT_FOR_SHORT_CALLS);
                    }
                    None if Instant::now() >= deadline => return Err(Error::Busy),
                    None => sleep(PAUSE).await,
                }
            },
        };
        loop {
            match connect(&socket).await {
                Ok(stream) => {
                    return Ok(Line { stream, _claim: claim, is_reserved, is_greeted: false });
                }
                Err(source) if source.kind() != ErrorKind::WouldBlock => {
                    return Err(Error::Unreachable { path: socket, source });
                }
                Err(_) if Instant::now() >= deadline => return Err(Error::Silent(patience)),
                // The hypervisor has yet to notice that earlier clients have gone.
                Err(_) => sleep(PAUSE).await,
            }
        }
    }
}

fn claim_port(folder: &Path, length: Length) -> Result<Option<(PathBuf, File, usize)>, Error> {
    let (first, count) = match length {
        Length::Short => (0, PORTS),
        Length::Long => (KEPT_FOR_SHORT_CALLS, PORTS - KEPT_FOR_SHORT_CALLS),
        Length::Greeting => (KEPT_FOR_SHORT_CALLS, PORTS),
    };
    for index in (first..first + count).map(|index| index % PORTS) {
        let socket = socket_of(folder, index);
        let path = socket.with_extension("lock");
        let mut options = File::options();
        // The hypervisor can write to this folder, and is less trusted than this process.
        options.create(true).write(true).mode(0o600);
        options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let claimed = options.open(&path).and_then(|lock| match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        });
        if let Some(lock) = claimed.map_err(|source| Error::Unreachable { path, source })? {
            return Ok(Some((socket, lock, index)));
        }
    }
    Ok(None)
}

/// Goes through a descriptor: a socket's address holds only 107 bytes of path, and a link in the
/// socket's place must not lead to some other service of the host's.
async fn connect(socket: &Path) -> io::Result<UnixStream> {
    let flags = libc::O_PATH | libc::O_NOFOLLOW;
    let handle = File::options().read(true).custom_flags(flags).open(socket)?;
    UnixStream::connect(format!("/proc/self/fd/{}", handle.as_raw_fd())).await
}
