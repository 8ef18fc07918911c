//! Any bytes are refused, or give a plan that keeps its digest when it is written and read again.

#![no_main]

use libfuzzer_sys::fuzz_target;
use plumbline_contracts::{Inputs, Plan, RuntimeDomain};
use plumbline_projection::{Allocations, Reading, Settings};

fuzz_target!(|bytes: &[u8]| {
    let Ok(mut plan) = Plan::from_json(RuntimeDomain::Provisioning, bytes) else { return };
    if let Ok(digest) = plan.runtime_digest() {
        let written = serde_json::to_vec(&plan).expect("a plan with a digest can be written");
        let again = Plan::from_json(plan.domain, &written).expect("we read what we write");
        assert_eq!(again.runtime_digest().expect("it had a digest before"), digest);
    }
    plan.redact().expect("taking secrets out leaves a canonical payload");
    if let Ok(reading) = Reading::of(plan.resources()) {
        // Most of these plans cannot be built. Saying so must not panic.
        drop(reading.blueprint(&Inputs::default(), &Allocations::default(), &Settings::default()));
    }
});
