//! A node's scripts in the agent's terms, and the calls that have its services run what was placed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;
use std::time::Duration;

use plumbline_contracts::extension::{HealthCommand, Hooks, SetupStep};
use plumbline_contracts::net::Protocol;
use plumbline_contracts::observed::{FileKind, Health, HookFacts};
use plumbline_contracts::{Digest, Secret};
use plumbline_projection::Node;
use tokio::io;

use super::Agent;
use super::call::{Limit, OUT_OF_TURN, done};
use super::transport::Length;
use crate::error::tame;
use crate::wire::{self, Hook, Readiness, Reply, Request, Script, SeenHooks, Steer, Transport};
use crate::{EntryPoint, Error};

/// How long a `setup` step or a `reload` may take.
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(1800);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(3600);

pub(super) fn reloads(hooks: &Hooks) -> Vec<wire::Reload> {
    let reloads = hooks.reload.iter().map(|it| wire::Reload {
        when: it.when.iter().map(ToString::to_string).collect(),
        script: Script { run: it.run.clone(), user: it.user.clone(), timeout: SCRIPT_TIMEOUT },
    });
    reloads.collect()
}

pub(super) fn health(command: &HealthCommand) -> Script {
    let timeout = command.timeout_ms.map_or(HEALTH_TIMEOUT, Duration::from_millis);
    Script { run: command.run.clone(), user: command.user.clone(), timeout }
}

fn setup_step(step: &SetupStep) -> wire::SetupStep {
    wire::SetupStep {
        name: step.name.clone(),
        id: step.id().hex().to_owned(),
        script: Script { run: step.run.clone(), user: step.user.clone(), timeout: SCRIPT_TIMEOUT },
    }
}

fn readiness(node: &Node, patience: Duration) -> Readiness {
    let services = node.services.iter().map(|it| (it.protocol, it.port));
    let published = node.ports.iter().map(|it| (it.protocol, it.target));
    let ports = services.chain(published).map(|(protocol, port)| match protocol {
        Protocol::Udp => (Transport::Udp, port),
        _ => (Transport::Tcp, port),
    });
    Readiness { ports: ports.collect(), patience }
}

pub(super) fn facts(seen: SeenHooks) -> HookFacts {
    let digest = |hex: &str| Digest::new(format!("sha256:{hex}")).ok();
    let mut facts = HookFacts::default();
    let steps = seen.setup.iter().filter_map(|(name, id)| Some((name.clone(), digest(id)?)));
    facts.setup = Some(BTreeMap::from_iter(steps));
    facts.health = match seen.health {
        None => Health::NoCheck,
        Some(Ok(())) => Health::Healthy,
        Some(Err(how)) => Health::Unhealthy(tame(&how)),
    };
    for (path, content) in seen.given {
        let kind =
            content.map_or(Some(FileKind::Directory), |hex| digest(&hex).map(FileKind::File));
        facts.placed_once.extend(path.parse().ok().zip(kind));
    }
    facts
}

fn words(reply: Reply) -> Result<Vec<String>, Error> {
    match reply {
        Reply::Converged(words) => Ok(words.iter().map(|it| tame(it)).collect()),
        _ => Err(OUT_OF_TURN),
    }
}

impl Agent {
    async fn hook(&self, hook: Hook) -> Result<Reply, Error> {
        let request = Request::Workload(Steer::Hook(hook));
        let mut call = self.call(&request, Length::Short, Limit::Total(DEADLINE)).await?;
        let mut output = vec![0; wire::QUOTED];
        let mut room = Cursor::new(&mut output[..]);
        let reply = call.exchange(None::<io::Empty>, &mut room, io::sink()).await;
        let length = usize::try_from(room.position()).unwrap_or(wire::QUOTED);
        match reply {
            Err(Error::Guest(words)) if words.starts_with(wire::UNKNOWN_REQUEST) => {
                Err(Error::TooOld)
            }
            Err(Error::Guest(problem)) => {
                let output = Secret::new(String::from_utf8_lossy(&output[..length]));
                Err(Error::Script { problem, output })
            }
            Ok(Reply::EntryPoint(Some(EntryPoint::Failed(how)))) => {
                Err(Error::EntryPoint(format!("ends {}", tame(&how))))
            }
            Ok(Reply::EntryPoint(Some(EntryPoint::NotStarted(cause)))) => {
                Err(Error::EntryPoint(format!("cannot be started ({})", tame(&cause))))
            }
            reply => reply,
        }
    }

    /// Fails with [`Error::TooOld`] if the agent would ignore a node's scripts and its `placed-once`.
    pub async fn require_hooks(&self) -> Result<(), Error> {
        done(self.hook(Hook::Greet).await?)
    }

    /// Restarts the services that read a file which [`Self::converge`] has changed, and runs the reloads. Returns
    /// what was done, in plain words. After a failure, or if it has done anything, the guest holds the former files
    /// until [`Self::keep_files`] or [`Self::put_files_back`].
    ///
    /// The services of `node` get `patience` to come up for a reload.
    pub async fn refresh(&self, node: &Node, patience: Duration) -> Result<Vec<String>, Error> {
        words(self.hook(Hook::Refresh(readiness(node, patience))).await?)
    }

    /// Deletes the former files.
    pub async fn keep_files(&self) -> Result<(), Error> {
        done(self.hook(Hook::Keep).await?)
    }

    /// Puts the former files back. Returns whether there were any, so that [`Self::recover`] is due.
    pub async fn put_files_back(&self) -> Result<bool, Error> {
        match self.hook(Hook::PutBack).await? {
            Reply::IsDue(is_due) => Ok(is_due),
            _ => Err(OUT_OF_TURN),
        }
    }

    /// Like [`Self::refresh`], for files that were put back. If all were, what fails is not tried again.
    pub async fn recover(&self, node: &Node, patience: Duration) -> Result<Vec<String>, Error> {
        words(self.hook(Hook::Recover(readiness(node, patience))).await?)
    }

    /// The paths that stay the participant's, although they were placed from another source than the last plan's.
    pub async fn outdated_paths(&self) -> Result<Vec<String>, Error> {
        words(self.hook(Hook::Outdated).await?)
    }

    /// The `setup` steps of `node` that have not run on the guest's disk as they are now. Unless the disk is new,
    /// that is only those whose names are `allowed`.
    pub async fn setup_due<'a>(
        &self,
        node: &'a Node,
        allowed: BTreeSet<String>,
    ) -> Result<Vec<&'a SetupStep>, Error> {
        let steps = node.hooks.setup.iter().map(setup_step).collect();
        let Reply::Converged(due) = self.hook(Hook::SetupDue { steps, allowed }).await? else {
            return Err(OUT_OF_TURN);
        };
        Ok(node.hooks.setup.iter().filter(|step| due.contains(&step.name)).collect())
    }

    /// Waits until the services of `node` are up, or nothing more happens, for about `patience` at most.
    pub async fn await_services(&self, node: &Node, patience: Duration) -> Result<(), Error> {
        done(self.hook(Hook::ComeUp(readiness(node, patience))).await?)
    }

    /// Runs `step`, and records on the guest's disk that it has succeeded.
    pub async fn set_up(&self, step: &SetupStep) -> Result<(), Error> {
        done(self.hook(Hook::SetUp(setup_step(step))).await?)
    }

    /// Runs `command` once.
    pub async fn try_health(&self, command: &HealthCommand) -> Result<(), Error> {
        done(self.hook(Hook::Health(health(command))).await?)
    }
}
