//! What was verified, as an in-toto statement in a DSSE envelope, signed with Ed25519.

mod dsse;
mod key;

use std::collections::{BTreeMap, BTreeSet};

use plumbline_admission::Verdict;
use plumbline_contracts::{Address, ContractError, RangeName, SourceTree};
use serde::{Deserialize, Serialize};

pub use self::key::{PrivateKey, PublicKey};
use crate::report::Findings;
use crate::{Digests, Report};

const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const PREDICATE_TYPE: &str = "urn:plumbline:verification:v1";

/// Why a key or an attestation is not accepted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A key cannot be made or read.
    #[error("{0}")]
    Key(String),
    /// It is not an envelope with a statement of plumbline's in it.
    #[error("it is not an attestation of a range: {0}")]
    Malformed(String),
    /// It names no signature by this key.
    #[error("it was not signed with the key {0}; ask its signer for the right public key")]
    OtherKey(String),
    /// The signature is not one of this statement.
    #[error("its signature does not hold, so it was altered after it was signed")]
    Altered,
    /// The signature holds, but something around the statement is not as it was written.
    #[error(
        "its signature holds, but the file was reformatted or added to; get it as it was written"
    )]
    Rewritten,
}

/// Why a statement whose checks all pass may still not be enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Caveat {
    /// No machine ran.
    Simulation,
    /// Somebody had been let in.
    Entered,
    /// Something that the scenario asks for was only described, or not executed.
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
        dsse::seal(&serde_json::to_vec(self).expect("a statement is plain data"), key)
    }

    /// The statement in `attestation`, if `key` signed it and not one byte of it has changed since.
    pub fn check(attestation: &[u8], key: &PublicKey) -> Result<Self, Error> {
        let statement: Self = serde_json::from_slice(&dsse::open(attestation, key)?)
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

    /// Whether somebody had been let in, after which a guest's word may be a participant's.
    pub fn is_entered(&self) -> bool {
        self.predicate.entered
    }

    /// The sections of the scenario that were not executed.
    pub fn not_executed(&self) -> &[String] {
        &self.predicate.not_executed
    }

    /// Each reason why it proves less than that real machines were all that their scenario says.
    pub fn caveats(&self) -> Vec<Caveat> {
        let is_unverified = self.count(Verdict::Unverified) > 0 || !self.not_executed().is_empty();
        let all = [
            (Caveat::Simulation, self.is_simulation()),
            (Caveat::Entered, self.is_entered()),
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
            None => Ok(crate::sources::are_in_checks(sources, &self.predicate.checks)),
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
