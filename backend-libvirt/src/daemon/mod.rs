//! The embedded libvirt: one per state folder, started on demand and stopped with the last range.

mod process;
mod sandbox;

use std::fs::{File, Metadata};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use self::process::Process;
pub(crate) use self::process::boot_id;
pub(crate) use self::sandbox::RANGES;
use self::sandbox::Sandbox;
use crate::domain::Hypervisor;
use crate::error::{Context, Error, Result, effect};
use crate::files::{self, Lock};

const SOCKET: &str = "root/run/libvirt/libvirt-sock";
const LOG_SOCKET: &str = "root/run/libvirt/virtlogd-sock";
const PATIENCE: Duration = Duration::from_secs(120);

/// The embedded libvirt of one state folder, whether or not it runs.
#[derive(Clone, Debug)]
pub(crate) struct Daemon {
    folder: PathBuf,
}

/// A daemon that has answered.
#[derive(Clone, Debug)]
pub(crate) struct Running(Process);

impl Running {
    /// The socket is reached through `/proc`, so the state folder's depth does not matter.
    pub(crate) fn uri(&self) -> String {
        format!("qemu+unix:///system?socket={}", self.0.path(SOCKET).display())
    }

    /// The namespace in which libvirt makes taps.
    pub(crate) fn network_namespace(&self) -> PathBuf {
        self.0.path("ns/net")
    }
}

impl Daemon {
    pub(crate) fn new(state: &Path) -> Self {
        Self { folder: state.join("libvirt") }
    }

    /// The folder of the ranges' folders. While it holds any, the daemon is left running.
    pub(crate) fn ranges(&self) -> PathBuf {
        self.folder.join("ranges")
    }

    /// The daemon, if it runs. If it does not, neither does any of its guests.
    pub(crate) fn running(&self) -> Result<Option<Running>> {
        match files::read_record::<Process>(&self.record())? {
            Some(process) if self.answers(&process)? => {
                self.refuse_if_copied(&process).map(|()| Some(Running(process)))
            }
            _ => Ok(None),
        }
    }

    /// The daemon, started if need be. The caller's range must have its folder already.
    pub(crate) fn ensure(&self, cache: &Path, kvm: bool) -> Result<Running> {
        let _lock = Lock::folder(&self.folder)?;
        if let Some(running) = self.running()? {
            return Ok(running);
        }
        let process = effect("start libvirt", || self.start(cache, kvm))?;
        match self.answers(&process) {
            Ok(true) => Ok(Running(process)),
            Ok(false) => Err(Error::Program {
                program: "the embedded libvirt".to_owned(),
                output: files::tail(&self.log(), 10),
            }),
            Err(error) => process.end().and(Err(error)),
        }
    }

    /// Stops the daemon, unless `needs` says of some range's folder that it needs it.
    pub(crate) fn stop_unless(&self, needs: impl Fn(&Path) -> bool) -> Result<()> {
        let _lock = Lock::folder(&self.folder)?;
        if files::list(&self.ranges())?.iter().any(|range| needs(range)) {
            return Ok(());
        }
        if let Some(process) = files::read_record::<Process>(&self.record())? {
            self.refuse_if_copied(&process)?;
            effect("stop libvirt", || process.end())?;
        }
        files::remove(&self.record())?;
        files::remove(&self.log())
    }

    /// Whether one was started and has not been stopped. It may have died.
    pub(crate) fn is_recorded(&self) -> bool {
        self.record().exists()
    }

    /// A copy of a state folder names the processes of the original, which it must never end.
    fn refuse_if_copied(&self, process: &Process) -> Result<()> {
        let place = |path: PathBuf| path.metadata().ok().filter(|found| found.nlink() > 0);
        let served = place(process.path(&format!("root{RANGES}"))).filter(|_| process.is_alive());
        let identity = |found: Metadata| (found.dev(), found.ino());
        match served.map(identity) {
            Some(served) if place(self.ranges()).map(identity) != Some(served) => {
                Err(Error::refused(
                    format!(
                        "{} is a copy of a folder whose ranges still run",
                        self.folder.display()
                    ),
                    "use the original, or delete the copy",
                ))
            }
            _ => Ok(()),
        }
    }

    fn record(&self) -> PathBuf {
        self.folder.join("daemon.json")
    }

    fn log(&self) -> PathBuf {
        self.folder.join("daemon.log")
    }

    fn start(&self, cache: &Path, kvm: bool) -> Result<Process> {
        // What libvirt learns of QEMU depends on whether it sees KVM.
        let capabilities = cache.join(if kvm { "libvirt-kvm" } else { "libvirt-emulation" });
        files::create_dir(&capabilities)?;
        files::create_dir(&self.ranges())?;

        let log = File::create(self.log()).at("create", self.log())?;
        let sandbox = Sandbox { ranges: self.ranges(), capabilities, log, kvm };

        let (sender, receiver) = mpsc::channel();
        // This thread is lost to the namespaces. It stays to reap the child if we outlive it.
        let parent = move || match sandbox.enter_and_spawn() {
            Ok(mut child) => {
                let _ = sender.send(Ok((child.id(), child.stdin.take())));
                let _ = child.wait();
            }
            Err(error) => drop(sender.send(Err(error))),
        };
        let action = "start the embedded libvirt";
        std::thread::Builder::new().name("libvirt".into()).spawn(parent).doing(action)?;
        let (pid, stdin) = receiver.recv().map_err(std::io::Error::other).doing(action)??;
        let (process, mut stdin) =
            Process::find(pid).zip(stdin).ok_or(std::io::ErrorKind::NotFound).doing(action)?;
        files::write_record(&self.record(), &process)?;
        stdin.write_all(b"recorded\n").doing(action)?;
        Ok(process)
    }

    /// Waits until both daemons answer, or their supervisor has ended.
    fn answers(&self, process: &Process) -> Result<bool> {
        let started = Instant::now();
        let uri = Running(process.clone()).uri();
        while process.is_alive() {
            let logs = UnixStream::connect(process.path(LOG_SOCKET)).is_ok();
            if logs && process.path(SOCKET).exists() && Hypervisor::open(&uri).is_ok() {
                return Ok(true);
            }
            if started.elapsed() > PATIENCE {
                let remedy = format!("its log ends:\n{}", files::tail(&self.log(), 10));
                return Err(Error::refused("the embedded libvirt does not answer", remedy));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(false)
    }
}
