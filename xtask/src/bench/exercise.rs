//! How punctual a run is on twenty containers, and what judging a long log costs.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use plumbline_exercise::log::{Answer, Effect, Event, Exit, Header, Reading, Record};
use plumbline_exercise::{Judge, Millis, Walker, Work, name_of};
use serde_json::{Value, json};

use super::context::Bench;
use super::measure::{Cost, cost_of};
use super::target::{Bound, Target};
use crate::repo;
use crate::setup::{self, Need};
use crate::shell::{Run, is_root};

const CONTAINERS: u64 = 20;
const CONDITIONS_ON_EACH: u64 = 10;
const INTERVAL_SECONDS: u64 = 5;
const SCRIPT_SECONDS: u64 = 120;
/// Containers share the host's kernel, and so this clock. It has hundredths of a second.
const PRINT_THE_TIME: &str = "read seconds idle < /proc/uptime; echo $seconds";

pub(super) fn measure(bench: &Bench<'_>) -> Result<Vec<Target>> {
    setup::ensure(&[Need::Containers])?;
    ensure!(is_root(), "containers need root; run this part with sudo");
    let folder = bench.folder.join("exercise");
    let state = folder.join("state");
    fs::create_dir_all(folder.join("sources/stamp"))?;
    repo::write(&folder.join("sources/stamp/run"), &format!("#!/bin/sh\n{PRINT_THE_TIME}\n"))?;
    repo::write(&folder.join("busy.sdl.yaml"), &format!("{:#}", scenario()))?;
    eprintln!("Running an exercise for {SCRIPT_SECONDS} s");
    bench.command(&state, "--backend oci --json apply").arg(folder.join("busy.sdl.yaml")).read()?;
    let ran = bench.command(&state, "--json run busy").read();
    bench.command(&state, "--json destroy busy --yes").read().and(ran)?;
    let log = bench.command(&state, "runs busy 1 --raw").read()?;
    let mut lines = log.lines();
    let header: Header = serde_json::from_str(lines.next().context("the log is empty")?)?;
    let records = lines.map(serde_json::from_str).collect::<Result<Vec<Record>, _>>()?;
    let mut targets = punctuality(&header, &records)?;
    targets.extend(judging(bench, &state, &header)?);
    Ok(targets)
}

/// Every probe is held to an invariant, and an event with an inject is due at each interval.
fn scenario() -> Value {
    let nodes = Vec::from_iter((0..CONTAINERS).map(|index| format!("box-{index}")));
    let subjects = Vec::from_iter(nodes.iter().map(|node| format!("nodes.{node}")));
    let probes = Vec::from_iter((0..CONDITIONS_ON_EACH).map(|index| format!("probe-{index}")));
    let mut scenario = json!({
        "name": "busy",
        "entities": {"team": {"role": "blue"}},
        "evidence_requirements": {"readings": {
            "source_refs": subjects, "scope": "the readings", "channel": "log",
            "boundary_kind": "assertion_evaluation", "sensitivity": "plain", "redaction": "none",
            "integrity": "checksum", "retention": "run_lifetime", "loss_disclosure": "required",
        }},
        "injects": {"stamp": {"source": "stamp"}},
        "scripts": {"day": {"start_time": 0, "end_time": SCRIPT_SECONDS, "speed": 1}},
        "objectives": {"up": {
            "owner": "team", "success": {"assertions": probes}, "window": {"scripts": ["day"]},
        }},
    });
    for node in &nodes {
        let resources = json!({"ram": "64 MiB", "cpu": 1});
        scenario["nodes"][node] =
            json!({"type": "compute", "resources": resources, "conditions": probes});
    }
    scenario["nodes"][&nodes[0]]["injects"] = json!(["stamp"]);
    for probe in &probes {
        scenario["conditions"][probe] =
            json!({"proposition": probe, "command": PRINT_THE_TIME, "interval": INTERVAL_SECONDS});
        scenario["propositions"][probe] = json!({
            "description": "It answers.", "subjects": subjects, "basis": "observed_state",
            "predicate": {"kind": "presence", "property": "up", "semantic_ref": "urn:bench:up"},
            "evidence_requirements": ["readings"],
        });
        scenario["assertions"][probe] = json!({"proposition": probe, "role": "invariant"});
    }
    for second in (1..SCRIPT_SECONDS / INTERVAL_SECONDS).map(|index| index * INTERVAL_SECONDS) {
        let event = format!("at-{second}");
        scenario["events"][&event] = json!({"injects": ["stamp"]});
        scenario["scripts"]["day"]["events"][&event] = second.into();
    }
    scenario
}

/// How many milliseconds late each start was.
#[derive(Default)]
struct Lateness(Vec<f64>);

impl Lateness {
    fn add(&mut self, started: f64, due: Millis) {
        self.0.push(started - due as f64);
    }

    fn on_time(&self) -> usize {
        self.0.iter().filter(|late| **late <= INTERVAL_SECONDS as f64 * 100.0).count()
    }

    fn print(&mut self, what: &str) {
        self.0.sort_by(f64::total_cmp);
        let count = self.0.len();
        let [median, high, worst] = [50, 99, 100].map(|rank| self.0[(count - 1) * rank / 100]);
        println!(
            "| {what} | {count} | {} | {median:.0} | {high:.0} | {worst:.0} |",
            self.on_time()
        );
    }
}

fn percent_on_time(parts: [&Lateness; 2]) -> f64 {
    let on_time: usize = parts.iter().map(|part| part.on_time()).sum();
    100.0 * on_time as f64 / parts.iter().map(|part| part.0.len()).sum::<usize>() as f64
}

