//! A node's workload in the agent's terms, the calls that steer it, and what the agent saw of it.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::libc;
use nix::sys::signal::Signal;
use plumbline_contracts::extension::{HealthCheck, Limit, Restart, Workload};
use plumbline_contracts::observed::{Health, WorkloadFacts, WorkloadState};
use plumbline_contracts::{Digest, SecretId};
use plumbline_projection::{Goal, Node};

use super::Agent;
use super::call::{OUT_OF_TURN, done};
use super::materials::Materials;
use crate::Error;
use crate::error::tame;
use crate::wire::{self, Phase, Reply, Request, SeenWorkload, Steer};

/// How long a workload may take to stop, to become healthy or to complete.
const DEADLINE: Duration = Duration::from_secs(3600);

/// The names of `ulimits`.
const RESOURCES: [(&str, u32); 16] = [
    ("as", libc::RLIMIT_AS),
    ("core", libc::RLIMIT_CORE),
    ("cpu", libc::RLIMIT_CPU),
    ("data", libc::RLIMIT_DATA),
    ("fsize", libc::RLIMIT_FSIZE),
    ("locks", libc::RLIMIT_LOCKS),
    ("memlock", libc::RLIMIT_MEMLOCK),
    ("msgqueue", libc::RLIMIT_MSGQUEUE),
    ("nice", libc::RLIMIT_NICE),
    ("nofile", libc::RLIMIT_NOFILE),
    ("nproc", libc::RLIMIT_NPROC),
    ("rss", libc::RLIMIT_RSS),
    ("rtprio", libc::RLIMIT_RTPRIO),
    ("rttime", libc::RLIMIT_RTTIME),
    ("sigpending", libc::RLIMIT_SIGPENDING),
    ("stack", libc::RLIMIT_STACK),
];

/// What the agent needs, and a tmpfs must not cover.
const NEEDED: [&str; 4] = ["/dev", "/proc", "/sys", "/var/lib/plumbline-agent"];

/// The number of a signal in any form that Docker takes, such as `SIGQUIT`, `quit`, `3` or `SIGRTMIN+3`.
pub fn signal_number(stated: &str) -> Option<i32> {
    let name = stated.to_ascii_uppercase();
    let name = name.trim_start_matches("SIG");
    let offset = |text: &str| if text.is_empty() { Some(0) } else { text.parse::<i32>().ok() };
    let number = match name.split_at_checked(5) {
        _ if stated.is_empty() => Some(Signal::SIGTERM as i32),
        Some(("RTMIN", rest)) => offset(rest).and_then(|it| it.checked_add(34)),
        Some(("RTMAX", rest)) => offset(rest).and_then(|it| it.checked_add(64)),
        _ => format!("SIG{name}").parse::<Signal>().map(|it| it as i32).or(name.parse()).ok(),
    };
    number.filter(|number| (1..=64).contains(number))
}

/// The variables, as `NAME=VALUE`, in which process 1 takes an image's stop signal, the number of words in its
/// `Entrypoint`, and its `Healthcheck`.
pub fn image_variables(
    stop_signal: i32,
    entrypoint_words: usize,
    healthcheck: Option<&serde_json::Value>,
) -> Vec<String> {
    let mut variables = vec![
        format!("{}={stop_signal}", wire::STOP_SIGNAL),
        format!("{}={entrypoint_words}", wire::ENTRYPOINT_WORDS),
    ];
    if let Some(check) = healthcheck.filter(|check| check.is_object()) {
        variables.push(format!("{}={check}", wire::HEALTHCHECK));
    }
    variables
}

/// Why no agent can run `workload`, in words that follow a machine's name.
pub fn workload_refusal(workload: &Workload) -> Option<String> {
    settings(workload).err()
}

