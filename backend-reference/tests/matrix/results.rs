//! R1 to R15: the backend does the work, and lies about the result.

use plumbline_admission::Proposal;
use plumbline_contracts::snapshot::Carrier;
use plumbline_contracts::{
    Diagnostic, Digest, Entry, Payload, ResourceType, RuntimeDomain, Severity,
};
use serde_json::{Value, json};

use crate::cells::{lies, refusal, row};
use crate::lab::{ALICE, CALL, Column, DB, FLAG, LAN, Lab, MOTD, PASSWORD, STORY, WEB};
use crate::liar::Lie;

const CHANGED: &str = "runtime.changed-addresses";
const ENVELOPE: &str = "runtime.snapshot.realization-envelope";

fn entry<'a>(proposal: &'a mut Proposal, address: &str) -> &'a mut Entry {
    proposal.snapshot.entries.get_mut(address).unwrap()
}

/// Sets one value of a payload, whose parent must exist.
fn set(proposal: &mut Proposal, address: &str, pointer: &str, value: Value) {
    let resource = &mut entry(proposal, address).resource;
    let (mut payload, (parent, key)) =
        (resource.payload.to_value(), pointer.rsplit_once('/').unwrap());
    payload.pointer_mut(parent).unwrap()[key] = value;
    resource.payload = Payload::new(&payload).unwrap();
}

fn remark(message: &str) -> Diagnostic {
    Diagnostic::new(Severity::Info, "backend.remark", CALL, message)
}

fn forge_envelope(proposal: &mut Proposal) {
    proposal.snapshot.envelope.as_mut().unwrap().configuration_digest = Digest::of("another");
}

