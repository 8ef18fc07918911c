//! P1 to P3: a plan is well formed, coherent in itself, and made for the snapshot at hand.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;

use plumbline_contracts::{
    Action, Address, ContractError, Fix, MAX_OPERATIONS, Operation, Plan, ResourceType,
    RuntimeDomain, Secrets, Snapshot,
};
use plumbline_projection::{Blueprint, order};
use serde::Deserialize;
use serde_json::Value;

use crate::blueprint::MALFORMED;
use crate::rule::plan_address;
use crate::{Refusal, Rule, Violation};

pub(super) const MISFIT: &str = "runtime.plan-snapshot-mismatch";
const INCOHERENT: &str = "runtime.plan-resource-incoherent";
const UNRESOLVED: &str = "runtime.plan-dependency-unresolved";
const WHOLE_PLAN: &str = "runtime.apply";

pub(super) fn malformed(cause: impl Display) -> Violation {
    Violation::new(Rule::P1, MALFORMED, WHOLE_PLAN, cause)
}

/// Decodes a plan of `domain`: P1 and P2.
pub fn read_plan(domain: RuntimeDomain, json: &[u8]) -> Result<Plan, Refusal> {
    Plan::from_json(domain, json).map_err(|error| {
        let incoherent = match error {
            ContractError::Invalid(_) => true,
            ContractError::TooDense => false,
            _ => has_unknown_type(json),
        };
        if incoherent {
            Violation::new(Rule::P2, INCOHERENT, WHOLE_PLAN, error)
        } else {
            malformed(error)
        }
        .into()
    })
}

/// serde's error does not tell an unknown type from any other fault, so the types are read again by themselves.
fn has_unknown_type(json: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Types {
        operations: Vec<Type>,
    }
    #[derive(Deserialize)]
    struct Type {
        resource_type: String,
    }
    let is_unknown = |it: &Type| it.resource_type.parse::<ResourceType>().is_err();
    serde_json::from_slice::<Types>(json).is_ok_and(|it| it.operations.iter().any(is_unknown))
}

/// P1.
pub(super) fn is_executable(plan: &Plan) -> Result<(), Violation> {
    if plan.operations.len() > MAX_OPERATIONS {
        return Err(malformed(format_args!(
            "a plan may hold at most {MAX_OPERATIONS} operations; split the scenario"
        )));
    }
    let is_error = |it: &&Value| !matches!(it["severity"].as_str(), Some("warning" | "info"));
    if let Some(error) = plan.diagnostics.iter().find(is_error) {
        return Err(malformed(format_args!(
            "the planner reported the error {}; fix that and plan again",
            error["code"]
        )));
    }
    let extensions =
        plan.operations.iter().map(|operation| &operation.extensions).chain([&plan.extensions]);
    if let Some(field) = extensions.flat_map(|fields| fields.keys()).next() {
        return Err(malformed(format_args!(
            "the plan sets `{field}`, which is not supported; plan again without it"
        )));
    }
    let provisions =
        plan.envelope.is_some() || !plan.authority.is_empty() || !plan.constraints.is_empty();
    let foreign = if plan.domain == RuntimeDomain::Provisioning {
        !plan.startup_order.is_empty()
    } else {
        provisions
    };
    if foreign {
        let domain = plan.domain;
        return Err(malformed(format_args!(
            "the plan sets a field that {domain} plans do not have"
        )));
    }
    Ok(())
}

/// P1: a redacted plan cannot be applied.
pub(super) fn secrets_are_at_hand(blueprint: &Blueprint, secrets: &Secrets) -> Result<(), Refusal> {
    Refusal::unless_none(blueprint.secrets().into_iter().filter(|id| !secrets.contains_key(*id)).map(|id| {
        let message = "a secret is missing, perhaps because the plan is redacted; apply the scenario, or a plan that includes its secrets";
        Violation::new(Rule::P1, "runtime.plan-redacted", id.address(), message).fixed_by(Fix::RevealSecrets)
    }))
}

/// P2.
pub(super) fn is_coherent(plan: &Plan, snapshot: &Snapshot) -> Result<(), Refusal> {
    plan.check_form().map_err(|(address, fault)| {
        Violation::new(Rule::P2, INCOHERENT, address, format_args!("this resource {fault}"))
    })?;
    let actions: HashMap<_, _> =
        plan.operations.iter().map(|operation| (operation.address(), operation.action)).collect();
    let remains = |address: &Address| match actions.get(address) {
        Some(&action) => action != Action::Delete,
        None => snapshot.entries.contains_key(address),
    };
    // An objective is refreshed by the scripts of its window, whose plan comes later.
    let comes_later = |address: &Address| {
        plan.domain == RuntimeDomain::Evaluation
            && address.as_str().starts_with(RuntimeDomain::Orchestration.address_prefix())
    };
    let untouched =
        snapshot.resources(plan.domain).filter(|resource| !actions.contains_key(&resource.address));
    let resources: Vec<_> = plan.resources().chain(untouched).collect();
    Refusal::unless_none(resources.iter().filter_map(|resource| {
        let refreshing = resource.refresh_dependencies.iter().filter(|it| !comes_later(it));
        let needed = resource.ordering_dependencies.iter();
        let missing = needed.chain(refreshing).find(|it| !remains(it))?;
        let message = format_args!(
            "this resource depends on {missing}, which would not exist after the plan"
        );
        Some(Violation::new(Rule::P2, UNRESOLVED, &resource.address, message))
    }))?;
    order(resources, |resource| resource)
        .map_err(|fault| Violation::of_fault(Rule::P2, "provisioning.ordering-cycle", fault))?;
    Ok(())
}

/// P3.
pub(super) fn fits_the_snapshot(
    plan: &Plan,
    snapshot: &Snapshot,
    changed_inputs: &BTreeSet<Address>,
) -> Result<(), Refusal> {
    Refusal::unless_none(plan.operations.iter().filter_map(|operation| {
        let misfit = misfit(operation, snapshot, changed_inputs)?;
        let message = format_args!("{misfit}; plan again against the range as it is now");
        Some(Violation::new(Rule::P3, MISFIT, operation.address(), message))
    }))?;
    let named: BTreeSet<_> = plan.operations.iter().map(Operation::address).collect();
    match changed_inputs.iter().find(|address| !named.contains(address)) {
        Some(address) => {
            let message = format_args!(
                "the inputs of {address} have changed, and the plan does not update it"
            );
            Err(Violation::new(Rule::P3, MISFIT, plan_address(plan.domain), message).into())
        }
        None => Ok(()),
    }
}

fn misfit(
    operation: &Operation,
    snapshot: &Snapshot,
    changed_inputs: &BTreeSet<Address>,
) -> Option<&'static str> {
    let planned = &operation.resource;
    match (operation.action, snapshot.entries.get(&planned.address).map(|entry| &entry.resource)) {
        (Action::Create, None) => None,
        (Action::Create, Some(_)) => Some("the plan creates a resource that already exists"),
        (_, None) => Some("the plan expects a resource that does not exist"),
        (_, Some(existing)) if existing.resource_type != planned.resource_type => {
            Some("this resource already exists with another type")
        }
        (Action::Unchanged, Some(existing))
            if existing != planned || changed_inputs.contains(&planned.address) =>
        {
            Some("the plan calls this resource unchanged, but it differs")
        }
        _ => None,
    }
}
