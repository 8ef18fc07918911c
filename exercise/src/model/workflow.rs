//! Workflows, as graphs of steps.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_contracts::{Address, ResourceType};
use serde::Deserialize;

use super::payload::unless_blank;
use super::{Assertion, Definition, Invalid, Objective, graph, require_all};
use crate::Millis;
use crate::log::{Outcome, WorkflowStatus};

/// A workflow that calls the next one twice doubles the walks with each link.
const MOST_WALKS: usize = 10_000;

#[derive(Debug)]
pub(crate) struct Workflow {
    pub(crate) start: String,
    pub(crate) steps: BTreeMap<String, Step>,
    pub(crate) timeout: Option<Millis>,
    /// The endings after which it compensates.
    pub(crate) triggers: Vec<WorkflowStatus>,
    /// The workflow that compensates for each step that has one.
    pub(crate) compensations: BTreeMap<String, Address>,
    pub(crate) compensates_after_a_failure: bool,
    pub(crate) starts_with_the_clock: bool,
}

#[derive(Debug)]
pub(crate) enum Step {
    Objective {
        objective: Address,
        exits: Exits,
    },
    Retry {
        objective: Address,
        attempts: u32,
        exits: Exits,
    },
    Call {
        workflow: Address,
        exits: Exits,
    },
    /// `inside` holds every step between it and its join.
    Parallel {
        branches: Vec<String>,
        inside: BTreeSet<String>,
        exits: Exits,
    },
    Join {
        next: String,
    },
    /// A decision, or a switch.
    Choice {
        cases: Vec<(When, String)>,
        otherwise: String,
        is_a_switch: bool,
    },
    End,
}

