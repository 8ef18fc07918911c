//! Holds a saved log against the run that a statement binds.

use plumbline_contracts::{Digest, printable};
use plumbline_exercise::{Definition, Judge, RunState};

use super::{Error, Statement};
use crate::exercise_digest;
use crate::run::RunFindings;

impl Statement {
    /// Passes if `log` is the one that was signed, and judging it again gives the verdicts that were signed.
    pub fn check_log(&self, log: &[u8]) -> Result<(), Error> {
        let (Some(signed), Some(digest)) = (&self.predicate.run, &self.digests().run_log) else {
            return Err(Error::NoRun);
        };
        if Digest::of(log) != *digest {
            return Err(Error::OtherLog(signed.summary.number));
        }
        let judge = judge(log).map_err(|fault| Error::Misjudged(printable(&fault)))?;
        let Definition { entries, participants, .. } = &judge.header().definition;
        let exercise = exercise_digest(entries.iter().map(|it| &it.resource), participants);
        if exercise.ok() != self.digests().exercise {
            return Err(Error::Misjudged("it is the log of another exercise".to_owned()));
        }
        let mut judged = RunFindings::of(&judge.result());
        // Only the host knew these. A log with no end may have lost its process, or gone on with a damaged line.
        judged.reset_since = signed.reset_since;
        if judged.summary.state == RunState::Running && signed.summary.state != RunState::Completed
        {
            judged.summary.state = signed.summary.state;
            judged.summary.reason.clone_from(&signed.summary.reason);
        }
        if judged == *signed {
            return Ok(());
        }
        Err(Error::Misjudged(format!("it gives other results. {}", judged.headline())))
    }
}

fn judge(log: &[u8]) -> Result<Judge, String> {
    let mut lines = log.split_inclusive(|&byte| byte == b'\n');
    let unreadable = |cause| format!("a line cannot be read: {cause}");
    let header = serde_json::from_slice(lines.next().unwrap_or_default()).map_err(unreadable)?;
    let mut judge = Judge::new(header).map_err(|invalid| invalid.to_string())?;
    for line in lines {
        let record = serde_json::from_slice(line).map_err(unreadable)?;
        judge.take(&record).map_err(|unsound| unsound.to_string())?;
    }
    Ok(judge)
}
