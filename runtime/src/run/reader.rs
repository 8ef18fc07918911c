//! Reads a log into a judge, a line at a time, and goes on later from where it stopped.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use plumbline_contracts::printable;
use plumbline_exercise::log::Record;
use plumbline_exercise::{Judge, RunState, RunSummary};
use sha2::{Digest as _, Sha256};

use super::StoredRun;
use super::files::{RunFiles, is_held};
use crate::Error;

/// A header has a whole exercise in it.
const LONGEST_HEADER: u64 = 256 << 20;
const LONGEST_RECORD: u64 = 1 << 20;
/// Each keeps a file open.
const MOST_READERS: usize = 64;

pub(super) struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    pub(super) judge: Judge,
    /// The bytes, the number and the hash of the lines that the judge has taken.
    pub(super) length: u64,
    lines: u64,
    hash: Sha256,
    /// Why the line after those cannot be taken.
    pub(super) damage: Option<String>,
}

impl Reader {
    /// Reads all that the log has.
    pub(super) fn of(run: &RunFiles) -> Result<Self, Error> {
        let mut reader = Self::start(&run.log()).map_err(Error::file(&run.log()))?;
        reader.catch_up()?;
        Ok(reader)
    }

    fn start(path: &Path) -> io::Result<Self> {
        let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
        let mut line = Vec::new();
        file.by_ref().take(LONGEST_HEADER).read_until(b'\n', &mut line)?;
        let damaged = |cause: &dyn std::fmt::Display| {
            io::Error::other(format!("its first line is damaged ({cause}); remove the file"))
        };
        let header = serde_json::from_slice(&line).map_err(|cause| damaged(&cause))?;
        Ok(Self {
            path: path.to_owned(),
            file,
            judge: Judge::new(header).map_err(|cause| damaged(&cause))?,
            length: line.len() as u64,
            lines: 1,
            hash: Sha256::new_with_prefix(&line),
            damage: None,
        })
    }

    /// Reads what has been added.
    pub(super) fn catch_up(&mut self) -> Result<(), Error> {
        let mut attempt = || {
            if self.damage.is_none()
                && let Some(damage) = self.read_up_to(u64::MAX)?
            {
                // A judge that has refused a line is of no further use.
                let sound = self.length;
                *self = Self::start(&self.path)?;
                self.read_up_to(sound)?;
                self.damage = Some(printable(&damage));
            }
            Ok(())
        };
        attempt().map_err(Error::file(&self.path))
    }

    /// Returns what is wrong with a line, if that stopped it.
    fn read_up_to(&mut self, end: u64) -> io::Result<Option<String>> {
        self.file.seek(SeekFrom::Start(self.length))?;
        let mut line = Vec::new();
        while self.length < end {
            line.clear();
            let count =
                self.file.by_ref().take(LONGEST_RECORD).read_until(b'\n', &mut line)? as u64;
            // It is being written, or its writer was killed.
            if count < LONGEST_RECORD && !line.ends_with(b"\n") {
                break;
            }
            let taken = match serde_json::from_slice::<Record>(&line) {
                Ok(record) => self.judge.take(&record).map_err(|unsound| unsound.to_string()),
                Err(_) => Err(format!("line {} of the run's log is damaged", self.lines + 1)),
            };
            if taken.is_err() {
                return Ok(taken.err());
            }
            self.length += count;
            self.lines += 1;
            self.hash.update(&line);
        }
        Ok(None)
    }

    /// Whether no record can follow.
    pub(super) fn is_over(&self) -> bool {
        self.damage.is_some() || self.judge.ending().is_some()
    }

    pub(super) fn summary(&self, run: &RunFiles, is_live: bool) -> RunSummary {
        let mut summary = self.judge.summary();
        if let Some(fault) = self.damage.clone().or_else(|| run.refusal()) {
            summary.state = RunState::Failed;
            summary.reason = Some(fault);
            summary.ok = false;
        } else if summary.state == RunState::Running && !is_live {
            summary.state = RunState::Interrupted;
        }
        summary
    }

    /// Whether its file is still the one that has its name.
    fn is_current(&self) -> bool {
        let files = fs::metadata(&self.path).ok().zip(self.file.get_ref().metadata().ok());
        files.is_some_and(|(named, own)| named.ino() == own.ino() && named.len() >= self.length)
    }
}

/// The readers of runs that go on, so that whoever follows one does not have it judged from its start each time.
#[derive(Clone, Default)]
pub(crate) struct Readers(Arc<Mutex<HashMap<PathBuf, Reader>>>);

impl Readers {
    fn all(&self) -> MutexGuard<'_, HashMap<PathBuf, Reader>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn read(&self, run: &RunFiles) -> Result<StoredRun, Error> {
        let path = run.log();
        let kept = self.all().remove(&path);
        let mut reader = match kept.filter(Reader::is_current) {
            Some(reader) => reader,
            None => Reader::start(&path).map_err(Error::file(&path))?,
        };
        // Asked first: a controller that ends meanwhile must not pass for one that was killed.
        let is_live = is_held(reader.file.get_ref()).map_err(Error::file(&path))?;
        reader.catch_up()?;
        let mut result = reader.judge.result();
        result.summary = reader.summary(run, is_live);
        let stored = StoredRun {
            result,
            log: <[u8; 32]>::from(reader.hash.clone().finalize()).into(),
            definition: reader.judge.header().definition.clone(),
            is_live,
        };
        if is_live {
            let mut all = self.all();
            if all.len() >= MOST_READERS {
                all.clear();
            }
            all.insert(path, reader);
        }
        Ok(stored)
    }
}
