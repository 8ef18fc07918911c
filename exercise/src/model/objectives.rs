//! Objectives, and the windows in which they are judged.

use std::collections::BTreeMap;

use plumbline_contracts::{Address, ResourceType};
use serde::Deserialize;

use super::evaluation::Assertion;
use super::payload::{needed, unless_blank};
use super::timetable::{Script, Story};
use super::{Definition, Invalid, graph, require_all};
use crate::Millis;
use crate::log::Cue;

/// The walker follows dependencies by recursion.
const LONGEST_CHAIN: usize = 500;

/// Something that a team or an agent is to achieve.
#[derive(Debug)]
#[non_exhaustive]
pub struct Objective {
    /// What the scenario says of it.
    pub description: String,
    /// Its entity.
    pub owner: Option<String>,
    /// Its agent.
    pub agent: Option<String>,
    pub(crate) assertions: Vec<Address>,
    pub(crate) needed: usize,
    pub(crate) depends_on: Vec<Address>,
    pub(crate) dependents: Vec<Address>,
    pub(crate) window: Option<Window>,
}

/// When a timed objective counts, on the scripts' clock.
#[derive(Debug)]
pub(crate) enum Window {
    Fixed {
        opens: Millis,
        closes: Millis,
    },
    /// From the first of these that fires, to the end of its script.
    FromFirst(Vec<Cue>),
}

#[derive(Deserialize)]
struct ObjectivePayload {
    #[serde(default, deserialize_with = "unless_blank")]
    owner_name: Option<String>,
    #[serde(default, deserialize_with = "unless_blank")]
    assigned_participant_name: Option<String>,
    success_addresses: Vec<Address>,
    objective_dependencies: Vec<Address>,
    window_story_addresses: Vec<Address>,
    window_script_addresses: Vec<Address>,
    window_event_addresses: Vec<Address>,
    spec: ObjectiveSpec,
}

#[derive(Deserialize)]
struct ObjectiveSpec {
    #[serde(default)]
    description: String,
    success: Success,
}

#[derive(Deserialize)]
struct Success {
    mode: String,
    threshold: Option<usize>,
}

pub(super) fn objectives(
    definition: &Definition,
    assertions: &BTreeMap<Address, Assertion>,
    scripts: &BTreeMap<Address, Script>,
    stories: &BTreeMap<Address, Story>,
) -> Result<BTreeMap<Address, Objective>, Invalid> {
    let payloads = definition.read::<ObjectivePayload>(ResourceType::Objective)?;
    let mut dependents: BTreeMap<Address, Vec<Address>> = BTreeMap::new();
    for (address, payload) in &payloads {
        require_all(address, &payload.success_addresses, assertions)?;
        require_all(address, &payload.objective_dependencies, &payloads)?;
        require_all(address, &payload.window_script_addresses, scripts)?;
        require_all(address, &payload.window_story_addresses, stories)?;
        for dependency in &payload.objective_dependencies {
            dependents.entry(dependency.clone()).or_default().push(address.clone());
        }
    }
    check_chains(&payloads)?;
    let mut objectives = BTreeMap::new();
    for (address, payload) in payloads {
        let window = window(&payload, scripts, stories);
        let Success { mode, threshold } = payload.spec.success;
        let objective = Objective {
            needed: needed(&address, &mode, threshold, payload.success_addresses.len())?,
            description: payload.spec.description,
            owner: payload.owner_name,
            agent: payload.assigned_participant_name,
            assertions: payload.success_addresses,
            depends_on: payload.objective_dependencies,
            dependents: dependents.remove(&address).unwrap_or_default(),
            window,
        };
        objectives.insert(address, objective);
    }
    Ok(objectives)
}

fn check_chains(payloads: &BTreeMap<Address, ObjectivePayload>) -> Result<(), Invalid> {
    let needs: BTreeMap<_, Vec<_>> = payloads
        .iter()
        .map(|(key, it)| (key, it.objective_dependencies.iter().collect()))
        .collect();
    let order = graph::sorted(&needs).map_err(|it| Invalid::new(it, "depends on a cycle"))?;
    let mut lengths = BTreeMap::new();
    for address in order {
        let length = 1 + needs[address].iter().map(|it| lengths[it]).max().unwrap_or(0);
        if length > LONGEST_CHAIN {
            let fault = format_args!("ends a chain of more than {LONGEST_CHAIN} objectives");
            return Err(Invalid::new(address, fault));
        }
        lengths.insert(address, length);
    }
    Ok(())
}

fn window(
    payload: &ObjectivePayload,
    scripts: &BTreeMap<Address, Script>,
    stories: &BTreeMap<Address, Story>,
) -> Option<Window> {
    let mut within: Vec<&Address> = payload.window_script_addresses.iter().collect();
    if within.is_empty() {
        within.extend(payload.window_story_addresses.iter().flat_map(|it| &stories[it].scripts));
    }
    if payload.window_event_addresses.is_empty() {
        let opens = within.iter().map(|it| scripts[*it].starts).min()?;
        let closes = within.iter().map(|it| scripts[*it].ends).max()?;
        return Some(Window::Fixed { opens, closes });
    }
    if within.is_empty() {
        within.extend(scripts.keys());
    }
    let mut cues = Vec::new();
    for script in within {
        let events = payload.window_event_addresses.iter();
        for event in events.filter(|event| scripts[script].events.contains_key(*event)) {
            cues.push(Cue { script: script.clone(), event: event.clone() });
        }
    }
    Some(Window::FromFirst(cues))
}
