//! What a server takes on.

use std::time::Duration;

/// What a server takes on.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The largest body, in bytes. Beyond it the answer is 413.
    pub body_bytes: usize,
    /// How long a body may take to arrive. Beyond it the answer is 503.
    ///
    /// A client that reads nothing of its answer for this long loses its connection.
    pub body_time: Duration,
    /// How long a connection may take to send its next request's headers. Beyond it, it is closed.
    pub idle_time: Duration,
    /// How many pieces of work may run or wait. Beyond it the answer is 503.
    pub pending: usize,
    /// How many of them may be one token's. Beyond it the answer is 429.
    pub pending_per_token: usize,
    /// How long an operation may wait and run before it is cancelled.
    pub operation_time: Duration,
    /// How long work may go on at shutdown before it is cancelled. It then has as long again to clean up.
    pub shutdown_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 64 << 20,
            body_time: Duration::from_secs(120),
            idle_time: Duration::from_secs(30),
            pending: 256,
            pending_per_token: 128,
            operation_time: Duration::from_secs(60 * 60),
            shutdown_time: Duration::from_secs(40),
        }
    }
}