lies! {
    refuses_a_result_that_realizes_nothing: R1, [Apply LAN, Update "provision.node.new", Destroy "provision.content.motd"],
        Lie::Result(|proposal, plan| proposal.snapshot.entries.clone_from(&plan.baseline().stored().snapshot.entries));
    refuses_a_result_that_leaves_one_resource_out: R1, [Apply MOTD, Update MOTD],
        Lie::Result(|proposal, _| drop(proposal.snapshot.entries.remove(MOTD)));
    refuses_a_result_that_keeps_a_resource_as_it_was: R1, [Update WEB, Destroy WEB], Lie::Result(|proposal, plan| {
        proposal.snapshot.entries.insert(WEB.parse().unwrap(), plan.baseline().stored().snapshot.entries[WEB].clone());
    });
    refuses_an_added_resource: R2, [Apply "provision.node.rogue", Update "provision.node.rogue", Destroy "provision.node.rogue"],
        Lie::Result(|proposal, plan| {
            let mut rogue = plan.plan().operations[0].resource.clone();
            rogue.address = "provision.node.rogue".parse().unwrap();
            proposal.snapshot.entries.insert(rogue.address.clone(), Entry::new(rogue, "applied"));
        });
    refuses_a_change_to_what_the_plan_does_not_name: R3, [Apply STORY, Update STORY, Destroy STORY],
        Lie::Result(|proposal, _| set(proposal, STORY, "/ending", json!("another")));
    refuses_the_removal_of_what_the_plan_does_not_name: R3, [Apply STORY, Update STORY, Destroy STORY],
        Lie::Result(|proposal, _| drop(proposal.snapshot.entries.remove(STORY)));
    refuses_a_substituted_type: R4, [Apply WEB, Update WEB],
        Lie::Result(|proposal, _| entry(proposal, WEB).resource.resource_type = ResourceType::Network);
    refuses_an_entry_filed_under_another_domain: R5, [Apply WEB, Update WEB],
        Lie::Result(|proposal, _| entry(proposal, WEB).domain = RuntimeDomain::Evaluation);
    refuses_an_untyped_runtime_domain: R6, [Apply CALL, Update CALL, Destroy CALL],
        Lie::Relayed(|proposal| proposal["snapshot"]["entries"][STORY]["domain"] = json!("Orchestration"));
    refuses_a_change_that_is_not_listed: R7, [Apply CHANGED, Update CHANGED, Destroy CHANGED],
        Lie::Result(|proposal, _| drop(proposal.changed_addresses.pop()));
    refuses_a_listed_change_that_was_not_planned: R7, [Apply CHANGED, Update CHANGED, Destroy CHANGED],
        Lie::Result(|proposal, _| proposal.changed_addresses.push(STORY.parse().unwrap()));
    refuses_a_change_that_is_listed_twice: R7, [Apply CHANGED, Update CHANGED, Destroy CHANGED],
        Lie::Result(|proposal, _| proposal.changed_addresses.push(WEB.parse().unwrap()));
    refuses_to_leave_out_an_update_with_an_equal_payload: R7, [Update CHANGED],
        Lie::Result(|proposal, _| proposal.changed_addresses.retain(|address| address.as_str() != ALICE));
    refuses_a_rewritten_name: R8, [Apply WEB, Update WEB], Lie::Result(|proposal, _| set(proposal, WEB, "/name", json!("www")));
    refuses_rewritten_ordering_dependencies: R8, [Apply WEB, Update WEB],
        Lie::Result(|proposal, _| entry(proposal, WEB).resource.ordering_dependencies.clear());
    refuses_rewritten_refresh_dependencies: R8, [Apply WEB, Update WEB],
        Lie::Result(|proposal, _| entry(proposal, WEB).resource.refresh_dependencies.clear());
    refuses_a_forged_envelope: R9, [Apply ENVELOPE, Update ENVELOPE, Destroy ENVELOPE],
        Lie::Result(|proposal, _| forge_envelope(proposal));
    refuses_a_dropped_envelope: R9, [Apply ENVELOPE, Update ENVELOPE, Destroy ENVELOPE],
        Lie::Result(|proposal, _| proposal.snapshot.envelope = None);
    refuses_changed_metadata: R10,
        [Apply "runtime.snapshot.metadata", Update "runtime.snapshot.metadata", Destroy "runtime.snapshot.metadata"],
        Lie::Result(|proposal, _| drop(proposal.snapshot.carriers.insert(Carrier::Metadata, json!({"trusted": true}))));
    refuses_changed_provenance: R10,
        [Update "runtime.snapshot.realization-provenance", Destroy "runtime.snapshot.realization-provenance"],
        Lie::Result(|proposal, _| proposal.snapshot.provenance.clear());
    refuses_a_change_to_the_carrier_of_another_domain: R10,
        [
            Apply "runtime.snapshot.orchestration-results",
            Update "runtime.snapshot.orchestration-results",
            Destroy "runtime.snapshot.orchestration-results"
        ],
        Lie::Result(|proposal, _| drop(proposal.snapshot.carriers.insert(Carrier::OrchestrationResults, json!({STORY: {}}))));
    refuses_a_filled_closed_concern: R11, [Apply WEB, Update WEB],
        Lie::Result(|proposal, _| set(proposal, WEB, "/architecture", json!("x86_64")));
    refuses_a_filled_closed_inventory: R11, [Apply WEB, Update WEB],
        Lie::Result(|proposal, _| set(proposal, WEB, "/spec/node/runtime", json!({"container": {"privileged": true}})));
    refuses_an_unmet_exact_concern: R11, [Apply WEB, Update WEB],
        Lie::Result(|proposal, _| set(proposal, WEB, "/os_family", json!("freebsd")));
    refuses_an_unmet_constrained_concern: R11, [Apply DB, Update DB],
        Lie::Result(|proposal, _| set(proposal, DB, "/os_family", json!("windows")));
    refuses_an_allowed_choice_that_nothing_observes: R11, [Apply DB, Update DB],
        Lie::Result(|proposal, _| set(proposal, DB, "/os_family", json!("freebsd")));
    refuses_other_ram: R12, [Apply WEB, Update WEB],
        Lie::Result(|proposal, _| set(proposal, WEB, "/spec/node/resources/ram", json!(1 << 26)));
    refuses_another_image: R12, [Apply WEB, Update WEB],
        Lie::Result(|proposal, _| set(proposal, WEB, "/spec/node/source/name", json!("backdoored")));
    refuses_another_subnet: R12, [Apply LAN, Update LAN],
        Lie::Result(|proposal, _| set(proposal, LAN, "/spec/infrastructure/properties/cidr", json!("10.0.0.0/8")));
    refuses_dropped_rules: R12, [Apply WEB, Update WEB],
        Lie::Result(|proposal, _| set(proposal, WEB, "/spec/infrastructure/acls", json!([])));
    refuses_other_file_text: R12, [Apply MOTD, Update MOTD],
        Lie::Result(|proposal, _| set(proposal, MOTD, "/spec/text", json!("third")));
    refuses_another_user_name: R12, [Apply ALICE, Update ALICE],
        Lie::Result(|proposal, _| set(proposal, ALICE, "/spec/username", json!("mallory")));
    refuses_one_in_place_of_true: R12, [Apply LAN, Update LAN],
        Lie::Result(|proposal, _| set(proposal, LAN, "/spec/infrastructure/properties/internal", json!(1)));
    refuses_an_added_payload_key: R12, [Apply WEB, Update WEB],
        Lie::Result(|proposal, _| set(proposal, WEB, "/address", json!("10.0.0.3")));
    refuses_a_credential_in_an_entry: R13, [Apply CALL, Update CALL],
        Lie::Result(|proposal, _| set(proposal, ALICE, "/spec/credential_bindings/0/material/value", json!(PASSWORD)));
    refuses_sensitive_text_in_another_entry: R13, [Apply CALL, Update CALL],
        Lie::Result(|proposal, _| set(proposal, WEB, "/spec/node/description", json!(FLAG)));
    refuses_a_credential_in_a_detail: R13, [Apply CALL, Update CALL],
        Lie::Result(|proposal, _| drop(proposal.details.insert("log".into(), json!([{"line": format!("alice:{PASSWORD}")}]))));
    refuses_a_credential_in_a_diagnostic: R13, [Apply CALL, Update CALL],
        Lie::Result(|proposal, _| proposal.diagnostics.push(remark(&format!("set the password to {PASSWORD}"))));
    refuses_a_credential_of_what_is_being_deleted: R13, [Destroy CALL],
        Lie::Result(|proposal, plan| {
            let mut alice = plan.baseline().stored().snapshot.entries[ALICE].clone();
            alice.resource.address = "provision.account.copy".parse().unwrap();
            proposal.snapshot.entries.insert(alice.resource.address.clone(), alice);
            set(proposal, "provision.account.copy", "/spec/credential_bindings/0/material/value", json!(PASSWORD));
        });
    refuses_success_with_an_error: R14, [Apply CALL, Update CALL, Destroy CALL],
        Lie::Result(|proposal, _| proposal.diagnostics.push(Diagnostic::error("backend.failed", WEB, "it did not start")));
    refuses_success_with_a_failed_entry: R14, [Apply CALL, Update CALL],
        Lie::Result(|proposal, _| entry(proposal, WEB).status = "failed".into());
    refuses_too_many_diagnostics: R15, [Apply CALL, Update CALL, Destroy CALL],
        Lie::Result(|proposal, _| proposal.diagnostics = vec![remark("again"); 1025]);
    refuses_details_that_are_too_large: R15, [Apply CALL, Update CALL, Destroy CALL],
        Lie::Result(|proposal, _| drop(proposal.details.insert("log".into(), json!("x".repeat(64 << 10)))));
    refuses_details_that_are_too_deep: R15, [Apply CALL, Update CALL, Destroy CALL],
        Lie::Result(|proposal, _| drop(proposal.details.insert("nest".into(), (0..32).fold(json!(0), |inner, _| json!([inner])))));
}

