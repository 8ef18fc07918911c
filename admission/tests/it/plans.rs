//! P1 to P4 and P6, at their edges.

use plumbline_admission::{Request, Rule, read_plan};
use plumbline_contracts::{
    Action, Digest, MAX_OPERATIONS, Operation, Plan, Resource, ResourceType, RuntimeDomain,
};
use serde_json::{Value, json};

use crate::fixture::*;

type Edit<T> = fn(&mut T);

const SMALL: &str = "
name: s
variables: {family: {type: string, default: linux}}
nodes: {web: {type: compute, os: '${family}', architecture: x86_64}}
content: {a: {type: file, target: web, path: /a, text: a}}
persistent_volumes:
  v: {lifecycle: retain, access_mode: read_write_once, consumers: [{node: web, mount_destination: /v, access_mode: read_write}]}
";

fn rows(plan: &mut Value) -> &mut Vec<Value> {
    plan["realization_authority"].as_array_mut().unwrap()
}

fn row<'a>(plan: &'a mut Value, kind: &str) -> &'a mut Value {
    rows(plan).iter_mut().find(|row| row["requirement_kind"] == kind).unwrap()
}

fn drop_row(plan: &mut Value, kind: &str) {
    rows(plan).retain(|row| row["requirement_kind"] != kind);
}

fn payload<'a>(plan: &'a mut Value, address: &str) -> &'a mut Value {
    &mut plan["operations"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .find(|operation| operation["address"] == address)
        .unwrap()["payload"]
}

fn materialize(plan: &mut Value, kind: Option<&str>) {
    payload(plan, "provision.content.a")["service_materialization"] = json!({});
    let mut added = row(plan, "persistent-volume").clone();
    (added["address"], added["payload_pointer"]) =
        (json!("provision.content.a"), json!("/service_materialization"));
    added["requirement_kind"] = json!(kind);
    rows(plan).extend(kind.map(|_| added));
}

#[test]
fn authority_must_be_exactly_what_the_payloads_call_for() {
    let faults: [(&str, Edit<Value>); 14] = [
        ("incomplete", |plan| drop_row(plan, "os-version")),
        ("incomplete", |plan| drop_row(plan, "runtime-packages")),
        ("incomplete", |plan| drop_row(plan, "persistent-volume")),
        ("incomplete", |plan| materialize(plan, None)),
        ("incomplete", |plan| plan["realization_constraints"] = json!([])),
        ("excess", |plan| row(plan, "os-version")["requirement_kind"] = json!("os-colour")),
        ("excess", |plan| row(plan, "content-type")["address"] = json!(WEB)),
        ("excess", |plan| {
            let again = row(plan, "os-version").clone();
            rows(plan).push(again);
        }),
        ("excess", |plan| {
            plan["realization_constraints"][0]["address"] = json!("provision.content.a")
        }),
        ("payload-pointer-invalid", |plan| {
            row(plan, "os-version")["payload_pointer"] = json!("/name")
        }),
        ("selection-invalid", |plan| payload(plan, WEB)["os_family"] = json!("freebsd")),
        ("selection-invalid", |plan| {
            row(plan, "node-architecture")["constraint_binding"] = Value::Null
        }),
        ("selection-invalid", |plan| {
            row(plan, "node-architecture")["constraint_document"] = Value::Null
        }),
        ("selection-invalid", |plan| {
            plan["realization_constraints"][0]["posture"] = json!("exact")
        }),
    ];
    for (i, (fault, edit)) in faults.into_iter().enumerate() {
        assert_eq!(
            broken(admit_edited(SMALL, edit)),
            (Rule::P4, format!("realization.authority-{fault}")),
            "row {i}"
        );
    }
    let fine: [fn(&mut Value); 4] = [
        |_| {},
        |plan| drop_row(plan, "runtime-mounts"),
        |plan| materialize(plan, Some("service-search-index-schema-materialization")),
        |plan| {
            row(plan, "runtime-packages")["constraint_binding"] =
                json!(Digest::of("made by a projection of RAES's own"))
        },
    ];
    fine.into_iter().for_each(|edit| drop(admit_edited(SMALL, edit).unwrap()));
}

#[test]
fn a_document_that_is_bound_must_still_accept_the_planned_value() {
    let rebound = admit_edited(SMALL, |plan| {
        let row = row(plan, "node-architecture");
        row["constraint_document"]["root"]["value"] = json!("aarch64");
        row["constraint_binding"] = json!(
            Digest::of_json(&json!({"constraint": row["constraint_document"], "source": "x86_64"}))
                .unwrap()
        );
    });
    assert_eq!(broken(rebound).1, "realization.authority-selection-invalid");
}

