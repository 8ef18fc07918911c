//! Injects, events, scripts and stories.

use std::collections::BTreeMap;
use std::time::Duration;

use plumbline_contracts::{Address, InstanceName, ResourceType};
use serde::Deserialize;

use super::payload::{Source, environment, unless_blank};
use super::{Assertion, Definition, Invalid, name_of, require_all};
use crate::Millis;

/// So that no sum of times overflows.
const LONGEST: Duration = Duration::from_secs(1000 * 365 * 86_400);

/// Something that an event delivers.
#[derive(Debug)]
#[non_exhaustive]
pub struct Inject {
    /// What the scenario says of it.
    pub description: String,
    /// The name of its file or folder under `sources/`.
    pub source: Option<String>,
    /// What is added to the environment of its `run`.
    pub environment: Vec<(String, String)>,
    /// The machines that it runs on.
    pub recipients: BTreeMap<InstanceName, Recipient>,
    /// The entity that sends it.
    pub from: Option<String>,
    /// The entities that it is for.
    pub to: Vec<String>,
}

/// How an inject is bound to a machine.
#[derive(Debug)]
#[non_exhaustive]
pub struct Recipient {
    /// The binding.
    pub binding: Address,
    /// Who owns its files, and runs it. With nobody, root does.
    pub user: Option<String>,
}

impl Inject {
    /// Whether it is only announced, since it has nothing to run or nowhere to run it.
    pub fn is_a_message(&self) -> bool {
        self.source.is_none() || self.recipients.is_empty()
    }
}

#[derive(Debug)]
pub(crate) struct Event {
    pub(crate) guards: Vec<Address>,
    pub(crate) injects: Vec<Address>,
    pub(super) has_source: bool,
}

/// Its times are real ones, from the clock's start.
#[derive(Debug)]
pub(crate) struct Script {
    pub(crate) starts: Millis,
    pub(crate) ends: Millis,
    pub(crate) events: BTreeMap<Address, Millis>,
}

#[derive(Deserialize)]
pub(super) struct Story {
    #[serde(rename = "script_addresses")]
    pub(super) scripts: Vec<Address>,
    spec: StorySpec,
}

#[derive(Deserialize)]
struct StorySpec {
    speed: f64,
}

pub(super) fn injects(definition: &Definition) -> Result<BTreeMap<Address, Inject>, Invalid> {
    #[derive(Deserialize)]
    struct Payload<S> {
        node_address: Option<Address>,
        spec: S,
    }
    #[derive(Deserialize)]
    struct Spec {
        #[serde(default)]
        description: String,
        source: Option<Source>,
        #[serde(default)]
        environment: Vec<String>,
        #[serde(default, deserialize_with = "unless_blank")]
        from_entity: Option<String>,
        #[serde(default)]
        to_entities: Vec<String>,
    }
    #[derive(Deserialize)]
    struct Binding {
        inject_address: Address,
    }
    let mut injects = BTreeMap::new();
    for (address, Payload { spec, .. }) in definition.read::<Payload<Spec>>(ResourceType::Inject)? {
        let inject = Inject {
            environment: environment(&address, &spec.environment)?,
            description: spec.description,
            source: spec.source.map(|source| source.name),
            recipients: BTreeMap::new(),
            from: spec.from_entity,
            to: spec.to_entities,
        };
        injects.insert(address, inject);
    }
    for (address, payload) in definition.read::<Payload<Binding>>(ResourceType::InjectBinding)? {
        let instances = payload.node_address.and_then(|node| definition.instances.get(&node));
        let (Some(inject), Some(instances)) =
            (injects.get_mut(&payload.spec.inject_address), instances)
        else {
            return Err(Invalid::new(address, "needs an inject and a node"));
        };
        for instance in instances {
            let user = definition.users.get(&address).cloned();
            inject
                .recipients
                .insert(instance.clone(), Recipient { binding: address.clone(), user });
        }
    }
    Ok(injects)
}

pub(super) fn events(
    definition: &Definition,
    assertions: &BTreeMap<Address, Assertion>,
    injects: &BTreeMap<Address, Inject>,
) -> Result<BTreeMap<Address, Event>, Invalid> {
    #[derive(Deserialize)]
    struct Payload {
        assertion_addresses: Vec<Address>,
        inject_addresses: Vec<Address>,
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        source: Option<Source>,
    }
    let mut events = BTreeMap::new();
    for (address, payload) in definition.read::<Payload>(ResourceType::Event)? {
        require_all(&address, &payload.assertion_addresses, assertions)?;
        require_all(&address, &payload.inject_addresses, injects)?;
        let event = Event {
            guards: payload.assertion_addresses,
            injects: payload.inject_addresses,
            has_source: payload.spec.source.is_some(),
        };
        events.insert(address, event);
    }
    Ok(events)
}

pub(super) fn stories(definition: &Definition) -> Result<BTreeMap<Address, Story>, Invalid> {
    definition.read(ResourceType::Story)
}

pub(super) fn scripts(
    definition: &Definition,
    events: &BTreeMap<Address, Event>,
    stories: &BTreeMap<Address, Story>,
    speed: f64,
) -> Result<BTreeMap<Address, Script>, Invalid> {
    #[derive(Deserialize)]
    struct Payload {
        event_addresses: Vec<Address>,
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        start_time: f64,
        end_time: f64,
        speed: f64,
        events: BTreeMap<String, f64>,
    }
    let payloads = definition.read::<Payload>(ResourceType::Script)?;
    // A script runs once, so in several stories it takes the speed of the fastest.
    let mut story_speeds: BTreeMap<&Address, f64> = BTreeMap::new();
    for (address, story) in stories {
        require_all(address, &story.scripts, &payloads)?;
        for script in &story.scripts {
            let fastest = story_speeds.entry(script).or_insert(story.spec.speed);
            *fastest = fastest.max(story.spec.speed);
        }
    }
    let mut scripts = BTreeMap::new();
    for (address, Payload { event_addresses, spec }) in payloads {
        require_all(&address, &event_addresses, events)?;
        let speed = speed * spec.speed * story_speeds.get(&address).unwrap_or(&1.0);
        let real = |seconds: &f64| {
            let time =
                Duration::try_from_secs_f64(seconds / speed).ok().filter(|it| *it <= LONGEST);
            time.and_then(|time| Millis::try_from(time.as_millis()).ok())
                .ok_or_else(|| Invalid::new(&address, "has a time that no clock can reach"))
        };
        let (starts, ends) = (real(&spec.start_time)?, real(&spec.end_time)?);
        let mut due = BTreeMap::new();
        for event in event_addresses {
            match spec.events.get(name_of(&event)).map(real).transpose()? {
                Some(time) if (starts..=ends).contains(&time) => due.insert(event, time),
                _ => return Err(Invalid::new(&address, format_args!("has no time for {event}"))),
            };
        }
        scripts.insert(address.clone(), Script { starts, ends: ends.max(starts), events: due });
    }
    Ok(scripts)
}
