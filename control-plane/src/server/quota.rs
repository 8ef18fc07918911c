//! Something that the server has only so much of, and that no one token may take whole.

use std::collections::HashMap;

use tokio::sync::watch;

/// How much each token holds, by its name.
type Held = HashMap<String, usize>;

#[derive(Clone)]
pub(crate) struct Quota {
    total: usize,
    per_token: usize,
    held: watch::Sender<Held>,
}

/// Whose limit is reached.
pub(crate) enum Full {
    Token,
    Server,
}

/// It goes back to its quota when it is dropped.
pub(crate) struct Share {
    token: String,
    amount: usize,
    held: watch::Sender<Held>,
}

impl Quota {
    /// One of which a token may take half.
    pub(crate) fn new(per_token: usize) -> Self {
        Self::with_total(per_token.saturating_mul(2), per_token)
    }

    pub(crate) fn with_total(total: usize, per_token: usize) -> Self {
        Self { total, per_token, held: watch::Sender::default() }
    }

    pub(crate) fn in_use(&self) -> usize {
        self.held.borrow().values().sum()
    }

    pub(crate) fn try_take(&self, token: &str, amount: usize) -> Result<Share, Full> {
        let mut room = Ok(());
        // Only what is given back wakes those who wait.
        self.held.send_if_modified(|held| {
            let own = held.get(token).unwrap_or(&0) + amount;
            if own > self.per_token {
                room = Err(Full::Token);
            } else if held.values().sum::<usize>() + amount > self.total {
                room = Err(Full::Server);
            } else {
                held.insert(token.to_owned(), own);
            }
            false
        });
        room.map(|()| Share { token: token.to_owned(), amount, held: self.held.clone() })
    }

    /// Waits until there is room.
    pub(crate) async fn take(&self, token: &str, amount: usize) -> Share {
        let mut changes = self.held.subscribe();
        loop {
            if let Ok(share) = self.try_take(token, amount) {
                return share;
            }
            changes.changed().await.expect("this quota holds a sender");
        }
    }
}

impl Share {
    /// Gives back all but `amount`.
    pub(crate) fn shrink_to(&mut self, amount: usize) {
        let freed = self.amount.saturating_sub(amount);
        self.amount -= freed;
        self.held.send_modify(|held| {
            held.entry(self.token.clone()).and_modify(|own| *own -= freed);
            held.retain(|_, own| *own > 0);
        });
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
