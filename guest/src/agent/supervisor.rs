//! Process 1's care of the workload: starts it, starts it again as Docker would, and stops it.
//!
//! An image that runs just as it says is started once the node has its network and its files. A planned workload
//! waits for the host, which knows what it depends on.

use std::collections::BTreeSet;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::WaitStatus;
use nix::unistd::{Pid, getpid};

use crate::entry_point::Entry;
use crate::failure::{Context, Failure, log};
use crate::init::{self, Supervised};
use crate::launch::{Launch, Started};
use crate::state::{self, State};
use crate::status::{self, PAUSE, Status};
use crate::wire::{Phase, Restart, Workload};
use crate::{memory, process, sys};

/// How long a workload gets to end by itself, as under Docker.
const GRACE: Duration = Duration::from_secs(10);
/// Docker's pauses before a restart: each is twice the last, unless the run before it was long.
const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(60);
const LONG_RUN: Duration = Duration::from_secs(10);
/// A process that is stuck in the kernel never goes.
const TO_DIE: Duration = Duration::from_secs(10);
/// The file that says that the machine has rebooted by itself, so that no host will start the workload.
const REBOOTED: &str = "rebooted";

/// Has the next process 1 start the workload by itself.
pub(crate) fn note_reboot() {
    log(fs::write(state::file(REBOOTED), "").context("note the reboot"));
}

