//! Threads that are kept for the next job. Under emulation it takes about a millisecond to start and end
//! one, and much longer after a reset.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

type Job = Box<dyn FnOnce() + Send>;

const MOST_IDLE: usize = 4;

fn idle() -> MutexGuard<'static, Vec<Sender<Job>>> {
    static IDLE: Mutex<Vec<Sender<Job>>> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `job` at once, on an idle thread or a new one.
pub(crate) fn spawn(job: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let job: Job = Box::new(job);
    let waiting = idle().pop();
    match waiting {
        Some(thread) => thread.send(job).map_err(|_| io::Error::other("an idle thread has ended")),
        None => thread::Builder::new().spawn(|| run_jobs(job)).map(drop),
    }
}

fn run_jobs(first: Job) {
    first();
    let (sender, jobs) = mpsc::channel();
    while join_idle(&sender)
        && let Ok(job) = jobs.recv()
    {
        job();
    }
}

/// False if enough threads are idle already.
fn join_idle(sender: &Sender<Job>) -> bool {
    let mut idle = idle();
    if idle.len() >= MOST_IDLE {
        return false;
    }
    idle.push(sender.clone());
    true
}
