//! An embedded daemon: one per state folder, started on demand and stopped with the last range.

mod process;
mod sandbox;

use std::fs::{File, Metadata};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use plumbline_fabric::subprocess;

pub use self::process::{Process, boot_id};
pub use self::sandbox::{RANGES, Sandbox, cover};
use crate::error::{Context, Error, Result, effect};
use crate::files::{self, Lock};

const PATIENCE: Duration = Duration::from_secs(120);

/// The embedded daemon of one state folder, whether or not it runs.
#[derive(Clone, Debug)]
pub struct Daemon {
    name: &'static str,
    folder: PathBuf,
    is_ready: fn(&Process) -> bool,
}

impl Daemon {
    /// The daemon `name`, which keeps its files in `folder` and has started once `is_ready` says so.
    pub fn new(name: &'static str, folder: PathBuf, is_ready: fn(&Process) -> bool) -> Self {
        Self { name, folder, is_ready }
    }

    /// The folder of the ranges' folders. While it holds any, the daemon is left running.
    pub fn ranges(&self) -> PathBuf {
        self.folder.join("ranges")
    }

    /// The daemon, if it runs. If it does not, neither does any of its guests.
    pub fn running(&self) -> Result<Option<Process>> {
        match files::read_record::<Process>(&self.record())? {
            Some(process) if self.answers(&process)? => {
                self.refuse_if_copied(&process).map(|()| Some(process))
            }
            _ => Ok(None),
        }
    }

    /// The daemon, started if need be. The caller's range must have its folder already.
    pub fn ensure(&self, sandbox: impl FnOnce() -> Result<Sandbox>) -> Result<Process> {
        let _lock = Lock::folder(&self.folder)?;
        if let Some(running) = self.running()? {
            return Ok(running);
        }
        let process = effect(&format!("start {}", self.name), || self.start(sandbox()?))?;
        match self.answers(&process) {
            Ok(true) => Ok(process),
            Ok(false) => Err(Error::Program {
                program: format!("the embedded {}", self.name),
                output: files::tail(&self.log(), 10),
            }),
            Err(error) => process.end().and(Err(error)),
        }
    }

    /// Stops the daemon, unless `needs` says of some range's folder that it needs it. Once it has
    /// stopped, and before another can start, `tidy` removes what it leaves.
    pub fn stop_unless(
        &self,
        needs: impl Fn(&Path) -> bool,
        tidy: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let _lock = Lock::folder(&self.folder)?;
        if files::list(&self.ranges())?.iter().any(|range| needs(range)) {
            return Ok(());
        }
        if let Some(process) = files::read_record::<Process>(&self.record())? {
            self.refuse_if_copied(&process)?;
            effect(&format!("stop {}", self.name), || process.end())?;
        }
        tidy()?;
        files::remove(&self.record())?;
        files::remove(&self.log())
    }

    /// Whether one was started and has not been stopped. It may have died.
    pub fn is_recorded(&self) -> bool {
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

    fn start(&self, sandbox: Sandbox) -> Result<Process> {
        let (name, ranges) = (self.name, self.ranges());
        files::create_dir(&ranges)?;
        let log = File::create(self.log()).at("create", self.log())?;

        let (sender, receiver) = mpsc::channel();
        // This thread is lost to the namespaces. It stays to reap the child if we outlive it.
        let parent = move || match sandbox.enter_and_spawn(name, ranges, &log) {
            Ok(mut child) => {
                let _ = sender.send(Ok((child.id(), child.stdin.take())));
                let _ = child.wait();
            }
            Err(error) => drop(sender.send(Err(error))),
        };
        let action = &format!("start the embedded {name}");
        std::thread::Builder::new().name(name.into()).spawn(parent).doing(action)?;
        let (pid, stdin) = receiver.recv().map_err(std::io::Error::other).doing(action)??;
        let (process, mut stdin) =
            Process::find(pid).zip(stdin).ok_or(std::io::ErrorKind::NotFound).doing(action)?;
        files::write_record(&self.record(), &process)?;
        subprocess::leave_session(name, pid)?;
        stdin.write_all(b"recorded\n").doing(action)?;
        Ok(process)
    }

    /// Waits until it answers, or its supervisor has ended.
    fn answers(&self, process: &Process) -> Result<bool> {
        let started = Instant::now();
        while process.is_alive() {
            if (self.is_ready)(process) {
                return Ok(true);
            }
            if started.elapsed() > PATIENCE {
                let remedy = format!("its log ends:\n{}", files::tail(&self.log(), 10));
                let problem = format!("the embedded {} does not answer", self.name);
                return Err(Error::refused(problem, remedy));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(false)
    }
}
