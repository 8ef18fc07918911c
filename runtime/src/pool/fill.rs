//! Fills a pool by forking. A fork starts from the checkpoint that its parent is reset to, never from how that is now.

use std::time::Duration;

use jiff::Timestamp;
use plumbline_contracts::RangeName;

use super::maintain::readiness;
use super::{Phase, Pool, PoolError, Pools};
use crate::{Binding, CheckpointName, Error, MOST_FORKS, Range, causes};

/// How long to wait while every copy that could be forked is being worked on.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

impl Pools {
    /// Forks `first`, and with it the other copies that wait to be forked, so that their parent is locked once.
    pub(super) async fn fill(
        &self,
        name: &RangeName,
        first: Range,
        binding: &Binding,
    ) -> Result<(), PoolError> {
        let copy = first.context.range.clone();
        let Some(mut parent) = self.lock_a_parent(name, &first).await? else {
            first.say(&format!("no copy has its checkpoint to fork from, so `{copy}` is built"));
            let build = |pool: &mut Pool| {
                pool.advance(&copy, &Phase::Forking, Some(&Phase::Building));
                Ok(())
            };
            return self.change(name, build).await;
        };
        let mut forks = self.lock_the_others(name, &first).await?;
        forks.insert(0, first);
        let results = match parent.fork(binding, Some(&CheckpointName::default()), &mut forks).await
        {
            Ok(results) => results,
            // The parent's lease has just ended. The work is still due.
            Err(Error::NoSuchLease) => return Ok(()),
            Err(error) => vec![Err(error)],
        };
        drop(parent);
        let mut ready = Vec::new();
        let mut failed = Vec::new();
        for (fork, result) in forks.iter().zip(results) {
            let copy = &fork.context.range;
            match async {
                result?;
                readiness(fork).await
            }
            .await
            {
                Ok(phase) => ready.push((copy, phase)),
                Err(Error::Cancelled) => {}
                Err(error) => failed.push((copy, causes(&error))),
            }
        }
        let record = |pool: &mut Pool| {
            for (copy, phase) in &ready {
                pool.advance(copy, &Phase::Forking, Some(phase));
            }
            for (copy, reason) in &failed {
                pool.fail(copy, reason, Timestamp::now());
            }
            Ok(())
        };
        self.change(name, record).await
    }

    /// Locks a copy that still has the pool's own checkpoint. A leased one will do, but an idle one comes first.
    async fn lock_a_parent(
        &self,
        name: &RangeName,
        fork: &Range,
    ) -> Result<Option<Range>, PoolError> {
        loop {
            let pool = self.get(name).await?;
            let mut built: Vec<_> = pool.own_copies().filter(|(_, it)| it.is_built()).collect();
            built.sort_by_key(|(_, phase)| !matches!(phase, Phase::Ready { .. }));
            let mut is_any_busy = false;
            for (copy, _) in built {
                let Some(mut parent) = try_open(fork, copy).await? else {
                    is_any_busy = true;
                    continue;
                };
                // Read under the lock, without which no lease begins and no revision moves.
                let revision = self.get(name).await?.copies.get(copy).and_then(Phase::revision);
                let start = parent.checkpoint_named(&CheckpointName::default());
                if revision == parent.record().map(|record| record.revision)
                    && start.is_ok_and(|it| !it.entered && !it.as_is && it.outdated.is_none())
                {
                    parent.runtime = parent.runtime.with_lease(self.0.lease_on(copy).await?);
                    return Ok(Some(parent));
                }
            }
            if !is_any_busy {
                return Ok(None);
            }
            if tokio::time::timeout(LOOK_AGAIN, fork.context.monitor.cancelled()).await.is_ok() {
                return Err(Error::Cancelled.into());
            }
        }
    }

    async fn lock_the_others(
        &self,
        name: &RangeName,
        first: &Range,
    ) -> Result<Vec<Range>, PoolError> {
        let pool = self.get(name).await?;
        // The host may have room for one more, though not for all.
        let most = if pool.fault().is_some() { 0 } else { MOST_FORKS - 1 };
        let mut others = Vec::new();
        for copy in pool.to_be_forked().filter(|copy| **copy != first.context.range).take(most) {
            others.extend(try_open(first, copy).await?);
        }
        // Whoever held a lock may have done the work.
        let pool = self.get(name).await?;
        let waits = |range: &Range| pool.copies.get(&range.context.range) == Some(&Phase::Forking);
        others.retain(|range| waits(range) && range.record().is_none());
        Ok(others)
    }
}

/// Locks `name` as `like` was locked, unless somebody holds it.
async fn try_open(like: &Range, name: &RangeName) -> Result<Option<Range>, Error> {
    let runtime = &like.runtime;
    let Some(lock) = runtime.store().try_lock(name).await? else { return Ok(None) };
    let context = runtime.context(name, &like.context.monitor);
    Range::load(runtime.clone(), context, lock).await.map(Some)
}
