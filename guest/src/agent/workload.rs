//! The server's side of the workload: has process 1 start it, waits for it, and says how it fares.

use std::collections::BTreeSet;
use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::entry_point::Entry;
use crate::failure::{Context, Failure, Result};
use crate::health::{Check, Outcome, Trial, stretched};
use crate::launch::Launch;
use crate::line::Caller;
use crate::state::{self, State};
use crate::status::{self, PAUSE, Status};
use crate::wire::{EntryPoint, Goal, Phase, Plan, Reply, SeenWorkload, Steer, Volume};
use crate::{converge, disk, privileges, process, tmpfs};

const NO_IMAGE: &str = "a workload needs a container image, and this machine has none";
/// How long process 1 may take to start an image's own entry point.
const TO_START: Duration = Duration::from_secs(10);
/// How long, and how often at least, a workload may fail and be restarted while it starts. Many count on that to
/// outlast the start of their database.
const TO_STOP_FAILING: Duration = Duration::from_secs(20);
const FEWEST_RESTARTS: u32 = 3;
/// One with no health check gets this long in which to fail, and up to that long while it is busy.
const HEAD_START: Duration = Duration::from_millis(200);
const BUSY_HEAD_START: Duration = Duration::from_secs(3);
const LOOK_AGAIN: Duration = Duration::from_millis(15);

/// What is or will be started, if this machine is made from a container image. Without a usable ledger that is the
/// image's own, so that a command can still mend it.
pub(crate) fn planned() -> Result<Option<Launch>> {
    let Some(image) = Entry::of_the_image()? else { return Ok(None) };
    Ok(Some(Launch::new(&image, State::load().unwrap_or_default().wanted.workload)))
}

/// Notes that the ledger's plan has taken the place of `earlier`, whose workload an abandoned operation needs back.
pub(crate) fn succeed(earlier: &Plan, state: &mut State) -> Result {
    let wanted = state.wanted.workload.as_ref();
    if let Some(former) = state.former_workload.take()
        && Some(&former) != earlier.workload.as_ref()
    {
        status::forget_completion(&former);
    }
    if wanted == earlier.workload.as_ref() {
        return Ok(());
    }
    state.former_workload.clone_from(&earlier.workload);
    if let Some(wanted) = wanted {
        Entry::of_the_image()?.context(NO_IMAGE)?;
        status::forget_completion(wanted);
    }
    tmpfs::withdraw(wanted, earlier.workload.as_ref())
}

pub(crate) fn steer(step: Steer, caller: &Caller) -> Result<Reply> {
    match step {
        Steer::Start { again } => {
            let _changing = state::lock();
            if Entry::of_the_image()?.is_some() {
                status::order_start(again)?;
            }
            Ok(Reply::Done)
        }
        Steer::Revert { id, volumes } => revert(&id, volumes).map(Reply::IsDue),
        Steer::Await(goal) => Ok(Reply::Workload(wait_for(goal, caller)?.map(Box::new))),
        Steer::Hook(hook) => converge::hooks::carry_out(hook, caller),
    }
}

/// Returns whether the workload has yet to be started.
fn revert(id: &str, volumes: Vec<Volume>) -> Result<bool> {
    let _changing = state::lock();
    let mut state = State::load()?;
    let has_remounted = converge::revert_volumes(volumes, &mut state)?;
    if let Some(former) = state.former_workload.take_if(|former| former.id == id) {
        let abandoned = state.wanted.workload.replace(former);
        state.save()?;
        abandoned.iter().for_each(status::forget_completion);
        tmpfs::withdraw(state.wanted.workload.as_ref(), abandoned.as_ref())?;
        tmpfs::ensure(&state.wanted)?;
    }
    let status = Status::read();
    let is_due = status.launch.workload != state.wanted.workload;
    if has_remounted && !is_due && !matches!(status.phase, Phase::Completed { will_restart: false })
    {
        // It may have files open that the mounts now hide.
        status::order_start(true)?;
    }
    Ok(is_due)
}

fn check_of(image: &Entry, status: &Status) -> Result<Option<Check>> {
    Check::of(&image.health, status.launch.workload.as_ref().map(|it| &it.health))
}

/// The status, once process 1 has had the time to start an image's own entry point.
pub(crate) fn status_after_start() -> Status {
    let deadline = Instant::now() + TO_START;
    let is_planned = || State::load().is_ok_and(|it| it.wanted.workload.is_some());
    let mut status = Status::read();
    while status.phase == Phase::Waiting && Instant::now() < deadline && !is_planned() {
        sleep(PAUSE);
        status = Status::read();
    }
    status
}

