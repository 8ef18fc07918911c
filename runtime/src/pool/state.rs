//! A pool's record, and the rules by which it changes. Nothing here does I/O.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use plumbline_contracts::{Digest, OperationId, RangeName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::PoolError;
use crate::{Record, random};

/// A ready copy is verified again at this age.
const VERIFY_AFTER: SignedDuration = SignedDuration::from_secs(60);
/// From this age on it is not leased until it has been.
const TRUSTED_FOR: SignedDuration = SignedDuration::from_secs(120);
/// The pause after a failure doubles with each further one, up to this many seconds.
const LONGEST_PAUSE: i64 = 300;

/// A pool, as the store keeps it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pool {
    /// Its name. A token reaches it as it would reach a range of that name.
    pub name: RangeName,
    /// What tells this record from every earlier and later one.
    pub stamp: String,
    /// How many copies it should have, leased ones too. A pool of none is being removed.
    pub size: u32,
    /// Whatever the embedding program needs to make its backend again.
    pub settings: Value,
    /// Its copies.
    pub copies: BTreeMap<RangeName, Phase>,
    /// Of its plan and all that the plan names.
    pub(super) fingerprint: Digest,
    fault: Option<Fault>,
    /// The last copy that failed a reset or a verification, and why.
    pub replaced: Option<String>,
    /// The variables that it was made with, encrypted under the state folder's key, in hexadecimal.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(super) sealed_variables: String,
    /// When the last heartbeat runs out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    used_until: Option<Timestamp>,
}

/// Failures in a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Fault {
    last: String,
    count: u32,
    retry_at: Timestamp,
}

/// Where a copy stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Phase {
    /// It is yet to be applied and checkpointed.
    Building,
    /// It can be leased.
    Ready {
        /// Its range's revision when it became so.
        revision: u64,
        /// When it was last verified.
        verified_at: Timestamp,
    },
    /// Somebody has it.
    Leased {
        /// Its range's revision when it was leased.
        revision: u64,
        /// Who has it, and until when.
        lease: Lease,
    },
    /// It is yet to be reset.
    Resetting {
        /// The revision that it was ready at. One that has moved on may have another plan, and is replaced.
        revision: u64,
    },
    /// It is yet to be destroyed.
    Removing,
}

/// One holder's use of one copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Lease {
    /// Its id.
    pub lease: OperationId,
    /// The copy.
    pub range: RangeName,
    /// Who took it.
    pub holder: String,
    /// When the copy is taken back, in RFC 3339 form.
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
}

/// Random, so that no copy takes the name of a range that somebody else made.
pub(super) fn copy_name(pool: &RangeName) -> RangeName {
    let name = format!("{pool}-{}", hex::encode(random::bytes::<4>()));
    RangeName::new(name).expect("a pool's name leaves room for this")
}

/// The pool that a range of this name would be a copy of.
pub fn pool_of(copy: &RangeName) -> Option<RangeName> {
    RangeName::new(copy.as_str().rsplit_once('-')?.0).ok()
}

impl Pool {
    pub(super) fn new(name: RangeName, size: u32, settings: Value, fingerprint: Digest) -> Self {
        let copies = (0..size).map(|_| (copy_name(&name), Phase::Building)).collect();
        Self {
            name,
            stamp: stamp(),
            size,
            settings,
            copies,
            fingerprint,
            fault: None,
            replaced: None,
            sealed_variables: String::new(),
            used_until: None,
        }
    }

