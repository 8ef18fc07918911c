//! Building a class, and a keystroke's echo while its other seats have terminals open.

use std::io::{BufRead, Read, Write};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::context::{Bench, Piped};
use super::measure::{medians, timed};
use super::planes::Plane;
use super::target::Bound::AtMost;
use super::target::Target;
use crate::repo;
use crate::setup::{self, Need};
use crate::shell::{Run, is_root};

const FEW: usize = 3;
const MANY: usize = 30;
const KEYS: usize = 100;
/// The pause between two keys of the measured typist, and of each other one.
const PAUSE: Duration = Duration::from_millis(30);
const OTHERS_PAUSE: Duration = Duration::from_millis(200);

const SCENARIO: &str = "\
name: seat
nodes:
  lan: {type: switch}
  pc: {type: compute, resources: {ram: 64 MiB, cpu: 1}}
infrastructure:
  lan: {properties: {cidr: 10.0.0.0/24, gateway: 10.0.0.1, internal: true}}
  pc: {count: 3, links: [lan]}
";

/// It is destroyed when this is dropped.
struct Class<'a> {
    bench: &'a Bench<'a>,
    server: &'a Plane,
}

pub(super) fn measure(bench: &Bench<'_>) -> Result<[Target; 2]> {
    setup::ensure(&[Need::Containers])?;
    ensure!(is_root(), "containers need root; run this part with sudo");
    repo::write(&bench.folder.join("seat.sdl.yaml"), SCENARIO)?;
    let server = Plane::plumbline(bench, "class", "oci")?;
    let [few, many, alone, among, flooded, bombed] = bench.repeat("Class", || {
        let class = || Class { bench, server: &server };
        let (few, _) = class().create(FEW)?;
        let class = class();
        let (many, seats) = class.create(MANY)?;
        let [alone, among, flooded, bombed] = class.echoes(&seats)?;
        Ok([few, many, alone, among, flooded, bombed])
    })?;
    println!("\n| Seats of three containers | `class create`, s |\n|---|--:|");
    println!("| {FEW} | {few:.2} |\n| {MANY} | {many:.2} |");
    println!("\n| A key's echo through the server | Median, ms |\n|---|--:|");
    println!("| One terminal | {:.2} |", alone * 1e3);
    println!("| {MANY} terminals, each typed in | {:.2} |", among * 1e3);
    println!("| The same, and one is flooded | {:.2} |", flooded * 1e3);
    println!("| The same, and one seat also forks without end | {:.2} |", bombed * 1e3);
    Ok([
        Target::new(format!("Time for {MANY} seats over {FEW}"), many / few, AtMost(11.0)),
        Target::new(
            format!("A key's echo with {MANY} terminals over one"),
            among / alone,
            AtMost(2.0),
        ),
    ])
}

impl Class<'_> {
    fn plumbline(&self, words: &str) -> Command {
        let mut command = Command::new(&self.bench.binary);
        command.args(words.split(' ')).env_clear().envs(self.server.variables());
        command.current_dir(self.bench.folder);
        command
    }

    /// In seconds, with each seat's range and token.
    fn create(&self, seats: usize) -> Result<(f64, Vec<(String, String)>)> {
        let names: String = (0..seats).map(|number| format!("Student {number}\n")).collect();
        repo::write(&self.bench.folder.join("roster.csv"), &format!("name\n{names}"))?;
        let words = "class create timed seat.sdl.yaml --roster roster.csv --instance pc-1 --json";
        let mut printed = String::new();
        let seconds = timed(|| self.plumbline(words).read().map(|text| printed = text))?;
        let printed: Value = serde_json::from_str(&printed)?;
        let seat = |row: &Value| {
            let (_, token) = row["link"].as_str()?.split_once('#')?;
            Some((row["range"].as_str()?.to_owned(), token.to_owned()))
        };
        let rows = printed["links"].as_array().into_iter().flatten();
        Ok((seconds, rows.map(seat).collect::<Option<_>>().context("a link cannot be read")?))
    }

    /// A participant's shell, once it answers.
    fn open(&self, (range, token): &(String, String)) -> Result<Piped> {
        let mut shell = self.plumbline(&format!("shell {range} pc-1"));
        let mut shell = Piped::start(shell.env("PLUMBLINE_TOKEN", token))?;
        shell.input.write_all(b"printf '\\176'; cat\r")?;
        shell.output.read_until(b'~', &mut Vec::new())?;
        Ok(shell)
    }

    /// The median echo in the first seat: alone, among typists, beside a flood, and beside endless forking too.
    fn echoes(&self, seats: &[(String, String)]) -> Result<[f64; 4]> {
        let mut own = self.open(&seats[0])?;
        let alone = median_echo(&mut own)?;
        let others = seats[1..].iter().map(|seat| self.open(seat)).collect::<Result<Vec<_>>>()?;
        let is_over = &AtomicBool::new(false);
        thread::scope(|scope| {
            for mut other in others {
                scope.spawn(move || {
                    while !is_over.load(Ordering::Relaxed) && echo(&mut other, OTHERS_PAUSE).is_ok()
                    {
                    }
                });
            }
            let mut measure = || {
                let among = median_echo(&mut own)?;
                let mut flood = self.open(&seats[1])?;
                flood.input.write_all(b"\x04yes\r")?;
                scope.spawn(move || {
                    let mut buffer = vec![0; 1 << 16];
                    while !is_over.load(Ordering::Relaxed)
                        && flood.output.read(&mut buffer).is_ok_and(|it| it > 0)
                    {
                    }
                });
                let flooded = median_echo(&mut own)?;
                let mut bomb = self.open(&seats[2])?;
                bomb.input
                    .write_all(b"\x04bomb() { while :; do (bomb &); done; }; bomb 2>/dev/null\r")?;
                Ok([alone, among, flooded, median_echo(&mut own)?])
            };
            let medians = measure();
            is_over.store(true, Ordering::Relaxed);
            medians
        })
    }
}

impl Drop for Class<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.plumbline("class destroy timed --yes").read() {
            eprintln!("{error:#}");
        }
    }
}

/// The seconds until a key that is typed after `pause` comes back.
fn echo(shell: &mut Piped, pause: Duration) -> Result<f64> {
    thread::sleep(pause);
    timed(|| {
        shell.input.write_all(b"x")?;
        ensure!(shell.output.read_until(b'x', &mut Vec::new())? > 0, "the terminal has ended");
        Ok(())
    })
}

fn median_echo(shell: &mut Piped) -> Result<f64> {
    let times = (0..KEYS).map(|_| echo(shell, PAUSE).map(|time| [time]));
    Ok(medians(&times.collect::<Result<Vec<_>>>()?)[0])
}