pub(crate) struct Supervisor<'a> {
    image: Option<&'a Entry>,
    /// Process 1's other children, which outlive the workload.
    others: Vec<Supervised>,
    status: Status,
    started: Option<Started>,
    delay: Duration,
    restart_at: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    pub(crate) fn new(image: Option<&'a Entry>, others: Vec<Supervised>) -> Self {
        let status = Status::default();
        status.publish();
        Self { image, others, status, started: None, delay: Duration::ZERO, restart_at: None }
    }

    /// Deals with all that has ended or is due. Returns how long it may be left alone, if not for ever.
    pub(crate) fn tend(&mut self) -> Option<Duration> {
        if let Some(end) = self.reap() {
            self.note(end);
        }
        if self.restart_at.take_if(|due| *due <= Instant::now()).is_some() {
            self.status.restarts = self.status.restarts.saturating_add(1);
            self.spawn();
        }
        self.others.iter_mut().for_each(Supervised::keep_running);
        self.restart_at.map(|due| due.saturating_duration_since(Instant::now()))
    }

    /// The server says that the node is ready, and may have left an order.
    pub(crate) fn release(&mut self) {
        status::with_order(|order| {
            let Some(image) = self.image else { return };
            let Some(state) = log(State::load()) else { return };
            let wanted = state.wanted.workload;
            let has_rebooted = fs::remove_file(state::file(REBOOTED)).is_ok();
            let may_start = order.is_some() || wanted.is_none() || has_rebooted;
            let again = order == Some(true);
            let is_due = self.status.phase == Phase::Waiting || self.workload() != wanted.as_ref();
            if may_start && (is_due || again) {
                self.start(Launch::new(image, wanted), again);
            }
        });
    }

    fn workload(&self) -> Option<&Workload> {
        self.status.launch.workload.as_ref()
    }

    fn start(&mut self, launch: Launch, again: bool) {
        if self.status.phase != Phase::Waiting {
            self.stop();
            self.kill_the_rest();
        }
        self.delay = Duration::ZERO;
        if let Some(workload) = &launch.workload {
            if again {
                status::forget_completion(workload);
            } else if let Some(completed) = Status::when_completed(workload) {
                self.status = completed;
                return self.status.publish();
            }
        }
        self.status = Status { launch, ..Status::default() };
        self.spawn();
    }

    fn spawn(&mut self) {
        let launch = &self.status.launch;
        self.status.since = status::now();
        self.status.phase = if launch.argv.is_empty() && launch.workload.is_none() {
            Phase::Completed { will_restart: false }
        } else {
            let spawned = launch.spawn();
            let cause = spawned.as_ref().err().map(|Failure(cause)| cause.clone());
            self.started = log(spawned.context("cannot start the entry point"));
            self.status.confinement = self.started.as_ref().and_then(|it| it.confinement);
            self.status.pid = self.started.as_ref().map(|it| it.pid.as_raw());
            cause.map_or(Phase::Running, Phase::NotStarted)
        };
        self.status.publish();
    }

    /// Collects the children that have ended, and returns the workload's end if it is among them.
    fn reap(&mut self) -> Option<WaitStatus> {
        let mut end = None;
        init::reap(|change| {
            self.others.iter_mut().for_each(|other| other.note(change));
            let has_ended = matches!(change, WaitStatus::Exited(..) | WaitStatus::Signaled(..));
            if self.started.take_if(|it| has_ended && change.pid() == Some(it.pid)).is_some() {
                end = Some(change);
            }
        });
        end
    }

    /// The workload has ended by itself. The machine stays.
    fn note(&mut self, end: WaitStatus) {
        let how = match end {
            WaitStatus::Exited(_, code) => format!("with status {code}"),
            WaitStatus::Signaled(_, signal, _) => format!("by {signal}"),
            _ => return,
        };
        log::<()>(Err(Failure(format!("the image's entry point has ended {how}"))));
        self.status.pid = None;
        let has_failed = !matches!(end, WaitStatus::Exited(_, 0));
        let will_restart = match self.workload().map(|it| it.restart) {
            Some(Restart::Always) => true,
            Some(Restart::OnFailure { at_most }) => has_failed && self.status.restarts < at_most,
            Some(Restart::No) | None => false,
        };
        if will_restart {
            let doubled = (self.delay * 2).clamp(FIRST_DELAY, LONGEST_DELAY);
            self.delay = if self.status.age() < LONG_RUN { doubled } else { FIRST_DELAY };
            self.restart_at = Some(Instant::now() + self.delay);
        }
        self.status.phase = if has_failed {
            let cause = memory::shortage().map(|shortage| format!(", and {shortage}"));
            Phase::Failed { how: how + &cause.unwrap_or_default(), will_restart }
        } else {
            Phase::Completed { will_restart }
        };
        // An image that runs just as it says may leave a daemon.
        if self.workload().is_some() {
            self.kill_the_rest();
        }
        if !has_failed && !will_restart {
            log(self.status.keep_as_completed());
        }
        self.status.publish();
    }

    /// Sends the workload its stop signal, and waits for its end. Returns when its time was to be up.
    fn stop(&mut self) -> Instant {
        let grace = self.workload().and_then(|it| it.stop_grace).unwrap_or(GRACE);
        let deadline = Instant::now() + grace;
        self.restart_at = None;
        let Some(Started { pid, .. }) = self.started else { return deadline };
        let stated = self.workload().and_then(|it| it.stop_signal);
        let stated = stated.or(self.image.and_then(|image| image.stop_signal));
        log(sys::signal(pid, stated.unwrap_or(nix::libc::SIGTERM)).context("stop the workload"));
        let _ = kill(pid, Signal::SIGCONT);
        while self.reap().is_none() && Instant::now() < deadline {
            sleep(PAUSE);
        }
        deadline
    }

    /// Kills what the workload has left, as the end of a container does. Commands that the server runs go on.
    fn kill_the_rest(&mut self) {
        let deadline = Instant::now() + TO_DIE;
        loop {
            self.reap();
            let spared: BTreeSet<Pid> = self.others.iter().filter_map(Supervised::pid).collect();
            let rest = process::descendants_but(getpid(), &spared);
            if rest.is_empty() || Instant::now() >= deadline {
                self.started = None;
                return;
            }
            rest.iter().for_each(|pid| _ = kill(*pid, Signal::SIGKILL));
            sleep(PAUSE);
        }
    }

    /// Ends every process, the workload first.
    pub(crate) fn shut_down(mut self, will_reboot: bool) {
        let mut deadline = self.stop();
        if self.workload().is_some() {
            self.kill_the_rest();
            deadline = Instant::now();
            if will_reboot {
                note_reboot();
            }
        }
        init::end_processes(deadline);
    }
}
