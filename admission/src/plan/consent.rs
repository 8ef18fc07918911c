//! Asks for the operator's consent once, however many things in a plan can only be described.

use std::collections::BTreeSet;

use plumbline_contracts::{Described, Envelope, Fix, RuntimeDomain, Snapshot};
use plumbline_projection::Blueprint;

use crate::{Refusal, Violation};

/// The blueprint, or a refusal whose one `describe-only` setting gets past all that such a setting can.
pub(super) fn asked_once(
    envelope: &Envelope,
    snapshot: &Snapshot,
    capable: Result<(), Refusal>,
    blueprint: Result<Blueprint, Refusal>,
) -> Result<Blueprint, Refusal> {
    let mut violations = match (capable, blueprint) {
        (Ok(()), Ok(blueprint)) => return Ok(blueprint),
        (Ok(()), Err(refusal)) | (Err(refusal), Ok(_)) => refusal.into_violations(),
        (Err(incapable), Err(unbuilt)) => {
            let others = unbuilt.into_violations().into_iter().filter(|it| asked(it).is_some());
            // Where some violations have a place in the scenario, only those are shown.
            let others = others.map(|violation| Violation { fault: None, ..violation });
            incapable.into_violations().into_iter().chain(others).collect()
        }
    };
    let wanted: BTreeSet<_> = violations.iter().filter_map(asked).collect();
    // A new value takes the place of the old one, so it repeats that.
    let words = Described::choices().filter(|&choice| {
        wanted.contains(choice.to_string().as_str()) || is_given(envelope, choice)
    });
    let words = words.map(String::from).collect::<Vec<_>>().join(",");
    let fix = match snapshot.resources(RuntimeDomain::Provisioning).next() {
        Some(_) => Fix::RebindDescribingOnly(words),
        None => Fix::DescribeOnly(words),
    };
    for violation in violations.iter_mut().filter(|it| asked(it).is_some()) {
        violation.fix = Some(fix.clone());
        violation.fault = violation.fault.take().map(|fault| fault.fixed_by(fix.clone()).into());
    }
    Err(Refusal::of(violations))
}

fn asked(violation: &Violation) -> Option<&str> {
    match &violation.fix {
        Some(Fix::DescribeOnly(word)) => Some(word),
        _ => None,
    }
}

fn is_given(envelope: &Envelope, choice: Described) -> bool {
    match choice {
        Described::Concern(concern) => envelope.only_describes(concern),
        Described::Part(part) => envelope.describes(part),
    }
}