#[test]
fn a_plan_that_asks_for_more_than_is_acted_on_is_refused() {
    let faults: [fn(&mut Value); 4] = [
        |plan| plan["diagnostics"] = json!([{"code": "no.severity"}]),
        |plan| plan["inventory_refresh"] = json!(true),
        |plan| plan["operations"][0]["execution_policy"] = json!({}),
        |plan| payload(plan, WEB)["count"] = json!("two"),
    ];
    faults.into_iter().for_each(|edit| assert_eq!(broken(admit_edited(SMALL, edit)).0, Rule::P1));
    admit_edited(SMALL, |plan| {
        plan["diagnostics"] = json!([{"severity": "warning"}, {"severity": "info"}])
    })
    .unwrap();

    let (baseline, made) = (empty(&envelope()), request(SMALL, &empty(&envelope())).plan);
    let foreign: [fn(&mut Plan, Plan); 4] = [
        |plan, made| plan.envelope = made.envelope,
        |plan, made| plan.authority = made.authority,
        |plan, made| plan.constraints = made.constraints,
        |plan, made| (*plan, plan.startup_order) = (made, vec![WEB.parse().unwrap()]),
    ];
    for edit in foreign {
        let mut plan = Plan::new(RuntimeDomain::Orchestration, Vec::new());
        edit(&mut plan, made.clone());
        assert_eq!(broken(target_of(&envelope()).admit(&baseline, Request::new(plan))).0, Rule::P1);
    }
}

#[test]
fn the_limit_on_operations_is_exact() {
    let story = Operation::new(
        Action::Create,
        Resource::new(
            "orchestration.story.s".parse().unwrap(),
            ResourceType::Story,
            Default::default(),
        ),
    );
    let rule = |count| {
        let plan = Plan::new(RuntimeDomain::Orchestration, vec![story.clone(); count]);
        broken(target_of(&envelope()).admit(&empty(&envelope()), Request::new(plan))).0
    };
    assert_eq!((rule(MAX_OPERATIONS), rule(MAX_OPERATIONS + 1)), (Rule::P2, Rule::P1));
}

#[test]
fn decoding_tells_a_malformed_plan_from_an_incoherent_one() {
    let rule = |operation: Value| {
        broken(read_plan(
            RuntimeDomain::Evaluation,
            json!({"operations": [operation]}).to_string().as_bytes(),
        ))
        .0
    };
    assert_eq!(
        rule(json!({"action": "make", "address": "evaluation.a", "resource_type": "objective"})),
        Rule::P1
    );
    assert_eq!(
        rule(json!({"action": "create", "address": "evaluation.a", "resource_type": "wish"})),
        Rule::P2
    );
    assert_eq!(
        rule(json!({"action": "create", "address": "provision.a", "resource_type": "objective"})),
        Rule::P2
    );
}

#[test]
fn actions_and_dependencies_must_fit_the_snapshot() {
    let accepted = carry_out(&first_plan()).state().clone();
    let submit = |edit: fn(&mut Request)| {
        let mut request = request(SCENARIO, &accepted);
        edit(&mut request);
        target_of(&envelope()).admit(&accepted, request)
    };
    fn web(request: &mut Request) -> &mut Operation {
        request
            .plan
            .operations
            .iter_mut()
            .find(|operation| operation.address().as_str() == WEB)
            .unwrap()
    }
    let faults: [(Rule, Edit<Request>); 8] = [
        (Rule::P3, |request| web(request).action = Action::Create),
        (Rule::P3, |request| web(request).resource.refresh_dependencies.clear()),
        (Rule::P3, |request| {
            (web(request).action, web(request).resource.resource_type) =
                (Action::Update, ResourceType::Network)
        }),
        (Rule::P3, |request| request.inputs.images.clear()),
        (Rule::P3, |request| (request.plan.operations, request.inputs) = Default::default()),
        (Rule::P2, |request| web(request).action = Action::Delete),
        (Rule::P2, |request| {
            web(request)
                .resource
                .ordering_dependencies
                .push("provision.content.motd".parse().unwrap())
        }),
        (Rule::P2, |request| {
            web(request).action = Action::Delete;
            request.plan.operations.retain(|operation| operation.action == Action::Delete);
        }),
    ];
    for (i, (rule, edit)) in faults.into_iter().enumerate() {
        assert_eq!(broken(submit(edit)).0, rule, "row {i}");
    }
    assert_eq!(broken(submit(|request| drop(request.plan.redact()))).1, "runtime.plan-redacted");
}

#[test]
fn what_nobody_could_build_comes_before_what_this_backend_lacks() {
    let baseline = empty(&envelope());
    let tiny =
        admit("name: s\nnodes: {web: {type: compute, resources: {ram: 512, cpu: 1}}}", &baseline)
            .unwrap_err();
    assert!(tiny.is_unbuildable() && tiny.first().diagnostic.code == "runtime.plan-unbuildable");
    let no_image = "name: s\nnodes: {web: {type: compute, source: lost}}";
    assert_eq!(
        broken(admit(no_image, &baseline)),
        (Rule::P6, "runtime.plan-input-unavailable".into())
    );
    assert_eq!(
        broken(admit(&no_image.replace("source", "os: windows, source"), &baseline)).0,
        Rule::E7
    );
}

#[test]
fn every_rule_has_an_id_and_a_summary() {
    assert!(
        Rule::ALL
            .iter()
            .all(|rule| rule.to_string() == format!("{rule:?}") && rule.summary().ends_with('.'))
    );
}

#[test]
fn what_does_not_exist_cannot_be_updated() {
    let outcome = admit_edited(SMALL, |plan| plan["operations"][0]["action"] = json!("update"));
    assert_eq!(broken(outcome).0, Rule::P3);
}
