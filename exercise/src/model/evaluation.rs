//! Conditions, propositions and assertions.

use std::collections::BTreeMap;
use std::time::Duration;

use plumbline_contracts::{Address, InstanceName, ResourceType};
use serde::Deserialize;

use super::payload::{Source, environment, needed, unless_blank};
use super::{Definition, Invalid, Predicate, require_all};
use crate::Millis;

const DEFAULT_SECONDS: u32 = 30;

/// A probe on one machine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Condition {
    /// Where it runs.
    pub instance: InstanceName,
    /// Who runs it. With nobody, root does.
    pub user: Option<String>,
    /// What runs.
    pub program: Program,
    /// What is added to its environment.
    pub environment: Vec<(String, String)>,
    /// When a try is ended.
    pub timeout: Duration,
    /// How often it is tried, a second apart, until it exits 0.
    pub tries: u32,
    /// The pause between two readings.
    pub interval: Millis,
    /// What it decides.
    pub proposition: Option<Address>,
    pub(crate) start_period: Millis,
    node: Address,
}

/// What a probe runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    /// A line for `/bin/sh -c`.
    Command(String),
    /// The `run` of the source with this name.
    Source(String),
}

/// A claim about some subjects.
#[derive(Debug)]
#[non_exhaustive]
pub struct Proposition {
    /// What is claimed of each.
    pub predicate: Predicate,
    /// For each subject, the conditions that decide it.
    pub(crate) subjects: Vec<Vec<Address>>,
    pub(crate) needed: usize,
    pub(crate) is_observed: bool,
}

#[derive(Debug)]
pub(crate) struct Assertion {
    pub(crate) proposition: Address,
    pub(crate) role: String,
    pub(crate) is_negative: bool,
}

impl Assertion {
    pub(crate) fn is_invariant(&self) -> bool {
        self.role == "invariant"
    }
}

pub(super) fn conditions(definition: &Definition) -> Result<BTreeMap<Address, Condition>, Invalid> {
    #[derive(Deserialize)]
    struct Payload {
        node_address: Address,
        #[serde(default, deserialize_with = "unless_blank")]
        proposition_address: Option<Address>,
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        template: Template,
    }
    #[derive(Deserialize)]
    struct Template {
        #[serde(default, deserialize_with = "unless_blank")]
        command: Option<String>,
        source: Option<Source>,
        interval: Option<u32>,
        timeout: Option<u32>,
        retries: Option<u32>,
        start_period: Option<u32>,
        #[serde(default)]
        environment: Vec<String>,
    }
    let seconds = |given: Option<u32>| u64::from(given.unwrap_or(DEFAULT_SECONDS).max(1));
    let mut conditions = BTreeMap::new();
    for (address, payload) in definition.read::<Payload>(ResourceType::ConditionBinding)? {
        let template = payload.spec.template;
        let program = match (template.command, template.source) {
            (Some(command), None) => Program::Command(command),
            (None, Some(source)) => Program::Source(source.name),
            _ => return Err(Invalid::new(address, "needs either a command or a source")),
        };
        let Some([instance]) = definition.instances.get(&payload.node_address).map(Vec::as_slice)
        else {
            return Err(Invalid::new(address, "needs a node with exactly one machine"));
        };
        let condition = Condition {
            instance: instance.clone(),
            user: definition.users.get(&address).cloned(),
            program,
            environment: environment(&address, &template.environment)?,
            timeout: Duration::from_secs(seconds(template.timeout)),
            tries: template.retries.unwrap_or(1).max(1),
            interval: seconds(template.interval) * 1000,
            proposition: payload.proposition_address,
            start_period: u64::from(template.start_period.unwrap_or(0)) * 1000,
            node: payload.node_address,
        };
        conditions.insert(address, condition);
    }
    Ok(conditions)
}

pub(super) fn propositions(
    definition: &Definition,
    conditions: &BTreeMap<Address, Condition>,
) -> Result<BTreeMap<Address, Proposition>, Invalid> {
    #[derive(Deserialize)]
    struct Payload {
        subject_addresses: Vec<String>,
        quantifier: String,
        evaluation_basis: String,
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        #[serde(default)]
        subjects: Vec<String>,
        predicate: Predicate,
        threshold: Option<usize>,
    }
    let payloads = definition.read::<Payload>(ResourceType::Proposition)?;
    let mut probes: BTreeMap<&Address, Vec<Address>> = BTreeMap::new();
    for (address, condition) in conditions {
        require_all(address, &condition.proposition, &payloads)?;
        if let Some(proposition) = &condition.proposition {
            probes.entry(proposition).or_default().push(address.clone());
        }
    }
    let mut propositions = BTreeMap::new();
    for (address, payload) in payloads {
        let own = probes.remove(&address).unwrap_or_default();
        let on_its_node = |subject: &String| {
            let holder = definition.holders.get(subject);
            own.iter().filter(|it| Some(&conditions[*it].node) == holder).cloned().collect()
        };
        let mut subjects: Vec<Vec<_>> = payload.subject_addresses.iter().map(on_its_node).collect();
        // A subject such as an entity has no address, and must not drop out of `all`.
        subjects.resize(subjects.len().max(payload.spec.subjects.len()), Vec::new());
        // So that one node can watch another.
        if let [sole] = subjects.as_mut_slice()
            && sole.is_empty()
        {
            *sole = own;
        }
        let proposition = Proposition {
            needed: needed(&address, &payload.quantifier, payload.spec.threshold, subjects.len())?,
            predicate: payload.spec.predicate,
            subjects,
            is_observed: payload.evaluation_basis == "observed_state",
        };
        propositions.insert(address, proposition);
    }
    Ok(propositions)
}

pub(super) fn assertions(
    definition: &Definition,
    propositions: &BTreeMap<Address, Proposition>,
) -> Result<BTreeMap<Address, Assertion>, Invalid> {
    #[derive(Deserialize)]
    struct Payload {
        proposition_address: Address,
        role: String,
        polarity: Polarity,
    }
    #[derive(Deserialize, PartialEq)]
    #[serde(rename_all = "snake_case")]
    enum Polarity {
        Positive,
        Negative,
    }
    let mut assertions = BTreeMap::new();
    for (address, payload) in definition.read::<Payload>(ResourceType::Assertion)? {
        require_all(&address, [&payload.proposition_address], propositions)?;
        let assertion = Assertion {
            proposition: payload.proposition_address,
            role: payload.role,
            is_negative: payload.polarity == Polarity::Negative,
        };
        assertions.insert(address, assertion);
    }
    Ok(assertions)
}
