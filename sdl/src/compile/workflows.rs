//! Workflows. A payload says the same things several times over, each for another of RAES's readers.

use std::collections::{BTreeMap, BTreeSet};

use plumbline_contracts::{Address, ResourceType};
use serde_json::{Value, json};

use super::json::{object, record};
use super::{Compiler, Result, all_under, distinct, prefix, text, texts, under};
use crate::rules::{exits, outcomes_of, predicates};
use crate::schema::WORKFLOW;
use crate::tree::{Entry, Node};

const STATE_VERSION: &str = "workflow-step-state/v1";

impl Compiler<'_> {
    pub(super) fn workflow(&mut self, workflow: &Entry) -> Result<()> {
        let fields = &workflow.node;
        let steps = fields.entries_of("steps");
        let joins = steps.iter().filter_map(|it| Some((it.node.filled("join")?.node.text()?, it)));
        let owners: BTreeMap<&str, &str> = joins.map(|(join, it)| (join, &*it.key)).collect();
        let mut objectives = Vec::new();
        let mut tested = Vec::new();
        let mut step_assertions = BTreeMap::new();
        let mut step_tests = BTreeMap::new();
        let mut control_steps = serde_json::Map::new();
        for step in steps {
            let name = &*step.key;
            objectives.extend(step.node.text_of("objective"));
            objectives.extend(predicates(&step.node).flat_map(|when| texts(when, "objectives")));
            let guards = predicates(&step.node).flat_map(|when| texts(when, "assertions"));
            let guards = all_under(prefix::ASSERTION, guards)?;
            let tests = tested_by(&step.node)?;
            // A decision is listed even if it tests only steps, and a switch is not.
            let is_decision = text(&step.node, "type") == "decision";
            if is_decision || !guards.is_empty() {
                step_assertions.insert(name, guards);
            }
            if is_decision || !tests.is_empty() {
                tested.extend_from_slice(&tests);
                step_tests.insert(name, tests);
            }
            let owner = owners.get(name).copied().unwrap_or_default();
            control_steps.insert(name.into(), control_step(step, owner)?);
        }
        let objectives = all_under(prefix::OBJECTIVE, objectives)?;
        let result_contract = object([
            ("observable_steps", by_step(steps, |it| has_outcomes(it).then(|| state_contract(it)))),
            ("state_schema_version", STATE_VERSION.into()),
        ]);
        let payload = object([
            ("control_edges", by_step(steps, edges)),
            ("control_steps", control_steps.into()),
            ("execution_contract", execution_contract(fields, &owners)),
            ("join_owners", json!(owners)),
            ("name", (*workflow.key).into()),
            ("referenced_objective_addresses", json!(objectives)),
            ("required_features", json!(features(fields))),
            ("required_state_predicate_features", json!(predicate_features(steps))),
            ("result_contract", result_contract),
            ("spec", record(fields, &WORKFLOW)),
            ("start_step", text(fields, "start").into()),
            ("state_schema_version", STATE_VERSION.into()),
            ("step_assertion_addresses", json!(step_assertions)),
            ("step_predicate_addresses", json!(step_tests)),
        ]);
        let own = under(prefix::WORKFLOW, &workflow.key)?;
        let refresh = [objectives, tested].concat();
        self.add_refreshed(own, ResourceType::Workflow, &payload, Vec::new(), refresh)
    }
}

/// An object with a member for each step of which there is something to say.
fn by_step(steps: &[Entry], member: impl Fn(&Node) -> Option<Value>) -> Value {
    steps.iter().filter_map(|step| Some((&*step.key, member(&step.node)?))).collect()
}

fn edges(step: &Node) -> Option<Value> {
    Some(distinct(exits(step).filter_map(Node::text).collect()).into())
}

fn has_outcomes(step: &Node) -> bool {
    !outcomes_of(step).is_empty()
}

/// The address of what a field of a step names.
fn named(step: &Node, field: &str, prefix: &str) -> Option<Value> {
    step.text_of(field).map(|name| format!("{prefix}.{name}").into())
}

/// The assertions and objectives that a step's predicates name.
fn tested_by(step: &Node) -> Result<Vec<Address>> {
    let mut tested = Vec::new();
    for when in predicates(step) {
        tested.extend(all_under(prefix::ASSERTION, texts(when, "assertions"))?);
        tested.extend(all_under(prefix::OBJECTIVE, texts(when, "objectives"))?);
    }
    Ok(distinct(tested))
}

