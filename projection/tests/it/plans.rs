//! The actions of a plan, and their order.

use std::collections::BTreeSet;

use plumbline_contracts::{Entry, Plan, RuntimeDomain, Snapshot};
use plumbline_projection::{FaultKind, order, plan, teardown};

use crate::{office, resources};

fn scenario(text: &str) -> String {
    let file = format!("{{type: file, target: web, path: /f, text: {text}}}");
    format!("{}content: {{f: {file}}}\n", office(&[("web", ""), ("app", "dependencies: [web]")]))
}

fn applied() -> Snapshot {
    let mut snapshot = Snapshot::default();
    for resource in resources(&scenario("one")).resources {
        snapshot.entries.insert(resource.address.clone(), Entry::new(resource, "applied"));
    }
    snapshot
}

fn steps(plan: &Plan) -> Vec<String> {
    let steps = plan.operations.iter().map(|it| format!("{} {}", it.action, it.address()));
    steps.map(|step| step.replace("provision.", "")).collect()
}

fn changes(scenario: &str, inputs: &[&str]) -> Vec<String> {
    let inputs: BTreeSet<_> = inputs.iter().map(|address| address.parse().unwrap()).collect();
    let mut steps = steps(&plan(resources(scenario), &applied(), &inputs).unwrap());
    steps.retain(|step| !step.starts_with("unchanged"));
    steps
}

#[test]
fn creates_in_dependency_order_and_deletes_in_the_reverse() {
    let first = plan(resources(&scenario("one")), &Snapshot::default(), &[].into()).unwrap();
    let order = ["network.lan", "node.web", "content.f", "node.app"];
    assert_eq!(steps(&first), order.map(|it| format!("create {it}")));
    let mut last = steps(&teardown(&applied(), RuntimeDomain::Provisioning).unwrap());
    last.reverse();
    assert_eq!(last, order.map(|it| format!("delete {it}")));
}

#[test]
fn updates_only_what_differs_in_its_payload_or_its_input() {
    assert_eq!(changes(&scenario("one"), &[]), [""; 0]);
    assert_eq!(changes(&scenario("two"), &[]), ["update content.f"]);
    assert_eq!(changes(&scenario("one"), &["provision.content.f"]), ["update content.f"]);
}

#[test]
fn an_update_spreads_to_what_refreshes_with_it() {
    assert_eq!(
        changes(&scenario("one"), &["provision.node.web"]),
        ["update node.web", "update content.f", "update node.app"]
    );
}

#[test]
fn deletes_come_last() {
    assert_eq!(
        changes(&office(&[("web", ""), ("zed", "")]), &[]),
        ["create node.zed", "delete node.app", "delete content.f"]
    );
}

#[test]
fn blames_a_cycle_on_one_of_its_members() {
    let mut all = resources(&scenario("one")).resources;
    let lan = all.iter_mut().find(|it| it.address.as_str() == "provision.network.lan").unwrap();
    lan.ordering_dependencies.push("provision.node.web".parse().unwrap());
    let fault = order(all, |resource| resource).unwrap_err();
    assert_eq!(fault.kind, FaultKind::Unbuildable);
    assert!(["provision.network.lan", "provision.node.web"].contains(&fault.address.as_str()));
}
