//! The plans of an exercise, and its check as a whole.

use std::collections::BTreeMap;

use plumbline_admission::AdmittedPlan;
use plumbline_contracts::participants::Participants;
use plumbline_contracts::{
    Action, Address, InstanceName, Plan, Resource, RuntimeDomain, SourceTree,
};
use plumbline_exercise::{Definition, Exercise, Invalid, briefings};
use plumbline_projection::{Fault, FaultKind};

/// What an operation does to the exercise once its provisioning plan has been realized.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExercisePlans {
    /// The evaluation plan, then the orchestration plan. There are none unless it applies a scenario.
    pub plans: Vec<Plan>,
    /// The files behind each inject and condition that runs a source.
    pub sources: BTreeMap<Address, SourceTree>,
    /// What checking the exercise as a whole has found.
    pub checked: CheckedExercise,
    /// Whether it changes the range's teams or agents, which are in no plan.
    pub changes_participants: bool,
}

/// What is known of an exercise before it is recorded.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckedExercise {
    /// What its author should hear before it is run.
    pub warnings: Vec<String>,
    /// The teams and agents that get a briefing.
    pub briefed: Vec<String>,
}

/// Whether `address` is that of an evaluation or an orchestration resource.
pub(crate) fn is_in_an_exercise(address: &Address) -> bool {
    !is_of(RuntimeDomain::Provisioning, address)
}

pub(crate) fn is_of(domain: RuntimeDomain, address: &Address) -> bool {
    address.as_str().starts_with(domain.address_prefix())
}

/// Checks the exercise among `resources`, which are those of all three domains. It fails if that cannot be run.
pub(crate) fn check(
    resources: &[&Resource],
    instances: impl Fn(&Address) -> Vec<InstanceName>,
    participants: &Participants,
) -> Result<CheckedExercise, Fault> {
    let Some(first) = resources.iter().find(|it| is_in_an_exercise(&it.address)) else {
        let briefed = participants.entities.keys().chain(participants.agents.keys());
        return Ok(CheckedExercise { warnings: Vec::new(), briefed: briefed.cloned().collect() });
    };
    let fault = |invalid: Invalid| {
        let address = invalid.address.parse().unwrap_or_else(|_| first.address.clone());
        Fault::new(FaultKind::Unbuildable, &address, "", &invalid, "correct the exercise")
    };
    let definition = Definition::of(resources.iter().copied(), instances, participants.clone());
    let definition = definition.map_err(fault)?;
    let warnings = Exercise::new(&definition, 1.0).map_err(fault)?.warnings();
    let briefed = briefings(&definition).map_err(fault)?.into_iter().map(|it| it.name);
    Ok(CheckedExercise { warnings, briefed: briefed.collect() })
}

/// The same for the range as it will be after `first`, and then the `later` plans.
pub(crate) fn check_after(
    first: &AdmittedPlan,
    later: &[Plan],
    participants: &Participants,
) -> Result<CheckedExercise, Fault> {
    let entries = first.baseline().stored().snapshot.entries.iter();
    let mut resources: BTreeMap<_, _> = entries.map(|(key, it)| (key, &it.resource)).collect();
    for operation in [first.plan()].into_iter().chain(later).flat_map(|plan| &plan.operations) {
        match operation.action {
            Action::Delete => resources.remove(operation.address()),
            _ => resources.insert(operation.address(), &operation.resource),
        };
    }
    let instances = |node: &Address| first.blueprint().instances_of(node);
    check(&Vec::from_iter(resources.into_values()), instances, participants)
}

pub(crate) fn only_a_warning(fault: Fault) -> CheckedExercise {
    let warnings = vec![format!("it cannot be run yet: {}", fault.message)];
    CheckedExercise { warnings, briefed: Vec::new() }
}
