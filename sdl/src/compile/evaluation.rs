//! Conditions on nodes, propositions, assertions and objectives.

use std::collections::BTreeSet;

use plumbline_contracts::{Address, ResourceType};
use serde_json::{Value, json};

use super::json::{object, record};
use super::{Compiler, Result, address, all_under, distinct, prefix, text, texts, under};
use crate::schema::{ASSERTION, CONDITION, OBJECTIVE, PROPOSITION, section};
use crate::tree::{Entry, Node};

const STATE_VERSION: &str = "evaluation-result-state/v1";

impl Compiler<'_> {
    pub(super) fn evaluation(&mut self) -> Result<()> {
        for node in self.document.section(section::NODES) {
            for binding in node.node.entries_of(section::CONDITIONS) {
                self.condition(&node.key, binding)?;
            }
        }
        self.each(section::PROPOSITIONS, Self::proposition)?;
        self.each(section::ASSERTIONS, Self::assertion)?;
        self.each(section::OBJECTIVES, Self::objective)
    }

    fn condition(&mut self, node: &str, binding: &Entry) -> Result<()> {
        let name = &*binding.key;
        let Some(condition) = self.document.find(section::CONDITIONS, name) else { return Ok(()) };
        self.current = binding.key_span;
        let role = binding.node.text().unwrap_or_default();
        let host = address("node", &[node])?;
        let proposition = all_under(prefix::PROPOSITION, condition.node.text_of("proposition"))?;
        let spec = object([
            ("binding", json!({"node": node, "role": role})),
            ("template", record(&condition.node, &CONDITION)),
        ]);
        let kind = ResourceType::ConditionBinding;
        let payload = object([
            ("condition_name", name.into()),
            ("execution_contract", execution_contract(kind)),
            ("name", name.into()),
            ("node_address", host.as_str().into()),
            ("node_name", node.into()),
            ("proposition_address", proposition.first().map_or("", Address::as_str).into()),
            ("result_contract", result_contract(kind)),
            ("role_name", role.into()),
            ("spec", spec),
            ("template_address", format!("template.condition.{name}").into()),
        ]);
        let refresh = [&[host][..], &proposition].concat();
        let own = under(prefix::CONDITION, &format!("{node}.{name}"))?;
        self.add_refreshed(own, kind, &payload, proposition, refresh)
    }

    fn proposition(&mut self, proposition: &Entry) -> Result<()> {
        let fields = &proposition.node;
        let subjects = self.declarations.subjects(fields.items_of("subjects"));
        let subjects = distinct(subjects.filter_map(|it| it.address.as_deref()).collect());
        let mut channels = BTreeSet::new();
        let mut without_a_channel = Vec::new();
        for name in texts(fields, "evidence_requirements") {
            let requirement = self.document.find(section::EVIDENCE, name);
            match requirement.and_then(|it| it.node.text_of("channel")) {
                Some(channel) => channels.extend([channel]),
                None => without_a_channel.push(name),
            }
        }
        let spec = record(fields, &PROPOSITION);
        let payload = json!({
            "evaluation_basis": spec["basis"],
            "evidence_channels": channels,
            "evidence_requirement_refs": spec["evidence_requirements"],
            "name": &*proposition.key,
            "predicate_kind": spec["predicate"]["kind"],
            "quantifier": spec["quantifier"],
            "required_time_domain": if spec["basis"] == "observed_state" { "scenario_time" } else { "" },
            "spec": spec,
            "subject_addresses": subjects,
            "unresolved_evidence_channel_refs": without_a_channel,
        });
        let own = under(prefix::PROPOSITION, &proposition.key)?;
        self.add(own, ResourceType::Proposition, &payload, Vec::new())
    }

    fn assertion(&mut self, assertion: &Entry) -> Result<()> {
        let proposition = under(prefix::PROPOSITION, text(&assertion.node, "proposition"))?;
        let spec = record(&assertion.node, &ASSERTION);
        let payload = json!({
            "name": &*assertion.key,
            "polarity": spec["polarity"],
            "proposition_address": proposition,
            "role": spec["role"],
            "spec": spec,
        });
        let own = under(prefix::ASSERTION, &assertion.key)?;
        self.add(own, ResourceType::Assertion, &payload, vec![proposition])
    }

    fn objective(&mut self, objective: &Entry) -> Result<()> {
        let fields = &objective.node;
        let names = |owner, list| fields.items_at([owner, list]).iter().filter_map(Node::text);
        let assertions = all_under(prefix::ASSERTION, names("success", "assertions"))?;
        let dependencies = all_under(prefix::OBJECTIVE, texts(fields, "depends_on"))?;
        let stories = all_under(prefix::STORY, names("window", "stories"))?;
        let scripts = all_under(prefix::SCRIPT, names("window", "scripts"))?;
        let events = all_under(prefix::EVENT, names("window", "events"))?;
        let workflows = all_under(prefix::WORKFLOW, names("window", "workflows"))?;
        let agent = fields.text_of("assigned_participant");
        let kind = ResourceType::Objective;
        let payload = json!({
            "assigned_participant_address":
                agent.map(|name| format!("participant.behavior.{name}")).unwrap_or_default(),
            "assigned_participant_name": agent.unwrap_or_default(),
            "execution_contract": execution_contract(kind),
            "name": &*objective.key,
            "objective_dependencies": dependencies,
            "owner_name": text(fields, "owner"),
            "result_contract": result_contract(kind),
            "spec": record(fields, &OBJECTIVE),
            "success_addresses": assertions,
            "window_event_addresses": events,
            "window_references": fields.get("window").map(window_references).unwrap_or_default(),
            "window_script_addresses": scripts,
            "window_step_refs": distinct(names("window", "steps").collect()),
            // A step's workflow is one of the window's.
            "window_step_workflow_addresses": workflows,
            "window_story_addresses": stories,
            "window_workflow_addresses": workflows,
        });
        let ordering = [assertions, dependencies].concat();
        let refresh = [ordering.clone(), stories, scripts, events, workflows].concat();
        let own = under(prefix::OBJECTIVE, &objective.key)?;
        self.add_refreshed(own, kind, &payload, ordering, refresh)
    }
}

fn window_references(window: &Node) -> Vec<Value> {
    let mut references = Vec::new();
    for (list, kind) in [
        ("stories", "story"),
        ("scripts", "script"),
        ("events", "event"),
        ("workflows", "workflow"),
        ("steps", "workflow_step"),
    ] {
        for name in distinct(texts(window, list).collect()) {
            let (workflow, step) = match list {
                "workflows" => (name, ""),
                "steps" => name.rsplit_once('.').unwrap_or_default(),
                _ => ("", ""),
            };
            references.push(json!({
                "canonical_name": name,
                "dependency_roles": ["refresh"],
                "namespace_path": [],
                "raw": name,
                "reference_kind": kind,
                "step_name": step,
                "workflow_name": workflow,
            }));
        }
    }
    references
}

fn result_contract(kind: ResourceType) -> Value {
    json!({
        "fixed_max_score": null,
        "resource_type": kind,
        "state_schema_version": STATE_VERSION,
        "supports_passed": true,
        "supports_score": false,
    })
}

fn execution_contract(kind: ResourceType) -> Value {
    json!({
        "allowed_statuses": ["pending", "running", "ready", "failed"],
        "history_event_types":
            ["evaluation_started", "evaluation_updated", "evaluation_ready", "evaluation_failed"],
        "requires_start_event": true,
        "resource_type": kind,
        "state_schema_version": STATE_VERSION,
    })
}
