//! Where runs are kept. Each range has a folder, with these files for its run N:
//!
//! | File | Meaning |
//! |---|---|
//! | `N.jsonl` | The log. Its controller locks it |
//! | `N.cancel` | Somebody has asked for it to be cancelled |
//! | `N.stop` | Its range is about to change, as the text says |
//! | `N.refused` | Admission has refused its results, as the text says |
//! | `N.closed` | Its results have been committed, or never will be. It holds the summary, for lists |

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use plumbline_contracts::RangeName;
use plumbline_exercise::RunSummary;
use plumbline_exercise::log::Header;
use serde::{Deserialize, Serialize};

use super::RunError;
use crate::blobs::{publish, unless_missing};
use crate::{Error, Runtime};

/// A log goes this long after its last record, unless it is the last of a range that exists.
pub const RUN_KEPT_DAYS: u64 = 90;

/// No range's name starts with a dot.
const FOLDER: &str = ".runs";
const LOG: &str = "jsonl";
const CANCEL: &str = "cancel";
const STOP: &str = "stop";
const REFUSED: &str = "refused";
const CLOSED: &str = "closed";

/// The runs of one range.
#[derive(Clone)]
pub(super) struct RunFolder {
    range: RangeName,
    path: PathBuf,
}

/// The files of one run.
#[derive(Clone)]
pub(super) struct RunFiles {
    pub(super) number: u32,
    folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Closed {
    /// The length of the log that it sums up.
    bytes: u64,
    summary: Option<RunSummary>,
}

impl Runtime {
    pub(super) fn runs_of(&self, range: &RangeName) -> RunFolder {
        RunFolder { range: range.clone(), path: self.folder.join(FOLDER).join(range.as_str()) }
    }

    /// Removes the logs of every range that are no longer kept. One that stays is tried again next time.
    pub(crate) async fn trim_runs(&self) {
        let ranges = names_in(&self.folder.join(FOLDER)).unwrap_or_default();
        for range in ranges.iter().filter_map(|name| name.parse().ok()) {
            if let Err(error) = self.trim_runs_of(&range).await {
                tracing::warn!(%range, error = crate::causes(&error), "cannot remove old runs");
            }
        }
    }

    async fn trim_runs_of(&self, range: &RangeName) -> Result<(), Error> {
        let folder = self.runs_of(range);
        let numbers = folder.numbers()?;
        for run in numbers.iter().map(|number| folder.run(*number)).take_while(RunFiles::is_old) {
            // The range's snapshot cites its last run.
            let is_last = numbers.last() == Some(&run.number);
            if !is_last || self.store().record(range).await?.is_none() {
                run.remove()?;
            }
        }
        Ok(())
    }
}

impl RunFolder {
    /// Its runs, the oldest first.
    pub(super) fn numbers(&self) -> Result<Vec<u32>, Error> {
        let names = names_in(&self.path).map_err(Error::file(&self.path))?;
        let number = |name: &String| name.strip_suffix(LOG)?.strip_suffix('.')?.parse().ok();
        let mut numbers: Vec<u32> = names.iter().filter_map(number).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(super) fn run(&self, number: u32) -> RunFiles {
        RunFiles { number, folder: self.path.clone() }
    }

    /// The run `number`, or the last.
    pub(super) fn find(&self, number: Option<u32>) -> Result<RunFiles, Error> {
        let found = self.numbers()?.into_iter().rfind(|it| number.is_none_or(|n| n == *it));
        let missing = || RunError::NoSuchRun { range: self.range.clone(), number };
        Ok(self.run(found.ok_or_else(missing)?))
    }

    /// The run that is not closed. Only the last can be.
    pub(super) fn open_run(&self) -> Result<Option<RunFiles>, Error> {
        let last = self.numbers()?.last().map(|number| self.run(*number));
        Ok(last.filter(|run| !run.is_closed()))
    }

    pub(super) fn remove(&self) -> Result<(), Error> {
        unless_missing(fs::remove_dir_all(&self.path)).map_err(Error::file(&self.path))
    }
}

impl RunFiles {
    fn file(&self, extension: &str) -> PathBuf {
        self.folder.join(format!("{}.{extension}", self.number))
    }

    pub(super) fn log(&self) -> PathBuf {
        self.file(LOG)
    }

    /// Makes its log, which is whole and held from the moment that it can be seen.
    pub(super) fn create(&self, header: &Header) -> Result<File, Error> {
        // Somebody may have removed only the log of an earlier run with this number.
        self.remove()?;
        let mut held = None;
        publish(&self.log(), |file| {
            file.lock()?;
            held = Some(file.try_clone()?);
            file.write_all(&super::writer::line(header))
        })?;
        Ok(held.expect("it was written"))
    }

