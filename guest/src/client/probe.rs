//! Has guests try the connections that prove a range's rules.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use plumbline_contracts::InstanceName;
use plumbline_contracts::net::Protocol;
use plumbline_contracts::observed::{Observed, ProbeFacts};
use plumbline_projection::{Expectation, Probe};

use super::Agent;
use super::call::{Call, Limit, OUT_OF_TURN, random};
use super::transport::Length;
use crate::Error;
use crate::wire::{Attempt, Reply, Request, Target};

/// Too short for a second packet to be sent.
const ONE_PACKET: Duration = Duration::from_millis(50);
/// Long enough for silence to mean something by itself.
const FIRST_TRY: Duration = Duration::from_secs(2);
/// For a probe that should pass and has not, in case the host was merely busy.
const SECOND_TRY: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(600);

type Agents = BTreeMap<InstanceName, Agent>;

/// Tries all of `probes` at once, and returns what came of each by its id.
///
/// Something is made to listen at each far end first, and is gone again when this returns. A probe
/// with an end that cannot be reached is not observed. `counters_moved` is the caller's to fill.
pub async fn probe<'a>(
    agents: &BTreeMap<InstanceName, Agent>,
    probes: impl IntoIterator<Item = &'a Probe>,
) -> BTreeMap<String, Observed<ProbeFacts>> {
    let probes: Vec<&Probe> = probes.into_iter().collect();
    let mut outcomes = round(agents, &probes, |_| FIRST_TRY).await;
    let is_missed = |probe: &&Probe| {
        let facts = outcomes.get(&probe.id).and_then(Observed::value);
        let is_due = probe.expect == Expectation::Pass && !probe.needs_learnt_routes;
        is_due && facts.is_some_and(|f| f.listening && !f.reached)
    };
    let missed: Vec<&Probe> = probes.into_iter().filter(is_missed).collect();
    outcomes.extend(round(agents, &missed, |_| SECOND_TRY).await);
    outcomes
}

/// [`probe`] in a moment: each probe that should be denied sends one packet, and hardly waits for an answer.
/// Its silence means nothing unless the caller can show where that packet was dropped.
pub async fn probe_briefly<'a>(
    agents: &BTreeMap<InstanceName, Agent>,
    probes: impl IntoIterator<Item = &'a Probe>,
) -> BTreeMap<String, Observed<ProbeFacts>> {
    let timeout =
        |probe: &Probe| if probe.expect == Expectation::Pass { FIRST_TRY } else { ONE_PACKET };
    round(agents, &probes.into_iter().collect::<Vec<_>>(), timeout).await
}

struct Trial<'a> {
    probe: &'a Probe,
    target: Target,
    token: u64,
}

async fn round(
    agents: &Agents,
    probes: &[&Probe],
    timeout: fn(&Probe) -> Duration,
) -> BTreeMap<String, Observed<ProbeFacts>> {
    let mut outcomes = BTreeMap::new();
    let mut trials = Vec::new();
    for probe in probes {
        match trial(probe) {
            Ok(trial) => trials.push(trial),
            Err(error) => {
                outcomes.insert(probe.id.clone(), Observed::NotObserved(error.to_string()));
            }
        }
    }
    let far = group(&trials, |probe| &probe.to);
    let near = group(&trials, |probe| &probe.from);
    let listeners = at_each(agents, &far, listen).await;
    let answers = at_each(agents, &near, |agent, trials| attempt(agent, trials, timeout)).await;
    let closing = listeners.into_iter().map(|(name, listener)| async move {
        let closed = async { listener?.close().await.map_err(|error| format!("{name}: {error}")) };
        (name, closed.await)
    });
    let heard: BTreeMap<_, _> = join_all(closing).await.into_iter().collect();

    for Trial { probe, target, token } in &trials {
        let outcome = match (&heard[&probe.to], &answers[&probe.from]) {
            (Err(reason), _) | (_, Err(reason)) => Observed::NotObserved(reason.clone()),
            (Ok((listening, heard)), Ok(answered)) => {
                let mut facts = ProbeFacts::default();
                facts.listening = listening.contains(target);
                facts.reached = answered.contains(token) || heard.contains(token);
                Observed::by_guest(facts)
            }
        };
        outcomes.insert(probe.id.clone(), outcome);
    }
    outcomes
}

