//! Waiting for a condition or a thread.

use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use crate::error::Result;

pub(crate) const DEADLINE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(2);

/// Polls until `done`; false if the deadline came first.
pub(crate) fn wait_until(mut done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !done()? {
        if start.elapsed() > DEADLINE {
            return Ok(false);
        }
        thread::sleep(POLL);
    }
    Ok(true)
}

/// A thread's result. If it panicked, so does the caller.
pub(crate) fn joined<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
