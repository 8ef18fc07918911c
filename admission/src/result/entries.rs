//! R1 to R5 and R8: the entries that exist, and what they are.

use std::collections::HashSet;

use plumbline_contracts::{Action, Address, Entry, Operation, RuntimeDomain, Snapshot};

use super::proposal::violation;
use crate::{AdmittedPlan, Refusal, Rule};

/// R2 and R3.
pub(super) fn touches_only_what_is_planned(
    plan: &AdmittedPlan,
    proposed: &Snapshot,
) -> Result<(), Refusal> {
    let before = &plan.baseline().stored().snapshot.entries;
    let named: HashSet<_> = plan.plan().operations.iter().map(Operation::address).collect();
    let is_added = |address: &&Address| !named.contains(address) && !before.contains_key(*address);
    let added = proposed.entries.keys().filter(is_added);
    let fault = "added a resource that is not in the plan";
    Refusal::unless_none(added.map(|address| violation(Rule::R2, address, fault)))?;
    let altered = before.iter().filter(|(address, entry)| {
        !named.contains(address) && proposed.entries.get(*address) != Some(entry)
    });
    Refusal::unless_none(altered.map(|(address, _)| {
        violation(Rule::R3, address, "changed or removed a resource that is not in the plan")
    }))
}

/// R1, R4, R5 and the part of R8 that is outside the payload.
pub(super) fn makes_every_transition(
    plan: &AdmittedPlan,
    proposed: &Snapshot,
) -> Result<(), Refusal> {
    let before = &plan.baseline().stored().snapshot.entries;
    Refusal::unless_none(plan.plan().operations.iter().filter_map(|operation| {
        let address = operation.address();
        let after = proposed.entries.get(address);
        let (rule, fault) = fault(operation, plan.plan().domain, before.get(address), after)?;
        Some(violation(rule, address, fault))
    }))
}

fn fault(
    operation: &Operation,
    domain: RuntimeDomain,
    before: Option<&Entry>,
    after: Option<&Entry>,
) -> Option<(Rule, &'static str)> {
    let planned = &operation.resource;
    let after = match (operation.action, after) {
        (Action::Delete, None) => return None,
        (Action::Delete, Some(_)) => {
            return Some((Rule::R1, "kept a resource that the plan deletes"));
        }
        (_, None) => return Some((Rule::R1, "did not build a planned resource")),
        (_, Some(after)) => after,
    };
    let proposed = &after.resource;
    if after.domain != domain {
        Some((Rule::R5, "recorded a resource under another runtime domain"))
    } else if proposed.resource_type != planned.resource_type {
        Some((Rule::R4, "gave a resource another type"))
    } else if proposed != planned && before.is_some_and(|before| before.resource == *proposed) {
        Some((Rule::R1, "did not update a resource that the plan changes"))
    } else if proposed.address != planned.address
        || proposed.ordering_dependencies != planned.ordering_dependencies
        || proposed.refresh_dependencies != planned.refresh_dependencies
    {
        Some((Rule::R8, "changed a resource's address or dependencies"))
    } else {
        None
    }
}
