//! Bounds how many scenarios are read and planned at once.

use std::sync::Arc;

use tokio::sync::Semaphore;

/// A short scenario can stand for a very large range, so only a few are dealt with at once.
pub(super) struct Turns {
    pub(super) to_read: Semaphore,
    pub(super) to_plan_large: Arc<Semaphore>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { to_read: Semaphore::new(4), to_plan_large: Semaphore::new(2).into() }
    }
}
