//! Evidence requirements: the demands that RAES makes of them, and whether a run's log meets them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::{Value, json};

use super::{Compiler, Result, distinct, text, texts};
use crate::document::Document;
use crate::limits;
use crate::report::one_of;
use crate::schema::section;
use crate::tree::{Entry, Node};

/// What one demand counts for besides its lists. It stays a tree, which is far larger than its text.
const DEMAND_BYTES: usize = 4096;

/// Each `integrity` of evidence that a run's log has.
pub const LOG_INTEGRITY: [&str; 3] = ["none", "checksum", "timestamped"];

/// What a run's log is: plain readings with their times, under a digest, kept until somebody removes it.
const LOG_OFFERS: &[(&str, &[&str])] = &[
    ("channel", &["log"]),
    ("sensitivity", &["plain"]),
    ("redaction", &["none"]),
    ("integrity", &LOG_INTEGRITY),
    ("retention", &["run_lifetime", "study_lifetime"]),
];

/// The fields that ask for a capture of its own.
const LOG_LACKS: &[&str] = &[
    "window",
    "trigger_ref",
    "boundary_ref",
    "channel_refs",
    "artifact_role",
    "media_types",
    "output_contract",
    "capture_spec_ref",
    "observation_demand",
];

/// Says which requirements a run's log does not meet, if there are any.
pub(super) fn unmet(document: &Document) -> Option<String> {
    let nodes = document.section(section::NODES).iter();
    let bindings = nodes.flat_map(|node| node.node.entries_of(section::CONDITIONS));
    let conditions = bindings.filter_map(|it| document.find(section::CONDITIONS, &it.key));
    let decided: HashSet<_> = conditions.filter_map(|it| it.node.text_of("proposition")).collect();
    let decided = decided.into_iter().filter_map(|it| document.find(section::PROPOSITIONS, it));
    let read: HashSet<_> = decided.flat_map(|it| texts(&it.node, section::EVIDENCE)).collect();
    let is_met = |requirement: &&Entry| {
        let fields = &requirement.node;
        let is_offered = |(field, terms): &(&str, &[&str])| {
            fields.text_of(field).is_none_or(|term| terms.contains(&term))
        };
        read.contains(&*requirement.key)
            && LOG_OFFERS.iter().all(is_offered)
            && LOG_LACKS.iter().all(|field| fields.filled(field).is_none())
    };
    let unmet = document.section(section::EVIDENCE).iter().filter(|it| !is_met(it));
    let names: Vec<&str> = unmet.map(|requirement| &*requirement.key).collect();
    if names.is_empty() {
        return None;
    }
    let names = one_of(names);
    Some(format!(
        "a run logs its conditions' readings, which is not the evidence asked for by {names}"
    ))
}

/// One scope of one requirement.
struct Rule<'a> {
    id: String,
    scope: &'a str,
}

impl<'a> Compiler<'a> {
    /// For each scope that is named, a demand of each requirement that has it or one round it.
    pub(super) fn observation_demands(&mut self) -> Result<()> {
        let mut scopes = Vec::new();
        let mut requirements = BTreeMap::new();
        for requirement in self.document.section(section::EVIDENCE) {
            if requirement.node.get("observation_demand").is_none() {
                let rules = self.rules(requirement);
                scopes.extend(rules.iter().map(|rule| rule.scope));
                requirements.insert(&*requirement.key, (requirement, rules));
            }
        }
        let scopes = distinct(scopes);
        for scope in &scopes {
            let inner = scopes.iter().filter(|it| *it != scope && contains(scope, it));
            let excluded: BTreeSet<&str> = inner.copied().collect();
            for (requirement, rules) in requirements.values() {
                let around = || rules.iter().filter(|rule| contains(rule.scope, scope));
                let closest = around().map(|rule| rule.scope.len()).max();
                let chosen = around().filter(|rule| Some(rule.scope.len()) == closest);
                for id in chosen.map(|rule| &rule.id).collect::<BTreeSet<_>>() {
                    self.current = requirement.key_span;
                    let demand = self.demand(requirement, id, scope, &excluded)?;
                    self.set.observation_demands.push(demand);
                }
            }
        }
        Ok(())
    }

    fn rules(&self, requirement: &'a Entry) -> Vec<Rule<'a>> {
        let name = &requirement.key;
        let references = match requirement.node.one_or_more("scope_refs") {
            [] => requirement.node.one_or_more("source_refs"),
            named => named,
        };
        let scopes: Vec<_> = self.declarations.subjects(references).map(|it| &*it.scope).collect();
        match scopes[..] {
            [] => vec![Rule { id: name.to_string(), scope: "" }],
            [scope] => vec![Rule { id: name.to_string(), scope }],
            _ => {
                let numbered = scopes.into_iter().enumerate();
                numbered.map(|(at, scope)| Rule { id: format!("{name}:{at}"), scope }).collect()
            }
        }
    }

    fn demand(
        &mut self,
        requirement: &Entry,
        id: &str,
        scope: &str,
        excluded: &BTreeSet<&str>,
    ) -> Result<Value> {
        let fields: &Node = &requirement.node;
        let sources = self.declarations.subjects(fields.one_or_more("source_refs"));
        let sources = distinct(sources.filter_map(|it| it.address.as_deref()).collect());
        let windows = ["window", "trigger_ref", "boundary_ref"].map(|field| text(fields, field));
        let windows = distinct(windows.into_iter().filter(|it| !it.is_empty()).collect());
        let listed = sources.iter().chain(excluded).chain(&windows);
        let bytes: usize = listed.map(|it| it.len() + limits::DEPENDENCY_BYTES).sum();
        self.spend(DEMAND_BYTES + bytes)?;
        let is_retained = text(fields, "retention") != "not_retained";
        Ok(json!({
            "basis": "observed",
            "collection": "require",
            "export": "disable",
            "integrity": text(fields, "integrity"),
            "mode": "selected",
            "origins": {
                "authority": format!("{}.{}", section::EVIDENCE, requirement.key),
                "basis": "root-default",
                "collection": id,
                "export": id,
                "integrity": id,
                "mode": id,
                "redaction": id,
                "retention": id,
                "selector": id,
            },
            "prohibited_stages": [],
            "purpose": "experimental",
            "redaction": text(fields, "redaction"),
            "required": false,
            "retention": if is_retained { "require" } else { "disable" },
            "scope": scope,
            "selectors": [{
                "component_refs": sources,
                "coverage_profile": null,
                "data_kind": "stream",
                "excluded_scopes": excluded,
                "max_items": null,
                "names": [fields.text_of("channel").unwrap_or("evidence")],
                "semantic_scope": scope,
                "window_refs": windows,
            }],
        }))
    }
}

/// Whether one JSON pointer is another, or leads to it.
fn contains(outer: &str, inner: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
