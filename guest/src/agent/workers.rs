//! Threads that stay for the next piece of work. An emulator takes about a millisecond to start and end one,
//! and much longer after a reset, when it must translate that code again.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

type Work = Box<dyn FnOnce() + Send>;

const MOST_IDLE: usize = 4;

fn idle() -> MutexGuard<'static, Vec<Sender<Work>>> {
    static IDLE: Mutex<Vec<Sender<Work>>> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` beside everything else, at once.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let (work, waiting): (Work, _) = (Box::new(work), idle().pop());
    if let Some(worker) = waiting {
        return worker.send(work).map_err(|_| io::Error::other("a waiting thread has ended"));
    }
    let (me, more) = mpsc::channel();
    let offer = move || {
        let mut idle = idle();
        (idle.len() < MOST_IDLE).then(|| idle.push(me.clone()))
    };
    let all = std::iter::once(work)
        .chain(std::iter::from_fn(move || offer().and_then(|()| more.recv().ok())));
    thread::Builder::new().spawn(move || all.for_each(|work| work())).map(drop)
}
