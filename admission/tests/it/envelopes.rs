//! E2, E6 and E7, and the check of stored state.

use plumbline_admission::{Baseline, Request, Rule, Stored, Target, read_envelope};
use plumbline_contracts::envelope::{Configuration, Disclosure};
use plumbline_contracts::{Concern, Digest, Fix, Manifest, Payload, Plan, RuntimeDomain};
use serde_json::json;

use crate::fixture::*;

#[track_caller]
fn unsupported(
    scenario: &str,
    edit: impl FnOnce(&mut Configuration, &mut Vec<Disclosure>),
    term: &str,
    words: &str,
) {
    let refusal = admit(scenario, &empty(&envelope_with(edit))).unwrap_err();
    let code = format!("test-backend.realization.unsupported-{term}");
    assert_eq!(
        (refusal.first().rule, &refusal.first().diagnostic.code),
        (Rule::E7, &code),
        "{refusal}"
    );
    assert!(refusal.to_string().contains(words) && !refusal.is_unbuildable(), "{refusal}");
}

fn node(fields: &str) -> String {
    format!("name: s\nnodes: {{web: {{type: compute, {fields}}}}}")
}

#[test]
fn each_need_outside_the_envelope_is_named_with_a_way_out() {
    let same = |_: &mut Configuration, _: &mut Vec<Disclosure>| {};
    unsupported(
        SCENARIO,
        |c, _| c.supported_node_types.retain(|kind| kind != "switch"),
        "node-type",
        "another backend",
    );
    unsupported(&node("os: windows"), same, "os-family", "make `operating-system` describe-only");
    unsupported(
        &node("os: linux, os_distribution: rocky-linux"),
        same,
        "operating-system",
        "`linux rocky-linux`",
    );
    unsupported(
        &node("os: linux, os_distribution: debian, os_version: '11'"),
        same,
        "operating-system",
        "debian 11",
    );
    unsupported(
        &node("os: freebsd"),
        |c, _| c.supported_os_families.push("freebsd".into()),
        "operating-system",
        "freebsd",
    );
    unsupported(&node("architecture: arm64"), same, "node-architecture", "aarch64");
    unsupported(
        &node("resources: {ram: 127 MiB, cpu: 1}"),
        same,
        "resource",
        "127 MiB of RAM, only 128 to 4096",
    );
    unsupported(SCENARIO, |c, _| c.vcpus.minimum = 2, "resource", "1 CPUs, only 2 or more");
    unsupported(
        SCENARIO,
        |c, _| c.supported_content_types.retain(|kind| kind != "directory"),
        "content-type",
        "`directory`",
    );
    unsupported(
        SCENARIO,
        |c, _| c.supported_account_features.retain(|kind| kind != "shell"),
        "account-feature",
        "`shell`",
    );
    unsupported(SCENARIO, |c, _| c.supports_acls = false, "acl", "make `acl` describe-only");
    unsupported(
        SCENARIO,
        |_, claims| set_claim(claims, Disclosure::unsupported(Concern::Service)),
        "service",
        "any `service`",
    );
    let container = "\nrealization: {constraints: [{field_pointer: /nodes/web, concern: compute-substrate, posture: exact, domain: {kind: exact, value: operating-system-container}}]}";
    unsupported(&(node("") + container), same, "substrate", "virtual-machine");
    assert!(
        admit(
            &(node("") + &container.replace("operating-system-container", "virtual-machine")),
            &empty(&envelope())
        )
        .is_ok()
    );
}

#[test]
fn what_is_only_described_needs_no_ability() {
    let described =
        envelope().describing_only([Concern::OperatingSystem, Concern::FeatureBinding]).unwrap();
    assert!(
        admit(
            &node("os: windows, os_distribution: windows-server, runtime: {packages: []}"),
            &empty(&described)
        )
        .is_ok()
    );
}

#[test]
fn an_identity_domain_needs_its_profile() {
    let scenario = node("os: linux")
        + "\naccounts: {admin: {username: admin, node: web}}"
        + "\nidentity_domains: {corp: {profile: active_directory, dns_name: corp.example, netbios_name: CORP, authority_account_ref: admin}}"
        + "\nrelationships: {dc: {type: domain_controller_for, source: web, target: corp, domain_controller: {}}}";
    assert!(admit(&scenario, &empty(&envelope())).is_ok());
    unsupported(
        &scenario,
        |c, _| c.supported_domain_profiles.clear(),
        "domain-profile",
        "active_directory",
    );
}

#[test]
fn a_backend_is_given_only_the_domains_that_it_takes() {
    let target = Target::new(
        envelope(),
        &Manifest::derive(&envelope(), "1"),
        &[RuntimeDomain::Provisioning],
    )
    .unwrap();
    let refused = target
        .admit(&empty(&envelope()), Request::new(Plan::new(RuntimeDomain::Evaluation, Vec::new())));
    assert_eq!(broken(refused), (Rule::E7, "test-backend.realization.unsupported-domain".into()));
}

