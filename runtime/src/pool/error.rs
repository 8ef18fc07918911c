//! Why a pool did not do what was asked.

use plumbline_contracts::RangeName;

use crate::{Error, StoreError};

/// Why a pool did not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PoolError {
    /// The request cannot be met on any host.
    #[error("{0}")]
    Invalid(String),
    /// The store holds no such pool.
    #[error("there is no pool `{0}`")]
    NoSuchPool(RangeName),
    /// The lease has ended, or never was.
    #[error("there is no such lease: it has expired or was returned; take another")]
    NoSuchLease,
    /// No copy was ready in time.
    #[error("no copy of `{0}` is ready; wait longer, return a lease, or make the pool larger")]
    Exhausted(RangeName),
    /// No copy was ready in time, since some are in use and the others cannot be made.
    #[error("no copy of `{0}` is ready, and no more can be made: {1}")]
    Short(RangeName, String),
    /// The request does not fit the pool as it is now.
    #[error("{0}")]
    Conflict(String),
    /// The pool is not removed, since somebody uses it.
    #[error("{0}; wait for it to end, or use force")]
    InUse(String),
    /// The pool's last attempt to make or remove a copy failed.
    #[error("the pool `{0}` is stuck: {1}")]
    Stuck(RangeName, String),
    /// The runtime failed, or refused the scenario.
    #[error(transparent)]
    Runtime(#[from] Error),
}

impl From<StoreError> for PoolError {
    fn from(error: StoreError) -> Self {
        Self::Runtime(error.into())
    }
}
