//! An exercise as typed values, in which every reference resolves and nothing forms a cycle.

mod definition;
mod evaluation;
mod graph;
mod objectives;
mod payload;
mod predicate;
mod timetable;
mod workflow;

use std::collections::BTreeMap;
use std::fmt::Display;

use plumbline_contracts::{Address, ResourceType, printable};

pub use self::definition::{Definition, plan_digest};
pub(crate) use self::evaluation::Assertion;
pub use self::evaluation::{Condition, Program, Proposition};
pub use self::objectives::Objective;
pub(crate) use self::objectives::Window;
pub use self::predicate::{Generated, Predicate};
pub(crate) use self::timetable::{Event, Script};
pub use self::timetable::{Inject, Recipient};
pub(crate) use self::workflow::{Step, When, Workflow};

/// Why an exercise cannot be run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{address} {fault}")]
pub struct Invalid {
    /// The resource at fault, or `the run`.
    pub address: String,
    /// What is wrong with it.
    pub fault: String,
}

impl Invalid {
    pub(crate) fn new(address: impl Display, fault: impl Display) -> Self {
        Self { address: address.to_string(), fault: printable(&fault.to_string()) }
    }
}

/// What is run, at one speed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Exercise {
    /// Each condition on each node that lists it.
    pub conditions: BTreeMap<Address, Condition>,
    /// What the conditions decide.
    pub propositions: BTreeMap<Address, Proposition>,
    /// What is to be achieved.
    pub objectives: BTreeMap<Address, Objective>,
    /// What events deliver.
    pub injects: BTreeMap<Address, Inject>,
    pub(crate) assertions: BTreeMap<Address, Assertion>,
    pub(crate) events: BTreeMap<Address, Event>,
    pub(crate) scripts: BTreeMap<Address, Script>,
    pub(crate) workflows: BTreeMap<Address, Workflow>,
    pub(crate) starting_assertions: Vec<Address>,
}

impl Exercise {
    /// Reads `definition`, whose scripts are to run `speed` times faster than written.
    pub fn new(definition: &Definition, speed: f64) -> Result<Self, Invalid> {
        if !(speed.is_finite() && speed > 0.0) {
            return Err(Invalid::new("the run", "needs a speed above 0"));
        }
        let conditions = evaluation::conditions(definition)?;
        let propositions = evaluation::propositions(definition, &conditions)?;
        let assertions = evaluation::assertions(definition, &propositions)?;
        let injects = timetable::injects(definition)?;
        let events = timetable::events(definition, &assertions, &injects)?;
        let stories = timetable::stories(definition)?;
        let scripts = timetable::scripts(definition, &events, &stories, speed)?;
        let objectives = objectives::objectives(definition, &assertions, &scripts, &stories)?;
        let workflows = workflow::workflows(definition, &assertions, &objectives)?;
        for (name, agent) in &definition.participants.agents {
            require_all(format_args!("the agent {name}"), &agent.starting_assertions, &assertions)?;
        }
        let starting_assertions = definition.participants.starting_assertions();
        Ok(Self {
            conditions,
            propositions,
            objectives,
            injects,
            assertions,
            events,
            scripts,
            workflows,
            starting_assertions: starting_assertions.into_iter().cloned().collect(),
        })
    }

    /// How long its scripts take.
    pub fn length(&self) -> crate::Millis {
        self.scripts.values().map(|script| script.ends).max().unwrap_or(0)
    }

    /// What its author should hear before it is run, since it will not do what it seems to.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (address, proposition) in &self.propositions {
            let name = name_of(address);
            if !proposition.is_observed {
                warnings.push(format!(
                    "the proposition `{name}` is about declared state, so it will be unsupported"
                ));
            } else if proposition.subjects.iter().any(Vec::is_empty) {
                warnings.push(format!(
                    "the proposition `{name}` has a subject that no node's condition reads, so that will be unknown"
                ));
            }
        }
        for (address, event) in &self.events {
            let name = name_of(address);
            if !self.scripts.values().any(|script| script.events.contains_key(address)) {
                warnings.push(format!("the event `{name}` is in no script, so it never fires"));
            }
            if event.has_source {
                warnings.push(format!("the source of the event `{name}` is not used"));
            }
        }
        for (address, inject) in &self.injects {
            if inject.is_a_message() && (inject.source.is_some() || !inject.recipients.is_empty()) {
                let lacking =
                    if inject.source.is_some() { "is on no node" } else { "has no source" };
                let name = name_of(address);
                warnings.push(format!("the inject `{name}` {lacking}, so it is only announced"));
            }
        }
        warnings
    }

    /// The predicate that a condition's readings are held to.
    pub fn predicate_of(&self, condition: &Condition) -> Option<&Predicate> {
        condition.proposition.as_ref().map(|address| &self.propositions[address].predicate)
    }

    /// The conditions that decide `assertion`.
    pub(crate) fn conditions_of(
        &self,
        assertion: &Address,
    ) -> impl Iterator<Item = &Address> + use<'_> {
        self.propositions[&self.assertions[assertion].proposition].subjects.iter().flatten()
    }
}

/// What a scenario calls the resource at `address`. A binding's name starts with its node's.
pub fn name_of(address: &Address) -> &str {
    address.as_str().splitn(3, '.').nth(2).unwrap_or(address.as_str())
}

/// Whether a run gives resources of this type a result.
pub(crate) fn has_a_result(kind: ResourceType) -> bool {
    matches!(kind, ResourceType::ConditionBinding | ResourceType::Objective)
}

fn require_all<'a, T>(
    owner: impl Display,
    wanted: impl IntoIterator<Item = &'a Address>,
    known: &BTreeMap<Address, T>,
) -> Result<(), Invalid> {
    match wanted.into_iter().find(|address| !known.contains_key(*address)) {
        Some(missing) => {
            Err(Invalid::new(owner, format_args!("needs {missing}, which is missing")))
        }
        None => Ok(()),
    }
}
