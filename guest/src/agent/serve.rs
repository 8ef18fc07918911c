//! Finds the lines to the host, and answers each request.

use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::{Once, OnceLock};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::failure::{Context, Failure, Result, log};
use crate::line::{self, Caller, Handler, Input, Medium};
use crate::wire::frame::{CHUNK, Kind};
use crate::wire::{PORTS, Plan, Reply, Request, UNKNOWN_REQUEST, port_name, tree};
use crate::{
    container, converge, disk, dns_relay, episode, exec, init, observe, paths, probe, process,
    selinux, state, sys, volumes, workload,
};

/// The commands with which a container's process 1 starts the server.
pub(crate) const AT_ONCE: &str = "serve-stdin";
pub(crate) const WHEN_CALLED: &str = "serve-stdin-when-called";

const HANDLER: Handler = Handler { answer_at_once: answer_to_hello, answer };

/// The host is answered only after this, so that an agent that answers is one that is ready.
fn prepare() {
    sys::use_built_in_resolver();
    log(converge::restore_machine());
    log(converge::restore_stand_ins());
    log(state::State::load().and_then(|state| dns_relay::ensure(&state.wanted)));
    if state::State::load().is_ok_and(|state| is_complete(&state.wanted)) {
        container::release();
    }
}

/// Whether the node has had a plan, and has got no volume since that the entry point would have to do without.
fn is_complete(plan: &Plan) -> bool {
    !plan.hostname.is_empty() && (container::is_inside() || volumes::are_all_in(plan))
}

/// When what a reboot lost is brought back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Prepare {
    Now,
    WhenCalled,
}

pub(crate) fn on_ports() -> Result {
    prepare();
    let mut missing: Vec<String> = (0..PORTS).map(port_name).collect();
    let mut pause = Duration::from_millis(5);
    // Ports appear, and then get their names, some time after their driver has loaded.
    while !missing.is_empty() {
        for port in fs::read_dir("/sys/class/virtio-ports").into_iter().flatten().flatten() {
            let name = fs::read_to_string(port.path().join("name")).unwrap_or_default();
            let Some(index) = missing.iter().position(|wanted| wanted == name.trim()) else {
                continue;
            };
            let mut options = File::options();
            options.read(true).write(true).custom_flags(nix::libc::O_NONBLOCK);
            if let Ok(file) = options.open(Path::new("/dev").join(port.file_name())) {
                missing.swap_remove(index);
                thread::Builder::new().spawn(move || {
                    log(line::serve(file, Medium::Port, HANDLER));
                    // Its supervisor starts the agent again, with all of its ports.
                    std::process::exit(1);
                })?;
            }
        }
        thread::sleep(pause);
        pause = (pause * 5 / 4).min(Duration::from_secs(1));
    }
    loop {
        thread::park();
    }
}

pub(crate) fn bind(path: &str) -> Result<UnixListener> {
    let _ = fs::remove_file(path);
    // Whoever can connect is root here, so the socket must never be open to others.
    let draft = format!("{path}.new");
    let _ = fs::remove_file(&draft);
    let listener = UnixListener::bind(&draft).context(path)?;
    disk::set_mode(Path::new(&draft), 0o600)?;
    fs::rename(draft, path)?;
    Ok(listener)
}

/// Serves on the socket that is its standard input, or in a virtual machine on its ports.
pub(crate) fn on_stdin(when: Prepare) -> Result {
    if container::is_image_machine() {
        return on_ports();
    }
    on_socket(&std::io::stdin().as_fd().try_clone_to_owned()?.into(), when)
}

pub(crate) fn on_socket(listener: &UnixListener, when: Prepare) -> Result {
    let prepared = Once::new();
    if when == Prepare::Now {
        prepared.call_once(prepare);
    }
    loop {
        let (stream, _) = listener.accept()?;
        prepared.call_once(prepare);
        stream.set_nonblocking(true)?;
        let file = File::from(OwnedFd::from(stream));
        // With every process taken, this client is turned away. An agent that ended could not be started again.
        let serve = move || log(line::serve(file, Medium::Socket, HANDLER));
        let _ = thread::Builder::new().spawn(serve);
    }
}