    /// Why its last attempt to make or remove a copy failed, unless one has succeeded since.
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_ref().map(|fault| fault.last.as_str())
    }

    /// Fails with its [`Self::fault`], if it has one.
    pub fn require_no_fault(&self) -> Result<(), PoolError> {
        self.fault().map_or(Ok(()), |it| Err(PoolError::Stuck(self.name.clone(), it.to_owned())))
    }

    pub(super) fn is_closed(&self) -> bool {
        self.size == 0 && self.copies.is_empty()
    }

    /// Whether a heartbeat says that somebody needs it now.
    pub fn is_in_use(&self) -> bool {
        self.used_until.is_some_and(|until| until > Timestamp::now())
    }

    pub(super) fn use_until(&mut self, until: Timestamp) -> Result<(), PoolError> {
        self.require_open()?;
        self.used_until = self.used_until.max(Some(until));
        Ok(())
    }

    /// Takes `size`, if `wanted` is the same pool in all else. Asking again ends a pause.
    pub(super) fn resize(&mut self, wanted: &Self, size: Option<u32>) -> Result<(), PoolError> {
        self.require_open()?;
        if (&self.fingerprint, &self.settings) != (&wanted.fingerprint, &wanted.settings) {
            return Err(PoolError::Conflict(format!(
                "the pool `{}` has another scenario, file, image, secret or backend; destroy it first, \
                 or choose another name",
                self.name
            )));
        }
        self.size = size.unwrap_or(self.size);
        self.fault = None;
        self.sealed_variables.clone_from(&wanted.sealed_variables);
        self.review(Timestamp::now());
        Ok(())
    }

    fn require_open(&self) -> Result<(), PoolError> {
        match self.size {
            0 => Err(PoolError::Conflict(format!("the pool `{}` is being removed", self.name))),
            _ => Ok(()),
        }
    }

    /// The copies that may be leased, if their ranges bear that out. It fails if waiting for one is no use.
    pub(super) fn offers(&self, now: Timestamp) -> Result<Vec<RangeName>, PoolError> {
        self.require_open()?;
        let is_built = |phase: &Phase| !matches!(phase, Phase::Building | Phase::Removing);
        if !self.copies.values().any(is_built) {
            self.require_no_fault()?;
        }
        let trusted = self.copies.iter().filter(|(_, phase)| phase.trusted(now).is_some());
        Ok(trusted.map(|(copy, _)| copy.clone()).collect())
    }

    /// Grants `lease` if its copy, of which `record` tells, is ready. One that was touched is reset first.
    ///
    /// If a lease with its id runs already, that one stands.
    pub(super) fn lease(
        &mut self,
        lease: &Lease,
        record: Option<&Record>,
        now: Timestamp,
    ) -> Option<Lease> {
        if let Ok(earlier) = self.running_lease(&lease.lease, now) {
            return Some(earlier.clone());
        }
        let phase = self.copies.get_mut(&lease.range)?;
        let revision = phase.trusted(now)?;
        if !is_pristine(record, revision) {
            *phase = Phase::spoiled(record, revision);
            return None;
        }
        *phase = Phase::Leased { revision, lease: lease.clone() };
        Some(lease.clone())
    }

    pub(super) fn running_leases(&self, now: Timestamp) -> impl Iterator<Item = &Lease> {
        self.copies.values().filter_map(move |phase| match phase {
            Phase::Leased { lease, .. } if lease.expires_at > now => Some(lease),
            _ => None,
        })
    }

    pub(super) fn running_lease(
        &self,
        id: &OperationId,
        now: Timestamp,
    ) -> Result<&Lease, PoolError> {
        self.running_leases(now).find(|lease| lease.lease == *id).ok_or(PoolError::NoSuchLease)
    }

    pub(super) fn renew(
        &mut self,
        id: &OperationId,
        until: Timestamp,
        now: Timestamp,
    ) -> Result<Lease, PoolError> {
        let renewed = Lease { expires_at: until, ..self.running_lease(id, now)?.clone() };
        if let Some(Phase::Leased { lease, .. }) = self.copies.get_mut(&renewed.range) {
            lease.clone_from(&renewed);
        }
        Ok(renewed)
    }

    pub(super) fn give_back(
        &mut self,
        id: &OperationId,
        now: Timestamp,
    ) -> Result<RangeName, PoolError> {
        let copy = self.running_lease(id, now)?.range.clone();
        self.copies.entry(copy.clone()).and_modify(Phase::end_lease);
        Ok(copy)
    }

    pub(super) fn close(&mut self, force: bool, now: Timestamp) -> Result<(), PoolError> {
        if !force && let Some(Lease { holder, range, .. }) = self.running_leases(now).next() {
            return Err(PoolError::InUse(format!("`{holder}` has a lease on `{range}`")));
        }
        if !force && self.is_in_use() {
            return Err(PoolError::InUse(format!("a run is using the pool `{}`", self.name)));
        }
        self.size = 0;
        self.fault = None;
        self.used_until = None;
        self.copies.values_mut().for_each(|phase| *phase = Phase::Removing);
        Ok(())
    }

    pub(super) fn expire_verifications(&mut self) {
        for phase in self.copies.values_mut() {
            if let Phase::Ready { verified_at, .. } = phase {
                *verified_at = Timestamp::UNIX_EPOCH;
            }
        }
    }

    /// Brings the record up to `now`, and returns the copies that need work.
    pub(super) fn review(&mut self, now: Timestamp) -> Vec<RangeName> {
        for phase in self.copies.values_mut() {
            if matches!(phase, Phase::Leased { lease, .. } if lease.expires_at <= now) {
                phase.end_lease();
            }
        }
        let size = self.size as usize;
        let mut kept: Vec<_> =
            self.copies.values_mut().filter(|phase| **phase != Phase::Removing).collect();
        // What is furthest from use goes first, and a leased copy only once it is back.
        kept.sort_by_key(|phase| match phase {
            Phase::Leased { .. } => 0,
            Phase::Ready { .. } => 1,
            Phase::Resetting { .. } => 2,
            _ => 3,
        });
        for phase in kept.into_iter().skip(size).filter(|it| !matches!(it, Phase::Leased { .. })) {
            *phase = Phase::Removing;
        }
        // A copy that is yet to go still takes up room on the host.
        while self.copies.len() < size {
            self.copies.entry(copy_name(&self.name)).or_insert(Phase::Building);
        }
        let due = self.copies.iter().filter(|(_, phase)| self.is_due(phase, now));
        due.map(|(copy, _)| copy.clone()).collect()
    }

    pub(super) fn is_due(&self, phase: &Phase, now: Timestamp) -> bool {
        match phase {
            Phase::Building | Phase::Removing => {
                self.fault.as_ref().is_none_or(|fault| fault.retry_at <= now)
            }
            Phase::Ready { verified_at, .. } => !is_younger(*verified_at, VERIFY_AFTER, now),
            Phase::Leased { .. } => false,
            Phase::Resetting { .. } => true,
        }
    }

    /// Records that a task has taken `copy` from one phase to the next, or out of the pool.
    ///
    /// If the copy was given up meanwhile, that stands.
    pub(super) fn advance(&mut self, copy: &RangeName, from: &Phase, to: Option<&Phase>) {
        match (self.copies.get_mut(copy), to) {
            (Some(_), None) => drop(self.copies.remove(copy)),
            (Some(phase), Some(to)) if phase == from => phase.clone_from(to),
            _ => {}
        }
        if matches!((from, to), (Phase::Building, Some(Phase::Ready { .. }))) {
            self.fault = None;
        }
    }

    /// Records that `copy` has failed a reset or a verification. Another takes its place at once.
    pub(super) fn give_up(&mut self, copy: &RangeName, reason: &str) {
        let Some(phase) = self.copies.get_mut(copy) else { return };
        *phase = Phase::Removing;
        self.replaced = Some(format!("{copy}: {reason}"));
    }

    /// Records that `copy` could not be made or removed. It is given up, and the pool pauses.
    pub(super) fn fail(&mut self, copy: &RangeName, reason: &str, now: Timestamp) {
        let Some(phase) = self.copies.get_mut(copy) else { return };
        *phase = Phase::Removing;
        let count = self.fault.as_ref().map_or(0, |fault| fault.count).saturating_add(1);
        let pause = SignedDuration::from_secs(2_i64.saturating_pow(count).min(LONGEST_PAUSE));
        let retry_at = now.saturating_add(pause).unwrap_or(now);
        self.fault = Some(Fault { last: format!("{copy}: {reason}"), count, retry_at });
    }
}

