//! Appends to a log on a thread of its own, so that a slow disk holds up no reading.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc;

use plumbline_exercise::log::Record;
use serde::Serialize;
use tokio::sync::oneshot;

/// A run whose log has grown to this size ends as failed.
pub const MOST_LOG_BYTES: u64 = 1 << 30;

enum Order {
    Append(Vec<u8>),
    Sync(oneshot::Sender<()>),
}

pub(super) struct Writer {
    orders: mpsc::Sender<Order>,
    failure: oneshot::Receiver<io::Error>,
    length: u64,
}

pub(super) fn line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("plain data can be written");
    line.push(b'\n');
    line
}

impl Writer {
    /// A writer for the log that `held` is. It writes nothing after its first failure.
    pub(super) fn new(held: &File) -> io::Result<Self> {
        let mut file = held.try_clone()?;
        let length = file.metadata()?.len();
        let (orders, given) = mpsc::channel();
        let (failed, failure) = oneshot::channel();
        std::thread::Builder::new().spawn(move || {
            let written = given.iter().try_for_each(|order| match order {
                Order::Append(line) => file.write_all(&line),
                Order::Sync(done) => file.sync_data().map(|()| _ = done.send(())),
            });
            if let Err(error) = written {
                let _ = failed.send(error);
            }
        })?;
        Ok(Self { orders, failure, length })
    }

    pub(super) fn append(&mut self, record: &Record) {
        let line = line(record);
        self.length += line.len() as u64;
        // If the thread has ended, `failure` says why.
        let _ = self.orders.send(Order::Append(line));
    }

    pub(super) fn is_full(&self) -> bool {
        self.length >= MOST_LOG_BYTES
    }

    /// Is ready once all that was appended so far is on the disk. After a failure, it never is.
    pub(super) fn synced(&self) -> impl Future<Output = ()> + use<> {
        let (done, heard) = oneshot::channel();
        let _ = self.orders.send(Order::Sync(done));
        async {
            if heard.await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// Waits until a write fails. The writer is of no further use then.
    pub(super) async fn failure(&mut self) -> io::Error {
        (&mut self.failure).await.unwrap_or_else(io::Error::other)
    }

    pub(super) async fn flush(&mut self) -> io::Result<()> {
        tokio::select! {
            () = self.synced() => Ok(()),
            error = self.failure() => Err(error),
        }
    }
}