fn trial(probe: &Probe) -> Result<Trial<'_>, Error> {
    let target = match probe.protocol {
        Protocol::Tcp => Target::Tcp(probe.target, probe.port),
        Protocol::Udp => Target::Udp(probe.target, probe.port),
        Protocol::Icmp => Target::Icmp(probe.target),
        Protocol::Any => return Err(Error::Unsupported("a probe with no protocol".into())),
    };
    Ok(Trial { probe, target, token: random()? })
}

type Groups<'a> = BTreeMap<&'a InstanceName, Vec<&'a Trial<'a>>>;

fn group<'a>(trials: &'a [Trial<'a>], end: fn(&Probe) -> &InstanceName) -> Groups<'a> {
    let mut groups = Groups::new();
    for trial in trials {
        groups.entry(end(trial.probe)).or_default().push(trial);
    }
    groups
}

/// Does `work` at every instance of `groups` at once.
async fn at_each<'a, T, F: Future<Output = Result<T, Error>>>(
    agents: &'a Agents,
    groups: &'a Groups<'a>,
    work: impl Fn(&'a Agent, &'a [&'a Trial<'a>]) -> F,
) -> BTreeMap<&'a InstanceName, Result<T, String>> {
    let mut calls = Vec::new();
    for (&name, trials) in groups {
        let work = agents.get(name).map(|agent| work(agent, trials));
        calls.push(async move {
            let result = match work {
                Some(work) => work.await.map_err(|error| format!("{name}: {error}")),
                None => Err(format!("{name} is not running")),
            };
            (name, result)
        });
    }
    join_all(calls).await.into_iter().collect()
}

struct Listener {
    call: Call,
    listening: BTreeSet<Target>,
}

async fn listen(agent: &Agent, trials: &[&Trial<'_>]) -> Result<Listener, Error> {
    let targets: BTreeSet<Target> = trials.iter().map(|trial| trial.target).collect();
    let request = Request::Listen(targets.iter().copied().collect());
    let mut call = agent.call(&request, Length::Short, Limit::Total(2 * DEADLINE)).await?;
    match call.reply().await? {
        Reply::Listening(open) => Ok(Listener { call, listening: chosen(targets, &open)? }),
        _ => Err(OUT_OF_TURN),
    }
}

impl Listener {
    /// Where something listened, and the tokens that it heard.
    async fn close(mut self) -> Result<(BTreeSet<Target>, BTreeSet<u64>), Error> {
        match self.call.feed(tokio::io::empty()).await? {
            Reply::Heard(tokens) => Ok((self.listening, tokens)),
            _ => Err(OUT_OF_TURN),
        }
    }
}

/// The tokens of the trials that were answered.
async fn attempt(
    agent: &Agent,
    trials: &[&Trial<'_>],
    timeout: fn(&Probe) -> Duration,
) -> Result<BTreeSet<u64>, Error> {
    let attempts = trials.iter().map(|t| Attempt {
        target: t.target,
        token: t.token,
        timeout: timeout(t.probe),
        via: t.probe.via,
    });
    match agent.ask(&Request::Attempt(attempts.collect()), DEADLINE).await? {
        Reply::Answered(answered) => chosen(trials.iter().map(|trial| trial.token), &answered),
        _ => Err(OUT_OF_TURN),
    }
}

/// The items to which the agent said yes. It must have answered for every one.
fn chosen<T: Ord>(
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    answers: &[bool],
) -> Result<BTreeSet<T>, Error> {
    let items = items.into_iter();
    if items.len() != answers.len() {
        return Err(OUT_OF_TURN);
    }
    Ok(items.zip(answers).filter(|(_, yes)| **yes).map(|(item, _)| item).collect())
}
