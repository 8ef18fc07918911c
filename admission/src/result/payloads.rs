//! R8, R11 and R12: a payload is the plan's, but for what authority leaves to the backend.
//!
//! A value that a backend chooses must be one that can be observed, or the host would never have to show it.

use std::collections::HashMap;

use plumbline_contracts::authority::{Grant, Mode};
use plumbline_contracts::{
    Address, Concern, Envelope, Resource, ResourceType, RuntimeDomain, Snapshot,
};
use plumbline_projection::{Blueprint, Settings};
use serde_json::Value;

use super::proposal::violation;
use crate::blueprint::{buildable, read};
use crate::plan::{allows, within_envelope};
use crate::{AdmittedPlan, Refusal, Rule};

/// Returns the first resource for which the backend chose a value, if it chose any.
pub(super) fn are_as_planned<'a>(
    plan: &'a AdmittedPlan,
    proposed: &Snapshot,
) -> Result<Option<&'a Address>, Refusal> {
    let pairs = plan
        .plan()
        .resources()
        .filter_map(|planned| Some((planned, &proposed.entries.get(&planned.address)?.resource)));
    let differing: Vec<_> =
        pairs.filter(|(planned, proposed)| planned.payload != proposed.payload).collect();
    let Some((first, _)) = differing.first() else { return Ok(None) };

    let mut grants: HashMap<&Address, Vec<&Grant>> = HashMap::new();
    for (subject, grant) in plan.plan().authority.rows() {
        grants.entry(&subject.address).or_default().push(grant);
    }
    Refusal::unless_none(differing.iter().filter_map(|(planned, proposed)| {
        let grants = grants.get(&planned.address).map_or(&[][..], Vec::as_slice);
        let (rule, fault) = fault(planned, proposed, grants, plan.envelope())?;
        Some(violation(rule, &planned.address, fault))
    }))?;
    Ok(Some(&first.address))
}

fn fault(
    planned: &Resource,
    proposed: &Resource,
    grants: &[&Grant],
    envelope: &Envelope,
) -> Option<(Rule, String)> {
    let wanted = planned.payload.to_value();
    let mut given = proposed.payload.to_value();
    if wanted.get("name") != given.get("name") {
        return Some((Rule::R8, "changed a resource's name".to_owned()));
    }
    let differs = |it: &&&Grant| wanted.pointer(&it.pointer) != given.pointer(&it.pointer);
    for grant in grants.iter().filter(differs).collect::<Vec<_>>() {
        let kind = &grant.kind;
        let chosen = given.pointer(&grant.pointer);
        let free = match grant.mode {
            Mode::Closed | Mode::Exact => false,
            Mode::Constrained => chosen.is_some_and(|chosen| allows(grant, chosen)),
            Mode::Open => true,
        };
        if !free {
            return Some((Rule::R11, format!("did not keep to the {} `{kind}`", grant.mode)));
        }
        let stated = chosen.and_then(Value::as_str).is_some_and(|text| !text.is_empty());
        if !stated || planned.resource_type != ResourceType::Node || !is_observed(kind, envelope) {
            return Some((Rule::R11, format!("chose a `{kind}` that cannot be checked")));
        }
        if let Some((place, original)) =
            given.pointer_mut(&grant.pointer).zip(wanted.pointer(&grant.pointer))
        {
            place.clone_from(original);
        }
    }
    if wanted != given {
        return Some((Rule::R12, "changed a value in a resource's payload".to_owned()));
    }
    None
}

fn is_observed(kind: &str, envelope: &Envelope) -> bool {
    match kind {
        "os-family" | "os-distribution" | "os-version" => {
            !envelope.only_describes(Concern::OperatingSystem)
        }
        _ => kind == "node-architecture",
    }
}

/// The blueprint with the backend's choices in it, so that they are observed like anything planned.
pub(super) fn blueprint_as_chosen(
    plan: &AdmittedPlan,
    proposed: &Snapshot,
    first: &Address,
) -> Result<Blueprint, Refusal> {
    let allocations = &plan.baseline().stored().allocations;
    let settings = Settings::of(plan.envelope());
    read(proposed.resources(RuntimeDomain::Provisioning))
        .and_then(|reading| within_envelope(plan.envelope(), &reading).map(|()| reading))
        .and_then(|reading| buildable(&reading, plan.inputs(), allocations, &settings))
        .map_err(|_| violation(Rule::R11, first, "chose a value that it does not support").into())
}