fn answer(request: &[u8], caller: &Caller, input: Input) {
    let request = serde_json::from_slice(request).context(UNKNOWN_REQUEST);
    let is_expected = matches!(&request, Ok(Request::Exec(command)) if command.follows_a_greeting);
    if caller.is_gone() || !is_expected && caller.send(Kind::Alive, &[]).is_err() {
        return;
    }
    let reply = request.and_then(|request| carry_out(request, caller, input));
    // With the client gone, there is nobody to tell.
    let _ = caller.reply(&reply.unwrap_or_else(|failure| Reply::Failed(failure.0)));
}

/// The whole reply, if `request` only asks whether the agent is there.
fn answer_to_hello(request: &[u8]) -> Option<Vec<u8>> {
    if request != br#""Hello""# {
        return None;
    }
    serde_json::to_vec(&hello().ok()?).ok()
}

fn hello() -> Result<Reply> {
    // Every command waits for this, and /proc is slow under emulation.
    static BOOT_ID: OnceLock<String> = OnceLock::new();
    let boot_id = match BOOT_ID.get() {
        Some(known) => known,
        None => {
            let read = fs::read_to_string("/proc/sys/kernel/random/boot_id").context("/proc")?;
            BOOT_ID.get_or_init(|| read)
        }
    };
    Ok(Reply::Hello { boot_id: boot_id.trim().into(), format: tree::Format::Pieces })
}

fn carry_out(request: Request, caller: &Caller, mut input: Input) -> Result<Reply> {
    Ok(match request {
        Request::Hello => hello()?,
        Request::Salt => Reply::Salt(state::salt()?),
        Request::Converge { plan, leave } => {
            let changes = converge::to(&plan, &leave, caller, &mut input)?;
            container::release();
            Reply::Converged(changes)
        }
        Request::Observe(survey) => Reply::Observed(Box::new(observe::answer(*survey, caller)?)),
        Request::Exec(command) => Reply::Exited(exec::run(command, caller, Some(input))?),
        Request::Terminal(command, size) => {
            Reply::Exited(crate::terminal::run(command, size, caller, input)?)
        }
        Request::CopyIn { source, destination } => copy_in(&source, &destination, input)?,
        Request::CopyOut { source, format } => {
            let mut output = BufWriter::with_capacity(CHUNK, caller.clone());
            tree::pack(source.as_ref(), format, &mut output)?;
            Reply::Done
        }
        Request::Listen(targets) => Reply::Heard(probe::listen(&targets, caller, input)?),
        Request::Attempt(attempts) => Reply::Answered(probe::attempt_all(&attempts, caller)?),
        Request::EntryPoint { head_start } => Reply::EntryPoint(workload::entry_point(head_start)),
        Request::Workload(step) => workload::steer(step, caller)?,
        Request::PowerOff => stop(init::POWER_OFF, "poweroff", caller)?,
        Request::Reboot => stop(init::REBOOT, "reboot", caller)?,
        Request::Episode(step) => episode::carry_out(step).map(|()| Reply::Done)?,
    })
}

fn copy_in(source: &str, destination: &str, input: impl Read) -> Result<Reply> {
    let destination = Path::new(destination);
    // A folder is itself on the way to what lands in it.
    let inside = destination.join("*");
    paths::check_way(if destination.is_dir() { &inside } else { destination })?;
    let landing = tree::landing(source.as_ref(), destination)?;
    let is_new = disk::inspect(&landing)?.is_none();
    let mut input = BufReader::with_capacity(CHUNK, input);
    let copied = tree::unpack(&mut input, &landing, tree::Sender::Host)?;
    // Only a folder is opened: a pipe would wait for a writer.
    let landed = fs::canonicalize(&landing).unwrap_or(landing);
    if is_new {
        selinux::relabel_tree(&landed)?;
    }
    if let Some(folder) = landed.ancestors().find(|it| it.is_dir()) {
        disk::flush_all(&File::open(folder)?)?;
    }
    Ok(Reply::Copied(copied))
}

/// Answers first, because afterwards the agent may not live to.
fn stop(signal: Signal, program: &str, caller: &Caller) -> Result<Reply> {
    if init::is_ours() {
        caller.reply(&Reply::Done)?;
        kill(Pid::from_raw(1), signal)?;
    } else if process::is_installed(program) {
        caller.reply(&Reply::Done)?;
        log(process::run(&mut process::command(program)));
    } else {
        return Err(Failure(format!("there is no {program} program")));
    }
    Ok(Reply::Done)
}
