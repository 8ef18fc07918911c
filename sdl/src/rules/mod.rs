//! What RAES asks of a scenario beyond its grammar: rules that span fields or declarations.
//!
//! These run on a tree that may have errors. A rule says nothing about a value that is invalid.

mod agents;
mod block;
mod cycles;
mod domains;
mod evaluation;
mod evidence;
mod flow;
mod nodes;
mod placements;
mod realization;
mod stateful;
mod timetable;
mod workflows;

use std::collections::HashSet;
use std::hash::Hash;

pub(crate) use domains::{DomainTopology, Membership};
pub(crate) use nodes::shared_namespace;
pub(crate) use stateful::environment_sources;
pub(crate) use workflows::{exits, outcomes_of, predicates};

use crate::declarations::Declarations;
use crate::document::Document;
use crate::limits::{self, Limit};
use crate::report::{Reporter, code, quoted};
use crate::schema::section;
use crate::tree::{Entry, Node, Span};

struct Rules<'a, 'r> {
    document: &'a Document,
    report: &'r mut Reporter,
    /// What has been used of [`limits::VISITS`].
    visits: usize,
}

/// Checks every rule, and returns who belongs to which identity domain.
pub(crate) fn check<'a>(
    document: &'a Document,
    declarations: &Declarations<'_>,
    report: &mut Reporter,
) -> DomainTopology<'a> {
    let mut rules = Rules { document, report, visits: 0 };
    rules.size();
    if rules.report.is_over_limit() {
        return DomainTopology::default();
    }
    rules.nodes();
    rules.infrastructure();
    rules.block();
    rules.content();
    rules.accounts();
    rules.stateful();
    rules.realization();
    declarations.check(document, rules.report);
    rules.evaluation();
    rules.evidence();
    rules.timetable();
    rules.workflows();
    rules.agents();
    rules.execution_policy();
    let topology = rules.domains();
    rules.cycles(&topology);
    topology
}

impl Rules<'_, '_> {
    fn size(&mut self) {
        let document = self.document;
        let mut operations = 0;
        let mut instances = 0_i64;
        let mut dependencies = 0;
        let mut add = |count: usize, declaration: &Entry, report: &mut Reporter| {
            operations += count;
            if operations > limits::OPERATIONS {
                report.over(Limit::Operations, declaration.key_span);
            }
        };
        for node in document.section(section::NODES) {
            add(1 + node.node.entries_of("features").len(), node, self.report);
            // Every binding repeats its feature's dependencies, so checking them is quadratic.
            let features = node.node.entries_of("features").iter();
            let features = features.filter_map(|f| document.find(section::FEATURES, &f.key));
            dependencies += features.map(|f| f.node.items_of("dependencies").len()).sum::<usize>();
            if dependencies > limits::PAYLOADS / limits::DEPENDENCY_BYTES {
                self.report.over(Limit::Payloads, node.key_span);
            }
            if node.node.text_of("type") == Some("compute") {
                let entry = document.find(section::INFRASTRUCTURE, &node.key);
                instances = instances.saturating_add(entry.map_or(1, |entry| count(&entry.node)));
                if instances > limits::INSTANCES {
                    let span = entry.map_or(node.key_span, |entry| entry.node.span_of("count"));
                    self.report.over(Limit::Instances, span);
                }
            }
        }
        if let Some((place, _)) = document.realization().scopes.get(limits::SCOPES) {
            self.report.over(Limit::Scopes, place.span);
        }
        let placed = [section::CONTENT, section::ACCOUNTS, section::ARTIFACTS, section::VOLUMES];
        let controllers = document.section(section::RELATIONSHIPS).iter();
        let controllers = controllers.filter(|edge| edge.node.get("domain_controller").is_some());
        for declaration in placed.into_iter().flat_map(|s| document.section(s)).chain(controllers) {
            add(1, declaration, self.report);
        }
        for (count, declaration) in exercise_operations(document) {
            add(count, declaration, self.report);
        }
    }

    /// Whether a check that goes through `count` things stays within the limit.
    fn affords(&mut self, count: usize, span: Span) -> bool {
        self.visits += count;
        if self.visits > limits::VISITS {
            self.report.over(Limit::Visits, span);
        }
        self.visits <= limits::VISITS
    }

    fn conflict(&mut self, span: Span, message: impl Into<String>, hint: impl Into<String>) {
        self.report.error(code::CONFLICT, span, message, hint);
    }

    fn missing(&mut self, span: Span, message: impl Into<String>, hint: impl Into<String>) {
        self.report.error(code::MISSING_FIELD, span, message, hint);
    }

    /// Refuses a reference to a node that is not of the `wanted` type.
    fn expect_type(&mut self, name: &str, span: Span, wanted: &str, hint: &str) -> bool {
        let node = self.document.find(section::NODES, name);
        match node.and_then(|node| node.node.text_of("type")) {
            Some(actual) if actual != wanted => {
                let noun =
                    if actual == "switch" { "a switch" } else { "a compute node, not a switch" };
                let message = format!("{} is {noun}", quoted(name));
                self.report.error(code::REFERENCE, span, message, hint);
                false
            }
            actual => actual.is_some(),
        }
    }

    /// Refuses a field of `owner` that names a switch.
    fn expect_compute(&mut self, owner: &Node, field: &str) {
        if let Some(node) = self.document.follow(owner, field, section::NODES) {
            self.expect_type(&node.key, owner.span_of(field), "compute", "name a compute node");
        }
    }

    /// Refuses each item whose `key` an earlier item has, pointing at its `field`.
    fn distinct_by<'n, K: Hash + Eq>(
        &mut self,
        items: &'n [Node],
        field: &str,
        message: &str,
        key: impl Fn(&'n Node) -> Option<K>,
    ) {
        if items.len() < 2 {
            return;
        }
        let mut seen = HashSet::new();
        for item in items {
            if key(item).is_some_and(|key| !seen.insert(key)) {
                let hint = "change or remove one";
                self.report.error(code::REPEATED, item.span_of(field), message, hint);
            }
        }
    }

    /// Refuses items that have the same text in `field`.
    fn distinct(&mut self, items: &[Node], field: &str, plural: &str) {
        if items.len() > 1 {
            let message = format!("two {plural} have this `{field}`");
            self.distinct_by(items, field, &message, |item| item.filled(field)?.node.text());
        }
    }
}

/// Each declaration that yields operations of evaluation or orchestration, with their number.
fn exercise_operations(document: &Document) -> impl Iterator<Item = (usize, &Entry)> {
    let sections = [
        section::PROPOSITIONS,
        section::ASSERTIONS,
        section::OBJECTIVES,
        section::INJECTS,
        section::EVENTS,
        section::SCRIPTS,
        section::STORIES,
        section::WORKFLOWS,
    ];
    let nodes = document.section(section::NODES).iter().map(|node| {
        let bindings = |field| node.node.entries_of(field).len();
        (bindings(section::CONDITIONS) + bindings(section::INJECTS), node)
    });
    let declared = sections.into_iter().flat_map(|section| document.section(section));
    nodes.filter(|(count, _)| *count > 0).chain(declared.map(|declaration| (1, declaration)))
}

/// The `count` of an infrastructure entry.
fn count(entry: &Node) -> i64 {
    entry.get("count").and_then(Node::integer).unwrap_or(1)
}
