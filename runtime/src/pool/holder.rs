//! What the holder of a lease may do to its copy: checkpoints of its own, resets and forks.

use jiff::Timestamp;
use plumbline_admission::AdmittedSnapshot;
use plumbline_contracts::{OperationId, RangeName};

use super::state::copy_name;
use super::{Lease, MOST_CHECKPOINTS, MOST_LEASED_FORKS, Pool, PoolError, Pools};
use crate::{Binding, CheckpointName, Error, Monitor, Range, Record, Runtime};

/// What a holder's checkpoints are filed under, so that none is the one that the pool resets to.
const PREFIX: &str = "lease-";

/// A leased copy, locked for its holder.
///
/// The lease ran when the lock was taken, and a copy is reset and leased again only under that lock. So
/// nothing that is done through this can reach the next holder, even if the lease ends meanwhile.
pub struct Held {
    pools: Pools,
    pool: RangeName,
    lease: OperationId,
    range: Range,
}

impl Pools {
    /// Locks the copy that the lease `id` is on.
    pub async fn hold(
        &self,
        name: &RangeName,
        id: &OperationId,
        monitor: &Monitor,
    ) -> Result<Held, PoolError> {
        let copy = self.leased(name, id).await?.range;
        let holder = self.0.with_lease(Some(id.clone()));
        let range = holder.open(&copy, monitor).await?;
        holder.require_lease(&copy).await?;
        Ok(Held { pools: self.clone(), pool: name.clone(), lease: id.clone(), range })
    }
}

impl Held {
    /// The copy.
    pub fn range(&self) -> &Range {
        &self.range
    }

    /// Saves the copy as it is, as the holder's checkpoint `name`. It goes when the lease ends.
    pub async fn checkpoint(
        &mut self,
        binding: &Binding,
        name: &CheckpointName,
    ) -> Result<AdmittedSnapshot, PoolError> {
        let filed = filed(name)?;
        let others = own_checkpoints(&self.range).into_iter().filter(|it| *it != filed);
        if others.count() >= MOST_CHECKPOINTS {
            return Err(PoolError::Invalid(format!(
                "a lease has at most {MOST_CHECKPOINTS} checkpoints; use one of their names again"
            )));
        }
        let saved = self.range.checkpoint_as_is(binding, Some(&filed)).await;
        self.follow().await?;
        Ok(saved?)
    }

    /// Resets the copy to the holder's checkpoint `name`. Unless the holder has taken it, the default one is
    /// where the lease began.
    pub async fn reset(
        &mut self,
        binding: &Binding,
        name: &CheckpointName,
    ) -> Result<AdmittedSnapshot, PoolError> {
        let reset = match self.find(name) {
            Ok(checkpoint) => self.range.reset(binding, Some(&checkpoint)).await,
            // The pool keeps no checkpoint of this copy, and has leased it as it was built.
            Err(_) if *name == CheckpointName::default() => self.range.rebuild(binding).await,
            Err(error) => return Err(error),
        };
        self.follow().await?;
        // The reset may have taken away the mark that the lease had set.
        self.range.mark_entered().await?;
        Ok(reset?.admitted)
    }

    /// Makes `count` forks from `checkpoint`, or else from the copy as it is, and leases each to the holder.
    ///
    /// After a failure none is leased, and those that were made are due to be removed.
    pub async fn fork(
        &mut self,
        binding: &Binding,
        count: u32,
        checkpoint: Option<&CheckpointName>,
    ) -> Result<Vec<Lease>, PoolError> {
        if !(1..=MOST_LEASED_FORKS).contains(&count) {
            return Err(PoolError::Invalid(format!("a lease has 1 to {MOST_LEASED_FORKS} forks")));
        }
        let checkpoint = checkpoint.map(|name| self.find(name)).transpose()?;
        let names: Vec<_> = (0..count).map(|_| copy_name(&self.pool)).collect();
        let mut forks = Vec::new();
        // Locked before the pool lists them: it removes any that is unfinished and that nobody has locked.
        for name in &names {
            let fork = self.pools.0.open(name, &self.range.context.monitor).await?;
            if fork.record().is_some() {
                return Err(Error::Exists(name.clone()).into());
            }
            forks.push(fork);
        }
        let reserve = |pool: &mut Pool| pool.reserve_forks(&self.lease, &names, Timestamp::now());
        self.pools.change(&self.pool, reserve).await?;
        let results = self.range.fork(binding, checkpoint.as_ref(), &mut forks).await;
        self.follow().await?;
        let mut records = Vec::new();
        for (fork, result) in forks.iter_mut().zip(results?) {
            result?;
            records.push(fork.stored_record().await?);
            fork.mark_entered().await?;
        }
        let grant = |pool: &mut Pool| pool.lease_forks(&self.lease, &records, Timestamp::now());
        self.pools.change(&self.pool, grant).await
    }

    /// The checkpoint that the holder knows as `name`.
    fn find(&self, name: &CheckpointName) -> Result<CheckpointName, PoolError> {
        let own = own_checkpoints(&self.range);
        let filed = filed(name)?;
        if own.contains(&filed) {
            return Ok(filed);
        }
        if *name == CheckpointName::default() && self.range.checkpoint_named(name).is_ok() {
            return Ok(name.clone());
        }
        let known = own.iter().map(|it| it.as_str()[PREFIX.len()..].to_owned()).collect();
        Err(Error::NoSuchCheckpoint { wanted: name.clone(), known }.into())
    }

    /// Tells the pool that the copy's operations so far were its holder's. Even one that fails may have had a commit.
    async fn follow(&self) -> Result<(), PoolError> {
        self.pools.follow(&self.pool, &self.range.stored_record().await?).await
    }
}

impl Pools {
    async fn follow(&self, name: &RangeName, copy: &Record) -> Result<(), PoolError> {
        let follow = |pool: &mut Pool| {
            pool.follow(copy);
            Ok(())
        };
        self.change(name, follow).await
    }
}

impl Runtime {
    /// Tells its pool, if `range` is a leased copy, that the last commit was its holder's.
    pub(crate) async fn follow_holder(&self, range: &Record) {
        if let Ok(Some(_)) = self.lease_on(&range.name).await
            && let Some(pool) = super::pool_of(&range.name)
        {
            // A pool that has not heard replaces the copy, where it would have reset it.
            let _ = self.pools().follow(&pool, range).await;
        }
    }
}

impl Range {
    async fn mark_entered(&mut self) -> Result<(), Error> {
        self.runtime.store().enter(&self.context.range).await?;
        self.accepted.iter_mut().for_each(|(record, _)| record.entered = true);
        Ok(())
    }
}

fn filed(name: &CheckpointName) -> Result<CheckpointName, PoolError> {
    let too_long = "the name of a lease's checkpoint has at most 58 characters";
    format!("{PREFIX}{name}").parse().map_err(|_| PoolError::Invalid(too_long.to_owned()))
}

/// The checkpoints that a holder of `range` has taken, as they are filed.
pub(super) fn own_checkpoints(range: &Range) -> Vec<CheckpointName> {
    let names = range.record().into_iter().flat_map(|it| &it.checkpoints).map(|it| &it.name);
    names.filter(|name| name.as_str().starts_with(PREFIX)).cloned().collect()
}
