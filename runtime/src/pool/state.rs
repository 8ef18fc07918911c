//! A pool's record, and the rules by which it changes. Nothing here does I/O.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use plumbline_contracts::{Digest, InstanceName, RangeName};
use plumbline_projection::MAX_INSTANCES;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::phase::{VERIFY_AFTER, is_younger};
use super::{Lease, MOST_COPIES, Phase, PoolError, PoolOptions};
use crate::random;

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
    /// Its copies, and the forks of those that are leased.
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
    /// Whether it is removed once no heartbeat and no lease runs.
    #[serde(default)]
    pub temporary: bool,
    /// The private server that made this temporary pool, for as long as nobody else has used it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) private_to: Option<String>,
    /// Whether one copy is built, and the others are forked from it.
    #[serde(default)]
    pub fork: bool,
    /// Each fork that a holder has asked for, and what it was forked from. These do not count towards its size.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parents: BTreeMap<RangeName, RangeName>,
    /// The machines of each copy. An earlier release did not record them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<InstanceName>,
}

/// Failures in a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Fault {
    last: String,
    count: u32,
    retry_at: Timestamp,
    #[serde(default)]
    of_a_removal: bool,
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
    /// A pool that is to have one copy.
    pub(super) fn new(name: RangeName, settings: Value, fingerprint: Digest) -> Self {
        Self {
            name,
            stamp: stamp(),
            size: 1,
            settings,
            copies: BTreeMap::new(),
            fingerprint,
            fault: None,
            replaced: None,
            sealed_variables: String::new(),
            used_until: None,
            temporary: false,
            private_to: None,
            fork: false,
            parents: BTreeMap::new(),
            machines: Vec::new(),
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
        self.is_in_use_at(Timestamp::now())
    }

    pub(super) fn is_in_use_at(&self, time: Timestamp) -> bool {
        self.used_until.is_some_and(|until| until > time)
    }

    /// Whether it is temporary, and nobody needs it any more.
    pub(super) fn has_lapsed(&self, now: Timestamp) -> bool {
        self.temporary && !self.is_in_use_at(now) && self.running_leases(now).next().is_none()
    }

    pub(super) fn use_until(&mut self, until: Timestamp) -> Result<(), PoolError> {
        self.require_open()?;
        self.used_until = self.used_until.max(Some(until));
        Ok(())
    }

    /// Once another has used it, a private server no longer takes it along when it ends.
    pub(super) fn share_with(&mut self, actor: &str) {
        self.private_to.take_if(|owner| owner != actor);
    }

    pub(super) fn keep(&mut self) -> Result<(), PoolError> {
        self.require_open()?;
        self.temporary = false;
        self.private_to = None;
        Ok(())
    }

    /// Takes the size in `options`, if `wanted` is the same pool in all else. Asking again ends a pause.
    pub(super) fn update(&mut self, wanted: &Self, options: &PoolOptions) -> Result<(), PoolError> {
        self.require_open()?;
        let difference =
            if self.fingerprint != wanted.fingerprint || self.settings != wanted.settings {
                Some("has another scenario, file, image, secret or backend")
            } else if options.fork.is_some_and(|fork| fork != self.fork) {
                Some(if self.fork { "forks its copies" } else { "builds each of its copies" })
            } else if options.temporary.is_some_and(|temporary| temporary != self.temporary) {
                Some(if self.temporary { "is temporary" } else { "is not temporary" })
            } else {
                None
            };
        if let Some(difference) = difference {
            return Err(PoolError::Conflict(format!(
                "the pool `{}` {difference}; destroy it first, or choose another name",
                self.name
            )));
        }
        self.fault = None;
        self.sealed_variables.clone_from(&wanted.sealed_variables);
        self.machines.clone_from(&wanted.machines);
        Ok(())
    }

    pub(super) fn resize(&mut self, size: u32) -> Result<(), PoolError> {
        self.require_open()?;
        if !(1..=MOST_COPIES).contains(&size) {
            return Err(PoolError::Invalid(format!("a pool has 1 to {MOST_COPIES} copies")));
        }
        let machines = self.machines.len() as u64;
        if machines * u64::from(size) > MAX_INSTANCES {
            return Err(PoolError::Invalid(format!(
                "a pool's copies have at most {MAX_INSTANCES} machines together, so it can have {} of these",
                MAX_INSTANCES / machines
            )));
        }
        self.size = size;
        Ok(())
    }

    pub(super) fn require_open(&self) -> Result<(), PoolError> {
        match self.size {
            0 => Err(PoolError::Conflict(format!("the pool `{}` is being removed", self.name))),
            _ => Ok(()),
        }
    }

    pub(super) fn close(&mut self, force: bool, now: Timestamp) -> Result<(), PoolError> {
        if !force && let Some(Lease { holder, range, .. }) = self.running_leases(now).next() {
            return Err(PoolError::InUse(format!("`{holder}` has a lease on `{range}`")));
        }
        if !force && self.is_in_use_at(now) {
            return Err(PoolError::InUse(format!("a run is using the pool `{}`", self.name)));
        }
        self.give_all_up();
        Ok(())
    }

    pub(super) fn give_all_up(&mut self) {
        self.size = 0;
        self.fault = None;
        self.used_until = None;
        self.copies.values_mut().for_each(|phase| *phase = Phase::Removing);
    }

    pub(super) fn expire_verifications(&mut self) {
        for phase in self.copies.values_mut() {
            if let Phase::Ready { verified_at, .. } = phase {
                *verified_at = Timestamp::UNIX_EPOCH;
            }
        }
    }

    /// Brings the record up to `now`.
    pub(super) fn review(&mut self, now: Timestamp) {
        self.end_expired_leases(now);
        if self.size > 0 && self.has_lapsed(now) {
            self.give_all_up();
        }
        let size = self.size as usize;
        let own = self.copies.iter_mut().filter(|(copy, _)| !self.parents.contains_key(*copy));
        let mut own: Vec<_> = own.map(|(_, phase)| phase).collect();
        // A copy that is yet to go still takes up room on the host.
        let missing = size.saturating_sub(own.len());
        // What is furthest from use goes first, and a leased copy only once it is back.
        own.sort_by_key(|phase| phase.distance_from_use());
        for phase in own.into_iter().skip(size).filter(|it| !matches!(it, Phase::Leased { .. })) {
            *phase = Phase::Removing;
        }
        let new = if self.fork { Phase::Forking } else { Phase::Building };
        self.copies.extend((0..missing).map(|_| (copy_name(&self.name), new.clone())));
        let is_original = |phase: &Phase| phase.is_built() || *phase == Phase::Building;
        let first = self.to_be_forked().next().cloned();
        if !self.own_copies().any(|(_, phase)| is_original(phase))
            && let Some(first) = first
        {
            self.copies.insert(first, Phase::Building);
        }
    }

    /// The copies that count towards its size.
    pub(super) fn own_copies(&self) -> impl Iterator<Item = (&RangeName, &Phase)> {
        self.copies.iter().filter(|(copy, _)| !self.parents.contains_key(*copy))
    }

    pub(super) fn has_a_built_copy(&self) -> bool {
        self.own_copies().any(|(_, phase)| phase.is_built())
    }

    /// Those of its own copies that wait to be forked.
    pub(super) fn to_be_forked(&self) -> impl Iterator<Item = &RangeName> {
        self.own_copies().filter(|(_, phase)| **phase == Phase::Forking).map(|(copy, _)| copy)
    }

    /// The copies that need work, those that are nearest to use first.
    pub(super) fn due(&self, now: Timestamp) -> Vec<(RangeName, Phase)> {
        let due = self.copies.iter().filter(|(copy, _)| self.is_due(copy, now));
        let mut due: Vec<_> = due.map(|(copy, phase)| (copy.clone(), phase.clone())).collect();
        due.sort_by_key(|(_, phase)| phase.distance_from_use());
        due
    }

    pub(super) fn is_due(&self, copy: &RangeName, now: Timestamp) -> bool {
        let pause = self.fault.as_ref().filter(|fault| fault.retry_at > now);
        let is_a_holders = self.parents.contains_key(copy);
        match self.copies.get(copy) {
            None | Some(Phase::Leased { .. }) => false,
            Some(Phase::Resetting { .. }) => true,
            Some(Phase::Ready { verified_at, .. }) => !is_younger(*verified_at, VERIFY_AFTER, now),
            // Whoever makes a holder's fork has its lock, so there is work only if that process has died.
            Some(_) if is_a_holders => pause.is_none_or(|fault| !fault.of_a_removal),
            // The work on the first forks the others too.
            Some(Phase::Forking) => {
                pause.is_none()
                    && self.has_a_built_copy()
                    && self.to_be_forked().next() == Some(copy)
            }
            Some(Phase::Building | Phase::Removing) => pause.is_none(),
        }
    }

    /// Records that a task has taken `copy` from one phase to the next, or out of the pool.
    ///
    /// If the copy was given up meanwhile, that stands.
    pub(super) fn advance(&mut self, copy: &RangeName, from: &Phase, to: Option<&Phase>) {
        match (self.copies.get_mut(copy), to) {
            (Some(_), None) => {
                self.copies.remove(copy);
                self.parents.remove(copy);
                if !self.copies.values().any(|phase| *phase == Phase::Removing) {
                    self.fault.take_if(|fault| fault.of_a_removal);
                }
            }
            (Some(phase), Some(to)) if phase == from => phase.clone_from(to),
            _ => {}
        }
        if !from.is_built() && matches!(to, Some(Phase::Ready { .. })) {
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
        let of_a_removal = std::mem::replace(phase, Phase::Removing) == Phase::Removing;
        let count = self.fault.as_ref().map_or(0, |fault| fault.count).saturating_add(1);
        let pause = SignedDuration::from_secs(2_i64.saturating_pow(count).min(LONGEST_PAUSE));
        let retry_at = now.saturating_add(pause).unwrap_or(now);
        self.fault =
            Some(Fault { last: format!("{copy}: {reason}"), count, retry_at, of_a_removal });
    }
}

pub(super) fn stamp() -> String {
    hex::encode(random::bytes::<16>())
}

#[cfg(test)]
mod tests {
    use super::*;

    const RESETTING: Phase = Phase::Resetting { revision: 1 };

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(1_000_000 + seconds).unwrap()
    }

    fn pool(phases: impl IntoIterator<Item = Phase>) -> Pool {
        let mut pool = Pool::new("lab".parse().unwrap(), Value::Null, Digest::of(""));
        let named = |(index, phase)| (format!("lab-{index}").parse().unwrap(), phase);
        pool.copies = phases.into_iter().enumerate().map(named).collect();
        pool.size = pool.copies.len().try_into().unwrap();
        pool
    }

    fn ready() -> Phase {
        Phase::Ready { revision: 1, verified_at: at(0) }
    }

    fn leased(copy: &str) -> Phase {
        let lease = Lease {
            lease: random::bytes().into(),
            range: copy.parse().unwrap(),
            holder: "ann".to_owned(),
            expires_at: at(10),
        };
        Phase::Leased { revision: 1, lease, passed: None }
    }

    #[test]
    fn a_copy_is_verified_again_before_it_is_too_old_to_lease() {
        let pool = pool([ready()]);
        let due_and_offered = |now| (pool.due(now).len(), pool.offers(now).unwrap().len());
        let found = [-1, 0, 59, 60, 119, 120].map(|age| due_and_offered(at(age)));
        assert_eq!(found, [(1, 0), (0, 1), (0, 1), (1, 1), (1, 1), (1, 0)]);
    }

    #[test]
    fn a_smaller_pool_gives_up_idle_copies_and_waits_for_leased_ones() {
        let (first, second) = (leased("lab-1"), leased("lab-3"));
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
    fn a_temporary_pool_lasts_as_long_as_its_heartbeat_or_a_lease() {
        for (heartbeat, end) in [(5, 10), (20, 20)] {
            let mut pool = pool([leased("lab-0"), ready()]);
            pool.temporary = true;
            pool.use_until(at(heartbeat)).unwrap();
            pool.review(at(end - 1));
            assert_eq!(pool.size, 2);
            pool.review(at(end));
            assert_eq!(Vec::from_iter(pool.copies.into_values()), [const { Phase::Removing }; 2]);
        }
    }

    #[test]
    fn the_pause_after_failures_doubles_up_to_its_bound() {
        let (mut pool, copy) = (pool([Phase::Building]), "lab-0".parse().unwrap());
        for pause in [2, 4, 8, 16, 32, 64, 128, 256, 300, 300] {
            pool.fail(&copy, "no room", at(0));
            assert_eq!((pool.due(at(pause - 1)).len(), pool.due(at(pause)).len()), (0, 1));
        }
        assert!(matches!(pool.offers(at(0)), Err(PoolError::Stuck(..))));
    }

    #[test]
    fn a_removal_that_works_at_last_leaves_no_fault() {
        let mut pool = pool([Phase::Removing]);
        let copy = "lab-0".parse().unwrap();
        pool.fail(&copy, "busy", at(0));
        pool.advance(&copy, &Phase::Removing, None);
        assert_eq!(pool.fault(), None);
    }

    #[test]
    fn a_copy_that_was_given_up_during_its_chore_does_not_become_ready() {
        let (mut pool, copy) = (pool([RESETTING]), "lab-0".parse().unwrap());
        pool.close(false, at(0)).unwrap();
        pool.advance(&copy, &RESETTING, Some(&ready()));
        assert_eq!(pool.copies[&copy], Phase::Removing);
    }
}