fn control_step(step: &Entry, owner: &str) -> Result<Value> {
    let fields = &step.node;
    let address = |field, prefix| named(fields, field, prefix).unwrap_or_else(|| "".into());
    let mut cases = Vec::new();
    for (index, case) in fields.items_of("cases").iter().enumerate() {
        let predicate = predicate(case)?;
        cases.push(
            json!({"case_index": index, "next_step": text(case, "next"), "predicate": predicate}),
        );
    }
    Ok(json!({
        "allowed_action_families": [],
        "branches": texts(fields, "branches").collect::<Vec<_>>(),
        "called_workflow_address": address("workflow", prefix::WORKFLOW),
        "capability_refs": [],
        "compensation_workflow_address": address("compensate_with", prefix::WORKFLOW),
        "default_step": text(fields, "default"),
        "else_step": text(fields, "else"),
        "execution_mode": "scripted",
        "fact_binding_refs": [],
        "join_step": text(fields, "join"),
        "max_attempts": fields.get("max_attempts").and_then(Node::integer),
        "name": &*step.key,
        "next_step": text(fields, "next"),
        "objective_address": address("objective", prefix::OBJECTIVE),
        "on_exhausted": text(fields, "on_exhausted"),
        "on_failure": text(fields, "on_failure"),
        "on_success": text(fields, "on_success"),
        "owning_parallel_step": owner,
        "predicate": predicate(fields)?,
        "procedure_ref": text(fields, "procedure_ref"),
        "scaffold_refs": [],
        "state_contract": state_contract(fields),
        "step_type": text(fields, "type"),
        "switch_cases": cases,
        "then_step": text(fields, "then"),
        "tool_affordance_refs": [],
    }))
}

/// The `when` of a step or of a case.
fn predicate(owner: &Node) -> Result<Value> {
    let Some(Entry { node: when, .. }) = owner.filled("when") else { return Ok(Value::Null) };
    let states = when.items_of("steps").iter().map(|test| {
        json!({
            "min_attempts": test.get("min_attempts").and_then(Node::integer),
            "outcomes": texts(test, "outcomes").collect::<Vec<_>>(),
            "step_name": text(test, "step"),
        })
    });
    Ok(json!({
        "assertion_addresses": all_under(prefix::ASSERTION, texts(when, "assertions"))?,
        "objective_addresses": all_under(prefix::OBJECTIVE, texts(when, "objectives"))?,
        "step_state_predicates": states.collect::<Vec<_>>(),
    }))
}

fn state_contract(step: &Node) -> Value {
    let kind = text(step, "type");
    json!({
        "fixed_attempts": if has_outcomes(step) && kind != "retry" { Some(1) } else { None },
        "observable_outcomes": outcomes_of(step),
        "state_observable": has_outcomes(step),
        "step_type": kind,
        "supports_attempt_counts": has_outcomes(step),
    })
}

fn execution_contract(workflow: &Node, owners: &BTreeMap<&str, &str>) -> Value {
    let steps = workflow.entries_of("steps");
    let policy = |field, default| {
        workflow.at(["compensation", field]).and_then(Node::text).unwrap_or(default).into()
    };
    let triggers = workflow.items_at(["compensation", "on"]).iter().filter_map(Node::text);
    let observable = steps.iter().filter(|step| has_outcomes(&step.node));
    let observable: BTreeSet<&str> = observable.map(|step| &*step.key).collect();
    let workflows_in = |field| by_step(steps, |step| named(step, field, prefix::WORKFLOW));
    object([
        ("call_steps", workflows_in("workflow")),
        ("compensation_failure_policy", policy("failure_policy", "fail_workflow")),
        ("compensation_mode", policy("mode", "disabled")),
        ("compensation_ordering", policy("order", "reverse_completion")),
        ("compensation_targets", workflows_in("compensate_with")),
        ("compensation_triggers", triggers.collect()),
        ("control_edges", by_step(steps, edges)),
        ("join_owners", json!(owners)),
        ("observable_steps", json!(observable)),
        ("start_step", text(workflow, "start").into()),
        ("state_schema_version", STATE_VERSION.into()),
        ("step_types", by_step(steps, |step| Some(text(step, "type").into()))),
        ("steps", by_step(steps, |step| Some(state_contract(step)))),
        ("timeout_seconds", workflow.at(["timeout", "seconds"]).and_then(Node::integer).into()),
    ])
}

/// What an orchestrator must be able to do.
fn features(workflow: &Node) -> BTreeSet<&str> {
    let mut features = BTreeSet::new();
    for step in workflow.entries_of("steps").iter().map(|step| &step.node) {
        features.extend(match text(step, "type") {
            "parallel" => Some("parallel-barrier"),
            kind @ ("decision" | "switch" | "retry" | "call") => Some(kind),
            _ => None,
        });
        for (field, feature) in [
            ("on_failure", "failure-transitions"),
            ("on_exhausted", "failure-transitions"),
            ("compensate_with", "compensation"),
        ] {
            features.extend(step.filled(field).map(|_| feature));
        }
    }
    if workflow.filled("timeout").is_some() {
        features.insert("timeouts");
    }
    if workflow.at(["compensation", "mode"]).and_then(Node::text) == Some("automatic") {
        features.insert("compensation");
    }
    features
}

fn predicate_features(steps: &[Entry]) -> BTreeSet<&'static str> {
    let mut features = BTreeSet::new();
    let whens = steps.iter().flat_map(|step| predicates(&step.node));
    for test in whens.flat_map(|when| when.items_of("steps")) {
        features.insert("outcome-matching");
        features.extend(test.filled("min_attempts").map(|_| "attempt-counts"));
    }
    features
}
