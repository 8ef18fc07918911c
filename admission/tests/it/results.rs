//! R1 to R15, at their edges: choices that are allowed, limits, and what counts as a leak.

use plumbline_admission::{AdmittedPlan, Proposal, Request, Rule, scrub};
use plumbline_contracts::snapshot::Carrier;
use plumbline_contracts::{Diagnostic, Payload, Plan, RuntimeDomain, Secret, SecretId, Severity};
use serde_json::{Value, json};

use crate::fixture::*;
use crate::witness::observe;

fn verdict(plan: &AdmittedPlan, edit: impl FnOnce(&mut Proposal)) -> Option<Rule> {
    let mut proposal = Proposal::of(plan);
    edit(&mut proposal);
    plan.review(proposal).err().map(|refusal| refusal.first().rule)
}

fn choose(proposal: &mut Proposal, address: &str, field: &str, value: Value) {
    let resource = &mut proposal.snapshot.entries.get_mut(address).unwrap().resource;
    let mut payload = resource.payload.to_value();
    payload[field] = value;
    resource.payload = Payload::new(&payload).unwrap();
}

fn remark(message: &str) -> Diagnostic {
    Diagnostic::new(Severity::Warning, "backend.remark", "here", message)
}

const FREE: &str = "
name: free
variables: {distribution: {type: string, default: debian, allowed_values: [debian, ubuntu, rocky-linux]}}
nodes:
  lan: {type: switch}
  web: {type: compute, os: linux, os_distribution: '${distribution}'}
realization: {default: open}
";

#[test]
fn a_backend_may_choose_only_what_is_allowed_and_then_observed() {
    let plan = admit(FREE, &empty(&envelope())).unwrap();
    let chosen = |address: &str, field: &str, value: Value| {
        verdict(&plan, |proposal| choose(proposal, address, field, value))
    };
    assert_eq!(chosen(WEB, "os_distribution", json!("ubuntu")), None);
    assert_eq!(chosen(WEB, "architecture", json!("x86_64")), None);
    assert_eq!(chosen(WEB, "os_version", json!("12")), None);
    for (address, field, value) in [
        (WEB, "os_family", json!("freebsd")),
        (WEB, "os_distribution", json!("solaris")),
        (WEB, "os_distribution", json!("rocky-linux")),
        (WEB, "os_version", json!(12)),
        ("provision.network.lan", "architecture", json!("x86_64")),
    ] {
        assert_eq!(chosen(address, field, value.clone()), Some(Rule::R11), "{field}: {value}");
    }
    let inventory = verdict(&plan, |proposal| {
        let mut spec = proposal.snapshot.entries[WEB].resource.payload.to_value()["spec"].take();
        spec["node"]["runtime"] = json!({"network": {"hostname": "chosen"}});
        choose(proposal, WEB, "spec", spec);
    });
    assert_eq!(inventory, Some(Rule::R11));

    let mut proposal = Proposal::of(&plan);
    choose(&mut proposal, WEB, "os_distribution", json!("ubuntu"));
    let as_planned = observe(plan.blueprint(), plan.secrets());
    assert_eq!(
        broken(plan.review(proposal.clone()).unwrap().admit(&challenge(), &as_planned)).0,
        Rule::O2
    );
    let candidate = plan.review(proposal).unwrap();
    let as_chosen = observe(candidate.blueprint(), plan.secrets());
    assert!(candidate.admit(&challenge(), &as_chosen).is_ok());
}

#[test]
fn a_choice_is_refused_where_the_envelope_observes_none() {
    let blind = envelope()
        .describing_only([
            plumbline_contracts::Concern::OperatingSystem,
            plumbline_contracts::Concern::FeatureBinding,
        ])
        .unwrap();
    let plan = admit(FREE, &empty(&blind)).unwrap();
    assert_eq!(
        verdict(&plan, |proposal| choose(proposal, WEB, "os_distribution", json!("ubuntu"))),
        Some(Rule::R11)
    );
    let inventory = verdict(&plan, |proposal| {
        let mut spec = proposal.snapshot.entries[WEB].resource.payload.to_value()["spec"].take();
        spec["node"]["runtime"] = json!({"network": {"hostname": "chosen"}});
        choose(proposal, WEB, "spec", spec);
    });
    assert_eq!(inventory, Some(Rule::R11));
}

