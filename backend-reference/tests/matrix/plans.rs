//! E4, E5, E7 and the P rules: an edited plan is refused, and no driver is called.

use std::sync::atomic::Ordering;

use plumbline_admission::{Rule, read_plan};
use plumbline_contracts::{Digest, RuntimeDomain};
use plumbline_runtime::Error;
use serde_json::{Value, json};

use crate::cells::{Row, refusal, row};
use crate::http::assert_refused_alike;
use crate::lab::{ALICE, Column, DB, LAN, Lab, WEB, bind};
use crate::liar::{Liar, Lie};

const PLAN: &str = "runtime.apply";
const ENVELOPE: &str = "runtime.reference.realization-envelope";
const MALFORMED: &str = "runtime.plan-malformed";
const INCOHERENT: &str = "runtime.plan-resource-incoherent";
const MISFIT: &str = "runtime.plan-snapshot-mismatch";

async fn try_edited(
    row: &mut Row,
    rule: Rule,
    column: Column,
    expected: (&str, &str),
    edit: fn(&mut Value),
) {
    let lab = Lab::before(column).await;
    let before = lab.accepted().await;
    let journal = lab.runtime().await.store().journal(&lab.name, 9).await.unwrap();
    let mut json = serde_json::to_value(lab.plan_for(column).await).unwrap();
    edit(&mut json);
    let backend = Liar::new(&lab, Lie::Honest);
    let calls = backend.calls.clone();
    let binding = bind(backend);
    let outcome = match read_plan(RuntimeDomain::Provisioning, json.to_string().as_bytes()) {
        Ok(plan) => lab.submit(plan, &binding).await,
        Err(refusal) => Err(Error::Refused(refusal)),
    };
    let refusal = refusal(outcome);
    row.refused(rule, column, expected, &refusal);
    assert_refused_alike(&lab, binding, (RuntimeDomain::Provisioning, json), &refusal).await;
    assert_eq!(calls.load(Ordering::SeqCst), 0, "the driver was called");
    assert_eq!(lab.accepted().await, before);
    assert_eq!(lab.runtime().await.store().journal(&lab.name, 9).await.unwrap(), journal);
    lab.assert_honesty_works(column).await;
}

macro_rules! edits {
    ($($test:ident: $rule:ident, $code:expr, $address:expr, [$($column:ident),+], $edit:expr;)+) => {
        $(#[tokio::test]
        async fn $test() {
            let mut row = row!($test);
            $(try_edited(&mut row, Rule::$rule, Column::$column, ($code, $address), $edit).await;)+
        })+
    };
}

fn list<'a>(plan: &'a mut Value, name: &str) -> &'a mut Vec<Value> {
    plan[name].as_array_mut().unwrap()
}

fn operation<'a>(plan: &'a mut Value, address: &str) -> &'a mut Value {
    list(plan, "operations").iter_mut().find(|operation| operation["address"] == address).unwrap()
}

fn authority<'a>(plan: &'a mut Value, address: &str, kind: &str) -> &'a mut Value {
    list(plan, "realization_authority")
        .iter_mut()
        .find(|row| row["address"] == address && row["requirement_kind"] == kind)
        .unwrap()
}

