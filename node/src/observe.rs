//! What a range's guests say of themselves and of each other. The blueprint only says where to look.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use plumbline_contracts::InstanceName;
use plumbline_contracts::observed::{
    InstanceFacts, Observations, Observed, PowerState, ProbeFacts,
};
use plumbline_fabric::Fabric;
use plumbline_guest::Agent;
use plumbline_projection::{Instance, Probe};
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

/// Has the guests try each probe, between two readings of the network's denial counters.
async fn try_connections(
    fabric: &Fabric,
    agents: &BTreeMap<InstanceName, Agent>,
    probes: &[Probe],
) -> BTreeMap<String, Observed<ProbeFacts>> {
    if probes.is_empty() {
        return BTreeMap::new();
    }
    let counters = async || {
        let fabric = fabric.clone();
        blocking(move || fabric.counters()).await
    };
    let before = counters().await;
    let mut outcomes = plumbline_guest::probe(agents, probes).await;
    let moved: Result<BTreeSet<String>, _> = match (before, counters().await) {
        (Ok(before), Ok(mut after)) => {
            after.retain(|name, count| before.get(name).is_some_and(|before| *count > *before));
            Ok(after.into_keys().collect())
        }
        (Err(error), _) | (_, Err(error)) => Err(chain(&error)),
    };
    for outcome in outcomes.values_mut() {
        match (outcome.value_mut(), &moved) {
            (Some(facts), Ok(moved)) => facts.counters_moved.clone_from(moved),
            // A connection that got through needs no counter to prove it.
            (Some(facts), Err(reason)) if !facts.reached => {
                *outcome = Observed::NotObserved(reason.clone());
            }
            _ => {}
        }
    }
    outcomes
}
