//! P4: each resource has exactly its authority rows and its constraint, and they are about its payload.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use plumbline_contracts::authority::{Grant, Kind, Mode, Posture};
use plumbline_contracts::{Address, Plan, Resource, ResourceType};
use serde_json::Value;

use crate::{Refusal, Rule, Violation};

/// RAES leaves this row out for a node whose mounts are all volumes.
const OPTIONAL_KIND: &str = "runtime-mounts";

fn violation(fault: &str, address: &Address, message: impl Display) -> Violation {
    let message = format_args!("{message}; the plan was edited, so make it again");
    Violation::new(Rule::P4, &format!("realization.authority-{fault}"), address, message)
}

fn kinds() -> impl Iterator<Item = (u128, &'static Kind)> {
    Kind::REGISTERED.iter().chain(Kind::DERIVED).enumerate().map(|(i, kind)| (1 << i, kind))
}

/// The rows of one resource: a bit for each kind, and the grants that say something about its payload.
struct Rows<'a> {
    resource: &'a Resource,
    kinds: u128,
    stated: Vec<(&'static Kind, &'a Grant)>,
}

pub(super) fn is_complete(plan: &Plan) -> Result<(), Refusal> {
    let mut rows: Vec<_> =
        plan.resources().map(|resource| Rows { resource, kinds: 0, stated: Vec::new() }).collect();
    let index: HashMap<_, _> =
        plan.resources().enumerate().map(|(i, resource)| (&resource.address, i)).collect();
    for (grant, subjects) in plan.authority.runs() {
        let known = kinds().find(|(_, kind)| kind.name == grant.kind);
        for subject in subjects {
            let excess = || {
                let message =
                    format_args!("this resource has an extra `{}` authority row", grant.kind);
                violation("excess", &subject.address, message)
            };
            let ((bit, kind), &i) = known.zip(index.get(&subject.address)).ok_or_else(excess)?;
            let rows = &mut rows[i];
            if rows.kinds & bit != 0 || !kind.applies_to(rows.resource.resource_type) {
                return Err(excess().into());
            }
            if grant.pointer != kind.pointer {
                let message = format_args!(
                    "this resource's `{}` authority row points at the wrong field",
                    kind.name
                );
                return Err(violation("payload-pointer-invalid", &subject.address, message).into());
            }
            rows.kinds |= bit;
            // RAES binds an inventory through a projection of its own, which is not recomputed here.
            if !kind.is_inventory()
                && (grant.mode == Mode::Constrained
                    || grant.document.is_some()
                    || grant.binding.is_some())
            {
                rows.stated.push((kind, grant));
            }
        }
    }
    let mut bound = HashSet::new();
    Refusal::unless_none(rows.iter().filter_map(|rows| {
        let payload = rows.resource.payload.to_value();
        none_is_missing(rows, &payload)
            .and_then(|()| all_fit_the_payload(rows, &payload, &mut bound))
            .err()
    }))?;
    one_constraint_per_node(plan)
}

fn none_is_missing(rows: &Rows<'_>, payload: &Value) -> Result<(), Violation> {
    let Resource { address, resource_type, .. } = rows.resource;
    let applicable = || kinds().filter(|(_, kind)| kind.applies_to(*resource_type));
    for (_, kind) in
        applicable().filter(|(bit, kind)| rows.kinds & bit == 0 && kind.name != OPTIONAL_KIND)
    {
        // A derived row is needed only for a value, and either of two kinds with one pointer will do.
        let derived = kind.authored_path.is_empty();
        let covered = || {
            applicable().any(|(bit, other)| rows.kinds & bit != 0 && other.pointer == kind.pointer)
        };
        if !derived
            || payload.pointer(kind.pointer).is_some_and(|value| !value.is_null()) && !covered()
        {
            let message = format_args!("this resource has no `{}` authority row", kind.name);
            return Err(violation("incomplete", address, message));
        }
    }
    Ok(())
}

/// `bound` remembers the grants and values already found to agree, since thousands of nodes share a few.
fn all_fit_the_payload(
    rows: &Rows<'_>,
    payload: &Value,
    bound: &mut HashSet<(*const Grant, Value)>,
) -> Result<(), Violation> {
    for &(kind, grant) in &rows.stated {
        let planned = payload.pointer(kind.pointer).unwrap_or(&Value::Null);
        let key = (std::ptr::from_ref(grant), planned.clone());
        if bound.contains(&key) {
            continue;
        }
        let binding = grant.document.as_ref().and_then(|document| document.binding(planned).ok());
        if binding != grant.binding || grant.mode != Mode::Open && !allows(grant, planned) {
            let message = format_args!(
                "this resource's `{}` authority row does not match its payload",
                kind.name
            );
            return Err(violation("selection-invalid", &rows.resource.address, message));
        }
        bound.insert(key);
    }
    Ok(())
}

/// Whether `value` is within a grant's document and all of its bounds.
pub(crate) fn allows(grant: &Grant, value: &Value) -> bool {
    grant.document.as_ref().is_none_or(|document| document.accepts(value))
        && grant.bounds.iter().all(|bound| {
            value.pointer(&bound.value_pointer).is_some_and(|part| bound.domain.accepts(part))
        })
}

fn one_constraint_per_node(plan: &Plan) -> Result<(), Refusal> {
    let nodes = || {
        plan.resources()
            .filter(|resource| resource.resource_type == ResourceType::Node)
            .map(|node| &node.address)
    };
    let mut unconstrained: HashSet<_> = nodes().collect();
    for constraint in &plan.constraints {
        if !unconstrained.remove(&constraint.address) {
            let message = "this resource has an extra substrate constraint";
            return Err(violation("excess", &constraint.address, message).into());
        }
        if (constraint.posture == Posture::Open) != constraint.value_domain.is_none() {
            let message = "this node's substrate constraint contradicts itself";
            return Err(violation("selection-invalid", &constraint.address, message).into());
        }
    }
    let missing = nodes().filter(|node| unconstrained.contains(node));
    Refusal::unless_none(
        missing.map(|node| violation("incomplete", node, "this node has no substrate constraint")),
    )
}
