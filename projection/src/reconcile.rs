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
    let mut operations = Vec::with_capacity(wanted.resources.len());
    for resource in order(wanted.resources, |resource| resource)? {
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
    spread_refresh(&mut operations);

    let kept: HashSet<_> = operations.iter().map(Operation::address).collect();
    let gone = snapshot
        .resources(RuntimeDomain::Provisioning)
        .filter(|resource| !kept.contains(&resource.address));
    let deletes = deletes(gone.collect())?;
    operations.extend(deletes);

    let mut plan = Plan::new(RuntimeDomain::Provisioning, operations);
    plan.authority = wanted.authority;
    plan.constraints = wanted.constraints;
    Ok(plan)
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

/// Whatever reaches a create or an update through refresh dependencies becomes an update.
fn spread_refresh(operations: &mut [Operation]) {
    let mut dependents: HashMap<Address, Vec<usize>> = HashMap::new();
    let mut changed = Vec::new();
    for (i, operation) in operations.iter().enumerate() {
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
