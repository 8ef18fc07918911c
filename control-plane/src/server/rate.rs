//! How often a participant may call. Each call may write to the audit log, which every other call waits for.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use plumbline_service::{Error, ErrorKind, Result, Verb};

const WINDOW: Duration = Duration::from_secs(10);
/// What one token may spend in a window.
const ALLOWANCE: u32 = 200;

#[derive(Default)]
pub(crate) struct Rates(Mutex<Window>);

#[derive(Default)]
struct Window {
    began: Option<Instant>,
    /// By each token's name.
    spent: HashMap<String, u32>,
}

impl Rates {
    pub(crate) fn spend(&self, token: &str, verb: Verb) -> Result<()> {
        let mut window = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if window.began.is_none_or(|began| began.elapsed() >= WINDOW) {
            *window = Window { began: Some(Instant::now()), spent: HashMap::new() };
        }
        // The pages of a whole team ask for this all the time, and it writes nothing.
        let cost = if verb == Verb::GetParticipation { 1 } else { 4 };
        let spent = window.spent.entry(token.to_owned()).or_default();
        if *spent + cost > ALLOWANCE {
            return Err(Error::new(ErrorKind::Throttled, "too many requests; wait a few seconds"));
        }
        *spent += cost;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_token_that_has_spent_all_holds_up_no_other() {
        let rates = Rates::default();
        assert_eq!((0..60).filter(|_| rates.spend("ada", Verb::Exec).is_ok()).count(), 50);
        assert!(rates.spend("alan", Verb::Exec).is_ok());
    }
}