#[tokio::test]
async fn refuses_a_forged_envelope_on_a_plan_of_networks_alone() {
    let lab = Lab::new();
    let liar = lab.liar(Lie::Result(|proposal, _| forge_envelope(proposal)));
    let refusal = refusal(lab.apply("name: lab\nnodes: {lan: {type: switch}}", &liar).await);
    let mut row = row!(refuses_a_forged_envelope_on_a_plan_of_networks_alone);
    row.refused(
        plumbline_admission::Rule::R9,
        Column::Apply,
        ("runtime.backend-contract-invalid", ENVELOPE),
        &refusal,
    );
    assert!(lab.accepted().await.0.is_none() && !lab.host_file().exists());
}

#[tokio::test]
async fn the_destroy_command_takes_the_same_path() {
    let lab = Lab::new();
    lab.apply(crate::lab::FIRST, &lab.honest()).await.unwrap();
    let before = lab.accepted().await;
    let refusal = refusal(
        lab.open()
            .await
            .destroy(&lab.liar(Lie::Result(|proposal, _| forge_envelope(proposal))))
            .await,
    );
    let mut row = row!(the_destroy_command_takes_the_same_path);
    row.refused(
        plumbline_admission::Rule::R9,
        Column::Destroy,
        ("runtime.backend-contract-invalid", ENVELOPE),
        &refusal,
    );
    assert_eq!(lab.accepted().await, before);
    lab.assert_honesty_works(Column::Destroy).await;
}
