//! Resources to a blueprint, with projection's faults as violations.

use plumbline_contracts::{Inputs, Resource};
use plumbline_projection::{Allocations, Blueprint, Fault, FaultKind, Os, Reading, Settings};

use crate::{Refusal, Rule, Violation};

pub(crate) const MALFORMED: &str = "runtime.plan-malformed";

/// As much of its family, its distribution and its version as the scenario states.
pub(crate) fn stated_os(os: &Os) -> Vec<&str> {
    [&os.family, &os.distribution, &os.version].into_iter().flatten().map(String::as_str).collect()
}

/// P1.
pub(crate) fn read<'a>(
    resources: impl IntoIterator<Item = &'a Resource>,
) -> Result<Reading, Refusal> {
    Reading::of(resources).map_err(|faults| {
        Refusal::of_faults(faults, |f| Violation::of_fault(Rule::P1, MALFORMED, f))
    })
}

/// P6.
pub(crate) fn buildable(
    reading: &Reading,
    inputs: &Inputs,
    allocations: &Allocations,
    settings: &Settings,
) -> Result<Blueprint, Refusal> {
    reading.blueprint(inputs, allocations, settings).map_err(unbuildable)
}

/// P6 for a plan that makes or changes something, which is held to more than what exists already.
pub(crate) fn buildable_anew(
    reading: &Reading,
    inputs: &Inputs,
    allocations: &Allocations,
    settings: &Settings,
) -> Result<Blueprint, Refusal> {
    reading.check_size(inputs).map_err(|fault| unbuildable(vec![fault]))?;
    let blueprint = buildable(reading, inputs, allocations, settings)?;
    let obstacles = blueprint.obstacles();
    if obstacles.is_empty() { Ok(blueprint) } else { Err(unbuildable(obstacles)) }
}

pub(crate) fn unbuildable(faults: Vec<Fault>) -> Refusal {
    Refusal::of_faults(faults, |fault| match fault.kind {
        FaultKind::Unavailable => {
            Violation::of_fault(Rule::P6, "runtime.plan-input-unavailable", fault)
        }
        _ => Violation::of_fault(Rule::P6, "runtime.plan-unbuildable", fault),
    })
}