#[test]
fn each_fault_of_an_entry_has_its_own_rule() {
    let accepted = carry_out(&first_plan()).state().clone();
    let plan = admit(&SCENARIO.replace("512 MiB", "1 GiB"), &accepted).unwrap();
    let entry = |edit: fn(&mut plumbline_contracts::Entry)| {
        verdict(&plan, |proposal| edit(proposal.snapshot.entries.get_mut(WEB).unwrap()))
    };
    assert_eq!(
        verdict(&plan, |proposal| proposal
            .snapshot
            .entries
            .clone_from(&accepted.stored().snapshot.entries)),
        Some(Rule::R1)
    );
    assert_eq!(
        entry(|entry| entry.resource.resource_type = "network".parse().unwrap()),
        Some(Rule::R4)
    );
    assert_eq!(entry(|entry| entry.domain = RuntimeDomain::Evaluation), Some(Rule::R5));
    assert_eq!(
        entry(|entry| entry.resource.address = "provision.node.x".parse().unwrap()),
        Some(Rule::R8)
    );
    assert_eq!(
        verdict(&plan, |proposal| choose(proposal, WEB, "name", json!("x"))),
        Some(Rule::R8)
    );
    assert_eq!(
        verdict(&plan, |proposal| choose(proposal, WEB, "count", json!(2))),
        Some(Rule::R12)
    );
    assert_eq!(entry(|entry| entry.status = "degraded".into()), Some(Rule::R14));
    assert_eq!(entry(|entry| entry.status = PASSWORD.into()), Some(Rule::R13));
    assert_eq!(
        verdict(&plan, |proposal| proposal.diagnostics.push(Diagnostic::error("a.b", WEB, "no"))),
        Some(Rule::R14)
    );
}

#[test]
fn each_limit_is_exact() {
    let plan = first_plan();
    let detail =
        |value: Value| verdict(&plan, |proposal| drop(proposal.details.insert("k".into(), value)));
    let carrier = |value: Value| {
        verdict(&plan, |proposal| drop(proposal.snapshot.carriers.insert(Carrier::Metadata, value)))
    };
    let nest = |depth: usize| (1..depth).fold(json!(0), |inner, _| json!({"k": inner}));
    assert_eq!((detail(nest(32)), detail(nest(33))), (None, Some(Rule::R15)));
    assert_eq!(
        (detail(json!("x".repeat((64 << 10) - 8))), detail(json!("x".repeat((64 << 10) - 7)))),
        (None, Some(Rule::R15))
    );
    assert_eq!(
        (carrier(json!("x".repeat(1 << 20))), carrier(json!("x".repeat(16 << 20)))),
        (Some(Rule::R10), Some(Rule::R15))
    );
    let remarks =
        |count| verdict(&plan, |proposal| proposal.diagnostics = vec![remark("again"); count]);
    assert_eq!((remarks(1024), remarks(1025)), (None, Some(Rule::R15)));
    assert_eq!(verdict(&plan, |proposal| proposal.diagnostics.push(remark(""))), Some(Rule::R15));
    let listed = |count| {
        verdict(&plan, |proposal| proposal.changed_addresses = vec![WEB.parse().unwrap(); count])
    };
    assert_eq!((listed(300_000), listed(300_001)), (Some(Rule::R7), Some(Rule::R15)));
}

#[test]
fn a_leak_is_found_wherever_it_is_put() {
    let with_password =
        |password: &str| admit(&SCENARIO.replace(PASSWORD, password), &empty(&envelope())).unwrap();
    let said = |plan: &AdmittedPlan, message: &str| {
        verdict(plan, |proposal| proposal.diagnostics.push(remark(message)))
    };
    let (long, short, public) =
        (with_password("'12345678'"), with_password("cat"), with_password("alice"));
    assert_eq!(said(&long, "x12345678x"), Some(Rule::R13));
    assert_eq!(
        (said(&short, "it is cat."), said(&short, "bobcat"), said(&short, "cats")),
        (Some(Rule::R13), None, None)
    );
    assert_eq!(said(&public, "made alice"), None);
    for detail in [json!([12_345_678]), json!({"12345678": null})] {
        assert_eq!(
            verdict(&long, |proposal| drop(proposal.details.insert("k".into(), detail))),
            Some(Rule::R13)
        );
    }
    assert_eq!(
        verdict(&long, |proposal| drop(
            proposal.snapshot.carriers.insert(Carrier::Metadata, json!({"k": "12345678"}))
        )),
        Some(Rule::R13)
    );
    let unknown = json!({"sensitive": true, "text": "one that the plan does not know"});
    assert_eq!(
        verdict(&long, |proposal| choose(proposal, "provision.content.flag", "spec", unknown)),
        Some(Rule::R13)
    );
}

#[test]
fn scrubbing_leaves_no_part_of_any_secret() {
    let secret =
        |slot: &str, text: &str| (SecretId::of(&WEB.parse().unwrap(), slot), Secret::new(text));
    let secrets = [secret("a", "horse"), secret("b", "horse battery\n"), secret("c", " ")].into();
    assert_eq!(
        scrub("a horse, a horse battery, horses", &secrets),
        "a [secret], a [secret], horses"
    );
}

#[test]
fn the_envelope_of_the_predecessor_is_replaced_by_that_of_the_plan() {
    let (accepted, other) =
        (carry_out(&first_plan()).state().clone(), envelope_with(|c, _| c.mode = "other".into()));
    let mut request = request(SCENARIO, &accepted);
    (request.plan.envelope, request.rebind) = (Some(other.identity()), true);
    let plan = target_of(&other).admit(&accepted, request).unwrap();
    let mut proposal = Proposal::of(&plan);
    proposal.snapshot.envelope = Some(envelope().identity());
    proposal.diagnostics.push(remark("kept"));
    let admitted = plan
        .review(proposal)
        .unwrap()
        .admit(&challenge(), &observe(plan.blueprint(), plan.secrets()))
        .unwrap();
    assert_eq!(
        (&admitted.state().stored().snapshot.envelope, admitted.state().envelope()),
        (&Some(other.identity()), &other)
    );
    assert!(
        admitted.diagnostics() == [remark("kept")]
            && admitted.changed_addresses().is_empty()
            && !admitted.report().checks().is_empty()
    );
}

