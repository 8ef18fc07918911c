//! What the daemon, the kernel and the guests say of a range. The blueprint only says where to look.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use plumbline_contracts::InstanceName;
use plumbline_contracts::observed::{
    GuestFacts, InstanceFacts, Observations, Observed, PowerState,
};
use plumbline_guest::{Agent, EntryPoint};
use plumbline_projection::Instance;
use plumbline_runtime::{Survey, causes};

use super::access::answering;
use super::call::Call;
use super::found::Found;
use super::probes;
use crate::blocking::blocking;
use crate::driver::{Driver, Machine, Machines};
use crate::error::Result;
use crate::range::MachineFolder;

/// How long an entry point that has just been started gets to fail, so that it is told of.
const HEAD_START: Duration = Duration::from_millis(250);

type Instances = BTreeMap<InstanceName, InstanceFacts>;

pub(super) async fn observe<D: Driver>(call: &Call<'_, D>, survey: &Survey) -> Observations {
    let mut seen = Observations::default();
    seen.challenge = Some(survey.challenge.clone());
    let range = call.range.clone();
    let on_the_host = blocking(move || (range.fabric().observe(), range.volumes.observe()));
    let look = async {
        let found = call.find().await?;
        let mut instances = instances(call, found.as_ref(), &mut seen.strays).await?;
        let agents = ask_guests(call, survey, &mut instances).await;
        Ok((instances, found, agents))
    };
    let ((fabric, volumes), looked) = tokio::join!(on_the_host, look);
    let (instances, found, agents) = match looked {
        Ok((instances, found, agents)) => (Ok(instances), found, agents),
        Err(error) => (Err(error), None, BTreeMap::new()),
    };
    seen.fabric = or_reason(fabric.map_err(Into::into));
    seen.volumes = or_reason(volumes.map(Observed::by_daemon));
    seen.instances = or_reason(instances.map(Observed::by_daemon));

    let fabric = call.range.fabric();
    let planned = survey.blueprint.probes();
    let answering = survey.blueprint.instances.values().filter(|it| agents.contains_key(&it.name));
    let entry_points =
        answering.filter_map(|it| Some(tell_of_entry_point(call, found.as_ref()?, it)));
    let entry_points: Vec<_> = entry_points.collect();
    (seen.probes, _) =
        tokio::join!(probes::try_all(&fabric, &agents, &planned), join_all(entry_points));
    seen
}

/// No check is about an image's own entry point, since a machine outlives it. A user must still hear that it has failed.
async fn tell_of_entry_point<D: Driver>(
    call: &Call<'_, D>,
    found: &Found<D::Machines>,
    instance: &Instance,
) {
    let name = &instance.name;
    if instance.node.workload.is_some() {
        return;
    }
    match found.machines.entry_point(instance, HEAD_START).await {
        Ok(Some(EntryPoint::Failed(how))) => {
            call.say(format!("the entry point of {name} has ended {how}; see its logs"));
        }
        Ok(Some(EntryPoint::NotStarted(cause))) => {
            call.say(format!("the entry point of {name} cannot be started: {cause}"));
        }
        _ => {}
    }
}

fn or_reason<T>(looked: Result<Observed<T>>) -> Observed<T> {
    looked.unwrap_or_else(|error| Observed::NotObserved(causes(&error)))
}

/// What is known of each machine from outside.
async fn instances<D: Driver>(
    call: &Call<'_, D>,
    found: Option<&Found<D::Machines>>,
    strays: &mut Vec<String>,
) -> Result<Instances> {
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
    let facts = agent.observe(instance, previous, &survey.challenge).await?;
    let conflicts: Vec<_> = facts.binds.values().flat_map(|bind| bind.conflicts.clone()).collect();
    if !conflicts.is_empty() {
        call.say(format!(
            "{} keeps its own changes to {}, although the source has changed too; replace the machine to get \
             the source's",
            instance.name,
            conflicts.join(", ")
        ));
    }
    Ok((facts, agent))
}