fn punctuality(header: &Header, records: &[Record]) -> Result<Vec<Target>> {
    let uptime = repo::read(Path::new("/proc/uptime"))?;
    let uptime: f64 = uptime.split(' ').next().unwrap_or_default().parse()?;
    let began = uptime - SystemTime::from(header.started_at).elapsed()?.as_secs_f64();
    let in_the_guest =
        |exit: &Exit| Ok::<_, anyhow::Error>((exit.output.trim().parse::<f64>()? - began) * 1000.0);
    let [mut sent, mut fired, mut probes, mut injects] = <[Lateness; 4]>::default();
    let mut clock = None;
    for Record { at, event } in records {
        let due = |event| {
            let second: Millis = name_of(event).trim_start_matches("at-").parse()?;
            Ok::<_, anyhow::Error>(clock.context("an event came too soon")? + second * 1000)
        };
        match event {
            Event::ClockStarted => clock = Some(*at),
            Event::Reading(Reading { due, started, answer: Answer::Exited(exit), .. }) => {
                sent.add(*started as f64, *due);
                probes.add(in_the_guest(exit)?, *due);
            }
            Event::Fired(cue) => fired.add(*at as f64, due(&cue.event)?),
            Event::InjectEnded { delivery, effect: Effect::Exited(exit) } => {
                injects.add(in_the_guest(exit)?, due(&delivery.cue.event)?);
            }
            Event::Reading(_) | Event::InjectEnded { .. } => bail!("it did not work: {event:?}"),
            _ => {}
        }
    }
    let conditions = CONTAINERS * CONDITIONS_ON_EACH;
    println!(
        "\n| {conditions} conditions on {CONTAINERS} containers, every {INTERVAL_SECONDS} s \
         | Starts | On time | Median ms late | 99th percentile | Worst |\n|---|--:|--:|--:|--:|--:|"
    );
    sent.print("Readings, as the host begins them");
    fired.print("Events, as they fire");
    probes.print("Readings, in the guest");
    injects.print("Injects, in the guest: after their source is copied");
    let target = |place: &str, parts| {
        let measure = format!("Percent of readings and events on time, {place}");
        Target::new(measure, percent_on_time(parts), Bound::AtLeast(99.0))
    };
    Ok(vec![target("on the host", [&sent, &fired]), target("in the guests", [&probes, &injects])])
}

fn judging(bench: &Bench<'_>, state: &Path, header: &Header) -> Result<[Target; 2]> {
    println!("\n| Judging a log with `plumbline runs` | CPU s | Wall s | MiB |\n|---|--:|--:|--:|");
    let mut costs = Vec::new();
    for (number, readings) in [(2, 10_000), (3, 100_000)] {
        let rounds = readings / (CONTAINERS * CONDITIONS_ON_EACH) - 1;
        let speed = SCRIPT_SECONDS as f64 / (rounds * INTERVAL_SECONDS) as f64;
        let path = state.join(format!("inputs/.runs/busy/{number}.jsonl"));
        let written = write_log(&path, Header { number, speed, ..header.clone() })?;
        let mut judge = bench.command(state, &format!("--json runs busy {number}"));
        let judged: Value = serde_json::from_str(&judge.read()?)?;
        ensure!(judged["ok"] == true, "the log was not judged to its end: {}", judged["reason"]);
        let runs = (0..bench.rounds).map(|_| cost_of(&judge)).collect::<Result<Vec<_>>>()?;
        let cost @ Cost { cpu, wall, mib } = Cost::typical(&runs);
        println!("| {written} readings | {cpu:.3} | {wall:.3} | {mib:.0} |");
        costs.push(cost);
    }
    let growth = costs[1].cpu / costs[0].cpu;
    Ok([
        Target::new("CPU time to judge 100,000 readings over 10,000", growth, Bound::AtMost(12.0)),
        Target::new("MiB to judge 100,000 readings", costs[1].mib, Bound::AtMost(256.0)),
    ])
}

/// Walks the exercise with guests that answer at once, and returns how many readings that took.
fn write_log(path: &Path, header: Header) -> Result<u64> {
    let mut log = BufWriter::new(File::create(path)?);
    writeln!(log, "{}", serde_json::to_string(&header)?)?;
    let mut append = |record: &Record| {
        Ok::<_, anyhow::Error>(writeln!(log, "{}", serde_json::to_string(record)?)?)
    };
    let mut walker = Walker::new(Judge::new(header)?);
    let mut readings = 0;
    let mut now = 0;
    loop {
        let turn = walker.turn(now)?;
        turn.records.iter().try_for_each(&mut append)?;
        if let Some(ending) = turn.ending {
            append(&walker.take(now, Event::Ended { ending, entered: false })?)?;
            break;
        }
        if turn.work.is_empty() {
            now = turn.wake.context("the walker waits for nothing")?;
        }
        for work in turn.work {
            let exit = Exit { output: format!("{now}.00\n"), ..Exit::default() };
            let event = match work {
                Work::Read { condition, due } => {
                    readings += 1;
                    let answer = Answer::Exited(exit);
                    Event::Reading(Reading { condition, due, started: now, answer })
                }
                Work::Inject(delivery) => {
                    Event::InjectEnded { delivery, effect: Effect::Exited(exit) }
                }
            };
            append(&walker.take(now, event)?)?;
        }
    }
    log.flush()?;
    Ok(readings)
}
