//! Leases beside resets, and commands through the server beside qemu-guest-agent in the same guest.

use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::context::{Bench, Piped, libvirt_uri};
use super::planes::{Caller, Plane};
use super::server::Times;
use super::target::{Bound, Target};
use crate::repo::{self, Repo};
use crate::setup::{self, Need};
use crate::shell::{Run, command, find_program, is_root};

const SCENARIO: &str =
    "name: one\nnodes:\n  web: {type: compute, resources: {ram: 128 MiB, cpu: 1}}\n";
const EXECS_PER_ROUND: usize = 20;
const PATIENCE: Duration = Duration::from_secs(120);
const CHANNEL: &str =
    "<channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>";
/// Its programs and libraries are all in one folder, and its port has only a number.
const START_AGENT: &str = "until name=$(grep -l guest_agent /sys/class/virtio-ports/*/name); do sleep 0.1; done
    port=${name%/name}; cd /opt/agent; ./ld-linux* --library-path . ./qemu-ga -d -t /tmp -f /tmp/pid -p /dev/${port##*/}";

/// A server with real guests, whose pool is destroyed when this is dropped.
struct Host<'a> {
    bench: &'a Bench<'a>,
    plane: Plane,
}

impl Host<'_> {
    /// The binary, as a client of the server.
    fn client(&self, words: &str) -> Command {
        let mut command = Command::new(&self.bench.binary);
        command.env_clear().envs(self.plane.variables()).current_dir(self.bench.folder);
        command.args(words.split(' '));
        command
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.client("pool destroy warm --force --yes").read() {
            eprintln!("{error:#}");
        }
    }
}

pub(super) fn measure(bench: &Bench<'_>) -> Result<[Target; 3]> {
    ensure!(is_root(), "real guests need root; run this part through sudo");
    setup::ensure(&[Need::Guests])?;
    let agent = gather_agent(bench.repo, &bench.folder.join("agent"));
    agent.context("cannot get qemu-guest-agent; put `qemu-ga` on the search path")?;
    let host = Host { bench, plane: Plane::plumbline(bench, "pool", "libvirt")? };
    repo::write(&bench.folder.join("one.sdl.yaml"), SCENARIO)?;
    host.client("pool create warm one.sdl.yaml").read()?;

    let [leases, resets] = leases(&host)?;
    let Execs { kept, commands } = execs(&host)?;
    println!("\n| Work | Times | A second | Median ms |\n|---|--:|--:|--:|");
    for (times, work) in [
        (&leases, "Lease from a warm pool"),
        (&resets, "Reset and verify the same range"),
        (&kept.ours, "`true` through the server, one request"),
        (&kept.theirs, "`guest-exec` and its status, in one `virsh` that stays"),
        (&commands.ours, "`true` by `plumbline --server URL exec`"),
        (&commands.theirs, "`guest-exec` and its status, by a `virsh` for each call"),
    ] {
        println!("{}", times.row(work));
    }
    let faster = resets.median().div_duration_f64(leases.median());
    let lease = Target::new("Times faster a lease is than a reset", faster, Bound::AtLeast(20.0));
    Ok([lease, kept.target("on kept connections"), commands.target("as commands")])
}

#[derive(Default)]
struct Execs {
    kept: Rivals,
    commands: Rivals,
}

/// `true` through both agents.
#[derive(Default)]
struct Rivals {
    ours: Times,
    theirs: Times,
}

impl Rivals {
    fn target(&self, how: &str) -> Target {
        let measure = format!("Times faster `exec true` is than qemu-guest-agent, {how}");
        let faster = self.theirs.median().div_duration_f64(self.ours.median());
        Target::new(measure, faster, Bound::Above(1.0))
    }
}

fn timed<T>(times: &mut Times, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    let done = work()?;
    times.0.push(started.elapsed());
    Ok(done)
}

fn until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !holds()? {
        ensure!(started.elapsed() < PATIENCE, "never happened: {what}");
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

/// Waits until the pool's copy is ready, and returns its range.
fn ready_copy(caller: &Caller) -> Result<String> {
    let copy = || Ok::<_, anyhow::Error>(caller.get("pools/warm")?["copies"][0].clone());
    until("the pool is warm", || Ok(copy()?["state"] == "ready"))?;
    Ok(text(&copy()?["range"])?.to_owned())
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("{value} is not text"))
}

