//! What no host could build is refused at its place, with its cause.

use plumbline_projection::{Allocations, FaultKind};

use crate::{build, lan, office};

#[track_caller]
fn assert_refused(scenario: &str, pointer: &str, words: &str) {
    let faults = build(scenario, &Allocations::default()).unwrap_err();
    let [fault] = faults.as_slice() else { panic!("{faults:#?}") };
    assert_eq!(fault.kind, FaultKind::Unbuildable);
    assert!(fault.pointer.ends_with(pointer) && fault.message.contains(words), "{fault:#?}");
}

#[test]
fn refuses_an_address_that_no_machine_can_have() {
    for (more, words) in [
        ("properties: [{lan: 10.0.0.0}]", "network address"),
        ("properties: [{lan: 10.0.0.255}]", "broadcast address"),
        ("properties: [{lan: 10.0.0.1}]", "gateway"),
        ("count: 2, properties: [{lan: 10.0.0.5}]", "cannot share 10.0.0.5"),
    ] {
        assert_refused(&office(&[("a", more)]), "/properties/0/lan", words);
    }
    let same = "properties: [{lan: 10.0.0.5}]";
    assert_refused(&office(&[("a", same), ("b", same)]), "/lan", "both `a` and `b`");
}

#[test]
fn refuses_a_subnet_that_is_too_small_or_reserved() {
    let crowded = lan("10.0.0.0/30", "10.0.0.1", &[("a", "count: 2")]);
    assert_refused(&crowded, "/cidr", "room for 1 of its 2");
    assert_refused(&lan("127.0.0.0/24", "127.0.0.1", &[("a", "")]), "/cidr", "127.0.0.0/8");
}

#[test]
fn refuses_a_rule_that_could_match_nothing() {
    let rule = |fields: &str| office(&[("a", &format!("acls: [{{action: deny, {fields}}}]"))]);
    assert_refused(&rule("protocol: tpc"), "/acls/0/protocol", "`tpc`");
    assert_refused(&rule("ports: [22]"), "/acls/0/ports", "needs a protocol");
}

#[test]
fn refuses_two_machines_with_one_host_name() {
    assert_refused(&office(&[("a", "count: 2"), ("a_1", "")]), "/name", "`a-1`");
}

#[test]
fn a_missing_image_is_not_the_authors_fault() {
    let scenario = "name: s\nnodes: {a: {type: compute, source: base}}";
    let faults = build(scenario, &Allocations::default()).unwrap_err();
    assert_eq!(faults[0].kind, FaultKind::Unavailable);
    assert_eq!(faults[0].fix(), Some(&plumbline_contracts::Fix::AddImage("base".to_owned())));
}
