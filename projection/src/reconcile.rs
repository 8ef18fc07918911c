//! Resources and a snapshot to a plan.

use std::collections::{BTreeSet, HashMap, HashSet};

use plumbline_contracts::{
    Action, Address, Operation, Plan, Resource, ResourceSet, RuntimeDomain, Snapshot,
};

use crate::{Fault, FaultKind, order};

/// The provisioning plan that takes `snapshot` to `wanted`. It names no envelope yet, and keeps its secrets.
///
/// A snapshot holds no secret and no file, so the caller says which resources' inputs have changed.
pub fn plan(
    wanted: ResourceSet,
    snapshot: &Snapshot,
    changed_inputs: &BTreeSet<Address>,
) -> Result<Plan, Fault> {
    let mut operations = compared(wanted.resources, snapshot, changed_inputs)?;
    spread_refresh(&mut operations, &BTreeSet::new());
    let mut plan = with_deletes(RuntimeDomain::Provisioning, operations, snapshot)?;
    plan.authority = wanted.authority;
    plan.constraints = wanted.constraints;
    plan.observation_demands = wanted.observation_demands;
    Ok(plan)
}

/// The evaluation plan and the orchestration plan that take `snapshot` to the exercise of `wanted`.
///
/// `changed` holds the resources whose inputs have changed, and whatever the provisioning plan
/// creates or updates, since a binding is refreshed with its node.
pub fn exercise_plans(
    wanted: &ResourceSet,
    snapshot: &Snapshot,
    changed: &BTreeSet<Address>,
) -> Result<[Plan; 2], Fault> {
    let of_domain = |domain| {
        let resources = wanted.exercise.iter().filter(|it| it.resource_type.domain() == domain);
        compared(resources.cloned().collect(), snapshot, changed)
    };
    let mut evaluation = of_domain(RuntimeDomain::Evaluation)?;
    let boundary = evaluation.len();
    // Each domain refreshes the other: an objective follows its window, and an event its guards.
    evaluation.extend(of_domain(RuntimeDomain::Orchestration)?);
    spread_refresh(&mut evaluation, changed);
    let orchestration = evaluation.split_off(boundary);
    let finish = |domain, operations| {
        let mut plan = with_deletes(domain, operations, snapshot)?;
        plan.startup_order = plan.resources().map(|it| it.address.clone()).collect();
        plan.observation_demands.clone_from(&wanted.observation_demands);
        Ok::<Plan, Fault>(plan)
    };
    Ok([
        finish(RuntimeDomain::Evaluation, evaluation)?,
        finish(RuntimeDomain::Orchestration, orchestration)?,
    ])
}

/// An operation for each of `wanted`, in order, by how it differs from its entry.
fn compared(
    wanted: Vec<Resource>,
    snapshot: &Snapshot,
    changed_inputs: &BTreeSet<Address>,
) -> Result<Vec<Operation>, Fault> {
    let mut operations = Vec::with_capacity(wanted.len());
    for resource in order(wanted, |resource| resource)? {
        let action = match snapshot.entries.get(&resource.address) {
            None => Action::Create,
            Some(entry)
                if !changed_inputs.contains(&resource.address)
                    && entry.resource == redacted(&resource)? =>
            {
                Action::Unchanged
            }
            Some(_) => Action::Update,
        };
        operations.push(Operation::new(action, resource));
    }
    Ok(operations)
}

/// The plan of `operations`, and of a delete for every other entry of `domain`.
fn with_deletes(
    domain: RuntimeDomain,
    mut operations: Vec<Operation>,
    snapshot: &Snapshot,
) -> Result<Plan, Fault> {
    let kept: HashSet<_> = operations.iter().map(Operation::address).collect();
    let gone = snapshot.resources(domain).filter(|resource| !kept.contains(&resource.address));
    let deletes = deletes(gone.collect())?;
    operations.extend(deletes);
    Ok(Plan::new(domain, operations))
}

/// The plan that deletes every entry of `domain`.
pub fn teardown(snapshot: &Snapshot, domain: RuntimeDomain) -> Result<Plan, Fault> {
    let mut plan = Plan::new(domain, deletes(snapshot.resources(domain).collect())?);
    if domain == RuntimeDomain::Provisioning {
        plan.envelope.clone_from(&snapshot.envelope);
    }
    Ok(plan)
}

fn redacted(resource: &Resource) -> Result<Resource, Fault> {
    let mut resource = resource.clone();
    resource.redact().map_err(|error| {
        Fault::new(FaultKind::Malformed, &resource.address, "", error, "make the plan again")
    })?;
    Ok(resource)
}

fn deletes(gone: Vec<&Resource>) -> Result<Vec<Operation>, Fault> {
    let ordered = order(gone, |resource| resource)?;
    let delete = |resource: &Resource| Operation::new(Action::Delete, resource.clone());
    Ok(ordered.into_iter().rev().map(delete).collect())
}

/// Whatever reaches a create, an update or one of `elsewhere` through refresh dependencies becomes an update.
fn spread_refresh(operations: &mut [Operation], elsewhere: &BTreeSet<Address>) {
    let mut dependents: HashMap<Address, Vec<usize>> = HashMap::new();
    let mut changed = Vec::new();
    for (i, operation) in operations.iter_mut().enumerate() {
        let follows = &operation.resource.refresh_dependencies;
        if operation.action == Action::Unchanged && follows.iter().any(|it| elsewhere.contains(it))
        {
            operation.action = Action::Update;
        }
        if operation.action != Action::Unchanged {
            changed.push(i);
            continue;
        }
        for dependency in &operation.resource.refresh_dependencies {
            dependents.entry(dependency.clone()).or_default().push(i);
        }
    }
    while let Some(i) = changed.pop() {
        for dependent in dependents.remove(operations[i].address()).unwrap_or_default() {
            operations[dependent].action = Action::Update;
            changed.push(dependent);
        }
    }
}