#[test]
fn an_envelope_must_decode_and_bear_out_its_manifest() {
    let read = |json: serde_json::Value| read_envelope("test-backend", json.to_string().as_bytes());
    assert_eq!(read(json!(envelope())), Ok(envelope()));
    assert_eq!(
        (broken(read(json!({"gpu": 1}))).0, broken(read(json!({}))).0),
        (Rule::E1, Rule::E2)
    );
    let broader = Manifest::derive(
        &envelope_with(|c, _| c.supported_os_families.push("windows".into())),
        "1",
    );
    assert_eq!(broken(Target::new(envelope(), &broader, RuntimeDomain::ALL)).0, Rule::E3);

    // Sealed by hand, since this crate's own envelopes never have an expression.
    let mut narrow = json!(envelope());
    narrow["expression"]["bindings"] = json!([{"path": "name", "scope": "field", "posture": "open", "domain": null, "overrideable": false}]);
    narrow.as_object_mut().unwrap().remove("digest");
    narrow["digest"] = json!(Digest::of(narrow.to_string()));
    let narrow = read(narrow).unwrap();
    assert_eq!(
        broken(Target::new(narrow.clone(), &Manifest::derive(&narrow, "1"), RuntimeDomain::ALL)).0,
        Rule::E2
    );
}

#[test]
fn a_plan_and_a_range_must_both_be_bound_to_the_target() {
    let (accepted, other) =
        (carry_out(&first_plan()).state().clone(), envelope_with(|c, _| c.mode = "other".into()));
    let submit = |baseline: &Baseline, edit: &dyn Fn(&mut Request)| {
        let mut request = request(SCENARIO, baseline);
        edit(&mut request);
        target_of(&other).admit(baseline, request)
    };
    let for_other = |request: &mut Request| request.plan.envelope = Some(other.identity());
    assert_eq!(broken(submit(&accepted, &|request| request.plan.envelope = None)).0, Rule::E4);
    assert_eq!(broken(submit(&accepted, &|_| {})).0, Rule::E5);
    assert!(
        submit(&accepted, &for_other)
            .unwrap_err()
            .to_string()
            .contains(&envelope().identity().digest.hex()[..12])
    );
    assert!(
        submit(&accepted, &|request| (request.plan.envelope, request.rebind) =
            (Some(other.identity()), true))
        .is_ok()
    );
    let evaluation = |request: &mut Request| {
        (request.plan, request.rebind) = (Plan::new(RuntimeDomain::Evaluation, Vec::new()), true)
    };
    assert_eq!(broken(submit(&accepted, &evaluation)).0, Rule::E6);

    let mut unbound = accepted.stored().clone();
    unbound.snapshot.envelope = None;
    assert_eq!(broken(admit(SCENARIO, &Baseline::new(unbound, envelope()).unwrap())).0, Rule::E6);
}

#[test]
fn stored_state_is_checked_again() {
    let accepted = carry_out(&first_plan()).state().stored().clone();
    let reopened = |edit: fn(&mut Stored)| {
        let mut stored = accepted.clone();
        edit(&mut stored);
        Baseline::new(stored, envelope())
    };
    assert_eq!(reopened(|_| {}).unwrap().blueprint().unwrap(), first_plan().blueprint());
    let moved = reopened(|stored| {
        stored.snapshot.entries.get_mut(WEB).unwrap().resource.address =
            "provision.node.x".parse().unwrap()
    });
    let refiled = reopened(|stored| {
        stored.snapshot.entries.get_mut(WEB).unwrap().resource.resource_type =
            "story".parse().unwrap()
    });
    let leaky = reopened(|stored| {
        let payload = Payload::new(&json!({"spec": {"sensitive": true, "text": "clear"}})).unwrap();
        stored.snapshot.entries.get_mut("provision.content.flag").unwrap().resource.payload =
            payload;
    });
    assert_eq!(
        [broken(moved).0, broken(refiled).0, broken(leaky).0],
        [Rule::R8, Rule::R5, Rule::R13]
    );

    // A range whose blueprint can no longer be built is not stranded.
    let unreadable = reopened(|stored| stored.inputs.images.clear()).unwrap();
    assert!(unreadable.blueprint().is_err() && admit("name: nothing", &unreadable).is_ok());
}

#[test]
fn a_refusal_names_the_concern_that_could_be_left_unbuilt() {
    let refusal = admit(&node("os: windows"), &empty(&envelope())).unwrap_err();
    // The envelope takes identity domains already, and must go on doing so.
    let words = "operating-system,identity-domain".to_owned();
    assert_eq!(refusal.first().fix, Some(Fix::DescribeOnly(words)));
}
