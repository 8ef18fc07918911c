//! What work costs.

use std::ffi::OsString;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};

use crate::shell::Run;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Cost {
    /// User and system time, in seconds.
    pub(super) cpu: f64,
    /// In seconds.
    pub(super) wall: f64,
    /// The peak of resident memory.
    pub(super) mib: f64,
}

impl Cost {
    /// The median times and the highest peak of at least one run.
    pub(super) fn typical(runs: &[Self]) -> Self {
        let [cpu, wall] = medians(&runs.iter().map(|run| [run.cpu, run.wall]).collect::<Vec<_>>());
        let mib = runs.iter().map(|run| run.mib).fold(0.0, f64::max);
        Self { cpu, wall, mib }
    }
}

/// The median of each case, over at least one round.
pub(super) fn medians<const N: usize>(rounds: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|case| {
        let mut times: Vec<f64> = rounds.iter().map(|round| round[case]).collect();
        times.sort_by(f64::total_cmp);
        f64::midpoint(times[(times.len() - 1) / 2], times[times.len() / 2])
    })
}

/// In seconds. What `work` returns is dropped after the clock has stopped.
pub(super) fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let started = Instant::now();
    work().map(|_done| started.elapsed().as_secs_f64())
}

/// Does `work` for each index below `count`, on this many threads.
pub(super) fn in_parallel<T: Send>(
    count: usize,
    threads: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<Vec<T>>> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|index| *index < count);
    let worker = || std::iter::from_fn(take).map(&work).collect::<Result<Vec<T>>>();
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().map(|it| it.join().ok().context("a worker panicked")?).collect()
    })
}

/// Runs `command` under a new xtask process, because the kernel keeps one peak for all of a process's children.
pub(super) fn cost_of(command: &Command) -> Result<Cost> {
    let mut meter = Command::new("/proc/self/exe");
    meter.args(["measure", "--"]).arg(command.get_program()).args(command.get_args());
    meter.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Ok(serde_json::from_str(&meter.read()?)?)
}

/// The other end of [`cost_of`].
pub(crate) fn report(command: &[OsString]) -> Result<()> {
    let (program, arguments) = command.split_first().context("no command to measure")?;
    let mut command = Command::new(program);
    let wall = timed(|| command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).run())?;
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let cpu = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
    let mib = usage.max_rss() as f64 / 1024.0;
    println!("{}", serde_json::to_string(&Cost { cpu, wall, mib })?);
    Ok(())
}
