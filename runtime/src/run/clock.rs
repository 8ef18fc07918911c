//! A run's own time.

use std::time::Duration;

use plumbline_exercise::Millis;
use tokio::time::{Instant, sleep_until};

const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// A run's time. It goes on from where its log stops.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub(super) base: Millis,
    pub(super) origin: Instant,
}

impl Clock {
    pub(super) fn now(self) -> Millis {
        self.base + Millis::try_from(self.origin.elapsed().as_millis()).unwrap_or(0)
    }

    /// Waits until `time`, but not for ever.
    pub(super) async fn reach(self, time: Millis) {
        let wanted = Duration::from_millis(time.saturating_sub(self.base));
        sleep_until(self.origin + wanted.min(self.origin.elapsed() + LONGEST_SLEEP)).await;
    }
}