edits! {
    refuses_a_plan_with_no_envelope: E4, "reference-backend.realization-envelope.missing", ENVELOPE, [Apply, Update, Destroy],
        |plan| plan["realization_envelope"] = Value::Null;
    refuses_a_plan_for_another_envelope: E5, "reference-backend.realization-envelope.mismatch", ENVELOPE, [Apply, Update, Destroy],
        |plan| plan["realization_envelope"]["digest"] = json!(Digest::of("another"));
    refuses_a_plan_for_another_configuration: E5, "reference-backend.realization-envelope.mismatch", ENVELOPE, [Apply, Update, Destroy],
        |plan| plan["realization_envelope"]["configuration_digest"] = json!(Digest::of("another"));
    refuses_a_substrate_outside_the_envelope: E7, "reference-backend.realization.unsupported-substrate", WEB, [Apply, Update], |plan| {
        let constraint = &mut plan["realization_constraints"][0];
        constraint["posture"] = json!("exact");
        constraint["value_domain"] = json!({"kind": "exact", "value": "virtual-machine"});
    };
    refuses_an_architecture_outside_the_envelope: E7, "reference-backend.realization.unsupported-node-architecture", WEB, [Apply, Update],
        |plan| operation(plan, WEB)["payload"]["architecture"] = json!("aarch64");
    refuses_a_resources_map: P1, MALFORMED, PLAN, [Apply, Update, Destroy], |plan| plan["resources"] = json!({});
    refuses_an_unknown_field_of_an_operation: P1, MALFORMED, PLAN, [Apply, Update, Destroy],
        |plan| operation(plan, WEB)["force"] = json!(true);
    refuses_an_unknown_field_of_a_payload: P1, MALFORMED, WEB, [Apply, Update],
        |plan| operation(plan, WEB)["payload"]["spec"]["node"]["gpu"] = json!(1);
    refuses_a_plan_that_is_only_for_inspection: P1, MALFORMED, PLAN, [Apply, Update, Destroy], |plan| plan["purpose"] = json!("inspection");
    refuses_a_plan_with_the_errors_of_its_planner: P1, MALFORMED, PLAN, [Apply, Update, Destroy],
        |plan| plan["diagnostics"] = json!([{"code": "provisioner.unsupported", "severity": "error"}]);
    refuses_a_redacted_plan: P1, "runtime.plan-redacted", ALICE, [Apply, Update], |plan| {
        let material = &mut operation(plan, ALICE)["payload"]["spec"]["credential_bindings"][0]["material"];
        *material = json!({"classification": "secret_fixture", "value_present": true});
    };
    refuses_a_repeated_address: P2, INCOHERENT, PLAN, [Apply, Update, Destroy], |plan| {
        let again = operation(plan, WEB).clone();
        list(plan, "operations").push(again);
    };
    refuses_an_unknown_type: P2, INCOHERENT, PLAN, [Apply, Update, Destroy], |plan| operation(plan, WEB)["resource_type"] = json!("router");
    refuses_a_type_of_another_domain: P2, INCOHERENT, PLAN, [Apply, Update, Destroy],
        |plan| operation(plan, WEB)["resource_type"] = json!("workflow");
    refuses_a_missing_dependency: P2, "runtime.plan-dependency-unresolved", WEB, [Apply, Update],
        |plan| operation(plan, WEB)["refresh_dependencies"] = json!(["provision.network.wan"]);
    refuses_to_delete_what_another_resource_needs: P2, "runtime.plan-dependency-unresolved", ALICE, [Destroy],
        |plan| list(plan, "operations").retain(|operation| operation["address"] != ALICE);
    refuses_a_cycle: P2, "provisioning.ordering-cycle", WEB, [Apply, Update],
        |plan| operation(plan, LAN)["ordering_dependencies"] = json!([WEB]);
    refuses_to_create_what_exists: P3, MISFIT, WEB, [Update], |plan| operation(plan, WEB)["action"] = json!("create");
    refuses_to_update_what_does_not_exist: P3, MISFIT, WEB, [Apply], |plan| operation(plan, WEB)["action"] = json!("update");
    refuses_to_delete_what_does_not_exist: P3, MISFIT, "provision.node.ghost", [Apply, Update, Destroy], |plan| {
        list(plan, "operations").push(json!({"action": "delete", "address": "provision.node.ghost", "resource_type": "node"}));
    };
    refuses_another_type_at_a_known_address: P3, MISFIT, WEB, [Update, Destroy], |plan| operation(plan, WEB)["resource_type"] = json!("network");
    refuses_a_change_that_is_called_unchanged: P3, MISFIT, WEB, [Update], |plan| operation(plan, WEB)["action"] = json!("unchanged");
    refuses_a_missing_authority_row: P4, "realization.authority-incomplete", WEB, [Apply, Update], |plan| {
        list(plan, "realization_authority").retain(|row| row["address"] != WEB || row["requirement_kind"] != "runtime-packages");
    };
    refuses_a_repeated_authority_row: P4, "realization.authority-excess", WEB, [Apply, Update], |plan| {
        let again = authority(plan, WEB, "os-version").clone();
        list(plan, "realization_authority").push(again);
    };
    refuses_authority_over_what_is_deleted: P4, "realization.authority-excess", "provision.node.old", [Update, Destroy], |plan| {
        list(plan, "realization_authority").push(json!({
            "address": "provision.node.old", "field_path": "nodes.old.os", "domain": "runtime-realization", "mode": "open",
            "requirement_kind": "os-family", "payload_pointer": "/os_family", "source": "authored-scope",
        }));
    };
    refuses_a_row_that_points_elsewhere: P4, "realization.authority-payload-pointer-invalid", WEB, [Apply, Update],
        |plan| authority(plan, WEB, "os-version")["payload_pointer"] = json!("/spec");
    refuses_a_binding_that_does_not_recompute: P4, "realization.authority-selection-invalid", WEB, [Apply, Update],
        |plan| operation(plan, WEB)["payload"]["os_family"] = json!("freebsd");
    refuses_a_missing_substrate_constraint: P4, "realization.authority-incomplete", DB, [Apply, Update],
        |plan| list(plan, "realization_constraints").retain(|constraint| constraint["address"] != DB);
    refuses_a_node_on_the_gateway_address: P6, "runtime.plan-unbuildable", WEB, [Apply, Update],
        |plan| operation(plan, WEB)["payload"]["spec"]["infrastructure"]["properties"] = json!([{"lan": "10.0.0.1"}]);
    refuses_a_rule_that_means_nothing: P6, "runtime.plan-unbuildable", WEB, [Apply, Update],
        |plan| operation(plan, WEB)["payload"]["spec"]["infrastructure"]["acls"][0]["protocol"] = json!("tpc");
}
