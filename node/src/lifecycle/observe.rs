//! What the daemon, the kernel and the guests say of a range. The blueprint only says where to look.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use plumbline_contracts::InstanceName;
use plumbline_contracts::observed::{
    GuestFacts, InstanceFacts, Observations, Observed, PowerState,
};
use plumbline_guest::Agent;
use plumbline_projection::Instance;
use plumbline_runtime::{Survey, causes};

use super::access::answering;
use super::call::Call;
use super::probes;
use crate::blocking::blocking;
use crate::driver::{Driver, Machine, Machines};
use crate::error::Result;
use crate::range::MachineFolder;

type Instances = BTreeMap<InstanceName, InstanceFacts>;

pub(super) async fn observe<D: Driver>(call: &Call<'_, D>, survey: &Survey) -> Observations {
    let mut seen = Observations::default();
    seen.challenge = Some(survey.challenge.clone());
    let range = call.range.clone();
    let on_the_host = blocking(move || (range.fabric().observe(), range.volumes.observe()));
    let ((fabric, volumes), instances) =
        tokio::join!(on_the_host, instances(call, &mut seen.strays));
    seen.fabric = or_reason(fabric.map_err(Into::into));
    seen.volumes = or_reason(volumes.map(Observed::by_daemon));
    seen.instances = or_reason(instances.map(Observed::by_daemon));

    let mut agents = BTreeMap::new();
    if let Some(instances) = seen.instances.value_mut() {
        agents = ask_guests(call, survey, instances).await;
    }
    seen.probes = probes::try_all(&call.range.fabric(), &agents, &survey.blueprint.probes()).await;
    seen
}

fn or_reason<T>(looked: Result<Observed<T>>) -> Observed<T> {
    looked.unwrap_or_else(|error| Observed::NotObserved(causes(&error)))
}

/// What is known of each machine from outside.
async fn instances<D: Driver>(call: &Call<'_, D>, strays: &mut Vec<String>) -> Result<Instances> {
    let found = call.find().await?;
    let mut has_disk = BTreeMap::new();
    for folder in call.range.machines()? {
        has_disk.extend(folder.contents()?.map(|it| (it.instance, it.has_disk)));
    }
    let mut instances = Instances::new();
    // A daemon that keeps stopped machines is the one to say whether they still exist.
    if found.is_none() || !D::KEEPS_STOPPED_MACHINES {
        for (name, _) in has_disk.iter().filter(|(_, has_disk)| **has_disk) {
            let facts = instances.entry(name.clone()).or_default();
            facts.machine.power = Observed::by_daemon(PowerState::Stopped);
        }
    }
    let Some(found) = found else { return Ok(instances) };
    let mut newest = BTreeMap::new();
    for machine in &found.list {
        let other = match machine.instance() {
            Some(name) if !machine.is_up() && has_disk.get(name) == Some(&false) => None,
            Some(name) => newest.insert(name, machine),
            None => Some(machine),
        };
        strays.extend(other.filter(|it| it.is_up()).map(Machine::describe));
    }
    let facts: Vec<_> = newest.values().map(|machine| found.machines.facts(machine)).collect();
    let facts = join_all(facts).await;
    for (name, facts) in newest.into_keys().zip(facts) {
        instances.entry(name.clone()).or_default().machine = facts?;
    }
    Ok(instances)
}

/// Asks each planned instance that runs about itself, and returns the agents that answered.
async fn ask_guests<D: Driver>(
    call: &Call<'_, D>,
    survey: &Survey,
    instances: &mut Instances,
) -> BTreeMap<InstanceName, Agent> {
    let mut running = Vec::new();
    let mut questions = Vec::new();
    for (name, facts) in instances {
        if let Some(instance) = survey.blueprint.instances.get(name)
            && facts.machine.power.value() == Some(&PowerState::Running)
        {
            running.push((name, facts));
            questions.push(ask_guest(call, survey, instance));
        }
    }
    let answers = join_all(questions).await;
    let mut agents = BTreeMap::new();
    for ((name, facts), answer) in running.into_iter().zip(answers) {
        facts.guest = or_reason(answer.map(|(inside, agent)| {
            agents.insert(name.clone(), agent);
            Observed::by_guest(inside)
        }));
    }
    agents
}

async fn ask_guest<D: Driver>(
    call: &Call<'_, D>,
    survey: &Survey,
    instance: &Instance,
) -> Result<(GuestFacts, Agent)> {
    let agent = answering(call, &instance.name, call.driver.settings().observe_deadline).await?;
    let previous = survey.previous.instances.get(&instance.name);
    Ok((agent.observe(instance, previous, &survey.challenge).await?, agent))
}
