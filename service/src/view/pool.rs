//! A pool and its copies, as the store has them.

use plumbline_contracts::{InstanceName, RangeName};
use plumbline_runtime::pool::{Lease, Phase, Pool, PoolError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Warm copies of one scenario.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PoolView {
    /// Its name.
    pub pool: RangeName,
    /// How many copies it should have, leased ones too. A pool of none is being removed.
    pub size: u32,
    /// Its copies, and the forks of those that are leased.
    pub copies: Vec<CopyView>,
    /// Why its last attempt to make or remove a copy failed. It tries again after a pause.
    pub fault: Option<String>,
    /// The last copy that failed a reset or a verification, and why.
    pub replaced: Option<String>,
    /// Whether a heartbeat says that a run needs it.
    pub in_use: bool,
    /// Whether it is removed once no heartbeat and no lease runs.
    #[serde(default)]
    pub temporary: bool,
    /// Whether one copy is built, and the others are forked from it.
    #[serde(default)]
    pub fork: bool,
    /// The machines of each copy. A pool that an earlier release made lists none.
    #[serde(default)]
    pub machines: Vec<InstanceName>,
}

/// One copy, which is a range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CopyView {
    /// Its range.
    pub range: RangeName,
    /// Where it stands.
    pub state: CopyState,
    /// Its lease, if it is leased.
    pub lease: Option<Lease>,
    /// The range that its holder has forked it from. Such a copy does not count towards the pool's size.
    #[serde(default)]
    pub parent: Option<RangeName>,
}

/// Where a copy stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum CopyState {
    /// It is yet to be applied and checkpointed.
    Building,
    /// It is yet to be forked from another copy.
    Forking,
    /// It is verified, and can be leased.
    Ready,
    /// Somebody has it.
    Leased,
    /// It is yet to be reset.
    Resetting,
    /// It is yet to be destroyed.
    Removing,
}

impl PoolView {
    fn own_copies(&self) -> impl Iterator<Item = &CopyView> {
        self.copies.iter().filter(|copy| copy.parent.is_none())
    }

    /// How many of its copies are in `state`. Holders' forks do not count.
    pub fn count(&self, state: CopyState) -> usize {
        self.own_copies().filter(|copy| copy.state == state).count()
    }

    /// Whether it has all its copies, each ready or leased. It fails if a copy could not be built.
    pub fn is_built(&self) -> Result<bool, PoolError> {
        if let Some(fault) = &self.fault {
            return Err(PoolError::Stuck(self.pool.clone(), fault.clone()));
        }
        let built = self.count(CopyState::Ready) + self.count(CopyState::Leased);
        Ok(built == self.own_copies().count() && built >= self.size as usize)
    }
}

impl From<Pool> for PoolView {
    fn from(pool: Pool) -> Self {
        let fault = pool.fault().map(str::to_owned);
        let in_use = pool.is_in_use();
        let copies = pool.copies.into_iter().map(|(range, phase)| {
            let (state, lease) = match phase {
                Phase::Building => (CopyState::Building, None),
                Phase::Forking => (CopyState::Forking, None),
                Phase::Ready { .. } => (CopyState::Ready, None),
                Phase::Leased { lease, .. } => (CopyState::Leased, Some(lease)),
                Phase::Resetting { .. } => (CopyState::Resetting, None),
                _ => (CopyState::Removing, None),
            };
            CopyView { parent: pool.parents.get(&range).cloned(), range, state, lease }
        });
        Self {
            pool: pool.name,
            size: pool.size,
            copies: copies.collect(),
            fault,
            replaced: pool.replaced,
            in_use,
            temporary: pool.temporary,
            fork: pool.fork,
            machines: pool.machines,
        }
    }
}
