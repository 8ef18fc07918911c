//! What was verified, as an in-toto statement in a DSSE envelope, signed with Ed25519.

mod dsse;
mod error;
mod key;
mod log;

use std::collections::{BTreeMap, BTreeSet};

use plumbline_admission::Verdict;
use plumbline_contracts::{Address, ContractError, RangeName, SourceEntry, SourceTree, printable};
use serde::{Deserialize, Serialize};

pub use self::error::Error;
pub use self::key::{PrivateKey, PublicKey};
use crate::report::{Check, Findings};
use crate::run::{NOT_RUN, RunFindings};
use crate::{Digests, Report};

const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const PREDICATE_TYPE: &str = "urn:plumbline:verification:v1";

/// Why a statement whose checks all pass may still not be enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Caveat {
    /// No machine ran.
    Simulation,
    /// Users had had access to the machines.
    Entered,
    /// Something that the scenario asks for was only described, not executed, or not run.
    Unverified,
}

/// Every verdict of one observation, bound to the digests of what was observed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    #[serde(rename = "_type")]
    kind: String,
    subject: Vec<Subject>,
    predicate_type: String,
    predicate: Findings,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Subject {
    name: String,
    digest: DigestSet,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct DigestSet {
    sha256: String,
}

impl Statement {
    /// What `report` found.
    pub fn of(report: &Report) -> Self {
        Self::about(report.findings.clone())
    }

    fn about(predicate: Findings) -> Self {
        let subjects = predicate.digests.named().into_iter().map(|(name, digest)| Subject {
            name,
            digest: DigestSet { sha256: digest.hex().to_owned() },
        });
        Self {
            kind: STATEMENT_TYPE.to_owned(),
            subject: subjects.collect(),
            predicate_type: PREDICATE_TYPE.to_owned(),
            predicate,
        }
    }

    /// The attestation: a DSSE envelope on one line.
    pub fn sign(&self, key: &PrivateKey) -> String {
        dsse::sign(&serde_json::to_vec(self).expect("a statement is plain data"), key)
    }

    /// The statement in `attestation`, if `key` signed it and not one byte of it has changed since.
    pub fn check(attestation: &[u8], key: &PublicKey) -> Result<Self, Error> {
        let statement: Self = serde_json::from_slice(&dsse::verify(attestation, key)?)
            .map_err(|error| Error::Malformed(error.to_string()))?;
        if statement == Self::about(statement.predicate.clone()) {
            return Ok(statement);
        }
        Err(Error::Malformed(format!("its types or subjects are not those of {PREDICATE_TYPE}")))
    }

    /// The range.
    pub fn range(&self) -> &RangeName {
        &self.predicate.range
    }

    /// When it was observed, in RFC 3339 form, by the clock of its host.
    pub fn observed_at(&self) -> &str {
        &self.predicate.observed_at
    }

    /// Whether no check broke a rule.
    pub fn is_as_planned(&self) -> bool {
        self.predicate.ok
    }

    /// Whether no machine ran.
    pub fn is_simulation(&self) -> bool {
        self.predicate.simulation
    }

    /// Whether users had had access to the machines, so that checks made inside them could be faked.
    pub fn is_entered(&self) -> bool {
        self.predicate.entered
    }

    /// A sentence on the range's being a fork, and one on its coming from a range that was saved as it was, if so.
    pub fn origins(&self) -> Vec<String> {
        self.predicate.origins()
    }

    /// The sections of the scenario that were not executed.
    pub fn not_executed(&self) -> &[String] {
        &self.predicate.not_executed
    }

    /// Whether the range had an exercise that no run had judged to its end, on the range as it was.
    pub fn lacks_a_run(&self) -> bool {
        let run = self.predicate.run.as_ref();
        self.digests().exercise.is_some() && !run.is_some_and(RunFindings::is_conclusive)
    }

    /// Some lines on the range's exercise and its last run. There are none if it had no exercise.
    pub fn exercise(&self) -> Vec<String> {
        let Some((run, log)) = self.predicate.run.as_ref().zip(self.digests().run_log.as_ref())
        else {
            return Vec::from_iter(self.digests().exercise.as_ref().map(|_| NOT_RUN.to_owned()));
        };
        let mut lines = vec![run.headline()];
        let verdicts = run.objectives.iter();
        lines.extend(verdicts.map(|it| format!("  {}: {}", printable(&it.name), it.standing)));
        lines.extend(run.doubts().into_iter().map(str::to_owned));
        lines.push(format!(
            "It began at {:.0}, at speed {}. Its log is {log}.",
            run.summary.started_at, run.summary.speed
        ));
        lines
    }

    /// Each reason why it proves less than that real machines were all that their scenario says.
    pub fn caveats(&self) -> Vec<Caveat> {
        let is_unverified = self.count(Verdict::Unverified) > 0
            || !self.not_executed().is_empty()
            || self.lacks_a_run();
        let ran_entered = self.predicate.run.as_ref().is_some_and(|run| run.summary.entered);
        let all = [
            (Caveat::Simulation, self.is_simulation()),
            (Caveat::Entered, self.is_entered() || ran_entered),
            (Caveat::Unverified, is_unverified),
        ];
        all.into_iter().filter_map(|(caveat, holds)| holds.then_some(caveat)).collect()
    }

    /// Whether the range had these source files, but for the content of secret ones.
    pub fn has_sources(
        &self,
        sources: &BTreeMap<Address, SourceTree>,
    ) -> Result<bool, ContractError> {
        match &self.digests().sources {
            Some(signed) => {
                Ok(crate::sources::digest(sources, &self.predicate.withheld_sources)? == *signed)
            }
            None => Ok(are_in_checks(sources, &self.predicate.checks)),
        }
    }

    /// How many source files have a content that it says nothing of.
    pub fn withheld_sources(&self) -> usize {
        self.predicate.withheld_sources.values().map(BTreeSet::len).sum()
    }

    /// How many checks have this verdict.
    pub fn count(&self, verdict: Verdict) -> usize {
        self.predicate.checks.iter().filter(|check| check.verdict == verdict).count()
    }

    /// What the verdicts are about.
    pub fn digests(&self) -> &Digests {
        &self.predicate.digests
    }
}

/// The comparison for a statement of format 1, which has no digest of its sources. Each file's check has the
/// start of the file's, unless its resource is `sensitive` or only described.
fn are_in_checks(sources: &BTreeMap<Address, SourceTree>, checks: &[Check]) -> bool {
    sources.iter().all(|(address, tree)| {
        let about_it = checks.iter().filter(|check| check.address == *address);
        let starts = about_it.filter_map(|check| check.expected.strip_prefix("sha256:")?.get(..12));
        let signed: BTreeSet<_> = starts.collect();
        let files = tree.values().filter_map(|entry| match entry {
            SourceEntry::File { digest, .. } => digest.hex().get(..12),
            _ => None,
        });
        signed.is_empty() || signed == files.collect()
    })
}