impl Phase {
    /// The revision of a ready copy that was verified not long ago.
    fn trusted(&self, now: Timestamp) -> Option<u64> {
        match self {
            Self::Ready { revision, verified_at } => {
                is_younger(*verified_at, TRUSTED_FOR, now).then_some(*revision)
            }
            _ => None,
        }
    }

    fn end_lease(&mut self) {
        if let Self::Leased { revision, .. } = *self {
            *self = Self::Resetting { revision };
        }
    }

    /// What becomes of a ready copy that is no longer pristine. One that was only entered can be reset.
    pub(super) fn spoiled(record: Option<&Record>, revision: u64) -> Self {
        match record {
            Some(record) if record.entered && record.suspects.is_empty() => {
                Self::Resetting { revision }
            }
            _ => Self::Removing,
        }
    }
}

pub(super) fn stamp() -> String {
    hex::encode(random::bytes::<16>())
}

/// Whether a range is still as it was when it reached `revision`: untouched, and with no fault found since.
pub(super) fn is_pristine(record: Option<&Record>, revision: u64) -> bool {
    record.is_some_and(|record| {
        record.revision == revision
            && !record.entered
            && record.suspects.is_empty()
            && record.verification.as_ref().is_some_and(|last| last.failed.is_empty())
    })
}

