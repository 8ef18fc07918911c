//! Who may hold a connection. One that has shown no token gives way to a new one, so there is always a way in.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use plumbline_runtime::Token;
use plumbline_service::{Error, ErrorKind, Result};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Limits;
use super::quota::{Full, Quota, Share};

/// How many connections there may be that have shown no token.
const MOST_ANONYMOUS: usize = 512;
/// How long such a connection has for its request before it must give way.
const GRACE: Duration = Duration::from_millis(250);
/// How many connections with a token there may be besides those of pending work, in all and for one token.
const SPARE: usize = 256;
const SPARE_PER_TOKEN: usize = 192;
/// How many connections each participant may have. They have no limit in common, which a few could use up.
const PER_PARTICIPANT: usize = 32;
/// With more than this many, each is closed after its answer, so that idle ones leave room.
const MOST_KEPT: usize = 128;

pub(super) struct Connections {
    anonymous: Mutex<Anonymous>,
    known: Quota,
    participants: Quota,
}

#[derive(Default)]
struct Anonymous {
    next_number: u64,
    /// When each came, and what tells it to give way. The oldest is first.
    open: BTreeMap<u64, (Instant, oneshot::Sender<()>)>,
}

/// One connection's place. Each of its requests carries it.
pub(super) struct Connection {
    all: Arc<Connections>,
    number: u64,
    share: Mutex<Option<Share>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Connections {
    pub(super) fn new(limits: &Limits) -> Arc<Self> {
        let total = limits.pending.saturating_add(SPARE);
        let per_token =
            limits.pending_per_token.min(limits.pending).saturating_add(SPARE_PER_TOKEN);
        Arc::new(Self {
            anonymous: Mutex::default(),
            known: Quota::with_total(total, per_token),
            participants: Quota::with_total(usize::MAX, PER_PARTICIPANT),
        })
    }

    /// A place for a new connection, and a future that is ready if it must give way.
    pub(super) fn add(self: &Arc<Self>) -> (Arc<Connection>, impl Future<Output = ()> + use<>) {
        let (give_way, told) = oneshot::channel();
        let mut anonymous = lock(&self.anonymous);
        let number = anonymous.next_number;
        anonymous.next_number += 1;
        anonymous.open.insert(number, (Instant::now(), give_way));
        let connection = Connection { all: Arc::clone(self), number, share: Mutex::default() };
        (Arc::new(connection), async {
            if told.await.is_err() {
                std::future::pending().await
            }
        })
    }

    /// Closes anonymous connections until there is room for one more.
    pub(super) async fn make_room(&self) {
        while lock(&self.anonymous).open.len() >= MOST_ANONYMOUS {
            if !self.close_oldest() {
                tokio::time::sleep(GRACE / 25).await;
            }
        }
    }

    /// Closes the oldest anonymous connection, if it has had its time.
    pub(super) fn close_oldest(&self) -> bool {
        let mut anonymous = lock(&self.anonymous);
        match anonymous.open.first_entry() {
            Some(oldest) if oldest.get().0.elapsed() >= GRACE => {
                // It may be ending by itself.
                let _ = oldest.remove().1.send(());
                true
            }
            _ => false,
        }
    }
}

impl Connection {
    /// Counts it as the connection of `token`. From then on it gives way to nobody.
    pub(super) fn claim(&self, token: &Token) -> Result<()> {
        let quota =
            if token.participation.is_some() { &self.all.participants } else { &self.all.known };
        let mut share = lock(&self.share);
        let was_known = share.take().is_some();
        let taken = quota.try_take(&token.name, 1).map_err(|full| match full {
            Full::Token => Error::new(
                ErrorKind::Throttled,
                "this token has too many requests open; wait for one to end",
            ),
            Full::Server => Error::unavailable("the server has too many requests open; try again"),
        })?;
        if !was_known && lock(&self.all.anonymous).open.remove(&self.number).is_none() {
            return Err(Error::unavailable("the connection is being closed; try again"));
        }
        *share = Some(taken);
        Ok(())
    }

    /// Whether it may stay open after its answer.
    pub(super) fn may_stay(&self) -> bool {
        if lock(&self.share).is_some() {
            self.all.known.in_use() <= MOST_KEPT
        } else {
            lock(&self.all.anonymous).open.contains_key(&self.number)
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        lock(&self.all.anonymous).open.remove(&self.number);
    }
}
