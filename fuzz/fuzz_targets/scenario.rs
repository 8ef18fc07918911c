//! Any bytes are refused with problems that are safe to print, or give resources that can be planned.

#![no_main]

use std::collections::BTreeSet;

use libfuzzer_sys::fuzz_target;
use plumbline_contracts::Snapshot;
use plumbline_projection::{Reading, plan};
use plumbline_sdl::{Problem, Reader};

fn assert_printable(problem: &Problem) {
    assert!(problem.line > 0 && problem.column > 0 && !problem.hint.is_empty());
    assert!(!problem.to_string().contains(|c: char| c.is_control() && c != '\n'));
}

fuzz_target!(|bytes: &[u8]| {
    let scenario = match Reader::new().read_bytes("fuzz.sdl.yaml", bytes) {
        Ok(scenario) => scenario,
        Err(problems) => return problems.iter().take(20).for_each(assert_printable),
    };
    scenario.warnings().iter().for_each(assert_printable);
    let (set, map) = scenario.into_parts();
    let resources = &set.resources;
    if let Some(last) = resources.last() {
        assert_printable(&map.problem_at(&last.address, "/spec/node/type", "wrong", "fix it"));
    }
    Reading::of(resources).expect("the reader writes well-formed payloads");
    let plan = plan(set, &Snapshot::default(), &BTreeSet::new());
    plan.expect("the reader refuses cycles").check_form().expect("addresses are distinct");
});
