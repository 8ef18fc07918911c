//! What a range's guests say of themselves and of each other. The blueprint only says where to look.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use plumbline_contracts::InstanceName;
use plumbline_contracts::observed::{
    InstanceFacts, Observations, Observed, PowerState, ProbeFacts,
};
use plumbline_fabric::Fabric;
use plumbline_guest::Agent;
use plumbline_projection::{Expectation, Instance, Probe};
use plumbline_runtime::Survey;

use crate::blocking;
use crate::error::{Result, chain};

/// What was seen, or else why it was not.
pub fn or_reason<T>(looked: Result<Observed<T>>) -> Observed<T> {
    looked.unwrap_or_else(|error| Observed::NotObserved(chain(&error)))
}

/// Completes what was `seen` from outside: each planned instance that runs is asked about itself
/// through the agent that `answering` finds, and then the probes are tried.
pub async fn from_inside<F: Future<Output = Result<Agent>>>(
    seen: &mut Observations,
    survey: &Survey,
    fabric: &Fabric,
    answering: impl Fn(&Instance) -> F,
) {
    seen.challenge = Some(survey.challenge.clone());
    let ask = async |(name, facts): (&InstanceName, &mut InstanceFacts)| {
        let instance = survey.blueprint.instances.get(name)?;
        (facts.machine.power.value() == Some(&PowerState::Running)).then_some(())?;
        let previous = survey.previous.instances.get(name);
        let inside = async {
            let agent = answering(instance).await?;
            Ok((agent.observe(instance, previous, &survey.challenge).await?, agent))
        };
        let mut answered = None;
        facts.guest = or_reason(inside.await.map(|(inside, agent)| {
            answered = Some((name.clone(), agent));
            Observed::by_guest(inside)
        }));
        answered
    };
    let instances = seen.instances.value_mut().into_iter().flatten();
    let agents =
        join_all(instances.map(ask).collect::<Vec<_>>()).await.into_iter().flatten().collect();
    seen.probes = try_connections(fabric, &agents, &survey.blueprint.probes()).await;
}

type Outcomes = BTreeMap<String, Observed<ProbeFacts>>;

/// Has the guests try each probe briefly, and then with patience those that this has not settled.
async fn try_connections(
    fabric: &Fabric,
    agents: &BTreeMap<InstanceName, Agent>,
    probes: &[Probe],
) -> Outcomes {
    if probes.is_empty() {
        return Outcomes::new();
    }
    let (mut outcomes, drops) =
        counted(fabric, plumbline_guest::probe_briefly(agents, probes)).await;
    let open = unsettled(probes, &outcomes, &drops);
    if !open.is_empty() {
        outcomes.extend(counted(fabric, plumbline_guest::probe(agents, open)).await.0);
    }
    outcomes
}

/// The probes that were not answered, but for the denials whose counter has dropped exactly one packet of each.
fn unsettled<'a>(
    probes: &'a [Probe],
    outcomes: &Outcomes,
    drops: &BTreeMap<String, u64>,
) -> Vec<&'a Probe> {
    let reached = |probe: &Probe| Some(outcomes.get(&probe.id)?.value()?.reached);
    let mut sent = BTreeMap::<_, u64>::new();
    for probe in probes.iter().filter(|probe| reached(probe) != Some(true)) {
        if let Expectation::Denied(counter) = &probe.expect {
            *sent.entry(counter).or_default() += 1;
        }
    }
    let is_settled = |probe: &&Probe| match (reached(probe), &probe.expect) {
        (Some(false), Expectation::Denied(counter)) => drops.get(counter) == sent.get(counter),
        (reached, _) => reached == Some(true),
    };
    probes.iter().filter(|probe| !is_settled(probe)).collect()
}

/// Runs `trial` between two readings of the network's denial counters. Also returns by how much each has moved.
async fn counted(
    fabric: &Fabric,
    trial: impl Future<Output = Outcomes>,
) -> (Outcomes, BTreeMap<String, u64>) {
    let counters = async || {
        let fabric = fabric.clone();
        blocking(move || fabric.counters()).await
    };
    let before = counters().await;
    let mut outcomes = trial.await;
    let moved: Result<BTreeMap<_, _>, _> = match (before, counters().await) {
        (Ok(before), Ok(after)) => {
            let rise = |(name, count): (String, u64)| {
                count
                    .checked_sub(*before.get(&name)?)
                    .filter(|rise| *rise > 0)
                    .map(|rise| (name, rise))
            };
            Ok(after.into_iter().filter_map(rise).collect())
        }
        (Err(error), _) | (_, Err(error)) => Err(chain(&error)),
    };
    for outcome in outcomes.values_mut() {
        match (outcome.value_mut(), &moved) {
            (Some(facts), Ok(moved)) => facts.counters_moved = moved.keys().cloned().collect(),
            // A connection that got through needs no counter to prove it.
            (Some(facts), Err(reason)) if !facts.reached => {
                *outcome = Observed::NotObserved(reason.clone());
            }
            _ => {}
        }
    }
    (outcomes, moved.unwrap_or_default())
}
