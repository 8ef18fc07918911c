//! P5: each of an authorization's three terms counts.

use plumbline_admission::{Rule, Terms};
use plumbline_contracts::{Digest, Plan, RuntimeDomain};

use crate::fixture::*;

fn terms(plan: &str, inputs: &str, revision: u64) -> Terms {
    Terms::new(Digest::of(plan), Digest::of(inputs), revision)
}

#[test]
fn a_plan_runs_only_on_the_terms_that_were_granted() {
    let (admitted, submitted) = (first_plan(), terms("plan", "inputs", 1));
    let require = |granted: Option<Terms>| submitted.require(admitted.plan(), granted.as_ref());
    assert_eq!(require(Some(submitted.clone())), Ok(()));
    for (granted, code) in [
        (None, Terms::MISMATCH),
        (Some(terms("other", "inputs", 0)), Terms::MISMATCH),
        (Some(terms("plan", "other", 1)), Terms::MISMATCH),
        (Some(terms("plan", "inputs", 0)), Terms::STALE),
    ] {
        assert_eq!(broken(require(granted)), (Rule::P5, code.to_owned()));
    }
}

#[test]
fn a_plan_that_asks_for_nothing_needs_no_authorization() {
    let nothing = Plan::new(RuntimeDomain::Provisioning, Vec::new());
    assert_eq!(terms("plan", "inputs", 1).require(&nothing, None), Ok(()));
}
