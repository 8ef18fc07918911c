//! The rules of leases, and of the forks that their holders make. Nothing here does I/O.
//!
//! A fork's lease never ends after its parent's, so a copy that goes to its next holder has no live fork.

use jiff::Timestamp;
use plumbline_contracts::{OperationId, RangeName};

use super::phase::is_pristine;
use super::{Lease, MOST_LEASED_FORKS, Passed, Phase, Pool, PoolError};
use crate::{Record, random};

impl Pool {
    /// The copies that may be leased, if their ranges bear that out. It fails if waiting for one is no use.
    pub(super) fn offers(&self, now: Timestamp) -> Result<Vec<RangeName>, PoolError> {
        self.require_open()?;
        if !self.has_a_built_copy() {
            self.require_no_fault()?;
        }
        let trusted = self.own_copies().filter(|(_, phase)| phase.trusted(now).is_some());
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
        let passed = Passed::latest(record?, None);
        *phase = Phase::Leased { revision, lease: lease.clone(), passed };
        self.share_with(&lease.holder);
        Some(lease.clone())
    }

    fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.copies.values().filter_map(|phase| match phase {
            Phase::Leased { lease, .. } => Some(lease),
            _ => None,
        })
    }

    pub(crate) fn running_leases(&self, now: Timestamp) -> impl Iterator<Item = &Lease> {
        self.leases().filter(move |lease| lease.expires_at > now)
    }

    pub(super) fn running_lease(
        &self,
        id: &OperationId,
        now: Timestamp,
    ) -> Result<&Lease, PoolError> {
        self.running_leases(now).find(|lease| lease.lease == *id).ok_or(PoolError::NoSuchLease)
    }

    /// Has a lease and those of its forks end at `until`, but a fork's no later than its parent's.
    pub(super) fn renew(
        &mut self,
        id: &OperationId,
        until: Timestamp,
        now: Timestamp,
    ) -> Result<Lease, PoolError> {
        let copy = self.running_lease(id, now)?.range.clone();
        let parent = self.leases().find(|lease| self.parents.get(&copy) == Some(&lease.range));
        let until = parent.map_or(until, |parent| parent.expires_at.min(until));
        for range in self.live_forks_of(&copy).iter().chain([&copy]) {
            if let Some(Phase::Leased { lease, .. }) = self.copies.get_mut(range) {
                lease.expires_at = until;
            }
        }
        self.running_lease(id, now).cloned()
    }

    pub(super) fn give_back(
        &mut self,
        id: &OperationId,
        now: Timestamp,
    ) -> Result<RangeName, PoolError> {
        let copy = self.running_lease(id, now)?.range.clone();
        self.end_lease(&copy);
        // A copy that is about to go is not reset first.
        self.review(now);
        Ok(copy)
    }

    pub(super) fn end_expired_leases(&mut self, now: Timestamp) {
        let expired = self.leases().filter(|lease| lease.expires_at <= now);
        for copy in Vec::from_iter(expired.map(|lease| lease.range.clone())) {
            self.end_lease(&copy);
        }
    }

    fn end_lease(&mut self, copy: &RangeName) {
        let Some(&Phase::Leased { revision, .. }) = self.copies.get(copy) else { return };
        for fork in self.live_forks_of(copy) {
            self.copies.insert(fork, Phase::Removing);
        }
        let is_a_fork = self.parents.contains_key(copy);
        let next = if is_a_fork { Phase::Removing } else { Phase::Resetting { revision } };
        self.copies.insert(copy.clone(), next);
    }

    /// `copy`, its parent, and so on up to one of the pool's own copies.
    fn lineage<'a>(&'a self, copy: &'a RangeName) -> impl Iterator<Item = &'a RangeName> {
        std::iter::successors(Some(copy), |copy| self.parents.get(*copy))
    }

    /// The forks of `copy` and of its forks, but for those that have been given up.
    fn live_forks_of(&self, copy: &RangeName) -> Vec<RangeName> {
        let live = self.parents.keys().filter(|it| self.copies.get(*it) != Some(&Phase::Removing));
        live.filter(|fork| self.lineage(fork).skip(1).any(|it| it == copy)).cloned().collect()
    }

    /// Records that its holder has taken a copy to where `record` is, so that it is reset and not replaced.
    pub(super) fn follow(&mut self, record: &Record) {
        match self.copies.get_mut(&record.name) {
            Some(Phase::Leased { revision, passed, .. }) => {
                *revision = record.revision;
                *passed = Passed::latest(record, passed.as_ref());
            }
            Some(Phase::Resetting { revision }) => *revision = record.revision,
            _ => {}
        }
    }

    /// Records `forks` before they are made, so that they are removed whatever happens next.
    pub(super) fn reserve_forks(
        &mut self,
        id: &OperationId,
        forks: &[RangeName],
        now: Timestamp,
    ) -> Result<(), PoolError> {
        let parent = self.running_lease(id, now)?.range.clone();
        let original = self.lineage(&parent).last().unwrap_or(&parent);
        let live = self.live_forks_of(original).len();
        if live + forks.len() > MOST_LEASED_FORKS as usize {
            return Err(PoolError::Invalid(format!(
                "a lease has at most {MOST_LEASED_FORKS} forks, with theirs, and this one has {live}; return some first"
            )));
        }
        for fork in forks {
            self.copies.insert(fork.clone(), Phase::Forking);
            self.parents.insert(fork.clone(), parent.clone());
        }
        Ok(())
    }

    /// Leases the reserved `forks` to the holder of the lease `id`, unless that has ended.
    pub(super) fn lease_forks(
        &mut self,
        id: &OperationId,
        forks: &[Record],
        now: Timestamp,
    ) -> Result<Vec<Lease>, PoolError> {
        let parent = self.running_lease(id, now)?.clone();
        let grant = |record: &Record| {
            let phase = self.copies.get_mut(&record.name).filter(|it| **it == Phase::Forking);
            let range = record.name.clone();
            let lease = Lease { lease: random::bytes().into(), range, ..parent.clone() };
            *phase.ok_or(PoolError::NoSuchLease)? = Phase::Leased {
                revision: record.revision,
                lease: lease.clone(),
                passed: Passed::latest(record, None),
            };
            Ok(lease)
        };
        forks.iter().map(grant).collect()
    }
}
