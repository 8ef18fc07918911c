//! Plans as JSON: printed, digested, bound and applied.

use serde_json::{Value, json};

use crate::user::{PAIR, User};

fn planned() -> (User, Value) {
    let user = User::simulating();
    user.write("s.yaml", PAIR);
    let plan = user.ok("plan s.yaml --json --reveal").json();
    (user, plan)
}

#[test]
fn a_relayed_plan_gives_the_same_snapshot_as_its_scenario() {
    let (user, plan) = planned();
    user.write("relayed.json", plan.to_string());
    user.ok("apply relayed.json");
    user.ok("apply s.yaml");
    let snapshot = user.ok("snapshot pair").stdout;
    assert_eq!(user.ok("snapshot relayed").stdout, snapshot);
    assert!(snapshot.contains("value_present") && !snapshot.contains("correct-horse"));
    user.run("apply relayed.json").exits(1).tells("P3").tells("plan again");
}

#[test]
fn a_plan_is_redacted_unless_revealed_and_then_cannot_be_applied() {
    let (user, revealed) = planned();
    let redacted = user.ok("plan s.yaml --json").stdout;
    assert!(revealed.to_string().contains("correct-horse") && !redacted.contains("correct-horse"));
    user.write("p.json", redacted);
    user.run("apply p.json").exits(1).tells("--reveal");
}

#[test]
fn a_plan_is_printed_even_when_the_backend_refuses_it() {
    let user = User::on_libvirt();
    user.write("s.yaml", PAIR.replace("db: {type: compute,", "db: {type: compute, os: windows,"));
    let ran = user
        .run("plan s.yaml --json")
        .exits(1)
        .tells("libvirt-backend.realization.unsupported-os-family");
    assert_eq!(ran.json()["operations"].as_array().unwrap().len(), 5);
}

#[test]
fn a_plan_for_another_envelope_applies_only_when_bound() {
    let (user, mut plan) = planned();
    user.write("ours.json", plan.to_string());
    plan["realization_envelope"]["envelope_id"] = json!("other.generic.v1");
    user.write("theirs.json", plan.to_string());
    user.run("apply theirs.json").exits(1).tells("realization-envelope.mismatch");
    let digest = user.ok("digest ours.json").stdout;
    assert_ne!(user.ok("digest theirs.json").stdout, digest);
    user.ok("apply theirs.json --bind").tells(digest.trim());
}

#[test]
fn the_whole_output_of_a_planner_applies_unless_it_has_errors() {
    let (user, plan) = planned();
    let story =
        json!({"action": "create", "address": "orchestration.story.s", "resource_type": "story"});
    let mut output = json!({
        "scenario_name": "named", "provisioning": plan, "diagnostics": [{"code": "a.b", "message": "no", "severity": "error"}],
        "orchestration": {"operations": [story], "startup_order": []}, "evaluation": {"operations": []},
    });
    user.write("out.json", output.to_string());
    user.run("apply out.json").exits(1).tells("a.b");
    output["diagnostics"][0]["severity"] = json!("warning");
    user.write("out.json", output.to_string());
    user.ok("apply out.json").tells("only recorded");
    assert_eq!(
        user.ok("snapshot named").json()["entries"]["orchestration.story.s"]["status"],
        "running"
    );
    user.ok("destroy named --yes");
}

#[test]
fn a_broken_plan_is_refused_as_a_plan() {
    let (user, plan) = planned();
    user.write("cut.json", &plan.to_string()[..500]);
    user.run("apply cut.json").exits(1).tells("runtime.plan-malformed");
    user.run("check-contract provisioning-plan-v1 cut.json").exits(2);
}
