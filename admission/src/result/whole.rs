//! R7, R9, R10 and R13 to R15: the parts of a result that belong to no one entry.

use std::collections::HashMap;

use plumbline_contracts::snapshot::Carrier;
use plumbline_contracts::{Diagnostic, Entry, MAX_OPERATIONS, RuntimeDomain, Snapshot};
use serde_json::Value;

use super::proposal::{Proposal, violation};
use crate::rule::plan_address;
use crate::{AdmittedPlan, Rule, Violation, leaks};

const MAX_ENTRIES: usize = MAX_OPERATIONS * RuntimeDomain::ALL.len();
const MAX_DIAGNOSTICS: usize = 1024;
const MAX_DEPTH: usize = 32;
const MAX_DETAILS_BYTES: usize = 64 << 10;
const MAX_CARRIER_BYTES: usize = 16 << 20;
/// Any other status might mean a failure, and is taken as one.
const HEALTHY: [&str; 4] = ["applied", "unchanged", "ready", "running"];

fn of_whole(rule: Rule, plan: &AdmittedPlan, fault: &str) -> Violation {
    violation(rule, plan_address(plan.plan().domain), fault)
}

/// R15. It comes first, so that no later rule walks an unbounded value.
pub(super) fn is_within_limits(plan: &AdmittedPlan, proposal: &Proposal) -> Result<(), Violation> {
    let Proposal { snapshot, changed_addresses, diagnostics, details } = proposal;
    let mut values = details.values().chain(snapshot.carriers.values());
    // The results of a long run may be larger, and must not keep its range from being destroyed.
    let are_kept = snapshot.carriers == plan.baseline().stored().snapshot.carriers;
    let within = snapshot.entries.len().max(changed_addresses.len()) <= MAX_ENTRIES
        && diagnostics.len() <= MAX_DIAGNOSTICS
        && diagnostics.iter().all(|diagnostic| diagnostic.portable().is_portable())
        && values.all(|value| is_shallow(value, MAX_DEPTH))
        && bytes(details) <= MAX_DETAILS_BYTES
        && (are_kept || bytes(&snapshot.carriers) <= MAX_CARRIER_BYTES);
    if within {
        return Ok(());
    }
    let fault = "gave a result that is too large or too deep, or an invalid diagnostic";
    Err(of_whole(Rule::R15, plan, fault))
}

fn is_shallow(value: &Value, depth: usize) -> bool {
    depth.checked_sub(1).is_some_and(|below| children(value).all(|child| is_shallow(child, below)))
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let members = value.as_object().into_iter().flat_map(|members| members.values());
    value.as_array().into_iter().flatten().chain(members)
}

fn bytes(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |json| json.len())
}

/// R13. A password that the plan shows anyway, as a user name perhaps, is not leaked by being repeated.
pub(super) fn carries_no_secret(plan: &AdmittedPlan, proposal: &Proposal) -> Result<(), Violation> {
    let before = &plan.baseline().stored().snapshot;
    let resources = before.entries.values().map(|it| &it.resource).chain(plan.plan().resources());
    let known: HashMap<_, _> = resources.map(|resource| (&resource.address, resource)).collect();
    let mut texts = Vec::new();
    let mut unredacted = false;
    for (address, Entry { resource, status, .. }) in &proposal.snapshot.entries {
        if !HEALTHY.contains(&status.as_str()) {
            texts.push(status.clone());
        }
        if known.get(address).is_none_or(|known| known.payload != resource.payload) {
            unredacted |= !resource.clone().redact().is_ok_and(|secrets| secrets.is_empty());
            gather(&resource.payload.to_value(), &mut texts);
        }
    }
    for Diagnostic { code, domain, address, message, .. } in &proposal.diagnostics {
        texts.extend([code, domain, address, message].map(String::clone));
    }
    gather(&Value::Object(proposal.details.clone()), &mut texts);
    for (carrier, value) in &proposal.snapshot.carriers {
        if before.carriers.get(carrier) != Some(value) {
            gather(value, &mut texts);
        }
    }
    let holds = |text: &str, secret: &str| leaks::find(text, secret).next().is_some();
    let leaked = plan.secrets().values().map(|secret| secret.expose()).any(|secret| {
        texts.iter().any(|text| holds(text, secret))
            && !known.values().any(|public| holds(public.payload.as_str(), secret))
    });
    if unredacted || leaked {
        return Err(of_whole(Rule::R13, plan, "put a secret into its result"));
    }
    Ok(())
}

