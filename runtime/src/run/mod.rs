//! Runs of a range's exercise. The `exercise` crate decides everything; this gives it a clock, guests and a disk.
//!
//! There are two locks. A [`Controller`] holds its log's for as long as it lives, and takes the range's only to
//! start and to commit. Whoever holds the range's waits for a log's *end* and never for its lock, and a controller
//! writes that end before it asks for the range. So neither can wait for the other.

mod clock;
mod commit;
mod controller;
mod error;
mod files;
mod guests;
mod output;
mod reader;
mod source;
mod start;
mod stop;
mod writer;

use std::fs::File;
use std::io::{Read, Take};

use plumbline_contracts::{Digest, RangeName};
use plumbline_exercise::{Definition, Judge, RunResult, RunSummary};

pub use self::controller::Controller;
pub use self::error::RunError;
pub use self::files::RUN_KEPT_DAYS;
pub(crate) use self::reader::Readers;
pub use self::start::{Begun, RunOptions};
pub(crate) use self::stop::DESTROYED;
pub use self::writer::MOST_LOG_BYTES;
use crate::{BackendError, Error, Runtime};

/// A run, as its log shows it now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredRun {
    /// What it has come to.
    pub result: RunResult,
    /// The digest of the log's lines that show it.
    pub log: Digest,
    /// What is run.
    pub definition: Definition,
    /// Whether it has a controller. After its end, that still commits its results.
    pub is_live: bool,
}

impl Runtime {
    /// A range's runs, the newest first. They outlive it. This takes no lock.
    pub async fn runs(&self, range: &RangeName) -> Result<Vec<RunSummary>, Error> {
        let folder = self.runs_of(range);
        let readers = self.readers.clone();
        blocking(move || {
            let summary = |number| {
                let run = folder.run(number);
                match run.kept_summary() {
                    Some(summary) => Ok(summary),
                    None => Ok(readers.read(&run)?.result.summary),
                }
            };
            folder.numbers()?.into_iter().rev().map(summary).collect()
        })
        .await
    }

    /// Judges the log of the run `number`, or of the last. This takes no lock.
    pub async fn run(&self, range: &RangeName, number: Option<u32>) -> Result<StoredRun, Error> {
        let folder = self.runs_of(range);
        let readers = self.readers.clone();
        blocking(move || readers.read(&folder.find(number)?)).await
    }

    /// A judge who has read the log of the run `number`. This takes no lock.
    pub async fn judge_of_run(&self, range: &RangeName, number: u32) -> Result<Judge, Error> {
        let folder = self.runs_of(range);
        blocking(move || Ok(reader::Reader::of(&folder.find(Some(number))?)?.judge)).await
    }

    /// The run that has a controller now, if any has.
    pub async fn live_run(&self, range: &RangeName) -> Result<Option<RunSummary>, Error> {
        let Some(open) = self.runs_of(range).open_run()?.filter(files::RunFiles::is_live) else {
            return Ok(None);
        };
        Ok(Some(self.run(range, Some(open.number)).await?.result.summary))
    }

    /// The whole lines that the log of the run `number`, or of the last, has now.
    pub async fn run_log(
        &self,
        range: &RangeName,
        number: Option<u32>,
    ) -> Result<Take<File>, Error> {
        let folder = self.runs_of(range);
        blocking(move || {
            let path = folder.find(number)?.log();
            let file = File::open(&path).map_err(Error::file(&path))?;
            let length = files::whole_lines(&file).map_err(Error::file(&path))?;
            Ok(file.take(length))
        })
        .await
    }
}

/// A log may be long, and a disk slow.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|cause| BackendError::caused("cannot use the run's log", cause))?
}