#[test]
fn provenance_records_what_the_author_stated_once() {
    let provenance = |scenario: &str| {
        let first = carry_out(&admit(scenario, &empty(&envelope())).unwrap());
        let again = carry_out(&admit(scenario, first.state()).unwrap());
        assert_eq!(first.changed_addresses().len(), first.state().stored().snapshot.entries.len());
        assert_eq!(
            again.state().stored().snapshot.provenance,
            first.state().stored().snapshot.provenance
        );
        first
            .state()
            .stored()
            .snapshot
            .provenance
            .iter()
            .map(|record| record.field_path.clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        provenance(FREE),
        ["nodes.lan.type", "nodes.web.type", "nodes.web.os", "nodes.web.os_distribution"]
    );
    assert_eq!(provenance("name: s\nnodes: {web: {type: compute}}"), ["nodes.web.type"]);
}

#[test]
fn a_plan_of_another_domain_changes_only_its_own() {
    const GOAL: &str = "evaluation.objective.goal";
    let accepted = carry_out(&first_plan()).state().clone();
    let goal = json!({"operations": [{"action": "create", "address": GOAL, "resource_type": "objective", "ordering_dependencies": [WEB]}]});
    let mut request = Request::new(
        Plan::from_json(RuntimeDomain::Evaluation, goal.to_string().as_bytes()).unwrap(),
    );
    request.inputs = accepted.stored().inputs.clone();
    let plan = target_of(&envelope()).admit(&accepted, request).unwrap();
    let wrote = |carrier, value: Value| {
        verdict(&plan, |proposal| drop(proposal.snapshot.carriers.insert(carrier, value)))
    };
    // The carrier is its own, but only a run's log bears out a result.
    assert_eq!(wrote(Carrier::EvaluationResults, json!({GOAL: {}})), Some(Rule::V4));
    assert_eq!(wrote(Carrier::EvaluationResults, json!({WEB: {}})), Some(Rule::R10));
    assert_eq!(wrote(Carrier::OrchestrationResults, json!({GOAL: {}})), Some(Rule::R10));
    assert_eq!(verdict(&plan, |proposal| proposal.snapshot.envelope = None), Some(Rule::R10));
    assert_eq!(
        verdict(&plan, |proposal| drop(proposal.snapshot.entries.remove(WEB))),
        Some(Rule::R3)
    );
    let admitted =
        plan.review(Proposal::of(&plan)).unwrap().admit(&challenge(), &Default::default()).unwrap();
    assert_eq!(admitted.state().stored().allocations, accepted.stored().allocations);

    let mut relayed = json!(Proposal::of(&plan));
    relayed["snapshot"]["entries"][GOAL]["domain"] = json!(PASSWORD);
    let refusal =
        Proposal::from_json(RuntimeDomain::Evaluation, relayed.to_string().as_bytes()).unwrap_err();
    assert_eq!(
        (refusal.first().rule, &*refusal.first().diagnostic.address),
        (Rule::R6, "runtime.apply.evaluation")
    );
    assert!(
        refusal.to_string().contains("unknown runtime domain")
            && !refusal.to_string().contains(PASSWORD)
    );
}

#[test]
fn an_honest_proposal_drops_what_is_deleted_and_says_what_is_unchanged() {
    let before =
        admit("name: s\nnodes: {a: {type: compute}, b: {type: compute}}", &empty(&envelope()));
    let after = "name: s\nnodes: {a: {type: compute}, c: {type: compute}}";
    let proposal = Proposal::of(&admit(after, carry_out(&before.unwrap()).state()).unwrap());
    let entries = proposal.snapshot.entries.iter();
    assert_eq!(
        entries.map(|(address, entry)| format!("{address} {}", entry.status)).collect::<Vec<_>>(),
        ["provision.node.a unchanged", "provision.node.c applied"]
    );
}

#[test]
fn provenance_records_a_value_that_the_author_left_open_in_so_many_words() {
    let envelope = envelope_with(|configuration, claims| {
        configuration.widen(plumbline_contracts::Concern::OperatingSystem);
        let concern = plumbline_contracts::Concern::OperatingSystem;
        set_claim(claims, plumbline_contracts::envelope::Disclosure::unsupported(concern));
    });
    let plan = admit("name: s\nnodes: {web: {type: compute, os: other}}", &empty(&envelope));
    let accepted = carry_out(&plan.unwrap());
    let records = &accepted.state().stored().snapshot.provenance;
    assert!(records.iter().any(|record| record.field_path == "nodes.web.os"), "{records:#?}");
}

#[test]
fn a_first_result_must_bind_the_plans_envelope() {
    assert_eq!(
        verdict(&first_plan(), |proposal| proposal.snapshot.envelope = None),
        Some(Rule::R9)
    );
}