fn gather(value: &Value, texts: &mut Vec<String>) {
    match value {
        Value::String(text) => texts.push(text.clone()),
        Value::Number(number) => texts.push(number.to_string()),
        Value::Object(members) => texts.extend(members.keys().cloned()),
        _ => {}
    }
    children(value).for_each(|child| gather(child, texts));
}

/// R14.
pub(super) fn reports_no_failure(
    plan: &AdmittedPlan,
    proposal: &Proposal,
) -> Result<(), Violation> {
    let is_unhealthy = |entry: &Entry| !HEALTHY.contains(&entry.status.as_str());
    let fault = if proposal.diagnostics.iter().any(Diagnostic::is_error) {
        "claimed success and reported an error"
    } else if proposal.snapshot.entries.values().any(is_unhealthy) {
        "claimed success with an entry that is not `applied`, `unchanged`, `ready` or `running`"
    } else {
        return Ok(());
    };
    Err(of_whole(Rule::R14, plan, fault))
}

/// R7.
pub(super) fn lists_what_changed(
    plan: &AdmittedPlan,
    proposal: &Proposal,
) -> Result<(), Violation> {
    let mut planned: Vec<_> = plan.plan().changes().map(|it| it.address()).collect();
    let mut listed: Vec<_> = proposal.changed_addresses.iter().collect();
    planned.sort_unstable();
    listed.sort_unstable();
    if planned == listed {
        return Ok(());
    }
    let fault = "did not list exactly the addresses that the plan changes";
    Err(violation(Rule::R7, "runtime.changed-addresses", fault))
}

/// R9, or R10 when the call has no provisioning plan.
pub(super) fn keeps_the_envelope(
    plan: &AdmittedPlan,
    proposed: &Snapshot,
) -> Result<(), Violation> {
    let kept = proposed.envelope == plan.baseline().stored().snapshot.envelope;
    let is_planned = proposed.envelope == plan.plan().envelope;
    let (rule, fault) = match plan.plan().domain {
        RuntimeDomain::Provisioning if is_planned || kept && proposed.envelope.is_some() => {
            return Ok(());
        }
        RuntimeDomain::Provisioning => {
            (Rule::R9, "recorded an envelope that is neither the plan's nor the range's")
        }
        _ if kept => return Ok(()),
        _ => (Rule::R10, "changed the envelope on a call that has no provisioning plan"),
    };
    Err(violation(rule, "runtime.snapshot.realization-envelope", fault))
}

/// R10. A domain's own carriers may only be about its own entries.
pub(super) fn leaves_other_carriers_alone(
    plan: &AdmittedPlan,
    proposed: &Snapshot,
) -> Result<(), Violation> {
    let before = &plan.baseline().stored().snapshot;
    let domain = plan.plan().domain;
    let refuse = |carrier: &str| {
        let address = format!("runtime.snapshot.{}", carrier.replace('_', "-"));
        Err(violation(Rule::R10, address, "changed state that its plan does not own"))
    };
    if proposed.provenance != before.provenance {
        return refuse("realization_provenance");
    }
    for &carrier in Carrier::ALL {
        let value = proposed.carrier(carrier);
        let own = |address: &String| {
            proposed.entries.get(address.as_str()).is_some_and(|entry| entry.domain == domain)
        };
        let owned = || {
            carrier.owner() == Some(domain)
                && value.as_object().is_some_and(|records| records.keys().all(own))
        };
        if value != before.carrier(carrier) && !owned() {
            return refuse(carrier.as_str());
        }
    }
    Ok(())
}
