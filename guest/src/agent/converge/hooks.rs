//! Has services run what was placed: restarts them, and runs a node's `reload`, `setup` and `health` scripts.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::path::Path;
use std::time::SystemTime;

use super::quote::quote;
use super::readers::{self, Reader, Service};
use super::unread::Unread;
use super::{once, quiet, systemd, undo, units};
use crate::container;
use crate::exec::{self, Audience};
use crate::failure::{Context, Failure, Result};
use crate::health::stretched;
use crate::line::Caller;
use crate::state::{self, State};
use crate::status::{self, Status};
use crate::wire::frame::Kind;
use crate::wire::{
    EntryPoint, Exit, Hook, Phase, Plan, QUOTED, Readiness, Reload, Reply, Script, SetupStep,
};

pub(crate) fn carry_out(hook: Hook, caller: &Caller) -> Result<Reply> {
    match hook {
        Hook::Greet => {}
        Hook::Refresh(readiness) => {
            let _changing = state::lock();
            return refresh(&readiness, caller);
        }
        Hook::Keep => {
            let _changing = state::lock();
            // A restart that is still owed may yet fail.
            if Unread::load()?.is_none() {
                undo::forget()?;
            }
        }
        Hook::PutBack => {
            let _changing = state::lock();
            return undo::put_back().map(Reply::IsDue);
        }
        Hook::Recover(readiness) => {
            let _changing = state::lock();
            let refreshed = refresh(&readiness, caller);
            if !caller.is_gone() {
                // Or a service that somebody else has broken would fail every later operation.
                if undo::is_whole() {
                    Unread::clear()?;
                }
                undo::forget()?;
            }
            return refreshed;
        }
        Hook::Outdated => return once::outdated(&State::load()?).map(Reply::Converged),
        Hook::SetupDue { steps, allowed } => {
            return setup_due(steps, &allowed).map(Reply::Converged);
        }
        Hook::ComeUp(readiness) => quiet::until_up(&readiness, caller)?,
        Hook::SetUp(step) => set_up(step, caller)?,
        Hook::Health(script) => {
            let timeout = stretched(script.timeout, 60);
            run(&Script { timeout, ..script }, caller).context("its `health` command")?;
        }
    }
    Ok(Reply::Done)
}

/// Has each service read the files that have changed. Replies with what was done, or with how the entry point has failed.
fn refresh(readiness: &Readiness, caller: &Caller) -> Result<Reply> {
    let Some(unread) = Unread::load()? else {
        return undo::forget().map(|()| Reply::Converged(Vec::new()));
    };
    let plan = State::load()?.wanted;
    let mut reloads = plan.reloads.clone();
    reloads.retain(|reload| unread.paths.iter().any(|path| reload.is_for(path)));
    let mut services = services_due(&unread, &plan, &reloads)?;
    services.extend(undo::restarted()?.unwrap_or_default());
    let mut done = Vec::new();
    if services.is_empty() && reloads.is_empty() {
        undo::forget()?;
    } else {
        undo::note_restarts(&services)?;
    }
    if services.contains(&Service::Workload) {
        if let Some(failure) = restart_workload(caller)? {
            return Ok(Reply::EntryPoint(Some(failure)));
        }
        done.push("restarted the entry point".to_owned());
    }
    let names: Vec<_> = services.iter().filter_map(Service::unit).collect();
    if !names.is_empty() {
        units::restart(&names, caller)?;
        done.extend(names.iter().map(|name| format!("restarted {name}")));
    }
    if !reloads.is_empty() {
        // A service that was running may need its reload in order to listen.
        let is_starting = container::is_of_an_image() && !predates(&unread, &Status::read());
        let ports = if is_starting { readiness.ports.clone() } else { BTreeSet::new() };
        quiet::until_up(&Readiness { ports, ..*readiness }, caller)?;
    }
    for Reload { when, script } in &reloads {
        let name = format!("the `reload` for {}", Vec::from_iter(when.clone()).join(", "));
        run(script, caller).context(&name)?;
        done.push(format!("ran {name}"));
    }
    Unread::clear().map(|()| Reply::Converged(done))
}

/// Whether the workload was started before the files had changed.
fn predates(unread: &Unread, status: &Status) -> bool {
    status.phase != Phase::Waiting && SystemTime::now() - status.age() < unread.since
}

/// The services that read a file for which there is no reload.
fn services_due(unread: &Unread, plan: &Plan, reloads: &[Reload]) -> Result<BTreeSet<Service>> {
    let paths = unread.paths.iter().map(|path| path.as_path());
    let paths: Vec<&Path> =
        paths.filter(|path| !reloads.iter().any(|it| it.is_for(path))).collect();
    let mut started = Vec::new();
    if systemd::is_in_use() {
        units::read_again(&unread.paths)?;
        started = units::readers(plan, &paths)?;
    } else if container::is_of_an_image() {
        let status = Status::read();
        if predates(unread, &status) && !matches!(status.phase, Phase::Completed { .. }) {
            started.push(Reader::of_the_workload(&status));
        }
    }
    readers::of(&paths, started)
}

/// Returns how it has failed, if it has. One with a restart policy may be waiting for its database.
fn restart_workload(caller: &Caller) -> Result<Option<EntryPoint>> {
    status::order_start(true)?;
    quiet::until_started(caller)?;
    Ok(match Status::read().phase {
        Phase::NotStarted(cause) => Some(EntryPoint::NotStarted(cause)),
        Phase::Failed { how, will_restart: false } => Some(EntryPoint::Failed(how)),
        _ => None,
    })
}

/// The names of the `steps` that have not run as they are. On a disk that has been set up, only the `allowed` may.
fn setup_due(steps: Vec<SetupStep>, allowed: &BTreeSet<String>) -> Result<Vec<String>> {
    let state = State::load()?;
    let due = steps.into_iter().filter(|step| state.setup.get(&step.name) != Some(&step.id));
    let names = due.map(|step| step.name);
    Ok(names.filter(|name| allowed.contains(name) || state.first_setup.contains(name)).collect())
}

fn set_up(SetupStep { name, id, script }: SetupStep, caller: &Caller) -> Result {
    run(&script, caller).context(format_args!("the `setup` step `{name}`"))?;
    let _changing = state::lock();
    let mut state = State::load()?;
    state.first_setup.remove(&name);
    state.setup.insert(name, id);
    state.save()?;
    super::flush(&state.wanted)
}

/// Keeps the end of a script's output.
struct Tail<'a> {
    caller: &'a Caller,
    bytes: RefCell<VecDeque<u8>>,
}

impl Audience for Tail<'_> {
    fn is_gone(&self) -> bool {
        self.caller.is_gone()
    }

    fn send(&self, _: Kind, more: &[u8]) -> io::Result<()> {
        let mut bytes = self.bytes.borrow_mut();
        bytes.extend(more);
        let excess = bytes.len().saturating_sub(QUOTED);
        bytes.drain(..excess);
        Ok(())
    }
}

fn run(script: &Script, caller: &Caller) -> Result {
    let tail = Tail { caller, bytes: RefCell::default() };
    let how = match exec::run(script.command(), &tail, None)? {
        Exit::Code(0) => return Ok(()),
        Exit::TimedOut => format!("it took more than {:?}", script.timeout),
        exit => format!("it ended with status {}", exit.status()),
    };
    quote(tail.bytes.into_inner().make_contiguous(), caller)?;
    Err(Failure(how))
}