fn lease(caller: &Caller) -> Result<String> {
    let lease: Value = serde_json::from_str(
        &caller.post("pools/warm/leases", r#"{"seconds": 600, "wait_seconds": 120}"#)?,
    )?;
    Ok(format!("pools/warm/leases/{}", text(&lease["lease"])?))
}

/// Both are one request. A range that was reset by hand is not leased again, so each round has a new one.
fn leases(host: &Host<'_>) -> Result<[Times; 2]> {
    let caller = host.plane.caller("");
    let [mut leases, mut resets] = <[Times; 2]>::default();
    for _ in 0..host.bench.rounds {
        ready_copy(&caller)?;
        caller.delete(&timed(&mut leases, || lease(&caller))?)?;
        let range = ready_copy(&caller)?;
        timed(&mut resets, || caller.post(&format!("ranges/{range}/reset"), ""))?;
        let last = caller.get(&format!("ranges/{range}/operations?limit=1"))?[0]["status"].clone();
        ensure!(last["state"] == "succeeded", "the reset failed: {last}");
        // The pool finds that out when it is next asked for the copy.
        caller.delete(&lease(&caller)?)?;
    }
    Ok([leases, resets])
}

fn execs(host: &Host<'_>) -> Result<Execs> {
    let caller = host.plane.caller("");
    let range = ready_copy(&caller)?;
    let lease = lease(&caller)?;
    let exec = format!("{lease}/instances/web/exec");
    let id = lease.rsplit('/').next().unwrap_or_default();
    let virsh = Virsh::of(&host.bench.folder.join("pool"))?;
    let channel = host.bench.folder.join("channel.xml");
    repo::write(&channel, CHANNEL)?;
    virsh.command().args(["attach-device", &virsh.domain]).arg(channel).read()?;
    host.client(&format!("cp --lease {id} agent {range}:web:/opt")).read()?;
    host.client(&format!("exec {range} web --lease {id} --timeout 60 -- sh -c"))
        .arg(START_AGENT)
        .read()?;
    until("qemu-guest-agent answers", || {
        Ok(virsh.ask_anew(&json!({"execute": "guest-ping"})).is_ok())
    })?;

    // It keeps a history in its home.
    let mut shell =
        Piped::start(virsh.command().env("HOME", "/nonexistent").env_remove("XDG_CACHE_HOME"))?;
    let mut all = Execs::default();
    for turn in 0..=usize::from(host.bench.rounds) * EXECS_PER_ROUND {
        let Execs { kept, commands } = &mut all;
        let answer = timed(&mut kept.ours, || caller.post(&exec, r#"{"argv": ["/bin/true"]}"#))?;
        ensure!(answer.trim() == r#"{"exit":0}"#, "`true` failed: {answer}");
        timed(&mut kept.theirs, || guest_exec(|request| virsh.ask(&mut shell, request)))?;
        timed(&mut commands.ours, || {
            host.client(&format!("exec {range} web --lease {id} -- /bin/true")).read()
        })?;
        timed(&mut commands.theirs, || guest_exec(|request| virsh.ask_anew(request)))?;
        if turn == 0 {
            all = Execs::default();
        }
    }
    Ok(all)
}

/// Asks for the status again and again, with no pause.
fn guest_exec(mut ask: impl FnMut(&Value) -> Result<Value>) -> Result<()> {
    let started = ask(&json!({"execute": "guest-exec", "arguments": {"path": "/bin/true"}}))?;
    loop {
        let status = ask(&json!({"execute": "guest-exec-status", "arguments": started}))?;
        if status["exited"] == true {
            ensure!(status["exitcode"] == 0, "`true` failed: {status}");
            return Ok(());
        }
    }
}

/// The one domain of a state folder's embedded libvirt.
struct Virsh {
    uri: String,
    domain: String,
}

impl Virsh {
    fn of(state: &Path) -> Result<Self> {
        let mut virsh = Self { uri: libvirt_uri(state)?, domain: String::new() };
        virsh.domain = virsh.command().args(["list", "--name"]).read()?.trim().to_owned();
        Ok(virsh)
    }

    fn command(&self) -> Command {
        let mut command = Command::new("virsh");
        command.args(["--quiet", "--connect", &self.uri]);
        command
    }

    fn ask_anew(&self, request: &Value) -> Result<Value> {
        let words = ["qemu-agent-command", &self.domain, &request.to_string()];
        returned(&self.command().args(words).read()?)
    }

    fn ask(&self, shell: &mut Piped, request: &Value) -> Result<Value> {
        let line = format!("qemu-agent-command {} '{request}'; echo\n", self.domain);
        shell.input.write_all(line.as_bytes())?;
        for line in (&mut shell.output).lines() {
            let line = line?;
            if let Some(start) = line.find(r#"{"return""#) {
                return returned(&line[start..]);
            }
        }
        anyhow::bail!("virsh has ended")
    }
}

fn returned(answer: &str) -> Result<Value> {
    Ok(serde_json::from_str::<Value>(answer)?["return"].take())
}

/// Copies `qemu-ga` and its libraries into `folder`.
fn gather_agent(repo: &Repo, folder: &Path) -> Result<()> {
    let program = find_program("qemu-ga").map_or_else(|| unpack_agent(repo), Ok)?;
    let libraries = Command::new("ldd").arg(&program).read()?;
    let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
    fs::create_dir_all(folder)?;
    for file in libraries.map(Path::new).chain([program.as_path()]) {
        fs::copy(file, folder.join(file.file_name().unwrap_or_default()))?;
    }
    Ok(())
}

/// It is not installed: on a host that is itself a guest, that would let its hypervisor in.
fn unpack_agent(repo: &Repo) -> Result<PathBuf> {
    let folder = repo.scratch()?.join("qemu-guest-agent");
    let program = folder.join("usr/sbin/qemu-ga");
    if !program.exists() {
        let download = tempfile::tempdir()?;
        command("apt-get download qemu-guest-agent").current_dir(&download).read()?;
        let package = fs::read_dir(&download)?.next().context("apt fetched nothing")??.path();
        Command::new("dpkg-deb").arg("--extract").arg(package).arg(&folder).run()?;
    }
    Ok(program)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exec_target_is_met_only_by_being_faster() {
        let times = |ms| Times(vec![Duration::from_millis(ms)]);
        let is_met = |ours| Rivals { ours: times(ours), theirs: times(100) }.target("").is_met();
        assert_eq!([99, 100, 101].map(is_met), [true, false, false]);
    }
}