/// A clock that was set back makes nothing young.
fn is_younger(then: Timestamp, age: SignedDuration, now: Timestamp) -> bool {
    (SignedDuration::ZERO..age).contains(&now.duration_since(then))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RESETTING: Phase = Phase::Resetting { revision: 1 };

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(1_000_000 + seconds).unwrap()
    }

    fn pool(phases: impl IntoIterator<Item = Phase>) -> Pool {
        let mut pool = Pool::new("lab".parse().unwrap(), 0, Value::Null, Digest::of(""));
        let named = |(index, phase)| (format!("lab-{index}").parse().unwrap(), phase);
        pool.copies = phases.into_iter().enumerate().map(named).collect();
        pool.size = pool.copies.len().try_into().unwrap();
        pool
    }

    fn ready() -> Phase {
        Phase::Ready { revision: 1, verified_at: at(0) }
    }

    fn leased() -> Phase {
        let lease = Lease {
            lease: random::bytes().into(),
            range: "lab-0".parse().unwrap(),
            holder: "ann".to_owned(),
            expires_at: at(10),
        };
        Phase::Leased { revision: 1, lease }
    }

    #[test]
    fn a_copy_is_verified_again_before_it_is_too_old_to_lease() {
        let mut pool = pool([ready()]);
        let mut due_and_offered = |now| (pool.review(now).len(), pool.offers(now).unwrap().len());
        let found = [-1, 0, 59, 60, 119, 120].map(|age| due_and_offered(at(age)));
        assert_eq!(found, [(1, 0), (0, 1), (0, 1), (1, 1), (1, 1), (1, 0)]);
    }

    #[test]
    fn a_smaller_pool_gives_up_idle_copies_and_waits_for_leased_ones() {
        let (first, second) = (leased(), leased());
        let mut pool = pool([ready(), first.clone(), Phase::Building, second.clone()]);
        pool.size = 1;
        pool.review(at(0));
        let phases = |pool: &Pool| pool.copies.values().cloned().collect::<Vec<_>>();
        assert_eq!(phases(&pool), [Phase::Removing, first, Phase::Removing, second]);
        pool.review(at(10));
        let kept = phases(&pool).into_iter().filter(|phase| *phase != Phase::Removing);
        assert_eq!(kept.collect::<Vec<_>>(), [RESETTING]);
    }

    #[test]
    fn the_pause_after_failures_doubles_up_to_its_bound() {
        let (mut pool, copy) = (pool([Phase::Building]), "lab-0".parse().unwrap());
        for pause in [2, 4, 8, 16, 32, 64, 128, 256, 300, 300] {
            pool.fail(&copy, "no room", at(0));
            assert_eq!((pool.review(at(pause - 1)).len(), pool.review(at(pause)).len()), (0, 1));
        }
        assert!(matches!(pool.offers(at(0)), Err(PoolError::Stuck(..))));
    }

    #[test]
    fn a_copy_that_was_given_up_during_its_chore_does_not_become_ready() {
        let (mut pool, copy) = (pool([RESETTING]), "lab-0".parse().unwrap());
        pool.close(false, at(0)).unwrap();
        pool.advance(&copy, &RESETTING, Some(&ready()));
        assert_eq!(pool.copies[&copy], Phase::Removing);
    }
}