    /// Takes its log for appending, unless a controller has it.
    pub(super) fn hold(&self) -> Result<Option<File>, Error> {
        let path = self.log();
        let attempt = || {
            let file = File::options().read(true).append(true).open(&path)?;
            // Whoever only asks whether it is held has it for a moment too.
            while !took(file.try_lock())? {
                if is_held(&file)? {
                    return Ok(None);
                }
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(Some(file))
        };
        attempt().map_err(Error::file(&path))
    }

    pub(super) fn is_live(&self) -> bool {
        File::open(self.log()).and_then(|log| is_held(&log)).unwrap_or(false)
    }

    pub(super) fn ask_to_cancel(&self) -> Result<(), Error> {
        publish(&self.file(CANCEL), |_| Ok(()))
    }

    pub(super) fn is_to_be_cancelled(&self) -> bool {
        self.file(CANCEL).exists()
    }

    pub(super) fn ask_to_stop(&self, reason: &str) -> Result<(), Error> {
        // A range must be destroyed even on a full disk, where this leaves an empty file.
        let path = self.file(STOP);
        fs::write(&path, reason)
            .or_else(|_| File::create(&path).map(drop))
            .map_err(Error::file(&path))
    }

    pub(super) fn withdraw_stop(&self) -> Result<(), Error> {
        let path = self.file(STOP);
        unless_missing(fs::remove_file(&path)).map_err(Error::file(&path))
    }

    /// Why it must stop, if it must. The text is empty until it has been written.
    pub(super) fn reason_to_stop(&self) -> Option<String> {
        fs::read_to_string(self.file(STOP)).ok()
    }

    pub(super) fn refuse(&self, reason: &str) -> Result<(), Error> {
        publish(&self.file(REFUSED), |file| file.write_all(reason.as_bytes()))
    }

    /// Why admission has refused its results, if it has.
    pub(super) fn refusal(&self) -> Option<String> {
        fs::read_to_string(self.file(REFUSED)).ok()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.file(CLOSED).exists()
    }

    /// Records that its results are not to be committed from now on. Only the holder of its range's lock may.
    pub(super) fn close(&self, summary: Option<RunSummary>) -> Result<(), Error> {
        let bytes = fs::metadata(self.log()).map_or(0, |log| log.len());
        let text = super::writer::line(&Closed { bytes, summary });
        let path = self.file(CLOSED);
        // With no room for the summary, lists read the log.
        publish(&path, |file| file.write_all(&text))
            .or_else(|error| File::create(&path).map(drop).map_err(|_| error))
    }

    /// Its summary, if that can be had without reading the log.
    pub(super) fn kept_summary(&self) -> Option<RunSummary> {
        let closed: Closed = serde_json::from_slice(&fs::read(self.file(CLOSED)).ok()?).ok()?;
        let is_current = fs::metadata(self.log()).ok()?.len() == closed.bytes;
        if is_current { closed.summary } else { None }
    }

    fn is_old(&self) -> bool {
        let written = fs::metadata(self.log()).and_then(|log| log.modified());
        let age = written.ok().and_then(|written| written.elapsed().ok());
        age.is_some_and(|age| age.as_secs() > RUN_KEPT_DAYS * 86_400)
    }

    /// The log goes first, so that a crash cannot leave it open again.
    fn remove(&self) -> Result<(), Error> {
        for path in [LOG, CANCEL, STOP, REFUSED, CLOSED].map(|extension| self.file(extension)) {
            unless_missing(fs::remove_file(&path)).map_err(Error::file(&path))?;
        }
        Ok(())
    }
}

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    match fs::read_dir(folder) {
        Ok(entries) => entries.map(|entry| entry.map(name)).collect(),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

fn took(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Whether a controller has the log that `file` is.
pub(super) fn is_held(file: &File) -> io::Result<bool> {
    if !took(file.try_lock_shared())? {
        return Ok(true);
    }
    file.unlock().map(|()| false)
}

/// The length of `file` without a last line that is torn.
pub(super) fn whole_lines(file: &File) -> io::Result<u64> {
    let mut chunk = [0; 4096];
    let mut end = file.metadata()?.len();
    while end > 0 {
        let start = end.saturating_sub(chunk.len() as u64);
        let count = file.read_at(&mut chunk, start)?;
        if let Some(last) = chunk[..count].iter().rposition(|byte| *byte == b'\n') {
            return Ok(start + last as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}
