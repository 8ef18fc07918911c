//! Runs long or blocking work away from the threads that answer requests.

use std::{io, thread};

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tracing::{Instrument, Span};

/// Starts `work` on a new thread. It runs to its end, whether or not anybody still waits for the result.
///
/// Tokio's blocking pool will not do. Backends use that pool too, so enough waiting jobs would leave
/// no thread for the one job that can go on.
pub fn detach<T: Send + 'static>(
    work: impl AsyncFnOnce() -> T + Send + 'static,
) -> impl Future<Output = io::Result<T>> + Send {
    let tokio = Handle::current();
    let span = Span::current();
    let (sender, result) = oneshot::channel();
    let started = thread::Builder::new().spawn(move || {
        let output = tokio.block_on(work().instrument(span));
        drop(sender.send(output));
    });
    async {
        started?;
        result.await.map_err(|_| io::Error::other("its thread panicked"))
    }
}