/// Where a step with an outcome leads. A parallel's success leads to its join.
#[derive(Debug)]
pub(crate) struct Exits {
    pub(crate) success: String,
    pub(crate) failure: Option<String>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct When {
    #[serde(rename = "assertion_addresses")]
    pub(crate) assertions: Vec<Address>,
    #[serde(rename = "objective_addresses")]
    pub(crate) objectives: Vec<Address>,
    #[serde(rename = "step_state_predicates")]
    pub(crate) steps: Vec<StepTest>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct StepTest {
    #[serde(rename = "step_name")]
    pub(crate) step: String,
    pub(crate) outcomes: Vec<Outcome>,
    pub(crate) min_attempts: Option<u32>,
}

impl Step {
    /// There are none unless it has an outcome.
    pub(crate) fn exits(&self) -> Option<&Exits> {
        match self {
            Self::Objective { exits, .. }
            | Self::Retry { exits, .. }
            | Self::Call { exits, .. }
            | Self::Parallel { exits, .. } => Some(exits),
            _ => None,
        }
    }

    pub(crate) fn most_attempts(&self) -> u32 {
        match self {
            Self::Retry { attempts, .. } => *attempts,
            _ => 1,
        }
    }

    fn successors(&self) -> Vec<&String> {
        let mut next: Vec<_> = match self {
            Self::Parallel { branches, .. } => branches.iter().collect(),
            Self::Join { next } => vec![next],
            Self::Choice { cases, otherwise, .. } => {
                cases.iter().map(|(_, next)| next).chain([otherwise]).collect()
            }
            _ => Vec::new(),
        };
        if let Some(Exits { success, failure }) = self.exits() {
            next.push(success);
            next.extend(failure);
        }
        next
    }
}

impl Workflow {
    /// The workflows that it may start.
    fn starts(&self) -> Vec<&Address> {
        let called = self.steps.values().filter_map(|step| match step {
            Step::Call { workflow, .. } => Some(workflow),
            _ => None,
        });
        called.chain(self.compensations.values()).collect()
    }
}

#[derive(Deserialize)]
struct Payload {
    start_step: String,
    control_steps: BTreeMap<String, StepPayload>,
    execution_contract: Contract,
}

#[derive(Deserialize)]
struct Contract {
    timeout_seconds: Option<u32>,
    compensation_mode: String,
    compensation_triggers: Vec<WorkflowStatus>,
    compensation_targets: BTreeMap<String, Address>,
    compensation_failure_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StepPayload {
    step_type: String,
    execution_mode: String,
    #[serde(deserialize_with = "unless_blank")]
    objective_address: Option<Address>,
    #[serde(deserialize_with = "unless_blank")]
    called_workflow_address: Option<Address>,
    predicate: Option<When>,
    next_step: String,
    on_success: String,
    #[serde(deserialize_with = "unless_blank")]
    on_failure: Option<String>,
    #[serde(deserialize_with = "unless_blank")]
    on_exhausted: Option<String>,
    then_step: String,
    else_step: String,
    switch_cases: Vec<Case>,
    default_step: String,
    branches: Vec<String>,
    join_step: String,
    max_attempts: Option<u32>,
}

#[derive(Deserialize)]
struct Case {
    predicate: When,
    next_step: String,
}

impl StepPayload {
    fn into_step(self) -> Option<Step> {
        let exits = Exits { success: self.on_success, failure: self.on_failure };
        Some(match &*self.step_type {
            "objective" => Step::Objective { objective: self.objective_address?, exits },
            "retry" => Step::Retry {
                objective: self.objective_address?,
                attempts: self.max_attempts.filter(|attempts| *attempts > 0)?,
                exits: Exits { failure: self.on_exhausted, ..exits },
            },
            "call" => Step::Call { workflow: self.called_workflow_address?, exits },
            "parallel" => Step::Parallel {
                branches: self.branches,
                inside: BTreeSet::new(),
                exits: Exits { success: self.join_step, ..exits },
            },
            "join" => Step::Join { next: self.next_step },
            "decision" => Step::Choice {
                cases: vec![(self.predicate?, self.then_step)],
                otherwise: self.else_step,
                is_a_switch: false,
            },
            "switch" => Step::Choice {
                cases: self
                    .switch_cases
                    .into_iter()
                    .map(|it| (it.predicate, it.next_step))
                    .collect(),
                otherwise: self.default_step,
                is_a_switch: true,
            },
            "end" => Step::End,
            _ => return None,
        })
    }
}

pub(super) fn workflows(
    definition: &Definition,
    assertions: &BTreeMap<Address, Assertion>,
    objectives: &BTreeMap<Address, Objective>,
) -> Result<BTreeMap<Address, Workflow>, Invalid> {
    let mut workflows = BTreeMap::new();
    for (address, payload) in definition.read::<Payload>(ResourceType::Workflow)? {
        let workflow = read(&address, payload)?;
        for step in workflow.steps.values() {
            match step {
                Step::Objective { objective, .. } | Step::Retry { objective, .. } => {
                    require_all(&address, [objective], objectives)?;
                }
                Step::Choice { cases, .. } => {
                    require_all(
                        &address,
                        cases.iter().flat_map(|it| &it.0.assertions),
                        assertions,
                    )?;
                    require_all(
                        &address,
                        cases.iter().flat_map(|it| &it.0.objectives),
                        objectives,
                    )?;
                }
                _ => {}
            }
        }
        workflows.insert(address, workflow);
    }
    for started in started_by_others(&workflows)? {
        workflows.entry(started).and_modify(|workflow| workflow.starts_with_the_clock = false);
    }
    Ok(workflows)
}

fn started_by_others(workflows: &BTreeMap<Address, Workflow>) -> Result<Vec<Address>, Invalid> {
    let starts: BTreeMap<_, _> = workflows.iter().map(|(key, it)| (key, it.starts())).collect();
    for (address, started) in &starts {
        require_all(address, started.iter().copied(), workflows)?;
    }
    let order =
        graph::sorted(&starts).map_err(|it| Invalid::new(it, "leads to a cycle of calls"))?;
    let mut walks = BTreeMap::new();
    for address in order {
        let count = 1 + starts[address].iter().map(|it| walks[it]).sum::<usize>();
        if count > MOST_WALKS {
            let fault = format_args!("can lead to more than {MOST_WALKS} calls");
            return Err(Invalid::new(address, fault));
        }
        walks.insert(address, count);
    }
    let started: BTreeSet<_> = starts.into_values().flatten().collect();
    let roots = walks.iter().filter(|(address, _)| !started.contains(*address));
    if roots.map(|(_, count)| count).sum::<usize>() > MOST_WALKS {
        return Err(Invalid::new(
            "the run",
            format_args!("can walk more than {MOST_WALKS} workflows"),
        ));
    }
    Ok(started.into_iter().cloned().collect())
}

fn read(address: &Address, payload: Payload) -> Result<Workflow, Invalid> {
    let invalid =
        |step: &str, fault: &str| Invalid::new(address, format!("has a step `{step}` {fault}"));
    let mut steps = BTreeMap::new();
    for (name, step) in payload.control_steps {
        if step.execution_mode != "scripted" {
            return Err(invalid(&name, "that is not `scripted`, and no agent is driven here"));
        }
        let step = step.into_step().ok_or_else(|| invalid(&name, "that is incomplete"))?;
        steps.insert(name, step);
    }
    let next: BTreeMap<_, _> = steps.iter().map(|(name, step)| (name, step.successors())).collect();
    let named = next.values().flatten().copied().chain([&payload.start_step]);
    if let Some(missing) = named.into_iter().find(|name| !steps.contains_key(*name)) {
        return Err(invalid(missing, "that is named and not declared"));
    }
    graph::sorted(&next).map_err(|name| invalid(name, "that leads to a cycle"))?;
    let mut insides = Vec::new();
    for (name, step) in &steps {
        let Step::Parallel { branches, exits, .. } = step else { continue };
        let mut inside = BTreeSet::new();
        let mut open: Vec<_> = branches.iter().collect();
        while let Some(step) = open.pop() {
            if *step != exits.success && inside.insert(step.clone()) {
                open.extend(&next[step]);
            }
        }
        let leaves = inside.iter().any(|step| matches!(steps[step], Step::End));
        if leaves || !matches!(steps[&exits.success], Step::Join { .. }) {
            return Err(invalid(name, "with a branch that does not end at its join"));
        }
        insides.push((name.clone(), inside));
    }
    for (name, found) in insides {
        if let Some(Step::Parallel { inside, .. }) = steps.get_mut(&name) {
            *inside = found;
        }
    }
    let contract = payload.execution_contract;
    let is_automatic = contract.compensation_mode == "automatic";
    Ok(Workflow {
        start: payload.start_step,
        steps,
        timeout: contract.timeout_seconds.map(|seconds| u64::from(seconds) * 1000),
        triggers: if is_automatic { contract.compensation_triggers } else { Vec::new() },
        compensations: contract.compensation_targets,
        compensates_after_a_failure: contract.compensation_failure_policy == "record_and_continue",
        starts_with_the_clock: true,
    })
}
