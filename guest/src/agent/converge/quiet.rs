//! Waits for a machine's services to come up. No service says when it has, but each is busy until then.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::still_wanted;
use super::systemd;
use crate::entry_point::Entry;
use crate::failure::Result;
use crate::health::{listens_only_privately, stretched};
use crate::line::Caller;
use crate::wire::{Phase, Readiness};
use crate::{observe, process, workload};

const LOOK_AGAIN: Duration = Duration::from_millis(20);
/// How long a machine must be idle once all listens, and how long one that is never idle is then given.
const IDLE: Duration = Duration::from_millis(300);
const BUSY: Duration = Duration::from_secs(5);
/// After this long an idle machine is taken to wait for a script, which may be what opens its ports.
const STALLED: Duration = Duration::from_secs(5);
/// An entry point often sleeps until another machine is there.
const ENTRY_POINT_STALLED: Duration = Duration::from_secs(30);

/// How long no process has wanted a processor.
struct Idleness(Instant);

impl Idleness {
    fn look(&mut self, caller: &Caller) -> Result<Duration> {
        still_wanted(caller)?;
        sleep(stretched(LOOK_AGAIN, 1));
        if workload::strangers().into_iter().any(process::is_busy) {
            self.0 = Instant::now();
        }
        Ok(self.0.elapsed())
    }
}

/// Gives what has just been started the time to fail.
pub(super) fn until_started(caller: &Caller) -> Result {
    let began = Instant::now();
    let mut idleness = Idleness(began);
    while idleness.look(caller)? < stretched(IDLE, 1) && began.elapsed() < stretched(BUSY, 15) {}
    Ok(())
}

/// Waits until the ports are open and the services have come to rest, or nothing more is going to happen.
pub(super) fn until_up(Readiness { ports, patience }: &Readiness, caller: &Caller) -> Result {
    let has_an_entry_point = Entry::of_the_image()?.is_some();
    if systemd::is_in_use() {
        systemd::until_booted()?;
    } else if !has_an_entry_point {
        return Ok(());
    }
    let began = Instant::now();
    let mut idleness = Idleness(began);
    while began.elapsed() < *patience {
        let mut stalled = STALLED;
        let is_open = ports.is_subset(&observe::listeners()?);
        if has_an_entry_point {
            match workload::status_after_start().phase {
                Phase::Failed { will_restart: false, .. } | Phase::NotStarted(_) => break,
                Phase::Running if !is_open => stalled = ENTRY_POINT_STALLED,
                _ => {}
            }
        }
        // A database may be setting up its data, with no port to tell by.
        let is_preparing = has_an_entry_point && ports.is_empty() && listens_only_privately();
        if is_open && !is_preparing || idleness.look(caller)? >= stalled {
            break;
        }
    }
    until_started(caller)
}
