//! What a store keeps for pools.

use async_trait::async_trait;
use plumbline_contracts::RangeName;

use crate::StoreError;
use crate::pool::Pool;

/// The part of a [`Store`](crate::Store) that pools need. Each method is one transaction.
#[async_trait]
pub trait PoolStore: Send + Sync {
    /// Every pool by name, or just the one that is named.
    async fn pools(&self, only: Option<&RangeName>) -> Result<Vec<Pool>, StoreError>;

    /// Keeps a new pool with its sealed recipe. Returns false if the name is taken.
    async fn add_pool(&self, pool: &Pool, recipe: &[u8]) -> Result<bool, StoreError>;

    /// The sealed recipe of a pool.
    async fn recipe(&self, pool: &RangeName) -> Result<Option<Vec<u8>>, StoreError>;

    /// Puts `new` in the place of `old`, or removes `old`. Returns false if the stored [`Pool::stamp`] is another.
    async fn replace_pool(&self, old: &Pool, new: Option<&Pool>) -> Result<bool, StoreError>;
}
