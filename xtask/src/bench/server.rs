//! Measures the HTTP control plane with durable commits, side by side with RAES's.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::context::{Bench, RAES};
use super::planes::{Caller, Plane};
use super::scenario;
use super::target::Bound::{AtLeast, AtMost};
use super::target::Target;

const HISTORY: u32 = 10_000;
/// A server that is too slow to reach [`HISTORY`] in this time misses that target.
const HISTORY_WITHIN: Duration = Duration::from_secs(300);
const ROUNDS: usize = 20;
/// plumbline's operations for each one of RAES's.
const PER_ROUND: usize = 10;
const CLIENTS: usize = 64;
const PER_CLIENT: usize = 10;
/// The nodes of the apply that snapshots are read beside.
const LONG_APPLY: u32 = 500;
/// Two equal servers differ by about this much from run to run.
const NOISE: f64 = 1.1;

/// How long each request took.
#[derive(Default)]
pub(super) struct Times(pub(super) Vec<Duration>);

impl Times {
    fn per_second(&self) -> f64 {
        self.0.len() as f64 / self.0.iter().sum::<Duration>().as_secs_f64()
    }

    pub(super) fn median(&self) -> Duration {
        let mut sorted = self.0.clone();
        sorted.sort();
        sorted.get(sorted.len() / 2).copied().unwrap_or_default()
    }

    pub(super) fn row(&self, name: &str) -> String {
        let median = self.median().as_secs_f64() * 1e3;
        format!("| {name} | {} | {:.1} | {median:.2} |", self.0.len(), self.per_second())
    }
}

#[derive(Default)]
struct Figures {
    raes: Times,
    fresh: Times,
    aged: Times,
    history: u32,
    failed_clients: usize,
    /// The snapshots that were asked for and answered while one apply ran.
    beside: Times,
}

pub(super) fn measure(bench: &Bench<'_>) -> Result<[Target; 5]> {
    let mut figures = Figures::default();
    let aged = Plane::plumbline(bench, "aged", "in-process")?;
    let mut old = aged.caller("");
    let started = Instant::now();
    eprintln!("Giving one range a history of {HISTORY} operations");
    while old.done < HISTORY && started.elapsed() < HISTORY_WITHIN {
        old.operate()?;
    }
    figures.history = old.done;
    let whole = f64::from(old.done) / started.elapsed().as_secs_f64();

    eprintln!("Taking turns with RAES");
    side_by_side(bench, &mut old, &mut figures)?;
    eprintln!("Running {CLIENTS} clients at once");
    figures.failed_clients = crowd(&aged);
    figures.beside = snapshots_beside_an_apply(&aged)?;

    println!("\n| Server | Requests | A second | Median ms |\n|---|--:|--:|--:|");
    println!("{}", figures.raes.row(RAES));
    println!("{}", figures.fresh.row("plumbline, new"));
    println!("{}", figures.aged.row(&format!("plumbline, after {}", figures.history)));
    println!(
        "| plumbline, with planning and reading the status | {} | {whole:.1} | |",
        figures.history
    );
    println!("{}", figures.beside.row("plumbline, snapshots during an apply"));
    Ok(targets(&figures))
}

/// The three take turns, so that they see the same load. The first round warms them, and is not counted.
fn side_by_side(bench: &Bench<'_>, old: &mut Caller, figures: &mut Figures) -> Result<()> {
    let mut raes = Plane::raes(bench)?;
    let fresh = Plane::plumbline(bench, "fresh", "in-process")?;
    let mut theirs = raes.caller("");
    let mut new = fresh.caller("");
    for round in 0..=ROUNDS {
        let plan = raes.plan_in_process(&theirs.next_scenario())?;
        figures.raes.0.push(theirs.submit(&plan)?);
        for _ in 0..PER_ROUND {
            figures.fresh.0.push(new.operate()?);
            figures.aged.0.push(old.operate()?);
        }
        if round == 0 {
            (figures.raes, figures.fresh, figures.aged) = Default::default();
        }
    }
    Ok(())
}

/// Returns how many clients met an error.
fn crowd(plane: &Plane) -> usize {
    thread::scope(|scope| {
        let start = |number| {
            let mut caller = plane.caller(&format!("/ranges/client-{number}"));
            scope.spawn(move || {
                let work = (0..PER_CLIENT).try_for_each(|_| caller.operate().map(drop));
                work.inspect_err(|error| eprintln!("client {number}: {error:#}")).is_ok()
            })
        };
        let clients: Vec<_> = (0..CLIENTS).map(start).collect();
        clients.into_iter().map(|client| client.join()).filter(|ok| !matches!(ok, Ok(true))).count()
    })
}

/// A snapshot counts only if the apply was running both before it was asked for and after it came.
fn snapshots_beside_an_apply(plane: &Plane) -> Result<Times> {
    let mut writer = plane.caller("/ranges/long");
    let reader = plane.caller("/ranges/long");
    writer.operate()?;
    let plan = writer.plan(&scenario::text(LONG_APPLY))?;
    let is_running = || -> Result<bool> {
        Ok(reader.get("operations?limit=1")?[0]["status"]["state"] == "running")
    };
    thread::scope(|scope| {
        let apply = scope.spawn(move || writer.submit(&plan));
        let mut times = Times::default();
        while !apply.is_finished() {
            let was_running = is_running()?;
            let started = Instant::now();
            reader.get("snapshot")?;
            let took = started.elapsed();
            if was_running && is_running()? {
                times.0.push(took);
            }
        }
        apply.join().map_err(|_| anyhow!("the apply's thread panicked"))??;
        Ok(times)
    })
}

fn targets(figures: &Figures) -> [Target; 5] {
    let Figures { raes, fresh, aged, history, failed_clients, beside } = figures;
    let speed = fresh.per_second() / raes.per_second();
    let ageing = aged.median().div_duration_f64(fresh.median());
    let clients = format!("Clients with an error, of {CLIENTS} on {CLIENTS} ranges");
    [
        Target::new("Operations a second over RAES's", speed, AtLeast(30.0)),
        Target::new("Operations in the long history", f64::from(*history), AtLeast(HISTORY.into())),
        Target::new("Time after that history over time on a new store", ageing, AtMost(NOISE)),
        Target::new(clients, *failed_clients as f64, AtMost(0.0)),
        Target::new("Snapshots answered while an apply ran", beside.0.len() as f64, AtLeast(1.0)),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(milliseconds: &[u64]) -> Times {
        Times(milliseconds.iter().copied().map(Duration::from_millis).collect())
    }

    #[test]
    fn meets_each_target_within_its_bound_and_misses_it_beyond() {
        let within = Figures {
            raes: times(&[3010]),
            fresh: times(&[100, 100]),
            aged: times(&[109, 109, 900]),
            history: HISTORY,
            failed_clients: 0,
            beside: times(&[1]),
        };
        let beyond = Figures {
            raes: times(&[2990]),
            fresh: times(&[100, 100]),
            aged: times(&[111]),
            history: HISTORY - 1,
            failed_clients: 1,
            beside: times(&[]),
        };
        assert_eq!(targets(&within).map(|it| it.is_met()), [true; 5]);
        assert_eq!(targets(&beyond).map(|it| it.is_met()), [false; 5]);
    }
}
