//! E1 to E3 and E6: envelopes, manifests, and a range that was built under another configuration.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use plumbline_admission::{Rule, read_envelope};
use plumbline_contracts::{Concern, RuntimeDomain};
use plumbline_runtime::{Backend, Binding, Materials, Options};
use serde_json::{Value, json};

use crate::cells::{Row, refusal, row};
use crate::http::assert_refused_alike;
use crate::lab::{Column, FIRST, Lab, bind, scenario};
use crate::liar::{Liar, Lie};

const ADDRESS: &str = "runtime.reference.realization-envelope";

fn code(fault: &str) -> String {
    format!("reference-backend.realization-envelope.{fault}")
}

/// An envelope that is refused never becomes a value, so no backend can be made with it.
fn decode_edited(mut row: Row, rule: Rule, fault: &str, edit: fn(&mut Value)) {
    let mut envelope = json!(Lab::new().backend().envelope());
    assert!(read_envelope("reference-backend", envelope.to_string().as_bytes()).is_ok());
    edit(&mut envelope);
    let refusal = read_envelope("reference-backend", envelope.to_string().as_bytes()).unwrap_err();
    row.refused(rule, Column::Apply, (&code(fault), ADDRESS), &refusal);
}

#[test]
fn refuses_an_unknown_envelope_field() {
    decode_edited(row!(refuses_an_unknown_envelope_field), Rule::E1, "unknown", |envelope| {
        envelope["trusted"] = json!(true)
    });
}

#[test]
fn refuses_an_unknown_configuration_key() {
    let row = row!(refuses_an_unknown_configuration_key);
    decode_edited(row, Rule::E1, "unknown", |envelope| {
        envelope["configuration"]["gpus"] = json!(1)
    });
}

#[test]
fn refuses_an_incomplete_envelope() {
    let row = row!(refuses_an_incomplete_envelope);
    decode_edited(row, Rule::E2, "invalid", |envelope| {
        drop(envelope["concerns"].as_array_mut().unwrap().pop())
    });
}

#[test]
fn refuses_an_envelope_that_was_changed_after_sealing() {
    let row = row!(refuses_an_envelope_that_was_changed_after_sealing);
    decode_edited(row, Rule::E2, "invalid", |envelope| {
        envelope["configuration"]["vcpus"]["maximum"] = json!(8)
    });
}

fn bind_with_manifest(mut row: Row, edit: fn(&mut Value)) {
    let liar = Liar::new(&Lab::new(), Lie::Claims(edit));
    let calls = liar.calls.clone();
    row.refused(
        Rule::E3,
        Column::Apply,
        (&code("broader"), ADDRESS),
        &refusal(Binding::new(Arc::new(liar), Value::Null)),
    );
    assert_eq!(calls.load(Ordering::SeqCst), 0);
}

#[test]
fn refuses_a_manifest_that_claims_more() {
    bind_with_manifest(row!(refuses_a_manifest_that_claims_more), |manifest| {
        manifest["capabilities"]["provisioner"]["supported_node_architectures"] =
            json!(["x86_64", "aarch64"]);
    });
}

#[test]
fn refuses_a_manifest_that_names_another_envelope() {
    bind_with_manifest(row!(refuses_a_manifest_that_names_another_envelope), |manifest| {
        manifest["realization_envelope"]["envelope_id"] = json!("libvirt-backend.generic.v1");
    });
}

fn reconfigured(lab: &Lab) -> Liar {
    let mut backend = Liar::new(lab, Lie::Honest);
    backend.honest = lab.backend().describing_only([Concern::Acl]).unwrap();
    backend
}

#[tokio::test]
async fn refuses_a_range_that_was_built_under_another_envelope() {
    let mut row = row!(refuses_a_range_that_was_built_under_another_envelope);
    for column in [Column::Update, Column::Destroy] {
        let lab = Lab::before(column).await;
        let backend = reconfigured(&lab);
        let before = lab.accepted().await;
        let mut plan = lab.plan_for(column).await;
        let calls = backend.calls.clone();
        plan.envelope = Some(backend.envelope().identity());
        let binding = bind(backend);
        let relayed = (plan.domain, json!(plan));
        let refusal = refusal(lab.submit(plan, &binding).await);
        assert_refused_alike(&lab, binding, relayed, &refusal).await;
        row.refused(Rule::E6, column, (&code("baseline-mismatch"), ADDRESS), &refusal);
        assert_eq!((calls.load(Ordering::SeqCst), lab.accepted().await), (0, before));
        lab.assert_honesty_works(column).await;
    }
}

#[tokio::test]
async fn rebinding_verifies_the_range_under_the_new_envelope() {
    let lab = Lab::before(Column::Update).await;
    let mut options = Options::default();
    options.rebind = true;
    let identity = reconfigured(&lab).envelope().identity();
    let applied = lab.apply_with(FIRST, &bind(reconfigured(&lab)), options).await.unwrap();
    assert!(
        applied.report().checks().iter().any(|check| check.subject.to_string() == "its rules"),
        "the report shows what is only described"
    );
    assert_eq!(lab.accepted().await.1.stored.snapshot.envelope, Some(identity.clone()));
    assert_eq!(lab.open().await.record().unwrap().setup.envelope.identity(), identity);
}

#[tokio::test]
async fn no_change_of_envelope_strands_a_range() {
    let lab = Lab::before(Column::Destroy).await;
    lab.open().await.destroy(&bind(reconfigured(&lab))).await.unwrap();
    assert!(lab.accepted().await.0.is_none() && !lab.host_file().exists());
}

#[tokio::test]
async fn the_reference_backend_alone_adopts_a_plan_with_no_envelope() {
    let lab = Lab::new();
    let mut plan =
        plumbline_projection::plan(scenario(FIRST), &Default::default(), &Default::default())
            .unwrap();
    assert_eq!((plan.domain, plan.envelope.take()), (RuntimeDomain::Provisioning, None));
    let draft =
        lab.open().await.draft_plan(&lab.honest(), plan, &Materials::default()).await.unwrap();
    assert_eq!(draft.plan().envelope, Some(lab.backend().envelope().identity()));
}