/// The node's workload, with its variables.
pub(super) fn planned(
    node: &Node,
    materials: Materials<'_>,
) -> Result<Option<wire::Workload>, Error> {
    let (Some(workload), Some(id)) = (&node.workload, node.workload_id()) else { return Ok(None) };
    let mut variables = BTreeMap::new();
    if let Some(environment) = &node.environment {
        let missing = |id: &SecretId| Error::MissingSecret(id.clone());
        variables = environment.variables(materials.secrets).map_err(missing)?;
    }
    let unsupported = |why| Error::Unsupported(format!("a workload that {why}"));
    let mut planned = settings(&workload.revealed(&variables)).map_err(unsupported)?;
    planned.id = id.hex().to_owned();
    planned.environment = variables;
    super::privileges::grant(&node.privileges, &mut planned);
    Ok(Some(planned))
}

fn settings(workload: &Workload) -> Result<wire::Workload, String> {
    let signal = |stated: &String| {
        let problem = || format!("has the `stop_signal` {stated:?}, which is no signal");
        signal_number(stated).ok_or_else(problem)
    };
    for folder in workload.tmpfs.keys() {
        let covers = |needed: &&str| std::path::Path::new(needed).starts_with(folder.as_str());
        if let Some(needed) = NEEDED.into_iter().find(covers) {
            return Err(format!("cannot have a `tmpfs` at {folder}, which would hide {needed}"));
        }
    }
    let tmpfs = workload.tmpfs.iter().map(|(path, it)| (path.to_string(), it.all_options()));
    // As to Docker, no number and zero both mean without end.
    let at_most = workload.max_restarts.filter(|it| *it > 0).unwrap_or(u32::MAX);
    Ok(wire::Workload {
        entrypoint: workload.entrypoint.clone(),
        command: workload.command.clone(),
        user: workload.user.clone(),
        group_add: workload.group_add.clone(),
        working_dir: workload.working_dir.clone(),
        tty: workload.tty,
        stdin_open: workload.stdin_open,
        restart: match workload.restart {
            Restart::No => wire::Restart::No,
            Restart::OnFailure => wire::Restart::OnFailure { at_most },
            Restart::Always => wire::Restart::Always,
        },
        stop_signal: workload.stop_signal.as_ref().map(signal).transpose()?,
        stop_grace: workload.stop_grace_ms.map(Duration::from_millis),
        health: health_check(&workload.health)?,
        ulimits: workload.ulimits.iter().map(ulimit).collect::<Result<_, _>>()?,
        pids_limit: workload.pids_limit,
        shm_bytes: workload.shm_bytes,
        tmpfs: tmpfs.collect(),
        ..wire::Workload::default()
    })
}

fn health_check(check: &HealthCheck) -> Result<wire::HealthCheck, String> {
    if let Some((kind, words)) = check.test.as_deref().and_then(<[_]>::split_first)
        && kind != "NONE"
        && (words.is_empty() || !["CMD", "CMD-SHELL"].contains(&kind.as_str()))
    {
        return Err("has a health check that is not `CMD` or `CMD-SHELL` with a command".into());
    }
    let nanoseconds = |ms: Option<u64>| ms.map(|ms| ms.saturating_mul(1_000_000));
    Ok(wire::HealthCheck {
        test: check.test.clone(),
        interval: nanoseconds(check.interval_ms),
        timeout: nanoseconds(check.timeout_ms),
        start_period: nanoseconds(check.start_period_ms),
        start_interval: nanoseconds(check.start_interval_ms),
        retries: check.retries.map(Into::into),
    })
}

fn ulimit((name, limit): (&String, &Limit)) -> Result<wire::Ulimit, String> {
    let Some(&(_, resource)) = RESOURCES.iter().find(|(known, _)| known == name) else {
        let known = RESOURCES.map(|(name, _)| name).join(", ");
        return Err(format!("has the unknown {name:?} in its `ulimits`; use one of {known}"));
    };
    let soft = limit.soft.unwrap_or(u64::MAX);
    let hard = limit.hard.unwrap_or(u64::MAX);
    if soft > hard {
        return Err(format!("has a soft limit above the hard one for `{name}` in its `ulimits`"));
    }
    Ok(wire::Ulimit { name: name.clone(), resource, soft, hard })
}

