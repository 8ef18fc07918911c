//! Health checks, with Docker's meaning. They run only when the host asks.

use std::time::{Duration, Instant};

use crate::failure::{Failure, Result};
use crate::line::Caller;
use crate::wire::{Command, Exit, HealthCheck, Script, Transport};
use crate::{disk, exec, observe, sys};

/// Docker's defaults.
const INTERVAL: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(30);
const START_INTERVAL: Duration = Duration::from_secs(5);
const RETRIES: u64 = 3;

/// The pauses between the tries of a workload that is starting.
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How often a verification tries at most, and how long one try may take there.
const TRIES_NOW: u64 = 3;
const TIMEOUT_NOW: Duration = Duration::from_secs(80);
/// A `health` command that may take longer than this is tried only once there.
const QUICK: Duration = Duration::from_secs(15);

/// That it passed, or how it failed.
pub(crate) type Outcome = std::result::Result<(), String>;

pub(crate) struct Check {
    command: Command,
    interval: Duration,
    timeout: Duration,
    start_period: Duration,
    start_interval: Duration,
    retries: u64,
}

/// `time`, or on an emulated processor ten times as much, but at most `most_seconds` more.
pub(crate) fn stretched(time: Duration, most_seconds: u64) -> Duration {
    if !sys::is_emulated() {
        return time;
    }
    time.saturating_add(time.saturating_mul(9).min(Duration::from_secs(most_seconds)))
}

impl Check {
    /// The image's check, with each setting that `own` has in place of the image's.
    pub(crate) fn of(image: &HealthCheck, own: Option<&HealthCheck>) -> Result<Option<Self>> {
        let sources = || own.into_iter().chain([image]);
        let number = |field: fn(&HealthCheck) -> Option<u64>| {
            sources().filter_map(field).find(|number| *number > 0)
        };
        let time = |field, usual| number(field).map_or(usual, Duration::from_nanos);
        let test = sources().find_map(|it| it.test.as_ref()?.split_first());
        let argv = match test.map(|(kind, words)| (kind.as_str(), words)) {
            None | Some(("NONE", _)) => return Ok(None),
            Some(("CMD", words)) => words.to_vec(),
            Some(("CMD-SHELL", words)) => [&["/bin/sh".into(), "-c".into()], words].concat(),
            Some((kind, _)) => return Err(Failure(format!("{kind:?} is no kind of health check"))),
        };
        Ok(Some(Self {
            command: Command::new(argv),
            interval: time(|it| it.interval, INTERVAL),
            timeout: stretched(time(|it| it.timeout, TIMEOUT), 60),
            start_period: time(|it| it.start_period, Duration::ZERO),
            start_interval: time(|it| it.start_interval, START_INTERVAL),
            retries: number(|it| it.retries).unwrap_or(RETRIES),
        }))
    }

    /// A node's `health` command. Its tries must fit in one observation beside those of a workload's check.
    pub(crate) fn of_script(script: &Script) -> Self {
        let timeout = stretched(script.timeout, 60);
        Self {
            command: script.command(),
            interval: INTERVAL,
            timeout,
            start_period: Duration::ZERO,
            start_interval: START_INTERVAL,
            retries: if timeout <= QUICK { RETRIES } else { 1 },
        }
    }

    fn run(&self, timeout: Duration, caller: &Caller) -> Outcome {
        let command = Command { timeout: Some(timeout), ..self.command.clone() };
        let (exit, said) = exec::capture(command, caller).map_err(|failure| failure.0)?;
        let how = match exit {
            Exit::Code(0) => return Ok(()),
            Exit::TimedOut => format!("its check took more than {timeout:?}"),
            exit => format!("its check ended with status {}", exit.status()),
        };
        Err(if said.is_empty() { how } else { format!("{how}: {said}") })
    }

    /// How it stands now. As under Docker, one failure alone is not yet ill health.
    pub(crate) fn now(&self, caller: &Caller) -> Outcome {
        let timeout = self.timeout.min(TIMEOUT_NOW);
        let mut outcome = self.run(timeout, caller);
        for _ in 1..self.retries.min(TRIES_NOW) {
            if outcome.is_ok() {
                break;
            }
            std::thread::sleep(self.interval.min(Duration::from_millis(250)));
            outcome = self.run(timeout, caller);
        }
        outcome
    }
}

/// The tries of a workload that has just been started. It is tried far more often than Docker would, and only a
/// failure at a time when Docker would have tried counts against it.
pub(crate) struct Trial<'a> {
    check: &'a Check,
    began: Instant,
    next_try: Instant,
    /// How long after the beginning the next try is one that counts.
    next_counted: Duration,
    failures: u64,
    passing_since: Option<Instant>,
}

impl<'a> Trial<'a> {
    pub(crate) fn new(check: &'a Check) -> Self {
        let began = Instant::now();
        let next_counted = check.start_period.saturating_add(check.interval);
        Self { check, began, next_try: began, next_counted, failures: 0, passing_since: None }
    }

    /// Tries once if that is due. Returns the outcome once it is certain.
    pub(crate) fn advance(&mut self, caller: &Caller) -> Option<Outcome> {
        let check = self.check;
        let tried_at = Instant::now();
        if tried_at < self.next_try {
            return None;
        }
        let was_private = listens_only_privately();
        let outcome = check.run(check.timeout, caller);
        let elapsed = self.began.elapsed();
        let is_starting = elapsed < check.start_period;
        let interval = if is_starting { check.start_interval } else { check.interval };
        // The tries take at most half of a processor from the workload.
        let pause = tried_at.elapsed().max(elapsed / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.next_try = Instant::now() + pause.min(interval);
        if outcome.is_ok() {
            let passing_for = self.passing_since.get_or_insert(tried_at).elapsed();
            let is_doubtful = was_private || listens_only_privately();
            let has_lasted = passing_for >= stretched(interval.min(INTERVAL), 30);
            return if has_lasted || !is_doubtful { Some(outcome) } else { None };
        }
        self.passing_since = None;
        if tried_at - self.began >= self.next_counted {
            self.failures += 1;
            self.next_counted = elapsed.saturating_add(check.interval);
        }
        let retries = u32::try_from(check.retries).unwrap_or(u32::MAX);
        let allowance = check.start_period.saturating_add(check.interval.saturating_mul(retries));
        let is_over = self.failures >= check.retries && elapsed >= stretched(allowance, 300);
        if is_over { Some(outcome) } else { None }
    }
}

/// Whether a server listens here, and none to the network. The images of PostgreSQL, MySQL and MongoDB run such a
/// server while they set up their data, and it passes their usual checks. Docker's rare tries mostly miss it, and
/// frequent ones never would.
pub(crate) fn listens_only_privately() -> bool {
    const ACCEPTS_CONNECTIONS: &str = "00010000";
    let tcp = observe::sockets(Transport::Tcp).unwrap_or_default();
    if tcp.iter().any(|socket| !socket.ip().to_canonical().is_loopback()) {
        return false;
    }
    let is_a_server = |line: &str| {
        line.split_whitespace().nth(3) == Some(ACCEPTS_CONNECTIONS) && !line.contains("plumbline")
    };
    !tcp.is_empty() || disk::text("/proc/net/unix").is_ok_and(|all| all.lines().any(is_a_server))
}