fn wait_for(goal: Goal, caller: &Caller) -> Result<Option<SeenWorkload>> {
    let Some(image) = Entry::of_the_image()? else { return Ok(None) };
    let began = Instant::now();
    let mut status = status_after_start();
    let check = check_of(&image, &status)?;
    let is_planned = status.launch.workload.is_some();
    let mut trial = check.as_ref().map(Trial::new);
    let mut was_idle = false;
    loop {
        let may_recover =
            status.restarts < FEWEST_RESTARTS || began.elapsed() < stretched(TO_STOP_FAILING, 100);
        let mut health = None;
        let is_over = match &status.phase {
            Phase::Completed { will_restart: true } if goal == Goal::Serve => !may_recover,
            Phase::Failed { will_restart: true, .. } => !may_recover,
            Phase::Running if goal == Goal::Complete => false,
            _ if goal != Goal::Complete
                && may_serve(&status)
                && let Some(trial) = &mut trial =>
            {
                health = trial.advance(caller);
                health.is_some()
            }
            Phase::Running if is_planned => has_had_its_head_start(&status, &mut was_idle),
            _ => true,
        };
        let next = Status::read();
        if is_over && next.phase == status.phase && next.since == status.since {
            return Ok(Some(seen(status, check.is_some(), health)));
        }
        if caller.is_gone() {
            return Err(Failure("the client has gone".into()));
        }
        if next.since != status.since {
            trial = check.as_ref().map(Trial::new);
        }
        status = next;
        sleep(stretched(LOOK_AGAIN, 1));
    }
}

/// An image that runs just as it says may end well and leave a daemon.
fn may_serve(Status { phase, launch, .. }: &Status) -> bool {
    match phase {
        Phase::Running => true,
        Phase::Completed { .. } => launch.workload.is_none(),
        _ => false,
    }
}

/// A program that fails at its start is busy until then, however slow the machine is.
fn has_had_its_head_start(status: &Status, was_idle: &mut bool) -> bool {
    if status.age() >= stretched(BUSY_HEAD_START, 30) {
        return true;
    }
    if status.restarts > 0 || status.age() < HEAD_START {
        return false;
    }
    let is_idle = !strangers().into_iter().any(process::is_busy);
    std::mem::replace(was_idle, is_idle) && is_idle
}

/// The processes that are neither the agent's nor the kernel's.
pub(crate) fn strangers() -> Vec<Pid> {
    let is_ours =
        |pid: &Pid| process::arguments(*pid).first().is_some_and(|it| it == process::AGENT_NAME);
    process::descendants(Pid::from_raw(1)).into_iter().filter(|pid| !is_ours(pid)).collect()
}

fn seen(status: Status, has_health_check: bool, health: Option<Outcome>) -> SeenWorkload {
    let Status { phase, launch, restarts, .. } = status;
    SeenWorkload {
        phase,
        restarts,
        has_health_check,
        health,
        id: launch.workload.map(|it| it.id),
        argv: launch.argv,
        user: launch.user,
        folder: launch.folder.to_string_lossy().into(),
        ..SeenWorkload::default()
    }
}

/// What runs now. `folders` are where to look for a tmpfs.
pub(crate) fn observe(
    challenge: &str,
    folders: &BTreeSet<String>,
    caller: &Caller,
) -> Result<Option<SeenWorkload>> {
    let Some(image) = Entry::of_the_image()? else { return Ok(None) };
    let before = Status::read();
    let check = check_of(&image, &before)?;
    // Nothing else would tell of an image's own entry point that has failed.
    let is_due = may_serve(&before) || before.launch.workload.is_none();
    let health = if is_due { check.as_ref().map(|check| check.now(caller)) } else { None };
    let status = if health.is_some() { Status::read() } else { before };
    let variables = status.launch.workload.as_ref().map(|it| it.environment.clone());
    let digest = |text: String| disk::copy_hashing(text.as_bytes(), io::sink()).map(|it| it.0);
    let variables = digest(serde_json::to_string(&variables.unwrap_or_default())?)?;
    let workload = status.launch.workload.as_ref();
    let privileges = workload.map(|it| privileges::observe(it, status.confinement));
    Ok(Some(SeenWorkload {
        privileges: privileges.unwrap_or_default(),
        environment: digest(format!("{challenge}{variables}"))?,
        tmpfs: tmpfs::found_at(folders)?,
        shm_bytes: tmpfs::shared_bytes(),
        ..seen(status, check.is_some(), health)
    }))
}

/// How an image's own entry point fares once it has had `head_start` in which to fail. `None` if it is not started.
pub(crate) fn entry_point(head_start: Duration) -> Option<EntryPoint> {
    let status = status_after_start();
    if status.phase == Phase::Running {
        sleep(head_start.saturating_sub(status.age()));
    }
    Some(match Status::read().phase {
        Phase::Waiting => return None,
        Phase::Completed { will_restart: false } if strangers().is_empty() => EntryPoint::Finished,
        Phase::NotStarted(cause) => EntryPoint::NotStarted(cause),
        Phase::Failed { how, will_restart: false } => EntryPoint::Failed(how),
        _ => EntryPoint::Running,
    })
}
