//! An embedded daemon: one per state folder, started on demand and stopped with the last range that runs.

mod sandbox;

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use plumbline_fabric::subprocess::{self, Process};

pub use self::sandbox::{RANGES, Sandbox, cover};
use crate::blocking::blocking;
use crate::error::{Context, Error, Result, effect};
use crate::files::{self, Lock};
use crate::layout::{Layout, RangeRecord};
use crate::range::is_idle;

const PATIENCE: Duration = Duration::from_secs(120);

/// Where a daemon is reached.
#[derive(Clone, Debug)]
pub enum Endpoint {
    /// The embedded one, by its first process.
    Embedded(Process),
    /// One of the system's, by its address.
    System(String),
}

/// The embedded daemon of one state folder, whether or not it runs.
#[derive(Clone, Debug)]
pub struct Daemon {
    pub(crate) name: &'static str,
    folder: PathBuf,
    ranges: PathBuf,
    is_ready: fn(&Process) -> bool,
}

impl Daemon {
    /// The daemon `name` of the state folder `state`. It has started once `is_ready` says so.
    pub fn new(
        name: &'static str,
        layout: Layout,
        state: &Path,
        is_ready: fn(&Process) -> bool,
    ) -> Self {
        Self { name, folder: state.join(layout.folder), ranges: layout.ranges(state), is_ready }
    }

    /// The folder of the ranges' folders, which the daemon sees as [`RANGES`].
    pub fn ranges(&self) -> &Path {
        &self.ranges
    }

    /// Puts `question` to the daemon at `address`, or else to the embedded one. It starts nothing, so there
    /// is no answer if the embedded one does not run.
    pub async fn ask<T, F: Future<Output = Result<T>>>(
        &self,
        address: Option<&str>,
        question: impl FnOnce(Endpoint) -> F,
    ) -> Result<Option<T>> {
        if let Some(address) = address {
            return question(Endpoint::System(address.to_owned())).await.map(Some);
        }
        let running = || {
            let daemon = self.clone();
            blocking(move || daemon.running())
        };
        let Some(process) = running().await? else { return Ok(None) };
        let error = match question(Endpoint::Embedded(process.clone())).await {
            Ok(answer) => return Ok(Some(answer)),
            Err(error) => error,
        };
        // The end of the last range may have stopped it meanwhile, and its machines with it.
        if running().await? == Some(process) { Err(error) } else { Ok(None) }
    }

    /// The daemon, if it runs. If it does not, neither does any of its guests.
    fn running(&self) -> Result<Option<Process>> {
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
            Err(error) => self.end(&process).and(Err(error)),
        }
    }

    /// The folders of the ranges that are on it, stopped ones too. One whose record cannot say is taken to be.
    pub fn own_ranges(&self) -> Result<Vec<PathBuf>> {
        let address = |range: &Path| RangeRecord::of(range).ok()??.address;
        let mut ranges = files::list(&self.ranges)?;
        ranges.retain(|range| address(range).is_none());
        Ok(ranges)
    }

    pub(crate) fn is_needed(&self) -> Result<bool> {
        Ok(self.own_ranges()?.iter().any(|range| !is_idle(range)))
    }

    /// Stops the daemon, unless a range that is not stopped is on it. Once it has stopped, and before another can start,
    /// `clean_up` removes what it leaves.
    pub fn stop_if_unused(&self, clean_up: impl FnOnce() -> Result<()>) -> Result<()> {
        let _lock = Lock::folder(&self.folder)?;
        if self.is_needed()? {
            return Ok(());
        }
        if let Some(process) = files::read_record::<Process>(&self.record())? {
            self.refuse_if_copied(&process)?;
            effect(&format!("stop {}", self.name), || self.end(&process))?;
        }
        clean_up()?;
        files::remove(&self.record())?;
        files::remove(&self.log())
    }

    /// Whether one was started and has not been stopped. It may have died.
    pub fn is_recorded(&self) -> bool {
        self.record().exists()
    }

    /// A copy of a state folder names the processes of the original, which it must never end.
    fn refuse_if_copied(&self, process: &Process) -> Result<()> {
        let identity = |path: &Path| {
            let found = path.metadata().ok().filter(|found| found.nlink() > 0)?;
            Some((found.dev(), found.ino()))
        };
        let served = identity(&process.path(&format!("root{RANGES}")));
        if served.is_some() && process.is_alive() && served != identity(&self.ranges) {
            let problem =
                format!("{} is a copy of a folder whose ranges still run", self.folder.display());
            return Err(Error::refused(problem, "use the original, or delete the copy"));
        }
        Ok(())
    }

    fn end(&self, process: &Process) -> Result<()> {
        process.end().doing(format!("end the embedded {}", self.name))
    }

    fn record(&self) -> PathBuf {
        self.folder.join("daemon.json")
    }

    fn log(&self) -> PathBuf {
        self.folder.join("daemon.log")
    }

    fn start(&self, sandbox: Sandbox) -> Result<Process> {
        let name = self.name;
        let ranges = self.ranges.clone();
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
        let process = Process::find(pid).ok_or(std::io::ErrorKind::NotFound).doing(action)?;
        let mut stdin = stdin.ok_or(std::io::ErrorKind::BrokenPipe).doing(action)?;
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
