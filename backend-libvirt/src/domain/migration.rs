//! Saves and loads a paused machine as a migration stream, over a socket that only its QEMU has.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use plumbline_node::{Context, Result};
use serde::Deserialize;
use serde_json::json;

use super::failed;
use super::monitor::{Qemu, refusal};

/// QEMU's name for its end of the socket.
const SOCKET: &str = "plumbline-migration";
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
        read: impl FnOnce(UnixStream) -> io::Result<T>,
    ) -> Result<T> {
        // A machine that has not run since it was last saved has given up its disks, and QEMU refuses it.
        if self.ask::<Status>("query-status", json!({}))?.status == "postmigrate" {
            self.resume()?;
            self.pause()?;
        }
        self.tell("migrate-set-parameters", json!({"max-bandwidth": 1_u64 << 40}))?;
        let stream = self.connect()?;
        self.tell("migrate", json!({"uri": format!("fd:{SOCKET}")}))?;
        let state = read(stream);
        let ended = self.until_migrated("migrate");
        // If QEMU broke off, it knows why. If we did, it only knows that we did.
        let was_refused = state.as_ref().is_err_and(|it| it.kind() != io::ErrorKind::UnexpectedEof);
        if !was_refused {
            ended?;
        }
        state.doing("save its memory")
    }

    /// Loads `state` into a QEMU that was started to wait for it. One that cannot load it exits.
    pub(crate) fn receive_state(&self, state: &[u8]) -> Result<()> {
        let mut stream = self.connect()?;
        self.tell("migrate-incoming", json!({"uri": format!("fd:{SOCKET}")}))?;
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

    /// Our end of a new socket, whose other end QEMU has as [`SOCKET`].
    fn connect(&self) -> Result<UnixStream> {
        let action = "make a socket for QEMU";
        let (ours, theirs) = UnixStream::pair().doing(action)?;
        ours.set_read_timeout(Some(PATIENCE)).doing(action)?;
        ours.set_write_timeout(Some(PATIENCE)).doing(action)?;
        let request = json!({"execute": "getfd", "arguments": {"fdname": SOCKET}});
        let request = CString::new(request.to_string()).doing(action)?;
        let mut descriptor = theirs.as_raw_fd();
        let mut answer = null_mut();
        // SAFETY: the domain, the request and the descriptor outlive the call, which gives us `answer` to free.
        // If QEMU refuses, so it does the command that names the socket.
        let outcome = unsafe {
            let outcome = virt::sys::virDomainQemuMonitorCommandWithFiles(
                self.0.as_ptr(),
                request.as_ptr(),
                1,
                &raw mut descriptor,
                null_mut(),
                null_mut(),
                &raw mut answer,
                0,
            );
            nix::libc::free(answer.cast());
            outcome
        };
        if outcome < 0 {
            return Err(failed("give QEMU a socket")(virt::error::Error::last_error()));
        }
        Ok(ours)
    }
}
