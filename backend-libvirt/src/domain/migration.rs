//! Saves and loads a paused machine as a migration stream, over a socket in its folder.
//!
//! Handing QEMU a descriptor would be simpler, but the binary would then not load with a libvirt before 8.2.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{chown, fchown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::time::TimeVal;
use plumbline_node::{Context, Result, files};
use rustix::fs::{Mode, OFlags};
use serde::Deserialize;
use serde_json::json;

use super::monitor::{Qemu, refusal};

const SOCKET: &str = "socket";
/// How long QEMU may be silent.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Deserialize)]
struct Status {
    #[serde(default)]
    status: String,
    #[serde(rename = "error-desc")]
    error: Option<String>,
}

impl Qemu {
    /// Has `read` take in the machine's whole state. The machine stays paused, with its disks written out.
    pub(crate) fn send_state<T>(
        &self,
        folder: &SocketFolder,
        read: impl FnOnce(UnixStream) -> io::Result<T>,
    ) -> Result<T> {
        // A machine that has not run since it was last saved has given up its disks, and QEMU refuses it.
        if self.ask::<Status>("query-status", json!({}))?.status == "postmigrate" {
            self.resume()?;
            self.pause()?;
        }
        self.tell("migrate-set-parameters", json!({"max-bandwidth": 1_u64 << 40}))?;
        let listener = folder.listen().at("listen in", &folder.path)?;
        self.tell("migrate", json!({"uri": folder.uri}))?;
        let state = listener.accept().and_then(|(stream, _)| read(with_patience(stream)?));
        let ended = self.until_migrated("migrate");
        // If QEMU broke off, it knows why. If we did, it only knows that we did.
        let was_refused = state.as_ref().is_err_and(|it| it.kind() != io::ErrorKind::UnexpectedEof);
        if !was_refused {
            ended?;
        }
        state.doing("save its memory")
    }

    /// Loads `state` into a QEMU that was started to wait for it. One that cannot load it exits.
    pub(crate) fn receive_state(&self, folder: &SocketFolder, state: &[u8]) -> Result<()> {
        folder.let_qemu_listen().at("set the owner of", &folder.path)?;
        self.tell("migrate-incoming", json!({"uri": folder.uri}))?;
        let mut stream = folder.connect().at("reach QEMU in", &folder.path)?;
        // QEMU closes the socket when it is done, so there is nothing to poll for.
        let sent = stream.write_all(state).and_then(|()| stream.shutdown(Shutdown::Write));
        let _ = sent.and_then(|()| stream.read(&mut [0]));
        self.until_migrated("migrate-incoming")
    }

    fn until_migrated(&self, command: &str) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let Status { status, error } = self.ask("query-migrate", json!({}))?;
            if status == "completed" {
                return Ok(());
            }
            if status == "failed" || status == "cancelled" || Instant::now() > deadline {
                return Err(refusal(command, error.unwrap_or(format!("its status is {status}"))));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// A folder for one migration's socket. It goes when this is dropped, or else when its machine's folder is swept.
pub(crate) struct SocketFolder {
    path: PathBuf,
    /// A socket's address holds only 107 bytes of path, so it is reached through this.
    open: File,
    /// As QEMU knows the socket.
    uri: String,
    uid: u32,
}

impl SocketFolder {
    /// Makes it at `path`, which the QEMU of the user `uid` sees as `seen`.
    pub(crate) fn create(path: PathBuf, seen: &Path, uid: u32) -> Result<Self> {
        if path.exists() {
            files::remove(&path)?;
        }
        files::create_dir(&path)?;
        let open = File::open(&path).at("open", &path)?;
        Ok(Self { path, open, uri: format!("unix:{}", seen.join(SOCKET).display()), uid })
    }

    fn socket(&self) -> PathBuf {
        through(&self.open).join(SOCKET)
    }

    fn listen(&self) -> io::Result<UnixListener> {
        let listener = UnixListener::bind(self.socket())?;
        chown(self.socket(), Some(self.uid), None)?;
        let patience = TimeVal::new(PATIENCE.as_secs().cast_signed(), 0);
        setsockopt(&listener, sockopt::ReceiveTimeout, &patience)?;
        Ok(listener)
    }

    fn let_qemu_listen(&self) -> io::Result<()> {
        fchown(&self.open, Some(self.uid), None)
    }

    /// A link in the socket's place must not lead to some other service of the host's.
    fn connect(&self) -> io::Result<UnixStream> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let socket = rustix::fs::open(self.socket(), flags, Mode::empty())?;
        with_patience(UnixStream::connect(through(&socket))?)
    }
}

impl Drop for SocketFolder {
    fn drop(&mut self) {
        // QEMU removes a socket of its own.
        let _ = fs::remove_file(self.socket());
        let _ = fs::remove_dir(&self.path);
    }
}

fn through(open: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", open.as_raw_fd()).into()
}

fn with_patience(stream: UnixStream) -> io::Result<UnixStream> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}
