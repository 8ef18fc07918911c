//! A pool and its copies, as the store has them.

use plumbline_contracts::RangeName;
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
    /// Its copies.
    pub copies: Vec<CopyView>,
    /// Why its last attempt to make or remove a copy failed. It tries again after a pause.
    pub fault: Option<String>,
    /// The last copy that failed a reset or a verification, and why.
    pub replaced: Option<String>,
    /// Whether a heartbeat says that a run needs it.
    pub in_use: bool,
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
}

/// Where a copy stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum CopyState {
    /// It is yet to be applied and checkpointed.
    Building,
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
    /// How many of its copies are in `state`.
    pub fn count(&self, state: CopyState) -> usize {
        self.copies.iter().filter(|copy| copy.state == state).count()
    }

    /// Whether it has all its copies, each ready or leased. It fails if a copy could not be built.
    pub fn is_built(&self) -> Result<bool, PoolError> {
        if let Some(fault) = &self.fault {
            return Err(PoolError::Stuck(self.pool.clone(), fault.clone()));
        }
        let built = self.count(CopyState::Ready) + self.count(CopyState::Leased);
        Ok(built == self.copies.len() && built >= self.size as usize)
    }
}

impl From<Pool> for PoolView {
    fn from(pool: Pool) -> Self {
        let fault = pool.fault().map(str::to_owned);
        let in_use = pool.is_in_use();
        let copies = pool.copies.into_iter().map(|(range, phase)| {
            let (state, lease) = match phase {
                Phase::Building => (CopyState::Building, None),
                Phase::Ready { .. } => (CopyState::Ready, None),
                Phase::Leased { lease, .. } => (CopyState::Leased, Some(lease)),
                Phase::Resetting { .. } => (CopyState::Resetting, None),
                _ => (CopyState::Removing, None),
            };
            CopyView { range, state, lease }
        });
        Self {
            pool: pool.name,
            size: pool.size,
            copies: copies.collect(),
            fault,
            replaced: pool.replaced,
            in_use,
        }
    }
}