pub(super) fn facts(seen: SeenWorkload) -> WorkloadFacts {
    let digest = |hex: &str| Digest::new(format!("sha256:{hex}")).ok();
    let mut facts = WorkloadFacts::default();
    facts.state = match seen.phase {
        Phase::Waiting => WorkloadState::Waiting,
        Phase::Running => WorkloadState::Running,
        Phase::NotStarted(cause) => WorkloadState::NotStarted(tame(&cause)),
        Phase::Completed { will_restart } => WorkloadState::Completed { will_restart },
        Phase::Failed { how, will_restart } => {
            WorkloadState::Failed { how: tame(&how), will_restart }
        }
    };
    facts.restarts = seen.restarts;
    facts.health = match seen.health {
        Some(Ok(())) => Health::Healthy,
        Some(Err(how)) => Health::Unhealthy(tame(&how)),
        None if seen.has_health_check => Health::NotRun,
        None => Health::NoCheck,
    };
    facts.id = seen.id.as_deref().and_then(digest);
    facts.argv = seen.argv;
    facts.user = seen.user;
    facts.folder = seen.folder;
    facts.environment = digest(&seen.environment);
    facts.tmpfs = seen.tmpfs.iter().filter_map(|path| path.parse().ok()).collect();
    facts.shm_bytes = seen.shm_bytes;
    facts.privileges = super::privileges::facts(seen.privileges);
    facts
}

impl Agent {
    /// Starts the workload that [`Self::converge`] last brought, in place of any other. Unless `again`, one that
    /// has been started since the machine was, or has ever completed on its disk, is left as it is.
    pub async fn start_workload(&self, again: bool) -> Result<(), Error> {
        done(self.ask(&Request::Workload(Steer::Start { again }), DEADLINE).await?)
    }

    /// Takes back the last change of the workload, if it was the one with this `id` before, and gives it the
    /// volumes of `node` again. Returns whether it needs [`Self::start_workload`].
    pub async fn revert_workload(&self, id: &Digest, node: &Node) -> Result<bool, Error> {
        let volumes = node.mounts().map(super::converge::volume).collect();
        let request = Request::Workload(Steer::Revert { id: id.hex().to_owned(), volumes });
        match self.ask(&request, self.patience).await? {
            Reply::IsDue(is_due) => Ok(is_due),
            _ => Err(OUT_OF_TURN),
        }
    }

    /// Waits until the workload has reached `goal` and is healthy, or never will be, and says how it then fares.
    /// `None` if the machine has no container image, or the agent of an earlier release.
    pub async fn await_workload(&self, goal: Goal) -> Result<Option<WorkloadFacts>, Error> {
        let goal = match goal {
            Goal::Complete => wire::Goal::Complete,
            Goal::Serve | Goal::Run => wire::Goal::Serve,
            Goal::Either => wire::Goal::Either,
        };
        match self.ask(&Request::Workload(Steer::Await(goal)), DEADLINE).await {
            Ok(Reply::Workload(seen)) => Ok(seen.map(|seen| facts(*seen))),
            Ok(_) => Err(OUT_OF_TURN),
            Err(Error::Guest(words)) if words.starts_with(wire::UNKNOWN_REQUEST) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_signal_is_read_in_each_form_that_docker_takes() {
        let stated = ["", "SIGQUIT", "winch", "2", "SIGRTMIN+3", "RTMIN", "SIGRTMAX-1"];
        assert_eq!(stated.map(|it| signal_number(it).unwrap()), [15, 3, 28, 2, 37, 34, 63]);
        for stated in ["SIG", "0", "65", "SIGRTMIN+x", "SIGSOON"] {
            assert_eq!(signal_number(stated), None, "{stated}");
        }
    }
}
