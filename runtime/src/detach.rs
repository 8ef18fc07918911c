//! Runs long or blocking work away from the threads that answer requests.

use std::io;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};
use tracing::{Instrument, Span};

/// More than a server can be allowed to have pending.
const MOST_THREADS: usize = 1 << 24;

/// Only its pool of threads is used.
static JOBS: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().max_blocking_threads(MOST_THREADS).build();
    runtime.expect("a runtime with no driver asks nothing of the system")
});

/// Gives `work` a thread to itself. It runs to its end, whether or not anybody still waits for the result.
///
/// The caller's blocking pool will not do. Backends use that pool too, so enough waiting jobs would leave
/// no thread for the one job that can go on.
pub fn detach<T: Send + 'static>(
    work: impl AsyncFnOnce() -> T + Send + 'static,
) -> impl Future<Output = io::Result<T>> + Send {
    let tokio = Handle::current();
    let span = Span::current();
    let job = JOBS.spawn_blocking(move || tokio.block_on(work().instrument(span)));
    async { job.await.map_err(|_| io::Error::other("its thread panicked")) }
}
